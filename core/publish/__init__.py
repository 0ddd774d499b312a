"""Writes a DGP dataset as the result of a job."""
