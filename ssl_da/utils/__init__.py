"""Helpers for files, caches, text and pytrees."""
