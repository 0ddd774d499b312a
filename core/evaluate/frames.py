"""Reads the labels and the predictions of a scene's samples, and marks the boxes that are not to be scored."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..dgp.inputs import Span
from ..dgp.tracks import BoxVelocities
from ..errors import DataError
from ..limits import require_within
from ..matching.boxes import BoxSet, ClassNames, Ground, numbered
from ..matching.outcomes import Matching
from ..model.changes import NUSCENES_CLASS_MAP, Changes, renamed
from ..model.labels import BOXES_2D, BOXES_3D, Labels, Ontology, named_class
from ..model.objects import Box3D, Boxes
from ..model.pose import Pose
from ..model.sample import Datum, Frame, LoadedSample, counted_boxes
from .inputs import EvaluatedScene, changes_for
from .matches import Judged
from .results import read_detections

MOST_IN_A_SAMPLE = 500  # The nuScenes devkit refuses more predictions.
_MOST_PAIRS = 4_000_000  # In one frame. All of them may be close enough to match.

# nuScenes scores a class up to this many metres from the vehicle, and no cycle that stands in a rack.
_RANGES = {"pedestrian": 40, "motorcycle": 40, "bicycle": 40, "traffic_cone": 30, "barrier": 30}
_USUAL_RANGE = 50
_CYCLES, _RACK = ("bicycle", "motorcycle"), "static_object.bicycle_rack"
_STATE = "attributes"  # Where a converted nuScenes keeps a box's state, such as `vehicle.parked`.


class _Compared(NamedTuple):
    """One frame, with `None` for labels that it does not have, or for predictions that the model did not give."""

    labels: BoxSet | None
    predictions: BoxSet | None = None


class Frames:
    """Collects a scene's frames of one annotation key, so that many are matched at once. `boxes` counts their boxes."""

    def __init__(self, span: Span, item: EvaluatedScene, key: str, changes: Changes, results: str | None) -> None:
        self.key, self._scene, self._item, self._results = key, span.scene, item, results
        self._model = next(iter(span.scene.autolabels), None)
        self._names = ClassNames(item.rules.classes[key])  # The classes that are scored have the first numbers.
        self._renamed = cache(partial(renamed, changes_for(span.scene, changes)))
        self._by_id = cache(self._class_of)
        self._by_name = cache(lambda name: self._class_of(Ontology([named_class(0, name)]), 0))
        self._velocities = BoxVelocities(span.scene, span.positions.stop) if key == BOXES_3D else None
        self._start()

    def _start(self) -> None:
        nothing = BoxSet.plain(np.empty((0, 10 if self.key == BOXES_3D else 4)), np.empty(0, int))
        self._labels, self._predictions = [nothing], [nothing]
        self._samples: list[int] = []
        self._counts: Counter[str] = Counter()
        self.boxes = 0

    def add(self, loaded: LoadedSample) -> None:
        """Adds the sample itself for 3D boxes, and each of its images for 2D. After an error it has added none."""
        frames = [self._sample(loaded)] if self.key == BOXES_3D else list(self._images(loaded))
        pairs = max((len(labels or ()) * len(predictions or ()) for labels, predictions in frames), default=0)
        unit = f"pairs of a label and a prediction in sample {loaded.sample.position}"
        require_within(pairs, _MOST_PAIRS, unit, self._scene.ref.url)
        for labels, predictions in frames:
            self._counts["unlabelled_frames" if labels is None else "frames"] += 1
            if labels is None:
                continue
            self._counts["frames_without_predictions"] += not predictions
            self._counts["crowded_frames"] += self._item.rules.official and len(predictions or ()) > MOST_IN_A_SAMPLE
            for boxes, side in (labels, self._labels), (predictions, self._predictions):
                if boxes is not None:
                    boxes.frames = np.array([len(self._samples)])
                    side.append(boxes)
                    self.boxes += len(boxes)
            self._samples.append(loaded.sample.position)

    def judge(self) -> Judged:
        """Matches the frames that have been added, and starts afresh."""
        matching = Matching(self._joined(self._predictions), self._joined(self._labels))
        samples = np.array(self._samples, int)
        judged = Judged(matching, self._item.name, self.key, samples, self._names.names, self._counts)
        self._start()
        return judged

    def _joined(self, parts: list[BoxSet]) -> BoxSet:
        """Ignores the boxes whose numbers `_class_of` has inverted, and on nuScenes those that are out of range."""
        boxes = BoxSet.joined(parts)
        boxes.ignored |= boxes.classes < 0
        boxes.classes = np.maximum(boxes.classes, ~boxes.classes)
        if self._item.rules.nuscenes:
            ranges = np.array([_RANGES.get(name, _USUAL_RANGE) for name in self._names.names])
            boxes.ignored |= boxes.distances >= ranges[boxes.classes]
        return boxes

    def _images(self, loaded: LoadedSample) -> Iterator[_Compared]:
        for frame in loaded.frames:
            labels, guesses = frame.find(BOXES_2D), frame.find(BOXES_2D, self._model) if self._model else None
            if labels:
                yield _Compared(self._boxes(labels, frame.datum), guesses and self._boxes(guesses, frame.datum))
            elif guesses:
                yield _Compared(None)

    def _sample(self, loaded: LoadedSample) -> _Compared:
        sample, files = loaded.sample, counted_boxes(loaded.frames)
        if not files:
            return _Compared(None)
        datum = files[0][0].datum
        ground = Ground.of(sample, self._scene.stored_calibration(sample.calibration_key), datum)
        labels, predictions = self._each_once(files, ground), None
        if self._model:
            predictions = self._each_once(counted_boxes(loaded.frames, self._model), ground)
        if self._results and sample.position in self._item.places:
            predictions = self._from_results(self._results, datum, ground)
        for rack in _racks(files, ground) if self._item.rules.nuscenes else ():
            cycles = [number for number, name in enumerate(self._names.names) if name in _CYCLES]
            for boxes in filter(None, (labels, predictions)):
                boxes.ignored = boxes.ignored | np.isin(boxes.classes, cycles) & rack.contains(boxes.geometry[:, :3])
        return _Compared(labels, predictions)

    def _each_once(self, files: list[tuple[Frame, Labels, list[bool]]], ground: Ground) -> BoxSet | None:
        parts = [self._boxes(labels, frame.datum, ground) for frame, labels, _ in files]
        if len(parts) < 2:
            return next(iter(parts), None)
        return BoxSet.joined(parts).take(np.array([is_first for *_, flags in files for is_first in flags], bool))

    def _class_of(self, ontology: Ontology, raw: int | None) -> int:
        """Its number, inverted if it is not scored. A class that is dropped keeps its stored name."""
        kept = self._renamed(ontology)
        name = kept[raw] if raw in kept else ontology.label(raw)
        number = self._names.number(NUSCENES_CLASS_MAP.get(name, name) if self._item.rules.nuscenes else name)
        return number if raw in kept and number < len(self._item.rules.classes[self.key]) else ~number

    def _boxes(self, labels: Labels, datum: Datum, ground: Ground | None = None) -> BoxSet:
        if ground:
            _require_numbers(labels.boxes, labels.url)
        boxes = BoxSet.of(labels, datum, numbered(labels.class_ids, partial(self._by_id, labels.ontology)), ground)
        if labels.model:
            _require(np.isfinite(boxes.scores), "has no attribute `score` that is a finite number", labels.url)
        if ground and self._velocities and (motion := ground.from_sensor(datum)):
            boxes.velocities = (self._velocities.of(datum, labels) @ motion.rotation.T)[:, :2]
            boxes.states = np.fromiter([attributes.get(_STATE, "") for attributes in labels.attributes], object)
        if ground and self._item.rules.nuscenes and not labels.model:
            no_radar = np.array([attributes.get("num_radar_pts", "0") == "0" for attributes in labels.attributes], bool)
            boxes.ignored = no_radar & (np.array(labels.boxes.num_points) == 0)
        return boxes

    def _from_results(self, url: str, datum: Datum, ground: Ground) -> BoxSet:
        token = ground.sample.token or ""
        if not (ground.is_world and (motion := ground.from_sensor(datum))):
            raise DataError(f"the sample {token} has no pose to place these boxes by", url, "structure")
        boxes = read_detections(url, token, self._item.places[datum.sample], self._by_name, datum.sensor)
        in_world, where = Boxes(boxes.stored), f" of the sample {token}"
        _require_numbers(in_world, url, where)
        _require(np.isfinite(boxes.scores), "has a detection_score that is NaN or infinite", url, where)
        boxes.place(in_world.geometry, ground)
        boxes.stored = in_world.moved(motion.inverse()).geometry
        return boxes


def _racks(files: list[tuple[Frame, Labels, list[bool]]], ground: Ground) -> Iterator[Box3D]:
    for frame, labels, _ in files:
        ids = [raw for raw, item in labels.ontology.classes.items() if item.name == _RACK]
        for position in (position for position, raw in enumerate(labels.class_ids) if raw in ids):
            yield labels.boxes[position].moved(ground.from_sensor(frame.datum) or Pose())


def _require_numbers(boxes: Boxes, url: str, where: str = "") -> None:
    _require(boxes.in_range, "has a position, size or rotation that is NaN or infinite", url, where)
    _require(boxes.sizes >= 0, "has a negative size", url, where)


def _require(is_valid: np.ndarray, fault: str, url: str, where: str = "") -> None:
    """`is_valid` has a flag, or a row of flags, for each box."""
    if not is_valid.all():
        raise DataError(f"box {np.argwhere(~is_valid)[0, 0]}{where} {fault}", url)
