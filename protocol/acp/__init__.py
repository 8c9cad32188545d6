"""The Agent Client Protocol, version 1, as far as a client of agents needs it. Private."""
