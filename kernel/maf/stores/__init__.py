"""Encrypted storage for sessions and tasks."""
