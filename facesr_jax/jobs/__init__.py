"""Passes over many files: streaming, resuming, safe outputs and several hosts."""
