"""The policy format: its keys, types and defaults."""
