"""The tools that agents are given: MCP over a Unix socket."""
