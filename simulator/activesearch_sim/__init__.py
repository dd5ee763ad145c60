"""Simulated cameras, benchmarks and reports."""
