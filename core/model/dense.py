"""Labels with a value for every pixel or point: masks, depth and 3D segmentation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .objects import Object
from .pose import Point


class Instance(Object, frozen=True, kw_only=True, gc=False):
    """One object in a mask. `size` counts its pixels or points, and `unknown` has the fields that DGP lacks."""

    size: int
    unknown: Mapping[str, object] = {}


class ListedPoint(Object, frozen=True, kw_only=True, gc=False):
    """What a JSON file gives a point beside its value, which overrules this. `place` has its coordinates, if any."""

    place: Point | None = None


@dataclass
class Dense:
    """`values` holds raw class ids, instance ids or depths: H x W, or one for each point.

    `point_index` says which points, where the file labels only some. `class_sizes` counts pixels or points by raw id.
    `points` go with the values, if the file lists them one by one.
    An instance mask's `sidecar` is the JSON file that gives its classes, and `stuff` its segments that are no objects.
    """

    values: np.ndarray
    class_sizes: dict[int, int] = field(default_factory=dict)
    instances: list[Instance] = field(default_factory=list)
    point_index: np.ndarray | None = None
    stuff: list[Instance] = field(default_factory=list)
    sidecar: bytes | None = field(default=None, repr=False)
    points: list[ListedPoint] = field(default_factory=list, repr=False)
