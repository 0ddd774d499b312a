"""Labels that are JSON messages: boxes, key points, lines and polygons."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from . import skeleton
from .files import Message, vertices
from .ontologies import CAR, CURB, JOINT_LABELS, LANE, LANE_LINE, PEDESTRIAN, TRUCK
from .pose import Pose
from .rays import Hits
from .sensors import Camera, Sweep
from .street import CURBS, LANE_LINES
from .world import Actor, Box, World

_LEAST_VISIBLE = 0.3
_LEAST_PIXELS = 2


def point_counts(sweep: Sweep) -> list[int]:
    """The points inside each box: just the returns from its actor, since boxes clear the ground and one another."""
    return np.bincount(sweep.hits.owner.ravel() + 1, minlength=len(sweep.hits.boxes) + 1)[1:].tolist()


def cuboid(box: Box, to_sensor: Pose) -> Message:
    length, width, height = box.actor.size
    return {"pose": (to_sensor @ box.pose).message(), "length": length, "width": width, "height": height}


def box_3d(box: Box, to_sensor: Pose, points: int) -> Message:
    return {**_identity(box.actor), "box": cuboid(box, to_sensor), "num_points": points}


def boxes_2d(hits: Hits, to_camera: Pose) -> dict[int, Message]:
    """The boxes of the actors in view, hidden parts included, by position in `hits.boxes`."""
    found = {}
    for i, (rows, columns, area, _) in hits.silhouettes.items():
        w, h = columns.stop - columns.start, rows.stop - rows.start
        visible = np.count_nonzero(hits.owner[rows, columns] == i)
        in_front = (to_camera @ hits.boxes[i].pose).translation[2] > 0
        if in_front and min(w, h) >= _LEAST_PIXELS and visible > _LEAST_VISIBLE * area:
            shape = {"x": columns.start, "y": rows.start, "w": w, "h": h}
            found[i] = {**_identity(hits.boxes[i].actor), "box": shape, "area": w * h, "iscrowd": False}
    return found


def key_points(boxes: Sequence[Box], time: float, to_sensor: Pose, camera: Camera | None = None) -> list[Message]:
    """Pedestrians' joints in the sensor's frame or, given a camera, those in its image."""
    found = []
    for actor, pose in boxes:
        if actor.label == PEDESTRIAN:
            placed = to_sensor @ pose
            joints = placed.apply(skeleton.joints(actor.size[2], actor.start + actor.speed * time))
            hidden = skeleton.hidden(placed.inverse().translation[1])
            found += [
                {
                    "class_id": label.id,
                    "point": point,
                    "key": str(actor.instance_id),
                    "attributes": {"occluded": str(occluded).lower()},
                }
                for label, point, occluded in zip(JOINT_LABELS, _seen(joints, camera), hidden, strict=True)
                if point
            ]
    return found


def key_lines(world: World, time: float, to_sensor: Pose, camera: Camera | None = None) -> list[Message]:
    """The lane lines and curbs ahead."""
    lines = [(LANE_LINE, left) for left in LANE_LINES] + [(CURB, left) for left in CURBS]
    along, across = np.meshgrid(world.speed * time + np.array([4, 7, 11, 18, 30]), [left for _, left in lines])
    found = []
    for i, points in enumerate(to_sensor.apply(world.street.line(along, across))):
        seen = [point for point in _seen(points, camera) if point]
        if len(seen) >= 2:
            found.append({"class_id": lines[i][0].id, "vertices": seen, "key": f"line_{i}"})
    return found


def polygons(world: World, time: float, to_sensor: Pose, camera: Camera | None = None) -> list[Message]:
    """The next stretch of each lane."""
    along = world.speed * time + np.array([9, 16, 16, 9])
    found = []
    for direction, edges in (("same", LANE_LINES[:2]), ("oncoming", LANE_LINES[1:])):
        seen = _seen(to_sensor.apply(world.street.line(along, np.repeat(edges, 2))), camera)
        if all(seen):
            found.append({"class_id": LANE.id, "vertices": seen, "attributes": {"direction": direction}})
    return found


def detections(boxes: Sequence[Box], rng: np.random.Generator) -> Iterator[Box]:
    """The boxes as a good detector would find them: a few centimetres and about a degree off."""
    for (actor, pose), noise in zip(boxes, rng.normal(size=(len(boxes), 7)).tolist(), strict=True):
        x, y, z, yaw, *stretch = noise
        size = tuple(round(side * (1 + 0.015 * error), 3) for side, error in zip(actor.size, stretch, strict=True))
        yield Box(replace(actor, size=size), pose @ Pose.level(0.03 * x, 0.03 * y, 0.01 * z, 0.015 * yaw))


def count_inside(box: Box, to_sensor: Pose, cloud: np.ndarray) -> int:
    placed = to_sensor @ box.pose
    nearby = cloud[abs(cloud[:, 0] - placed.translation[0]) < max(box.actor.size), :3]
    return int((abs(placed.inverse().apply(nearby)) <= np.divide(box.actor.size, 2)).all(axis=1).sum())


def behavior(actor: Actor) -> str:
    if actor.label in (CAR, TRUCK):
        return "driving" if actor.speed else "parked"
    return "walking" if actor.label == PEDESTRIAN else "riding"


def _identity(actor: Actor) -> Message:
    return {"class_id": actor.label.id, "instance_id": actor.instance_id, "attributes": {"behavior": behavior(actor)}}


def _seen(points: np.ndarray, camera: Camera | None) -> Sequence[Message | None]:
    """Points as 3D vertices or, given a camera, as pixels, with None for those outside its image."""
    if camera is None:
        return vertices(points)
    width, height = camera.size
    pixels = np.floor(camera.project(points)).astype(int).tolist()
    return [{"x": x, "y": y} if 0 <= x < width and 0 <= y < height else None for x, y in pixels]
