"""A tour of the gateway, on sample tools."""
