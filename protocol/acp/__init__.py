"""The Agent Client Protocol, version 1, as far as the gateway needs it. Private."""
