"""A seeded generator of a small, believable DGP dataset without defects."""

from .dataset import generate
from .spec import DemoSpec

__all__ = ["DemoSpec", "generate"]
