"""Labels that are lists of objects: boxes, key points, lines and polygons."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..model.objects import Box2D, Figure, Vertex
from ..model.pose import Pose
from . import skeleton
from .ontologies import CURB, JOINT_LABELS, LANE, LANE_LINE, PEDESTRIAN
from .rays import Hits
from .sensors import Renderer, Sweep
from .street import CURBS, LANE_LINES
from .world import PlacedActor, World

_LEAST_VISIBLE = 0.3
_LEAST_PIXELS = 2


def point_counts(sweep: Sweep) -> list[int]:
    """The points inside each box: just the returns from its actor, since boxes clear the ground and one another."""
    return np.bincount(sweep.hits.owner.ravel() + 1, minlength=len(sweep.hits.boxes) + 1)[1:].tolist()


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


def key_points(
    boxes: Sequence[PlacedActor], time: float, to_sensor: Pose, camera: Renderer | None = None
) -> list[Figure]:
    """Pedestrians' joints in the sensor's frame or, given a camera, those in its image."""
    found = []
    for actor, pose in boxes:
        if actor.label == PEDESTRIAN:
            placed = to_sensor @ pose
            joints = placed.apply(skeleton.joints(actor.size[2], actor.start + actor.speed * time))
            hidden = skeleton.hidden(placed.inverse().position[1])
            found += [
                Figure(
                    class_id=label.id,
                    vertices=(point,),
                    key=str(actor.instance_id),
                    attributes={"occluded": str(occluded).lower()},
                )
                for label, point, occluded in zip(JOINT_LABELS, _seen(joints, camera), hidden, strict=True)
                if point
            ]
    return found


def key_lines(world: World, time: float, to_sensor: Pose, camera: Renderer | None = None) -> list[Figure]:
    """The lane lines and curbs ahead."""
    lines = [(LANE_LINE, left) for left in LANE_LINES] + [(CURB, left) for left in CURBS]
    along, across = np.meshgrid(world.speed * time + np.array([4, 7, 11, 18, 30]), [left for _, left in lines])
    found = []
    for i, points in enumerate(to_sensor.apply(world.street.line(along, across))):
        seen = tuple(filter(None, _seen(points, camera)))
        if len(seen) >= 2:
            found.append(Figure(class_id=lines[i][0].id, vertices=seen, key=f"line_{i}"))
    return found


def polygons(world: World, time: float, to_sensor: Pose, camera: Renderer | None = None) -> list[Figure]:
    """The next stretch of each lane."""
    along = world.speed * time + np.array([9, 16, 16, 9])
    found = []
    for direction, edges in (("same", LANE_LINES[:2]), ("oncoming", LANE_LINES[1:])):
        seen = _seen(to_sensor.apply(world.street.line(along, np.repeat(edges, 2))), camera)
        if all(seen):
            found.append(
                Figure(class_id=LANE.id, vertices=tuple(filter(None, seen)), attributes={"direction": direction})
            )
    return found


def detections(boxes: Sequence[PlacedActor], rng: np.random.Generator) -> Iterator[PlacedActor]:
    """The boxes as a good detector would find them: a few centimetres and about a degree off."""
    for (actor, pose), noise in zip(boxes, rng.normal(size=(len(boxes), 7)).tolist(), strict=True):
        x, y, z, yaw, *stretch = noise
        size = tuple(round(side * (1 + 0.015 * error), 3) for side, error in zip(actor.size, stretch, strict=True))
        yield PlacedActor(replace(actor, size=size), pose @ Pose.turned(0.015 * yaw, 0.03 * x, 0.03 * y, 0.01 * z))


def _seen(points: np.ndarray, camera: Renderer | None) -> Sequence[Vertex | None]:
    """Points as 3D vertices or, given a camera, as pixels, with None for those outside its image."""
    if camera is None:
        return [Vertex(*point) for point in points.round(4).tolist()]
    width, height = camera.size
    pixels = np.floor(camera.project(points)).astype(int).tolist()
    return [Vertex(x, y) if 0 <= x < width and 0 <= y < height else None for x, y in pixels]
