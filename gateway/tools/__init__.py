"""The door for agents' own tools: MCP over a Unix socket. Like `http`, it only translates."""
