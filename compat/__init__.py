"""Other people's clients and suites, run against a real gateway by `make compat`."""
