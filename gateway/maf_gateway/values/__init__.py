"""Finds links, addresses, accounts and phrases in text, and says when two values are the same."""
