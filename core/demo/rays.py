"""Ray casting, for cameras and lidar alike, so that pixels, points and labels agree.

Sensors are level and boxes upright, so a grid of rays splits into a heading for each column and a slope for each row.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..model.pose import Pose
from .street import MATERIAL_CLASSES, OPEN_SKY
from .world import PlacedActor, World

# An actor's surface lies this far inside its box, so that noisy returns stay inside too.
_MARGIN = 0.03


class Silhouette(NamedTuple):
    """The part of the grid that a box would cover if nothing hid it."""

    rows: slice
    columns: slice
    area: int
    end_on: np.ndarray
    """For each of `columns`, whether it meets the box's front or back rather than a side."""


class Hits(NamedTuple):
    """What each ray met. `owner` is a position in `boxes`, or -1 where `material` applies."""

    boxes: Sequence[PlacedActor]
    distance: np.ndarray
    material: np.ndarray
    owner: np.ndarray
    silhouettes: dict[int, Silhouette]

    def solid(self) -> np.ndarray:
        return (self.owner >= 0) | (self.material != OPEN_SKY)

    def classes(self) -> np.ndarray:
        return np.where(
            self.owner >= 0, self.spread([box.actor.label.id for box in self.boxes]), MATERIAL_CLASSES[self.material]
        )

    def spread(self, values: Sequence) -> np.ndarray:
        """For each ray, the value of the box that it met, or zero."""
        table = np.array(values)
        return np.concatenate([table, np.zeros_like(table[:1])]).take(self.owner, axis=0)


class Rays:
    """The ray of a row and a column is (forward[column], left[column], up[row]) in the frame of `mount`."""

    def __init__(self, world: World, mount: Pose, forward: np.ndarray, left: np.ndarray, up: np.ndarray) -> None:
        self._world, self._mount = world, mount
        self._forward, self._left, self.up = forward, left, up
        x, y, z = mount.position
        dx, dy = _turn(forward, left, mount.yaw)
        to_ground = np.where(up < 0, z / np.maximum(-up, 1e-9), np.inf)
        self._distance = np.minimum(to_ground[:, None], world.street.wall_distance(x, y, dx, dy))
        self._cells = world.street.cells(
            x + self._distance * dx, y + self._distance * dy, z + self._distance * up[:, None]
        )

    def points(self, distance: np.ndarray) -> np.ndarray:
        """Where the rays end, in the frame of the mount."""
        return np.stack([distance * self._forward, distance * self._left, distance * self.up[:, None]], axis=-1)

    def cast(self, time: float, boxes: Sequence[PlacedActor]) -> Hits:
        world = self._world
        material = world.street.materials(self._cells, world.speed * time)
        hits = Hits(boxes, self._distance.copy(), material, np.full(material.shape, -1, np.int8), {})
        sensor = world.vehicle(time) @ self._mount
        seen_from = [box.pose.inverse() @ sensor for box in boxes]
        origin = np.array([pose.position for pose in seen_from]).T[..., None]
        half = np.array([box.actor.size for box in boxes]).T[..., None] / 2 - _MARGIN
        dx, dy = _turn(self._forward, self._left, np.array([[pose.yaw] for pose in seen_from]))
        (x_in, x_out), (y_in, y_out), (z_in, z_out) = map(_slab, origin, (dx, dy, self.up), half)
        side_in, side_out = np.maximum(x_in, y_in), np.minimum(x_out, y_out)
        crossed = (side_in > 0) & (side_in < side_out)
        for i in np.flatnonzero(crossed.any(axis=1)).tolist():
            columns = _span(crossed[i])
            near = np.where(crossed[i, columns], side_in[i, columns], np.inf)
            far = side_out[i, columns]
            reached = (z_out[i] > near.min()) & (z_in[i] < far.max())
            if not reached.any():
                continue
            rows = _span(reached)
            entry = np.maximum(near, z_in[i, rows, None])
            met = entry < np.minimum(far, z_out[i, rows, None])
            nearest = met & (entry < hits.distance[rows, columns])
            np.copyto(hits.distance[rows, columns], entry, where=nearest)
            hits.owner[rows, columns][nearest] = i
            end_on = x_in[i, columns] > y_in[i, columns]
            hits.silhouettes[i] = Silhouette(rows, columns, int(np.count_nonzero(met)), end_on)
        return hits


def _turn(x: np.ndarray, y: np.ndarray, yaw: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x * np.cos(yaw) - y * np.sin(yaw), x * np.sin(yaw) + y * np.cos(yaw)


def _slab(origin: np.ndarray, direction: np.ndarray, half: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where rays enter and leave the range -half..half of one axis."""
    direction = np.where(direction == 0, math.ulp(1.0), direction)
    middle, reach = -origin / direction, half / abs(direction)
    return middle - reach, middle + reach


def _span(mask: np.ndarray) -> slice:
    found = np.flatnonzero(mask)
    return slice(int(found[0]), int(found[-1]) + 1)
