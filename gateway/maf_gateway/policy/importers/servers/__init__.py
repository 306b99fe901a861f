"""Turns the way that a desktop client starts an MCP server into an entry of `mcp_servers`."""
