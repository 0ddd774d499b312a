"""A seeded generator of a small, believable DGP dataset without defects.

It shares no code with the reader, so that each is a check on the other.
"""

from .dataset import generate
from .spec import DemoSpec

__all__ = ["DemoSpec", "generate"]
