"""The model APIs, with one adapter for each."""
