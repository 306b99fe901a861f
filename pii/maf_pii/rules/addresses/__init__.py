"""Rules for postal addresses."""
