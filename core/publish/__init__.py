"""Writes a DGP dataset as the result of a job."""

from .job import DgpWork
from .staging import SceneStager, stage_dataset

__all__ = ["DgpWork", "SceneStager", "stage_dataset"]
