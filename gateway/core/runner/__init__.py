"""Taking each task to its one ending. Start with `run.py`."""
