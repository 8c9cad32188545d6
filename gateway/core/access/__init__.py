"""What callers and agents may do and spend."""
