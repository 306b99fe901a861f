"""Writes policy from the descriptions that tools already have."""
