"""The velocities of 3D boxes: the source's where it gives one, and otherwise from the neighbouring boxes of a track."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..model.boxes import is_usable
from ..model.labels import BOXES_3D, Labels
from ..model.objects import VELOCITY_ATTRIBUTES, own_ids, stated_velocity
from ..model.pose import Point
from ..model.sample import Datum, Provenance, SensorType, has_own_labels
from .kinds import KINDS
from .reader import read_labels
from .scene import Scene

_LONGEST_STEP = 1.5  # Seconds. As in the nuScenes devkit, a difference across the box may span two such steps.
_FARTHEST = 512  # Samples on either side. A nuScenes scene with its sweeps has 400.
_UNKNOWN = (math.nan, math.nan, math.nan)

Observation = tuple[int, float, float, float]
"""An object's timestamp, and its centre in the world frame."""


class _Observed(NamedTuple):
    """The objects of one sample, by instance id."""

    time: int | None
    objects: dict[int, Observation]


class BoxVelocities:
    """For the boxes of one scene, whose samples should be asked for in order.

    Tracks come from the stored files of the sensors that own the labels, so that neither the selection of sensors nor
    a class map changes a velocity. A sample that is excluded, or in another split, counts as not labelled.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._kept_files = scene.keep_neighbours(_FARTHEST)
        self._is_nuscenes = Provenance.of(scene.info).format == "nuscenes"
        self._observed: dict[tuple[int, str], _Observed] = {}
        self._position = -1
        self._in_world: dict[str, dict[int, Point]] = {}

    @np.errstate(all="ignore")
    def of(self, datum: Datum, labels: Labels) -> np.ndarray:
        """N x 3, over the ground, in metres a second along the sensor's axes. A row is NaN where it is not known."""
        boxes = labels.boxes
        velocities = np.full((len(boxes), 3), np.nan)
        if self._position != datum.sample:
            self._move_to(datum.sample)
        if len(boxes) and datum.pose and is_usable(datum.pose) and (tracked := self._tracked(labels.model)):
            in_world = np.array([tracked.get(instance_id, _UNKNOWN) for instance_id in boxes.instance_ids])
            velocities = (in_world[:, :, None] * datum.pose.rotation).sum(axis=1)
        if any(VELOCITY_ATTRIBUTES[0] in attributes for attributes in boxes.attributes):
            own_axes = np.array([stated_velocity(attributes) or _UNKNOWN for attributes in boxes.attributes])
            stated = (boxes.poses.rotation * own_axes.T).sum(axis=1).T
            velocities = np.where(np.isfinite(stated).all(axis=1, keepdims=True), stated, velocities)
        return np.where(np.isfinite(velocities).all(axis=1, keepdims=True), velocities, np.nan)

    def _move_to(self, position: int) -> None:
        """Forgets what later samples will not need."""
        self._position, self._in_world = position, {}
        for key in [key for key in self._kept_files if key.sample < position]:
            del self._kept_files[key]
        if len(self._observed) > 4 * _FARTHEST:
            self._observed = {key: seen for key, seen in self._observed.items() if key[0] >= position - _FARTHEST}

    def _tracked(self, model: str) -> dict[int, Point]:
        """The velocities in the world frame of the present sample's objects, by instance id."""
        if model in self._in_world or (seconds_per_tick := self._scene.seconds_per_tick) is None:
            return self._in_world.get(model, {})
        velocities = self._in_world[model] = {}
        now = self._observe(self._position, model)
        before, after = (self._nearest(now, model, step, seconds_per_tick) for step in (-1, 1))
        for instance_id, own in now.objects.items():
            first, last = before.get(instance_id, own), after.get(instance_id, own)
            seconds = (last[0] - first[0]) * seconds_per_tick
            if 0 < seconds <= _LONGEST_STEP * (1 if first is own or last is own else 2):
                x, y, z = last[1] - first[1], last[2] - first[2], last[3] - first[3]
                velocities[instance_id] = x / seconds, y / seconds, z / seconds
        return velocities

    def _nearest(self, now: _Observed, model: str, step: int, seconds_per_tick: float) -> dict[int, Observation]:
        """Where each object was last seen before the present sample, or with a `step` of 1 next seen after it.

        A box that is too far away to give a velocity is not looked for, except in nuScenes. There the devkit gives no
        velocity beside a long gap in a track, even if the box on the other side is near.
        """
        reach = math.inf if self._is_nuscenes else 2 * _LONGEST_STEP / seconds_per_tick
        found: dict[int, Observation] = {}
        missing = set(now.objects)
        for position in range(self._position + step, self._position + step * (_FARTHEST + 1), step):
            if not missing or not 0 <= position < len(self._scene):
                break
            time, objects = self._observe(position, model)
            if time and now.time and abs(time - now.time) > reach:
                break
            present = missing & objects.keys()
            found.update({instance_id: objects[instance_id] for instance_id in present})
            missing -= present
        return found

    def _observe(self, position: int, model: str) -> _Observed:
        if (position, model) not in self._observed:
            time, objects = None, {}
            if not self._scene.ref.choice.bars(position):
                time = self._scene.peek(position).time
                for found in self._objects_by_file(position, model):
                    objects = found | objects
            self._observed[position, model] = _Observed(time, objects)
        return self._observed[position, model]

    def _objects_by_file(self, position: int, model: str) -> Iterator[dict[int, Observation]]:
        """A file that cannot be read has no objects. Its own sample reports it."""
        scene, kind, sample = self._scene, KINDS[BOXES_3D], self._scene.peek(position)
        files = [(datum, path) for datum in sample.datums if (path := self._path(datum, model))]
        labelled: set[SensorType] = {datum.type for datum, _ in files}
        for datum, path in files:
            # nuScenes dates a box by its sample, which in Lyft's data is not the time of the lidar.
            time = sample.timestamp if self._is_nuscenes else datum.timestamp or sample.timestamp
            if has_own_labels(datum.type, labelled) and time is not None and datum.pose and is_usable(datum.pose):
                with suppress(DataError):
                    boxes = read_labels(scene, datum, kind, path, model).boxes
                    x, y, z = np.array(datum.pose.carry(boxes.poses.position)).tolist()
                    yield {number: (time, x[at], y[at], z[at]) for number, at in own_ids(boxes.instance_ids).items()}

    def _path(self, datum: Datum, model: str) -> str | None:
        """Of a datum's 3D boxes: its own, or a model's."""
        listed = datum.annotations
        if model:
            listed = [(kind, path) for name, kind, path in self._scene.autolabels_of(datum.key) if name == model]
        return next((path for kind, path in listed if kind.key == BOXES_3D), None)
