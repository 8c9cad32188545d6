"""All that differs between one gateway and several on one store. Start with `cluster.py`."""
