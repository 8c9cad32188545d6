"""What a caller can ask for. Every door translates to these."""
