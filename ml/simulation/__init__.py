"""Simulated scans for the demo, tests and benchmarks."""
