"""Real servers and a chaos test, for the tests and the benchmarks."""
