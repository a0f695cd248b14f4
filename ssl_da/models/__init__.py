"""Backbones, their layers and their pretrained weights."""
