"""The street: a flat arc between two rows of buildings.

A place on it is `along` the ego lane's centre line and `left` of that line, in metres.
"""

import math
from typing import Any

import numpy as np

from ..model.pose import Pose
from .ontologies import BUILDING, MARKING, ROAD, SIDEWALK, SKY

WALLS = (-9.0, 11.0)
CURBS = (-5.8, 7.8)
LANE_LINES = (-1.75, 1.75, 5.25)

_MATERIALS = (
    (SKY, (0, 0, 0)),
    (ROAD, (74, 76, 82)),
    (MARKING, (228, 228, 222)),
    (MARKING, (226, 190, 70)),
    (SIDEWALK, (166, 162, 154)),
    (SIDEWALK, (136, 133, 128)),
    (BUILDING, (66, 88, 110)),
    (BUILDING, (172, 108, 86)),
    (BUILDING, (208, 194, 166)),
    (BUILDING, (146, 152, 158)),
    (BUILDING, (190, 160, 118)),
)
OPEN_SKY, _ASPHALT, _WHITE, _YELLOW, _PAVING, _SEAM, _WINDOW, _FIRST_FACADE = range(8)
MATERIAL_CLASSES = np.array([label.id for label, _ in _MATERIALS], np.uint8)
MATERIAL_COLORS = np.array([color for _, color in _MATERIALS], np.uint8)

# The texture has a row for each step along the street, and repeats. Its columns cross the ground, then climb each wall.
_STEP, _ROWS, _BUILDING_ROWS = 0.1, 1440, 120
_GROUND_STEP, _GROUND_COLUMNS = 0.05, 400
_WALL_STEP, _WALL_COLUMNS = 0.2, 70
_COLUMNS = _GROUND_COLUMNS + 2 * _WALL_COLUMNS
# Each scene has a square of its own, this many metres wide, so that no two streets cross.
_DISTRICT = 2600


class Street:
    """`origin` is its start in the world. `radius` is positive where it bends to the left."""

    def __init__(self, rng: np.random.Generator, index: int) -> None:
        north, east = (_DISTRICT * steps for steps in divmod(index, 100))
        place = east + rng.uniform(800, 2400), north + rng.uniform(-2400, -800), rng.uniform(5, 30)
        self.origin = Pose.turned(rng.uniform(-math.pi, math.pi), *place)
        self.radius = rng.uniform(250, 450) * (1 if rng.random() < 0.5 else -1)
        self._texture = np.hstack([_ground(), _wall(rng), _wall(rng)]).ravel()

    def pose(self, along: float, left: float = 0.0, up: float = 0.0, yaw: float = 0.0) -> Pose:
        """The world pose of something that faces along the street, turned by `yaw`."""
        angle, arm = along / self.radius, self.radius - left
        return self.origin @ Pose.turned(angle + yaw, arm * math.sin(angle), self.radius - arm * math.cos(angle), up)

    def line(self, along: np.ndarray, left: Any) -> np.ndarray:
        """World points on the ground."""
        angle, arm = along / self.radius, self.radius - left
        return self.origin.apply(np.stack([arm * np.sin(angle), self.radius - arm * np.cos(angle), 0 * angle], -1))

    def wall_distance(self, x: float, y: float, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """How many steps of (dx, dy) lead from (x, y), in the vehicle frame, to a wall."""
        y -= self.radius
        a, b = dx * dx + dy * dy, x * dx + y * dy
        with np.errstate(invalid="ignore"):
            spreads = [np.sqrt(b * b - a * (x * x + y * y - (self.radius - wall) ** 2)) for wall in WALLS]
        roots = np.array([(sign * spread - b) / a for spread in spreads for sign in (-1, 1)])
        return np.where(roots > 0, roots, np.inf).min(axis=0)

    def cells(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The texture cells of vehicle-frame points on the ground or a wall, for a vehicle at the street's start."""
        sine, cosine = x / self.radius, 1 - y / self.radius
        along, left = self.radius * np.arctan2(sine, cosine), self.radius * (1 - np.hypot(sine, cosine))
        ground = np.clip((left - WALLS[0]) / _GROUND_STEP, 0, _GROUND_COLUMNS - 1)
        wall = _GROUND_COLUMNS + _WALL_COLUMNS * (left > 0) + np.minimum(z / _WALL_STEP, _WALL_COLUMNS - 1)
        return (along // _STEP).astype(int) % _ROWS * _COLUMNS + np.where(z > 1e-6, wall, ground).astype(int)

    def materials(self, cells: np.ndarray, along: float) -> np.ndarray:
        """What those cells show once the vehicle has driven `along`."""
        return self._texture.take(cells + round(along / _STEP) % _ROWS * _COLUMNS, mode="wrap")


def _ground() -> np.ndarray:
    row = np.arange(_ROWS)
    left = WALLS[0] + (np.arange(_GROUND_COLUMNS) + 0.5) * _GROUND_STEP
    sidewalk = (left < CURBS[0]) | (left > CURBS[1])
    right_edge, centre, left_edge = (abs(left - line) < 0.1 for line in LANE_LINES)
    ground = np.tile(np.where(sidewalk, _PAVING, _ASPHALT).astype(np.uint8), (_ROWS, 1))
    ground[np.ix_(row % 20 == 0, sidewalk)] = _SEAM
    ground[np.ix_(row % 60 < 30, centre)] = _YELLOW
    ground[:, right_edge | left_edge] = _WHITE
    return ground


def _wall(rng: np.random.Generator) -> np.ndarray:
    row, up = np.arange(_ROWS), np.arange(_WALL_COLUMNS) * _WALL_STEP
    buildings = _ROWS // _BUILDING_ROWS
    facades = rng.integers(_FIRST_FACADE, len(_MATERIALS), buildings, np.uint8).repeat(_BUILDING_ROWS)
    roofs = (3 * rng.integers(1, 5, buildings) + 0.7).repeat(_BUILDING_ROWS)
    wall = np.tile(facades[:, None], (1, _WALL_COLUMNS))
    wall[np.ix_(abs(row % 30 - 15) < 8, abs(up % 3 - 1.7) < 0.7)] = _WINDOW
    wall[up > roofs[:, None]] = OPEN_SKY
    return wall
