"""Parses and evaluates CEL expressions with the cel-expr-python library."""
