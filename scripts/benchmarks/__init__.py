"""The tables of benchmark.py."""
