"""Rules for personal names."""
