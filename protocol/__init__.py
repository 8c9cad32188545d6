"""LDP and ACP on the wire: no sockets and no clock. Only what `protocol.ldp` exports is public."""
