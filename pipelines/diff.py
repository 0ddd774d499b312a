"""`scenebeam diff`."""

from ..core.diff.job import DiffJob
from ..transforms.work import build

__all__ = ["DiffJob", "build"]
