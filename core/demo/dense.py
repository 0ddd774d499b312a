"""Labels with a value for each pixel or point. Flow and normals are packed as Parallel Domain packs them."""

import numpy as np

from ..dgp.kinds import KINDS
from ..dgp.writer import dense_labels, opaque_labels
from ..dgp.writer.payloads import npz_bytes, png_bytes
from ..model.dense import Dense, Instance
from ..model.labels import Labels
from ..model.ontology import Ontology
from .ontologies import MARKING, ONTOLOGIES, ROAD, STUFF
from .rays import Hits
from .sensors import CAMERAS, LIDAR, OPTICAL, Renderer, Sensor, Sweep
from .world import PERIOD, World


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
        points = OPTICAL.inverse().apply(camera.rays.points(depth))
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
