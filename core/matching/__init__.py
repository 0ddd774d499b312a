"""Compares two sets of boxes on the same frames, for `evaluate`, `diff` and `show`."""
