"""The car's sensors, what they record, and its labels. All cast the same rays, so pixels, points and labels agree.

Sensors are level and boxes upright, so a grid of rays splits into a heading for each column and a slope for each row.
Flow and normals are packed as Parallel Domain packs them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..dgp.writer.messages import Message, json_bytes, rfc3339
from ..dgp.writer.sample import npz_bytes, png_bytes
from ..model.camera import Camera
from ..model.dense import Dense, Instance
from ..model.objects import Box2D, Figure, Vertex
from ..model.pose import Pose
from ..model.sample import LOOKING_AHEAD
from . import world
from .world import CAR, CYCLIST, PEDESTRIAN, PERIOD, TRUCK, ActorState, World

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

_LEAST_VISIBLE = 0.3
_LEAST_PIXELS = 2
_MISTAKEN = {CAR: TRUCK, TRUCK: CAR, CYCLIST: CAR}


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
        return (self.owner >= 0) | (self.material != world.OPEN_SKY)

    def classes(self) -> np.ndarray:
        of_actors = self.spread([box.actor.label.id for box in self.boxes])
        return np.where(self.owner >= 0, of_actors, world.MATERIAL_CLASSES[self.material])

    def spread(self, values: Sequence) -> np.ndarray:
        """For each ray, the value of the box that it met, or zero."""
        table = np.array(values)
        return np.concatenate([table, np.zeros_like(table[:1])]).take(self.owner, axis=0)


class Rays:
    """The ray of a row and a column is (forward[column], left[column], up[row]) in the frame of `mount`."""

    def __init__(self, drive: World, mount: Pose, forward: np.ndarray, left: np.ndarray, up: np.ndarray) -> None:
        self._drive, self._mount = drive, mount
        self._forward, self._left, self.up = forward, left, up
        x, y, z = mount.position
        dx, dy = _turn(forward, left, mount.yaw)
        to_ground = np.where(up < 0, z / np.maximum(-up, 1e-9), np.inf)
        self._distance = np.minimum(to_ground[:, None], drive.street.wall_distance(x, y, dx, dy))
        self._cells = drive.street.cells(
            x + self._distance * dx, y + self._distance * dy, z + self._distance * up[:, None]
        )

    def points(self, distance: np.ndarray) -> np.ndarray:
        """Where the rays end, in the frame of the mount."""
        return np.stack([distance * self._forward, distance * self._left, distance * self.up[:, None]], axis=-1)

    def cast(self, time: float, boxes: Sequence[ActorState]) -> Hits:
        drive = self._drive
        material = drive.street.materials(self._cells, drive.speed * time)
        hits = Hits(boxes, self._distance.copy(), material, np.full(material.shape, -1, np.int8), {})
        sensor = drive.vehicle(time) @ self._mount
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


class Sensor(NamedTuple):
    """`mount` is level, in the vehicle frame. `axes` are the sensor's own within it. `delay` is from the sample."""

    name: str
    mount: Pose
    axes: Pose
    delay: float = 0.0

    @property
    def extrinsics(self) -> Pose:
        return self.mount @ self.axes

    def pose(self, drive: World, sample_time: float) -> Pose:
        return drive.vehicle(sample_time + self.delay) @ self.extrinsics


CAMERAS = (
    Sensor("CAMERA_FRONT", Pose(1.7, 0.0, 1.65), LOOKING_AHEAD, 0.002),
    Sensor("CAMERA_LEFT", Pose.turned(math.radians(55), 1.5, 0.5, 1.65), LOOKING_AHEAD, -0.003),
)
LIDAR = Sensor("LIDAR", Pose(1.2, 0.0, 1.9), Pose())
RADAR = Sensor("RADAR", Pose(3.6, 0.0, 0.5), Pose())
GPS = Sensor("GPS", Pose(), Pose())


class Renderer:
    """A pinhole camera. Pixel (column, row) covers u from column to column + 1, and v likewise."""

    def __init__(self, drive: World, sensor: Sensor, size: tuple[int, int]) -> None:
        self.drive, self.sensor, self.size = drive, sensor, size
        width, height = size
        focal = round(width / 2 / math.tan(_FIELD_OF_VIEW / 2), 2)
        self.intrinsics = Camera(focal, focal, width / 2, height / 2)
        left, up = ((side / 2 - 0.5 - np.arange(side)) / focal for side in size)
        self.rays = Rays(drive, sensor.mount, np.ones(width), left, up)
        blue = np.clip(2 * up, 0, 1)[:, None] * (1 - drive.cloud_cover)
        sky = ((1 - blue) * (204, 218, 232) + blue * (70, 130, 214)).astype(np.uint8)
        # Each row has a palette of its own, for the sake of the sky's gradient.
        palettes = np.tile(world.MATERIAL_COLORS, (height, 1, 1))
        palettes[:, world.OPEN_SKY] = sky
        self._palettes = palettes.reshape(-1, 3)
        self._palette_starts = np.arange(height)[:, None] * len(world.MATERIAL_COLORS)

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
        grain = np.frombuffer(self.drive.rng.bytes(pixels.size), np.uint8) & 3
        return pixels + grain.reshape(pixels.shape)


class Sweep(NamedTuple):
    """`grid` has the end of every ray; `cloud` has those that `returned`, with their intensity. `counts` are by box."""

    hits: Hits
    grid: np.ndarray
    returned: np.ndarray
    cloud: np.ndarray
    counts: list[int]


def lidar_sweep(drive: World, time: float, boxes: Sequence[ActorState], points: int) -> Sweep:
    """Rings crowd at the horizon and one column aims at each actor, so that even a thin sweep finds the traffic."""
    rings = min(max(round(math.sqrt(points / 8)), 6), 128)
    to_lidar = LIDAR.pose(drive, time).inverse()
    centres = to_lidar.apply(np.array([box.pose.position for box in boxes]))
    regular = np.linspace(-math.pi, math.pi, max(points // rings - len(boxes), 4), endpoint=False)
    azimuth = np.sort(np.concatenate([regular, np.arctan2(centres[:, 1], centres[:, 0])]))
    rays = Rays(drive, LIDAR.mount, np.cos(azimuth), np.sin(azimuth), 0.03 - 0.45 * np.linspace(0, 1, rings) ** 2)
    hits = rays.cast(time, boxes)
    grid = rays.points(hits.distance + drive.rng.uniform(-0.01, 0.01, hits.distance.shape))
    intensity = np.where(hits.owner >= 0, 0.5, np.where(hits.classes() == world.MARKING.id, 0.8, 0.15))
    intensity += drive.rng.uniform(-0.1, 0.1, intensity.shape)
    returned = hits.solid()
    # Real exports hold single-precision measurements in doubles.
    cloud = np.column_stack([grid[returned], intensity[returned]]).astype(np.float32).astype(np.float64)
    # A box holds just the returns from its actor, since boxes clear the ground and one another.
    return Sweep(hits, grid, returned, cloud, np.bincount(hits.owner[hits.owner >= 0], minlength=len(boxes)).tolist())


def radar_sweep(drive: World, time: float, boxes: Sequence[ActorState]) -> np.ndarray:
    """Returns from the actors and walls ahead, in RADAR_FORMAT. Velocity is over the ground, in the radar's axes."""
    rng = drive.rng
    to_radar = RADAR.pose(drive, time).inverse()
    walls = drive.street.line(drive.speed * time + rng.uniform(12, 60, 16), np.tile(world.WALLS, 8))
    walls[:, 2] += 1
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


def gps_fix(drive: World, time: float) -> Message:
    """The world's x points east and its y north, from a spot in northern California."""
    vehicle = drive.vehicle(time)
    east, north, up = vehicle.position
    return {
        "time": rfc3339(drive.timestamp(time)),
        "latitude": round(37.4 + north / 110_990, 8),
        "longitude": round(-122.1 + east / 88_540, 8),
        "altitude": round(up, 2),
        "course": round((90 - math.degrees(vehicle.yaw)) % 360, 2),
        "speed": round(drive.speed, 2),
    }


def image_labels(camera: Renderer, time: float, hits: Hits) -> dict[str, Dense | bytes]:
    """Masks and depth, and for the front camera flow and normals too. The sky has zero depth, flow and normal."""
    solid, classes = hits.solid(), hits.classes().astype(np.uint8)
    depth = hits.distance.astype(np.float32)
    labels: dict[str, Dense | bytes] = {
        "semantic_segmentation_2d": Dense(classes),
        "instance_segmentation_2d": _panoptic(hits, classes),
        "depth": Dense(depth * solid),
    }
    if camera.sensor == CAMERAS[0]:
        points, project = LOOKING_AHEAD.inverse().apply(camera.rays.points(depth)), camera.intrinsics.project
        flow = project(_moved(camera.drive, camera.sensor, time, hits, points)) - project(points)
        share = np.clip(flow.reshape(*solid.shape, 2) * solid[..., None] / camera.size / 2 + 0.5, 0, 1)
        normals = _normals(points) * solid[..., None]
        labels["motion_vectors_2d"] = png_bytes((share * 65535).round().astype("<u2").view(np.uint8))
        labels["surface_normals_2d"] = png_bytes((normals * 127 + 128).round().astype(np.uint8))
    return labels


def cloud_labels(drive: World, time: float, sweep: Sweep) -> dict[str, Dense | bytes]:
    """Paint counts as road: a thin sweep meets it so seldom that a split could lack the class."""
    hits, grid, returned, *_ = sweep
    classes = hits.classes()[returned].astype(np.uint32)
    classes[classes == world.MARKING.id] = world.ROAD.id
    instances = hits.spread([box.actor.instance_id for box in hits.boxes])
    flow = _moved(drive, LIDAR, time, hits, grid) - grid
    return {
        "semantic_segmentation_3d": Dense(classes),
        "instance_segmentation_3d": Dense(instances[returned].astype(np.uint32)),
        "motion_vectors_3d": npz_bytes(flow[returned].astype(np.float32), "motion_vectors"),
        "surface_normals_3d": npz_bytes(_normals(grid)[returned].astype(np.float32), "surface_normals"),
        "agent_behavior": json_bytes({str(box.actor.instance_id): box.actor.behavior for box in hits.boxes}),
    }


def _panoptic(hits: Hits, classes: np.ndarray) -> Dense:
    """A mask in which stuff is numbered by its class id and things from 100."""
    first_thing = 100
    mask = Dense(np.where(hits.owner >= 0, hits.owner.astype(np.uint16) + first_thing, classes).astype(np.uint16))
    for index in np.flatnonzero(np.bincount(mask.values.ravel())).tolist():
        if index < first_thing:
            mask.stuff.append(Instance(instance_id=index, class_id=index, size=0))
        else:
            actor = hits.boxes[index - first_thing].actor
            attributes = {"instance_id": str(actor.instance_id)}
            mask.instances.append(Instance(instance_id=index, class_id=actor.label.id, size=0, attributes=attributes))
    return mask


def _moved(drive: World, sensor: Sensor, time: float, hits: Hits, points: np.ndarray) -> np.ndarray:
    """Where the sensor will find those points one sample later."""
    to_next = sensor.pose(drive, time + PERIOD).inverse()
    steps = PERIOD * np.array([box.velocity() for box in hits.boxes]) @ to_next.rotation.T
    return (to_next @ sensor.pose(drive, time)).apply(points) + hits.spread(steps.tolist())


def _normals(grid: np.ndarray) -> np.ndarray:
    """Unit normals of a grid of points, facing the sensor."""
    normals = np.cross(np.gradient(grid, axis=0), np.gradient(grid, axis=1))
    length = np.sqrt(np.einsum("ijk,ijk->ij", normals, normals))
    return normals / np.copysign(np.maximum(length, 1e-12), -np.einsum("ijk,ijk->ij", normals, grid))[..., None]


def boxes_2d(hits: Hits, to_camera: Pose) -> dict[int, Box2D]:
    """The boxes of the actors in view, hidden parts included, by position in `hits.boxes`."""
    found = {}
    for i, (rows, columns, area, _) in hits.silhouettes.items():
        w, h = columns.stop - columns.start, rows.stop - rows.start
        visible = np.count_nonzero(hits.owner[rows, columns] == i)
        box = hits.boxes[i].box(to_camera)
        if box.pose.z > 0 and min(w, h) >= _LEAST_PIXELS and visible > _LEAST_VISIBLE * area:
            found[i] = Box2D(
                class_id=box.class_id,
                instance_id=box.instance_id,
                attributes=box.attributes,
                x=columns.start,
                y=rows.start,
                width=w,
                height=h,
                area=w * h,
            )
    return found


def key_points(boxes: Sequence[ActorState], time: float, to_sensor: Pose, camera: Renderer | None) -> Iterator[Figure]:
    """Pedestrians' joints in the sensor's frame or, given a camera, those in its image."""
    for actor, pose in (box for box in boxes if box.actor.label == PEDESTRIAN):
        in_sensor = to_sensor @ pose
        joints = in_sensor.apply(world.walking_joints(actor.size[2], actor.start + actor.speed * time))
        far_side = "right" if in_sensor.inverse().y > 0 else "left"
        behind_torso = f"{far_side}_elbow", f"{far_side}_hip"
        for label, point in zip(world.JOINTS, _seen(joints, camera), strict=True):
            if point:
                attributes = {"occluded": str(label.name in behind_torso).lower()}
                yield Figure(class_id=label.id, vertices=(point,), key=str(actor.instance_id), attributes=attributes)


def key_lines(drive: World, time: float, to_sensor: Pose, camera: Renderer | None) -> Iterator[Figure]:
    """The lane lines and curbs ahead."""
    lines = [(world.LANE_LINE, left) for left in world.LANE_LINES] + [(world.CURB, left) for left in world.CURBS]
    along, across = np.meshgrid(drive.speed * time + np.array([4, 7, 11, 18, 30]), [left for _, left in lines])
    for i, points in enumerate(to_sensor.apply(drive.street.line(along, across))):
        seen = tuple(filter(None, _seen(points, camera)))
        if len(seen) >= 2:
            yield Figure(class_id=lines[i][0].id, vertices=seen, key=f"line_{i}")


def polygons(drive: World, time: float, to_sensor: Pose, camera: Renderer | None) -> Iterator[Figure]:
    """The next stretch of each lane, if all of it is seen."""
    along = drive.speed * time + np.array([9, 16, 16, 9])
    for direction, edges in (("same", world.LANE_LINES[:2]), ("oncoming", world.LANE_LINES[1:])):
        seen = tuple(filter(None, _seen(to_sensor.apply(drive.street.line(along, np.repeat(edges, 2))), camera)))
        if len(seen) == len(along):
            yield Figure(class_id=world.LANE.id, vertices=seen, attributes={"direction": direction})


def detections(boxes: Sequence[ActorState], index: int, rng: np.random.Generator) -> Iterator[ActorState]:
    """The boxes as a good detector would find them in one sample: a few centimetres and about a degree off.

    Now and then it takes a vehicle for another class, or puts it some metres too far ahead.
    """
    for (actor, pose), noise in zip(boxes, rng.normal(size=(len(boxes), 7)).tolist(), strict=True):
        x, y, z, yaw, *stretch = noise
        turn = (index // 4 + 7 * actor.instance_id) % 23
        if actor.label in _MISTAKEN and turn == 5:
            actor = actor._replace(label=_MISTAKEN[actor.label])
        elif actor.label in _MISTAKEN and turn == 16:
            pose @= Pose.turned(0, 2.4, 0, 0)
        size = tuple(round(side * (1 + 0.015 * error), 3) for side, error in zip(actor.size, stretch, strict=True))
        yield ActorState(actor._replace(size=size), pose @ Pose.turned(0.015 * yaw, 0.03 * x, 0.03 * y, 0.01 * z))


def _seen(points: np.ndarray, camera: Renderer | None) -> Sequence[Vertex | None]:
    """Points as 3D vertices or, given a camera, as pixels, with None for those outside its image."""
    if camera is None:
        return [Vertex(*point) for point in points.round(4).tolist()]
    width, height = camera.size
    pixels = camera.intrinsics.project(points).tolist()
    return [Vertex(int(x), int(y)) if 0 <= x < width and 0 <= y < height else None for x, y in pixels]
