"""Scripted agents that obey planted text, under three policies."""
