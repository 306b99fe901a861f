"""Benchmarks. Each reports ratios from one run."""
