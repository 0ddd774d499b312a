"""Typed values that own their rules: poses, cameras, labels, frames and samples. They know of no file format."""

from .camera import Calibration, Camera
from .dense import Dense, Instance
from .images import ImageFile
from .labels import Kind, Labels, Ontology
from .objects import Box2D, Box3D, Figure, Object
from .pose import Pose
from .sample import Cloud, Datum, Frame, LoadedSample, Sample

__all__ = [
    "Box2D",
    "Box3D",
    "Calibration",
    "Camera",
    "Cloud",
    "Datum",
    "Dense",
    "Figure",
    "Frame",
    "ImageFile",
    "Instance",
    "Kind",
    "Labels",
    "LoadedSample",
    "Object",
    "Ontology",
    "Pose",
    "Sample",
]
