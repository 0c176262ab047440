"""Synthetic data for the demo, tests and benchmarks. No one in it is real."""
