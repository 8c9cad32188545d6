"""The configuration file, its secrets, and what is known about agents."""
