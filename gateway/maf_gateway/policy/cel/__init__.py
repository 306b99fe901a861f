"""CEL, run by the CEL project's own library: its syntax tree, values and added functions."""
