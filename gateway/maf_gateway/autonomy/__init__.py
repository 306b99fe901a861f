"""The autonomy breaker, which demotes an L5 agent whose calls go wrong."""
