"""Moved."""

from ..work.parquet import stored_leaves

__all__ = ["stored_leaves"]
