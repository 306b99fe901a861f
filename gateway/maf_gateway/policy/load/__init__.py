"""Reads policy files, and validates each entry against the format."""
