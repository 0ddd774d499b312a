"""Compares two sets of boxes on the same frames.

`boxes` turns label files into arrays, `matcher` pairs them, and `outcomes` has the benchmarks' rules.
"""
