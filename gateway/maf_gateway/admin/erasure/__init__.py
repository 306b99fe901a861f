"""Erases a person's value from the audit and from every store."""
