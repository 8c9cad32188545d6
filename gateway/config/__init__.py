"""The configuration file and its secrets."""
