"""`scenebeam index`."""

from ..core.jobs import IndexJob
from ..transforms.work import build

__all__ = ["IndexJob", "build"]
