"""Evaluates CEL within a cost limit. cel-expr-python parses it, and works on its scalars."""
