"""Prediction, evaluation, explanation and export of trained models."""
