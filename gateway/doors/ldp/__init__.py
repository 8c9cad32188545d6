"""The gateway as an LDP delegate."""
