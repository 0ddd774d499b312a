"""Labels with a value for each pixel or point. Flow and normals are packed as Parallel Domain packs them."""

import numpy as np

from .files import image_bytes, json_bytes, npz_bytes
from .ontologies import MARKING, ROAD, STUFF
from .pose import Pose
from .rays import Hits
from .sensors import CAMERAS, LIDAR, OPTICAL, Camera, Sensor, Sweep
from .world import PERIOD, World

# By annotation key, the bytes of each file extension. The scene names the first; a second is its sidecar.
Encoded = dict[str, dict[str, bytes]]


def image_labels(camera: Camera, time: float, hits: Hits) -> Encoded:
    """Masks and depth, and for the front camera flow and normals too. The sky has zero depth, flow and normal."""
    solid, classes = hits.solid(), hits.classes().astype(np.uint8)
    depth = hits.distance.astype(np.float32)
    encoded = {
        "semantic_segmentation_2d": {"png": image_bytes(classes)},
        "instance_segmentation_2d": _panoptic(hits, classes),
        "depth": {"npz": npz_bytes(depth * solid)},
    }
    if camera.sensor == CAMERAS[0]:
        points = OPTICAL.inverse().apply(camera.rays.points(depth).astype(np.float32))
        flow = camera.project(_moved(camera.world, camera.sensor, time, hits, points)) - camera.project(points)
        share = np.clip(flow * solid[..., None] / camera.size / 2 + 0.5, 0, 1)
        normals = _normals(points) * solid[..., None]
        encoded["motion_vectors_2d"] = {"png": image_bytes((share * 65535).round().astype("<u2").view(np.uint8))}
        encoded["surface_normals_2d"] = {"png": image_bytes((normals * 127 + 128).round().astype(np.uint8))}
    return encoded


def cloud_labels(world: World, time: float, sweep: Sweep) -> Encoded:
    """Paint counts as road: a thin sweep meets it so seldom that a split could lack the class."""
    hits, grid, returned, _ = sweep
    classes = hits.classes()[returned].astype(np.uint32)
    classes[classes == MARKING.id] = ROAD.id
    instances = hits.spread([box.actor.instance_id for box in hits.boxes])
    flow = _moved(world, LIDAR, time, hits, grid) - grid
    return {
        "semantic_segmentation_3d": {"npz": npz_bytes(classes)},
        "instance_segmentation_3d": {"npz": npz_bytes(instances[returned].astype(np.uint32))},
        "motion_vectors_3d": {"npz": npz_bytes(flow[returned].astype(np.float32), "motion_vectors")},
        "surface_normals_3d": {"npz": npz_bytes(_normals(grid)[returned].astype(np.float32), "surface_normals")},
    }


def _panoptic(hits: Hits, classes: np.ndarray) -> dict[str, bytes]:
    """A mask in which stuff is numbered by its class id and things from 100, and the sidecar that says so."""
    first_thing = 100
    mask = np.where(hits.owner >= 0, hits.owner.astype(np.uint16) + first_thing, classes).astype(np.uint16)
    present = np.flatnonzero(np.bincount(mask.ravel())).tolist()
    sidecar: dict = {label.name: {"index": label.id, "attributes": {}} for label in STUFF if label.id in present}
    for index in present:
        if index >= first_thing:
            actor = hits.boxes[index - first_thing].actor
            segment = {"index": index, "attributes": {"instance_id": str(actor.instance_id)}}
            sidecar.setdefault(actor.label.name, []).append(segment)
    return {"png": image_bytes(mask), "json": json_bytes(sidecar)}


def _moved(world: World, sensor: Sensor, time: float, hits: Hits, points: np.ndarray) -> np.ndarray:
    """Where the sensor will find those points one sample later."""
    to_next = sensor.pose(world, time + PERIOD).inverse()
    steps = Pose(rotation=to_next.rotation).apply(PERIOD * np.array([box.velocity() for box in hits.boxes]))
    return (to_next @ sensor.pose(world, time)).apply(points) + hits.spread(steps.tolist())


def _normals(grid: np.ndarray) -> np.ndarray:
    """Unit normals of a grid of points, facing the sensor."""
    normals = np.cross(np.gradient(grid, axis=0), np.gradient(grid, axis=1))
    length = np.sqrt(np.einsum("ijk,ijk->ij", normals, normals))
    return normals / np.copysign(np.maximum(length, 1e-12), -np.einsum("ijk,ijk->ij", normals, grid))[..., None]
