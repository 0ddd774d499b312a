"""Moved."""

from .parquet import Drafts

__all__ = ["Drafts"]
