"""Choosing a delegate for a task. Nothing here waits or keeps state."""
