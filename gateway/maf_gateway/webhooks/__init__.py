"""Webhooks, which notify people of events that need their attention."""
