"""A client for MCP servers, over HTTP and stdio."""
