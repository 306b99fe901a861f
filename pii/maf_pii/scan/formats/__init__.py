"""Readers that split a text into its fields, so that each is scanned as a field of JSON is."""
