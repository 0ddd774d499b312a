"""Reads the outputs of `export` and `index` back, for training."""
