"""The cost of the model route."""
