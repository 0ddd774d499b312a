"""Waymo's occupancy-flow and pose-estimation challenges: rendering, packing, checking and scoring, without Beam."""

from importlib import import_module
from typing import Any

_EXPORTS = {"read_camera_keypoints": ".scenes", "read_records": "..tfrecord", "scenario_grids": ".grids"}


def __getattr__(name: str) -> Any:
    """These are imported only when they are asked for, so that `convert` and `waymo check` start quickly."""
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name], __name__), name)
