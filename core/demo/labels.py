"""The demo's labels: lists of objects, and values for each pixel or point.

Flow and normals are packed as Parallel Domain packs them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..dgp.kinds import KINDS
from ..dgp.writer.labels import dense_labels, opaque_labels
from ..dgp.writer.sample import npz_bytes, png_bytes
from ..model.dense import Dense, Instance
from ..model.labels import Labels, Ontology
from ..model.objects import Box2D, Figure, Vertex
from ..model.pose import Pose
from ..model.sample import LOOKING_AHEAD
from .sensors import CAMERAS, LIDAR, Hits, Renderer, Sensor, Sweep
from .world import (
    CAR,
    CURB,
    CURBS,
    CYCLIST,
    JOINT_LABELS,
    LANE,
    LANE_LINE,
    LANE_LINES,
    MARKING,
    ONTOLOGIES,
    PEDESTRIAN,
    PERIOD,
    ROAD,
    STUFF,
    TRUCK,
    ActorState,
    World,
    hidden_joints,
    walking_joints,
)

_LEAST_VISIBLE = 0.3
_LEAST_PIXELS = 2
_MISTAKEN = {CAR: TRUCK, TRUCK: CAR, CYCLIST: CAR}


def image_labels(camera: Renderer, time: float, hits: Hits) -> list[Labels]:
    """Masks and depth, and for the front camera flow and normals too. The sky has zero depth, flow and normal."""
    solid, classes = hits.solid(), hits.classes().astype(np.uint8)
    depth = hits.distance.astype(np.float32)
    labels = [
        _dense("semantic_segmentation_2d", Dense(classes)),
        _dense("instance_segmentation_2d", _panoptic(hits, classes)),
        _dense("depth", Dense(depth * solid)),
    ]
    if camera.sensor == CAMERAS[0]:
        points = LOOKING_AHEAD.inverse().apply(camera.rays.points(depth))
        flow = camera.project(_moved(camera.world, camera.sensor, time, hits, points)) - camera.project(points)
        share = np.clip(flow * solid[..., None] / camera.size / 2 + 0.5, 0, 1)
        normals = _normals(points) * solid[..., None]
        labels += [
            _picture("motion_vectors_2d", (share * 65535).round().astype("<u2").view(np.uint8)),
            _picture("surface_normals_2d", (normals * 127 + 128).round().astype(np.uint8)),
        ]
    return labels


def cloud_labels(world: World, time: float, sweep: Sweep) -> list[Labels]:
    """Paint counts as road: a thin sweep meets it so seldom that a split could lack the class."""
    hits, grid, returned, _ = sweep
    classes = hits.classes()[returned].astype(np.uint32)
    classes[classes == MARKING.id] = ROAD.id
    instances = hits.spread([box.actor.instance_id for box in hits.boxes])
    flow = _moved(world, LIDAR, time, hits, grid) - grid
    return [
        _dense("semantic_segmentation_3d", Dense(classes)),
        _dense("instance_segmentation_3d", Dense(instances[returned].astype(np.uint32))),
        _vectors("motion_vectors_3d", flow[returned]),
        _vectors("surface_normals_3d", _normals(grid)[returned]),
    ]


def _dense(key: str, dense: Dense) -> Labels:
    return dense_labels(KINDS[key], dense, ONTOLOGIES.get(key) or Ontology())


def _picture(key: str, pixels: np.ndarray) -> Labels:
    return opaque_labels(KINDS[key], png_bytes(pixels), f"{key}.png")


def _vectors(key: str, vectors: np.ndarray) -> Labels:
    return opaque_labels(KINDS[key], npz_bytes(vectors.astype(np.float32), key.removesuffix("_3d")), f"{key}.npz")


def _panoptic(hits: Hits, classes: np.ndarray) -> Dense:
    """A mask in which stuff is numbered by its class id and things from 100."""
    first_thing = 100
    mask = Dense(np.where(hits.owner >= 0, hits.owner.astype(np.uint16) + first_thing, classes).astype(np.uint16))
    present = np.flatnonzero(np.bincount(mask.values.ravel())).tolist()
    mask.stuff = [Instance(instance_id=label.id, class_id=label.id, size=0) for label in STUFF if label.id in present]
    for index in present:
        if index >= first_thing:
            actor = hits.boxes[index - first_thing].actor
            attributes = {"instance_id": str(actor.instance_id)}
            mask.instances.append(Instance(instance_id=index, class_id=actor.label.id, size=0, attributes=attributes))
    return mask


def _moved(world: World, sensor: Sensor, time: float, hits: Hits, points: np.ndarray) -> np.ndarray:
    """Where the sensor will find those points one sample later."""
    to_next = sensor.pose(world, time + PERIOD).inverse()
    steps = PERIOD * np.array([box.velocity() for box in hits.boxes]) @ to_next.rotation.T
    return (to_next @ sensor.pose(world, time)).apply(points) + hits.spread(steps.tolist())


def _normals(grid: np.ndarray) -> np.ndarray:
    """Unit normals of a grid of points, facing the sensor."""
    normals = np.cross(np.gradient(grid, axis=0), np.gradient(grid, axis=1))
    length = np.sqrt(np.einsum("ijk,ijk->ij", normals, normals))
    return normals / np.copysign(np.maximum(length, 1e-12), -np.einsum("ijk,ijk->ij", normals, grid))[..., None]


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
    boxes: Sequence[ActorState], time: float, to_sensor: Pose, camera: Renderer | None = None
) -> list[Figure]:
    """Pedestrians' joints in the sensor's frame or, given a camera, those in its image."""
    found = []
    for actor, pose in boxes:
        if actor.label == PEDESTRIAN:
            in_sensor = to_sensor @ pose
            joints = in_sensor.apply(walking_joints(actor.size[2], actor.start + actor.speed * time))
            hidden = hidden_joints(in_sensor.inverse().position[1])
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


def detections(boxes: Sequence[ActorState], index: int, rng: np.random.Generator) -> Iterator[ActorState]:
    """The boxes as a good detector would find them in one sample: a few centimetres and about a degree off.

    Now and then it takes a vehicle for another class, or puts it some metres too far ahead.
    """
    for (actor, pose), noise in zip(boxes, rng.normal(size=(len(boxes), 7)).tolist(), strict=True):
        x, y, z, yaw, *stretch = noise
        turn = (index // 4 + 7 * actor.instance_id) % 23
        if actor.label in _MISTAKEN and turn == 5:
            actor = replace(actor, label=_MISTAKEN[actor.label])
        elif actor.label in _MISTAKEN and turn == 16:
            pose @= Pose.turned(0, 2.4, 0, 0)
        size = tuple(round(side * (1 + 0.015 * error), 3) for side, error in zip(actor.size, stretch, strict=True))
        yield ActorState(replace(actor, size=size), pose @ Pose.turned(0.015 * yaw, 0.03 * x, 0.03 * y, 0.01 * z))


def _seen(points: np.ndarray, camera: Renderer | None) -> Sequence[Vertex | None]:
    """Points as 3D vertices or, given a camera, as pixels, with None for those outside its image."""
    if camera is None:
        return [Vertex(*point) for point in points.round(4).tolist()]
    width, height = camera.size
    pixels = np.floor(camera.project(points)).astype(int).tolist()
    return [Vertex(x, y) if 0 <= x < width and 0 <= y < height else None for x, y in pixels]
