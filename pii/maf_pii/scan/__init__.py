"""Walks a JSON value or a text, applies the rules, and masks what they find."""
