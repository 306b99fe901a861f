"""Compiles validated entries into the immutable policy that calls are checked against."""
