"""The files of a run: metadata, checkpoints, metrics and results."""
