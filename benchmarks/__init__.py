"""Benchmarks of arrayflows and its peers. Start with ``python -m benchmarks -h``."""
