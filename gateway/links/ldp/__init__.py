"""LDP delegates."""
