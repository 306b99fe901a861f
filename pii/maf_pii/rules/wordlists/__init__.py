"""Word lists that the name and address rules use."""
