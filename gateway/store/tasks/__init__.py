"""Tasks: reading them, their holders' writes, requests to stop them, and their questions."""
