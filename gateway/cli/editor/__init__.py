"""The gateway as an editor's ACP agent. It is a client of /v1, and keeps nothing of its own."""
