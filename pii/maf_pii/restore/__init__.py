"""Puts the original values back into an edited copy of a masked document."""
