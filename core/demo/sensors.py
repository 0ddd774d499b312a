"""The car's sensors and what they record. Cameras and lidar cast the same rays, so pixels, points and labels agree.

Sensors are level and boxes upright, so a grid of rays splits into a heading for each column and a slope for each row.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..dgp.writer.messages import Message, rfc3339
from ..model.camera import Camera
from ..model.pose import Pose
from ..model.sample import LOOKING_AHEAD
from .world import (
    CAR,
    CYCLIST,
    MARKING,
    MATERIAL_CLASSES,
    MATERIAL_COLORS,
    OPEN_SKY,
    PEDESTRIAN,
    TRUCK,
    WALLS,
    ActorState,
    World,
)

# An actor's surface lies this far inside its box, so that noisy returns stay inside too.
_MARGIN = 0.03

LIDAR_FORMAT = ["X", "Y", "Z", "INTENSITY"]
RADAR_FORMAT = ["X", "Y", "Z", "V_X", "V_Y", "V_Z", "RCS_DBSM", *(f"COV_{a}{b}" for a in "XYZ" for b in "XYZ")]

_FIELD_OF_VIEW = math.radians(80)
_RCS = {CAR: 10.0, TRUCK: 20.0, PEDESTRIAN: -6.0, CYCLIST: -1.0}
# Bands of paint from the ground up: the share of the height where each ends, and its colour if not the actor's own.
_DARK, _GLASS, _SKIN = (30, 30, 34), (52, 70, 88), (214, 168, 138)
_BANDS = {
    CAR: ((0.2, _DARK), (0.6, None), (0.9, _GLASS), (1.0, None)),
    TRUCK: ((0.15, _DARK), (0.35, None), (0.92, (216, 214, 206)), (1.0, None)),
    PEDESTRIAN: ((0.48, (44, 52, 84)), (0.84, None), (0.95, _SKIN), (1.0, _DARK)),
    CYCLIST: ((0.5, _DARK), (0.82, None), (0.92, _SKIN), (1.0, (240, 240, 240))),
}


class Silhouette(NamedTuple):
    """The part of the grid that a box would cover if nothing hid it."""

    rows: slice
    columns: slice
    area: int
    end_on: np.ndarray
    """For each of `columns`, whether it meets the box's front or back rather than a side."""


class Hits(NamedTuple):
    """What each ray met. `owner` is a position in `boxes`, or -1 where `material` applies."""

    boxes: Sequence[ActorState]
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

    def cast(self, time: float, boxes: Sequence[ActorState]) -> Hits:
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


@dataclass(frozen=True)
class Sensor:
    """`mount` is level, in the vehicle frame. `axes` are the sensor's own within it. `delay` is from the sample."""

    name: str
    mount: Pose
    axes: Pose
    delay: float = 0.0

    @property
    def extrinsics(self) -> Pose:
        return self.mount @ self.axes

    def pose(self, world: World, sample_time: float) -> Pose:
        return world.vehicle(sample_time + self.delay) @ self.extrinsics


CAMERAS = (
    Sensor("CAMERA_FRONT", Pose(1.7, 0.0, 1.65), LOOKING_AHEAD, 0.002),
    Sensor("CAMERA_LEFT", Pose.turned(math.radians(55), 1.5, 0.5, 1.65), LOOKING_AHEAD, -0.003),
)
LIDAR = Sensor("LIDAR", Pose(1.2, 0.0, 1.9), Pose())
RADAR = Sensor("RADAR", Pose(3.6, 0.0, 0.5), Pose())
GPS = Sensor("GPS", Pose(), Pose())


class Renderer:
    """A pinhole camera. Pixel (column, row) covers u from column to column + 1, and v likewise."""

    def __init__(self, world: World, sensor: Sensor, size: tuple[int, int]) -> None:
        self.world, self.sensor, self.size = world, sensor, size
        width, height = size
        self._focal = round(width / 2 / math.tan(_FIELD_OF_VIEW / 2), 2)
        left, up = ((side / 2 - 0.5 - np.arange(side)) / self._focal for side in size)
        self.rays = Rays(world, sensor.mount, np.ones(width), left, up)
        blue = np.clip(2 * up, 0, 1)[:, None] * (1 - world.cloud_cover)
        sky = ((1 - blue) * (204, 218, 232) + blue * (70, 130, 214)).astype(np.uint8)
        # Each row has a palette of its own, for the sake of the sky's gradient.
        palettes = np.tile(MATERIAL_COLORS, (height, 1, 1))
        palettes[:, OPEN_SKY] = sky
        self._palettes = palettes.reshape(-1, 3)
        self._palette_starts = np.arange(height)[:, None] * len(MATERIAL_COLORS)

    def intrinsics(self) -> Camera:
        return Camera(self._focal, self._focal, self.size[0] / 2, self.size[1] / 2)

    def project(self, points: np.ndarray) -> np.ndarray:
        """The u, v of points in the camera's frame. Those behind it land far outside the image."""
        depth = points[..., 2:]
        offsets = np.where(depth > 0.1, self._focal * points[..., :2] / np.maximum(depth, 0.1), -1e6)
        return offsets + np.divide(self.size, 2)

    def render(self, hits: Hits) -> np.ndarray:
        pixels = self._palettes.take(self._palette_starts + hits.material, axis=0)
        for i, (rows, columns, _, end_on) in hits.silhouettes.items():
            actor = hits.boxes[i].actor
            row, column = np.nonzero(hits.owner[rows, columns] == i)
            above = hits.distance[rows, columns][row, column] * self.rays.up[rows][row]
            share = (self.sensor.mount.position[2] + above) / actor.size[2]
            bands = _BANDS[actor.label]
            band = np.searchsorted([top for top, _ in bands[:-1]], share)
            colors = np.array([color or actor.paint for _, color in bands])
            shades = np.concatenate([0.75 * colors, colors]).astype(np.uint8)
            pixels[rows, columns][row, column] = shades.take(band + len(bands) * end_on[column], axis=0)
        # No colour is within 3 of white, so the grain cannot overflow.
        grain = np.frombuffer(self.world.rng.bytes(pixels.size), np.uint8) & 3
        return pixels + grain.reshape(pixels.shape)


class Sweep(NamedTuple):
    """`grid` has the end of every ray; `cloud` has those that `returned`, with their intensity."""

    hits: Hits
    grid: np.ndarray
    returned: np.ndarray
    cloud: np.ndarray


def lidar_sweep(world: World, time: float, boxes: Sequence[ActorState], points: int) -> Sweep:
    """Rings crowd at the horizon and one column aims at each actor, so that even a thin sweep finds the traffic."""
    rings = min(max(round(math.sqrt(points / 8)), 6), 128)
    to_lidar = LIDAR.pose(world, time).inverse()
    centres = to_lidar.apply(np.array([box.pose.position for box in boxes]))
    regular = np.linspace(-math.pi, math.pi, max(points // rings - len(boxes), 4), endpoint=False)
    azimuth = np.sort(np.concatenate([regular, np.arctan2(centres[:, 1], centres[:, 0])]))
    rays = Rays(world, LIDAR.mount, np.cos(azimuth), np.sin(azimuth), 0.03 - 0.45 * np.linspace(0, 1, rings) ** 2)
    hits = rays.cast(time, boxes)
    grid = rays.points(hits.distance + world.rng.uniform(-0.01, 0.01, hits.distance.shape))
    intensity = np.where(hits.owner >= 0, 0.5, np.where(hits.classes() == MARKING.id, 0.8, 0.15))
    intensity += world.rng.uniform(-0.1, 0.1, intensity.shape)
    returned = hits.solid()
    # Real exports hold single-precision measurements in doubles.
    cloud = np.column_stack([grid[returned], intensity[returned]]).astype(np.float32).astype(np.float64)
    return Sweep(hits, grid, returned, cloud)


def radar_sweep(world: World, time: float, boxes: Sequence[ActorState]) -> np.ndarray:
    """Returns from the actors and walls ahead, in RADAR_FORMAT. Velocity is over the ground, in the radar's axes."""
    rng = world.rng
    to_radar = RADAR.pose(world, time).inverse()
    walls = world.street.line(world.speed * time + rng.uniform(12, 60, 16), np.tile(WALLS, 8)) + np.array([0, 0, 1])
    position = to_radar.apply(np.vstack([[box.pose.position for box in boxes], walls]))
    velocity = np.vstack([[box.velocity() for box in boxes], np.zeros_like(walls)])
    velocity = velocity @ to_radar.rotation.T
    rcs = np.array([_RCS[box.actor.label] for box in boxes] + [5.0] * len(walls))
    measured = np.column_stack([position, velocity, rcs])
    measured += rng.normal(size=measured.shape) * (0.05, 0.05, 0.05, 0.05, 0.05, 0.01, 1.0)
    distance = np.linalg.norm(position, axis=1)[:, None, None]
    radial = position[:, :, None] * position[:, None, :] / distance**2
    covariance = 0.1**2 * radial + (0.005 * distance) ** 2 * (np.eye(3) - radial)
    return np.column_stack([measured, covariance.reshape(-1, 9)])[position[:, 0] > abs(position[:, 1]) / 2]


def gps_fix(world: World, time: float) -> Message:
    """The world's x points east and its y north, from a spot in northern California."""
    vehicle = world.vehicle(time)
    east, north, up = vehicle.position
    return {
        "time": rfc3339(world.timestamp(time)),
        "latitude": round(37.4 + north / 110_990, 8),
        "longitude": round(-122.1 + east / 88_540, 8),
        "altitude": round(up, 2),
        "course": round((90 - math.degrees(vehicle.yaw)) % 360, 2),
        "speed": round(world.speed, 2),
    }
