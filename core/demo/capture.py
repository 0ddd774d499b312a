"""One sample: what each sensor recorded, and its labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ..dgp.kinds import KINDS
from ..dgp.writer import encode_image, object_labels, opaque_labels
from ..dgp.writer.messages import json_bytes
from ..model.cloud import Cloud
from ..model.labels import Labels
from ..model.objects import Object
from ..model.sample import Payload, SensorType
from . import dense, labels
from .ontologies import DAY, ONTOLOGIES
from .sensors import (
    GPS,
    LIDAR,
    LIDAR_FORMAT,
    RADAR,
    RADAR_FORMAT,
    Renderer,
    Sensor,
    Sweep,
    gps_fix,
    lidar_sweep,
    radar_sweep,
)
from .spec import DemoSpec
from .world import PERIOD, PlacedActor, World

DETECTOR = "detector"
_DENSE_EVERY = 10


class Capture(NamedTuple):
    sensor: Sensor
    type: SensorType
    extension: str
    payload: Payload
    labels: Sequence[Labels] = ()


def capture_sample(spec: DemoSpec, world: World, cameras: Sequence[Renderer], index: int) -> Iterator[Capture]:
    time = index * PERIOD
    boxes = world.boxes(time)
    sweep = lidar_sweep(world, time, boxes, spec.points)
    counts = labels.point_counts(sweep)
    with_dense = spec.every_kind and index % _DENSE_EVERY == 0
    for camera in cameras:
        yield _image(spec, camera, time, boxes, counts, with_dense)
    yield _lidar(spec, world, time, sweep, counts, with_dense)
    if spec.every_kind:
        yield Capture(RADAR, "radar_point_cloud", "npz", _cloud(radar_sweep(world, time, boxes), RADAR_FORMAT))
        yield Capture(GPS, "file_datum", "json", json_bytes(gps_fix(world, time)))


def _image(
    spec: DemoSpec, camera: Renderer, time: float, boxes: Sequence[PlacedActor], counts: Sequence[int], with_dense: bool
) -> Capture:
    world, sensor = camera.world, camera.sensor
    to_camera = sensor.pose(world, time).inverse()
    hits = camera.rays.cast(time + sensor.delay, boxes)
    in_view = labels.boxes_2d(hits, to_camera)
    found = _labels(
        bounding_box_2d=list(in_view.values()),
        bounding_box_3d=[boxes[i].box(to_camera, counts[i]) for i in in_view],
    )
    if spec.every_kind:
        found += _labels(
            key_point_2d=labels.key_points([boxes[i] for i in in_view], time, to_camera, camera),
            key_line_2d=labels.key_lines(world, time, to_camera, camera),
            polygon_2d=labels.polygons(world, time, to_camera, camera),
            classification=[Object(class_id=DAY.id)],
        )
    if with_dense:
        found += dense.image_labels(camera, time, hits)
    image = encode_image(camera.render(hits), "png" if spec.image_format == "png" else "jpeg")
    return Capture(sensor, "image", spec.image_format, image, found)


def _lidar(spec: DemoSpec, world: World, time: float, sweep: Sweep, counts: Sequence[int], with_dense: bool) -> Capture:
    boxes, to_lidar = sweep.hits.boxes, LIDAR.pose(world, time).inverse()
    found = _labels(bounding_box_3d=[box.box(to_lidar, count) for box, count in zip(boxes, counts, strict=True)])
    if spec.every_kind:
        found += _labels(
            key_point_3d=labels.key_points(boxes, time, to_lidar),
            key_line_3d=labels.key_lines(world, time, to_lidar),
            polygon_3d=labels.polygons(world, time, to_lidar),
        )
        detected = list(labels.detections(boxes, world.rng))
        found += _labels(
            DETECTOR,
            bounding_box_3d=[
                msgspec.structs.replace(box, num_points=int(box.contains(sweep.cloud[:, :3]).sum()))
                for box in (placed.box(to_lidar) for placed in detected)
            ],
            key_point_3d=labels.key_points(detected, time, to_lidar),
        )
    if with_dense:
        behaviors = json_bytes({str(box.actor.instance_id): box.actor.behavior for box in boxes})
        found += [
            *dense.cloud_labels(world, time, sweep),
            opaque_labels(KINDS["agent_behavior"], behaviors, "behaviors.json"),
        ]
    return Capture(LIDAR, "point_cloud", "npz", _cloud(sweep.cloud, LIDAR_FORMAT), found)


def _cloud(rows: np.ndarray, channels: Sequence[str]) -> Cloud:
    return Cloud(dict(zip(channels, rows.T.copy(), strict=True)))


def _labels(model: str = "", **objects: Sequence[Object]) -> list[Labels]:
    return [object_labels(KINDS[key], items, ONTOLOGIES[key], model=model) for key, items in objects.items()]
