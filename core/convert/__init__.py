"""Other formats, read into the model so that the DGP writer can store them. A `--reader` imports its classes here."""

from ..dgp.pose import Pose
from ..model.objects import Box2D, Box3D, Figure, Vertex
from .samples import Image, Lidar, Radar, Sample

__all__ = ["Box2D", "Box3D", "Figure", "Image", "Lidar", "Pose", "Radar", "Sample", "Vertex"]
