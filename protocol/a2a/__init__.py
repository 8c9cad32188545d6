"""A2A on the wire, with no I/O. The types are those of 1.0, and also read 0.3."""
