"""Moved."""

from ..columns import SPLIT, Table

__all__ = ["SPLIT", "Table"]
