"""Training samples: how they are assembled, and written as `samples` and `frames` shards."""

from .job import RecordsWork
from .recipe import Recipe

__all__ = ["Recipe", "RecordsWork"]
