"""Reads tables of images: container, then columns, then image locations, then `Domain`."""
