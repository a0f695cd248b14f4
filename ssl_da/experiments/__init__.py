"""Sweeps, reports and plots."""
