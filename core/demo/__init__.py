"""A seeded generator of a small, believable DGP dataset without defects."""

from .dataset import DemoSpec, generate

__all__ = ["DemoSpec", "generate"]
