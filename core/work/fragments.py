"""Moved."""

from .staging import SmallFile as Placed

__all__ = ["Placed"]
