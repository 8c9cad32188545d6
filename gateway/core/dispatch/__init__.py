"""The delegates, and choosing one for a task."""
