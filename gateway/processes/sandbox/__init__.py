"""Confining a program with bubblewrap. What to show it and where it may connect is decided in `gateway.confinement`."""
