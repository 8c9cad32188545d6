"""Background work that no task waits for."""
