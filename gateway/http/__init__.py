"""The server that the HTTP doors share: connections, authentication and limits."""
