"""Judges recorded traffic again, by another policy."""
