"""The HTTP API under /v1, and the console that uses it."""
