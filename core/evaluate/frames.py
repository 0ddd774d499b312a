"""Reads the labels and the predictions of a scene's samples, and marks the boxes that are not to be scored."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..dgp.scene import Scene
from ..dgp.velocities import BoxVelocities
from ..errors import DataError
from ..limits import require_within
from ..matching.boxes import BoxSet, ClassNames, Ground, moved
from ..model.boxes import Boxes
from ..model.changes import NUSCENES_CLASS_MAP, Changes, renamed
from ..model.labels import BOXES_2D, BOXES_3D, Labels, Ontology, named_class
from ..model.objects import Box3D
from ..model.pose import Pose
from ..model.sample import Datum, LoadedSample, counted_boxes
from .inputs import EvaluatedScene, changes_for
from .metrics import ATTRIBUTE
from .results import read_detections

# nuScenes scores a class up to this many metres from the vehicle, and no cycle that stands in a rack.
_RANGES = {"pedestrian": 40, "motorcycle": 40, "bicycle": 40, "traffic_cone": 30, "barrier": 30}
_USUAL_RANGE = 50
_CYCLES, _RACK = ("bicycle", "motorcycle"), "static_object.bicycle_rack"
_MOST_PAIRS = 4_000_000  # In one frame. All of them may be close enough to match.


class Compared(NamedTuple):
    """One frame, with `None` for labels that it does not have, or for predictions that the model did not give."""

    labels: BoxSet | None
    predictions: BoxSet | None = None


class FrameReader:
    """For one annotation key of one scene. The classes that are scored have the first numbers in `names`."""

    def __init__(self, scene: Scene, item: EvaluatedScene, key: str, changes: Changes, results: str | None) -> None:
        self._scene, self._item, self._key, self._results = scene, item, key, results
        self._model = next(iter(scene.autolabels), None)
        self._renamed = cache(partial(renamed, changes_for(scene, changes)))
        self._by_id = cache(lambda ontology: cache(partial(self._class_of, ontology)))
        self._by_name = cache(lambda name: self._class_of(Ontology([named_class(0, name)]), 0))
        self._velocities = BoxVelocities(scene) if key == BOXES_3D else None
        self.names = ClassNames(item.rules.classes[key])

    def frames(self, loaded: LoadedSample) -> Iterator[Compared]:
        """The sample itself for 3D boxes, and each of its images for 2D. Every box is in frame 0."""
        for found in self._read(loaded):
            pairs, unit = len(found.labels or ()) * len(found.predictions or ()), "pairs of a label and a prediction"
            require_within(pairs, _MOST_PAIRS, f"{unit} in sample {loaded.sample.position}", self._scene.ref.url)
            yield found

    def _read(self, loaded: LoadedSample) -> Iterator[Compared]:
        if self._key == BOXES_3D:
            yield self._sample(loaded)
            return
        for frame in loaded.frames:
            labels, guesses = frame.find(BOXES_2D), frame.find(BOXES_2D, self._model) if self._model else None
            if labels:
                yield Compared(self._boxes(labels, frame.datum), guesses and self._boxes(guesses, frame.datum))
            elif guesses:
                yield Compared(None)

    def _sample(self, loaded: LoadedSample) -> Compared:
        sample, files = loaded.sample, counted_boxes(loaded.frames)
        if not files:
            return Compared(None)
        datum = files[0][0].datum
        ground = Ground.of(sample, self._scene.stored_calibration(sample.calibration_key), datum)
        sides = [files, counted_boxes(loaded.frames, self._model) if self._model else []]
        parts = [
            [self._boxes(of, frame.datum, ground).take(np.array(once, bool)) for frame, of, once in s] for s in sides
        ]
        labels, predictions = (BoxSet.joined(side) if side else None for side in parts)
        if self._results and sample.position in self._item.places:
            predictions = self._from_results(self._results, datum, ground)
        if self._item.rules.nuscenes and labels is not None:
            racks = [box for frame, of, _ in files for box in _racks(of, ground.from_sensor(frame.datum) or Pose())]
            for boxes in (labels, predictions):
                if boxes is not None:
                    boxes.ignored |= self._is_filtered(boxes, racks)
        return Compared(labels, predictions)

    def _class_of(self, ontology: Ontology, raw: int | None) -> int:
        """Its number, inverted if it is not scored. A class that is dropped keeps its stored name."""
        kept = self._renamed(ontology)
        name = kept[raw] if raw in kept else ontology.label(raw)
        (number,) = self.names.numbers([NUSCENES_CLASS_MAP.get(name, name) if self._item.rules.nuscenes else name])
        return int(number if raw in kept and number < len(self._item.rules.classes[self._key]) else ~number)

    def _boxes(self, labels: Labels, datum: Datum, ground: Ground | None = None) -> BoxSet:
        if ground:
            _require_numbers(labels.boxes, labels.url, "")
        classes, ignored = _classified(map(self._by_id(labels.ontology), labels.class_ids))
        boxes = BoxSet.of(labels, datum, classes, 0, ground)
        boxes.ignored = ignored
        if labels.model:
            _require(np.isfinite(boxes.scores), "has no attribute `score` that is a finite number", labels.url, "")
        if ground and self._velocities and (motion := ground.from_sensor(datum)):
            boxes.velocities = (self._velocities.of(datum, labels) @ motion.rotation.T)[:, :2]
        if ground and self._item.rules.nuscenes and not labels.model:
            no_radar = np.array([of.get("num_radar_pts", "0") == "0" for of in boxes.attributes], bool)
            boxes.ignored |= no_radar & (np.array(labels.boxes.num_points) == 0)
        return boxes

    def _from_results(self, url: str, datum: Datum, ground: Ground) -> BoxSet:
        token = ground.sample.token or ""
        if not (ground.is_world and (motion := ground.from_sensor(datum))):
            raise DataError(f"the sample {token} has no pose to place these boxes by", url, "structure")
        found, where = read_detections(url, token, self._item.places[datum.sample]), f" of the sample {token}"
        _require_numbers(found.boxes, url, where)
        _require(np.isfinite(found.scores), "has a detection_score that is NaN or infinite", url, where)
        classes, ignored = _classified(map(self._by_name, found.names))
        boxes = BoxSet.plain(moved(found.boxes.geometry, motion.inverse()), classes, 0, datum.sensor)
        boxes.place(found.boxes.geometry, ground)
        boxes.scores, boxes.velocities, boxes.ignored = found.scores, found.velocities, ignored | found.is_empty
        attributes: Mapping[str, object] = {name: {ATTRIBUTE: name} for name in set(found.attribute_names)}
        boxes.attributes = np.fromiter(map(attributes.get, found.attribute_names), object)
        return boxes

    def _is_filtered(self, boxes: BoxSet, racks: list[Box3D]) -> np.ndarray:
        names = self.names.names
        filtered = boxes.distances >= np.array([_RANGES.get(name, _USUAL_RANGE) for name in names])[boxes.classes]
        for rack in racks:
            filtered |= np.array([name in _CYCLES for name in names])[boxes.classes] & rack.contains(
                boxes.geometry[:, :3]
            )
        return filtered


def _classified(classes: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """From what `_class_of` gives: each box's number, and whether it is ignored."""
    numbers = np.fromiter(classes, int)
    return np.maximum(numbers, ~numbers), numbers < 0


def _racks(labels: Labels, motion: Pose) -> list[Box3D]:
    ids = [raw for raw, item in labels.ontology.classes.items() if item.name == _RACK]
    return [labels.boxes[position].moved(motion) for position, raw in enumerate(labels.class_ids) if raw in ids]


def _require_numbers(boxes: Boxes, url: str, where: str) -> None:
    _require(boxes.in_range, "has a position, size or rotation that is NaN or infinite", url, where)
    _require(boxes.sizes.min(axis=1) >= 0, "has a negative size", url, where)


def _require(is_valid: np.ndarray, fault: str, url: str, where: str) -> None:
    if not is_valid.all():
        raise DataError(f"box {np.argmin(is_valid)}{where} {fault}", url)
