"""Running one call against a tool."""
