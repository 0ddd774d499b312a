"""Typed values that own their rules: poses, cameras, labels, frames and samples. They know of no file format."""
