"""Decodes the encodings that can hide a value in text, and writes new text in them."""
