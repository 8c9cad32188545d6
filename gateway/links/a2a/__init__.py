"""A2A agents as delegates."""
