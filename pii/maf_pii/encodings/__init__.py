"""Decodes the encodings that can hide a value in text, and writes new text in them."""

from maf_pii.encodings.layers import decoded_texts

__all__ = ["decoded_texts"]
