"""A demo of the gateway, on sample tools."""
