"""Runs a local tool in bubblewrap."""
