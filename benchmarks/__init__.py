"""Benchmarks of ssl-da against PyTorch. docs/speed.md has the commands and the results."""
