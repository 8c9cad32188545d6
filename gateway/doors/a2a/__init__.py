"""The gateway as an A2A agent."""
