"""One sample: what each sensor recorded, and its labels, encoded but not yet named."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from . import dense, labels
from .dense import Encoded
from .files import Message, image_bytes, json_bytes, npz_bytes
from .ontologies import DAY
from .sensors import (
    GPS,
    LIDAR,
    LIDAR_FORMAT,
    RADAR,
    RADAR_FORMAT,
    Camera,
    Sensor,
    Sweep,
    gps_fix,
    lidar_sweep,
    radar_sweep,
)
from .spec import DemoSpec
from .world import PERIOD, Box, World

_DENSE_EVERY = 10


@dataclass(frozen=True)
class Capture:
    """`kind` is a field of DatumValue, and `details` are the fields particular to that kind."""

    sensor: Sensor
    kind: str
    extension: str
    data: bytes
    details: Message = field(default_factory=dict)
    annotations: Encoded = field(default_factory=dict)
    autolabels: Encoded = field(default_factory=dict)


def capture_sample(spec: DemoSpec, world: World, cameras: Sequence[Camera], index: int) -> Iterator[Capture]:
    time = index * PERIOD
    boxes = world.boxes(time)
    sweep = lidar_sweep(world, time, boxes, spec.points)
    counts = labels.point_counts(sweep)
    with_dense = spec.every_kind and index % _DENSE_EVERY == 0
    for camera in cameras:
        yield _image(spec, camera, time, boxes, counts, with_dense)
    yield _cloud(spec, world, time, sweep, counts, with_dense)
    if spec.every_kind:
        returns = npz_bytes(radar_sweep(world, time, boxes))
        yield Capture(RADAR, "radar_point_cloud", "npz", returns, {"point_format": RADAR_FORMAT})
        yield Capture(GPS, "file_datum", "json", json_bytes(gps_fix(world, time)))


def _image(
    spec: DemoSpec, camera: Camera, time: float, boxes: Sequence[Box], counts: Sequence[int], with_dense: bool
) -> Capture:
    world, sensor = camera.world, camera.sensor
    to_camera = sensor.pose(world, time).inverse()
    hits = camera.rays.cast(time + sensor.delay, boxes)
    in_view = labels.boxes_2d(hits, to_camera)
    annotations = _encode(
        bounding_box_2d=list(in_view.values()),
        bounding_box_3d=[labels.box_3d(boxes[i], to_camera, counts[i]) for i in in_view],
    )
    if spec.every_kind:
        annotations |= _encode(
            key_point_2d=labels.key_points([boxes[i] for i in in_view], time, to_camera, camera),
            key_line_2d=labels.key_lines(world, time, to_camera, camera),
            polygon_2d=labels.polygons(world, time, to_camera, camera),
            classification=[{"class_id": DAY.id}],
        )
    if with_dense:
        annotations |= dense.image_labels(camera, time, hits)
    data = image_bytes(camera.render(hits), spec.image_format)
    details = {"width": camera.size[0], "height": camera.size[1], "channels": 3}
    return Capture(sensor, "image", spec.image_format, data, details, annotations)


def _cloud(spec: DemoSpec, world: World, time: float, sweep: Sweep, counts: Sequence[int], with_dense: bool) -> Capture:
    boxes, to_lidar = sweep.hits.boxes, LIDAR.pose(world, time).inverse()
    annotations = _encode(
        bounding_box_3d=[labels.box_3d(box, to_lidar, count) for box, count in zip(boxes, counts, strict=True)]
    )
    autolabels = {}
    if spec.every_kind:
        annotations |= _encode(
            key_point_3d=labels.key_points(boxes, time, to_lidar),
            key_line_3d=labels.key_lines(world, time, to_lidar),
            polygon_3d=labels.polygons(world, time, to_lidar),
        )
        found = list(labels.detections(boxes, world.rng))
        autolabels = _encode(
            bounding_box_3d=[
                labels.box_3d(box, to_lidar, labels.count_inside(box, to_lidar, sweep.cloud)) for box in found
            ],
            key_point_3d=labels.key_points(found, time, to_lidar),
        )
    if with_dense:
        behaviors = {str(box.actor.instance_id): labels.behavior(box.actor) for box in boxes}
        annotations |= dense.cloud_labels(world, time, sweep) | {"agent_behavior": {"json": json_bytes(behaviors)}}
    details = {"point_format": LIDAR_FORMAT}
    return Capture(LIDAR, "point_cloud", "npz", npz_bytes(sweep.cloud), details, annotations, autolabels)


def _encode(**annotations: list[Message]) -> Encoded:
    return {key: {"json": json_bytes({"annotations": items})} for key, items in annotations.items()}
