"""Training samples: how they are assembled, and written as `samples` and `frames` shards."""

from .assembly import Recipe
from .job import RecordsWork

__all__ = ["Recipe", "RecordsWork"]
