"""Loads directories, list files, TFDS datasets and arrays as batches of square uint8 images."""
