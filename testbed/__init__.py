"""Real servers and a fault run, for the tests and the benchmarks."""
