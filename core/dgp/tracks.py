"""The tracks that labels form, and the velocities of 3D boxes: the source's, or else from their tracks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from ..columns import INT32, Row, column
from ..errors import DataError
from ..model.labels import BOXES_3D, LabelBatch, Labels
from ..model.objects import NO_INSTANCE, VELOCITY_ATTRIBUTES, is_usable, own_ids, stated_velocity
from ..model.sample import Datum, LoadedSample, Provenance, SensorType, has_own_labels
from ..storage import urls
from .kinds import CLASS_COLUMNS, INSTANCE_ID, KINDS, AnnotationKey
from .reader import read_labels
from .scene import Scene

_CLASS_ID, _CONTIGUOUS_ID, _CLASS_NAME = CLASS_COLUMNS


class Track(Row, array_like=True):
    """An instance under one annotation key, over all sensors. Its class is the one that it first had."""

    annotation: AnnotationKey
    instance_id: Annotated[int, INSTANCE_ID]
    class_id: Annotated[int | None, _CLASS_ID]
    contiguous_id: Annotated[int | None, _CONTIGUOUS_ID]
    class_name: Annotated[str | None, _CLASS_NAME]
    first_sample: Annotated[int, column(INT32, "Where it first appears.")]
    last_sample: Annotated[int, column(INT32, "Where it last appears.")]
    count: Annotated[int, column(INT32, "The samples that it appears in.")]


class Tracker:
    """Follows the objects of one scene. Autolabels, and objects without an id, make no tracks."""

    def __init__(self) -> None:
        self._tracks: defaultdict[str, dict[int, Track]] = defaultdict(dict)

    def add(self, loaded: LoadedSample) -> None:
        """Takes the samples in order."""
        position = loaded.sample.position
        for labels in (labels for frame in loaded.frames for labels in frame.labels):
            if labels.kind.tracked and not labels.model:
                tracks = self._tracks[labels.kind.key]
                for instance_id, class_id in zip(labels.instance_ids, labels.class_ids, strict=True):
                    track = tracks.get(instance_id)
                    if track is None:
                        described = labels.ontology.describe(class_id)
                        tracks[instance_id] = Track(labels.kind.key, instance_id, *described, position, position, 1)
                    elif track.last_sample != position:
                        track.last_sample = position
                        track.count += 1

    @property
    def tracks(self) -> list[Track]:
        by_key = sorted(self._tracks.items())
        return [tracks[number] for _, tracks in by_key for number in sorted(tracks) if number != NO_INSTANCE]


def merge_tracks(ranges: Sequence[list[Track]]) -> list[Track]:
    """Joins the `Tracker.tracks` of ranges of one scene that do not overlap."""
    if len(ranges) == 1:
        return ranges[0]
    merged: dict[tuple[str, int], Track] = {}
    for part in sorted(chain(*ranges), key=lambda track: track.first_sample):
        key = part.annotation, part.instance_id
        if track := merged.get(key):
            part = msgspec.structs.replace(track, last_sample=part.last_sample, count=track.count + part.count)
        merged[key] = part
    return [track for _, track in sorted(merged.items())]


_LONGEST_STEP = 1.5  # Seconds. As in the nuScenes devkit, a difference across the box may span two such steps.
_FARTHEST = 512  # Samples on either side. A nuScenes scene with its sweeps has 400.
_SAMPLES_AT_ONCE = 32
_SAMPLE_BITS = 24
_UNKNOWN = (math.nan, math.nan, math.nan)


class _Observation(NamedTuple):
    """A file of the boxes that say where objects were at this `time`, which is in the sample at this position."""

    sample: int
    time: int
    labels: Labels


class TrackVelocities:
    """The velocities in the world frame that tracks give to the objects of some consecutive `samples`."""

    def __init__(self, samples: range, keys: np.ndarray, velocities: np.ndarray) -> None:
        """`keys` are sorted, and `velocities` are 3 x N."""
        self.samples = samples
        self._keys, self._velocities = np.append(keys, -1), np.column_stack([velocities, _UNKNOWN])

    def find(self, keys: np.ndarray) -> np.ndarray:
        """3 x N, with NaN for an object that has no velocity."""
        places = self._keys[:-1].searchsorted(keys)
        return self._velocities.take(np.where(self._keys[places] == keys, places, -1), axis=1)


def _keys(batch: LabelBatch, samples: Sequence[int]) -> np.ndarray:
    """A number for each object that sorts by instance id and then by sample. `samples` are those of the files."""
    return batch.instance_ids << _SAMPLE_BITS | np.array(samples, np.int64)[batch.places]


@np.errstate(all="ignore")
def velocities_of(batch: LabelBatch, samples: Sequence[int], tracks: Sequence[TrackVelocities]) -> np.ndarray:
    """3 x N, over the ground, in metres a second along the sensor's axes, and NaN where they are not known.

    Each file of the batch has its position in `samples`, and in `tracks` what `BoxVelocities.tracks` gave for it.
    """
    keys, parts, start = _keys(batch, samples), [], 0
    for found, files in groupby(zip(tracks, batch.files, strict=True), lambda pair: pair[0]):
        stop = start + sum(len(labels.objects) for _, labels in files)
        parts.append(found.find(keys[start:stop]))
        start = stop
    velocities = (np.concatenate(parts, axis=1)[:, None] * batch.poses.rotation).sum(axis=0)
    velocities[:, batch.for_each_object([not _is_placed(labels) for labels in batch.files])] = np.nan
    boxes = batch.boxes
    if any(VELOCITY_ATTRIBUTES[0] in attributes for attributes in filter(None, boxes.attributes)):
        own_axes = np.array([stated_velocity(attributes) or _UNKNOWN for attributes in boxes.attributes])
        stated = (boxes.poses.rotation * own_axes.T).sum(axis=1)
        velocities = np.where(np.isfinite(stated).all(axis=0), stated, velocities)
    return np.where(np.isfinite(velocities).all(axis=0), velocities, np.nan)


def _is_placed(item: Datum | Labels) -> bool:
    return item.pose is not None and is_usable(item.pose)


class BoxVelocities:
    """Follows the boxes of one scene, whose samples should be asked for in order, and before the position `stop`.

    Tracks come from the stored files of the sensors that own the labels, so that neither the selection of sensors nor
    a class map changes a velocity. A sample that is excluded, or in another split, counts as not labelled.
    """

    def __init__(self, scene: Scene, stop: int | None = None) -> None:
        self._scene, self._stop = scene, len(scene) if stop is None else stop
        self._kept_files = scene.keep_neighbours(_FARTHEST + _SAMPLES_AT_ONCE)
        self._is_nuscenes = Provenance.of(scene.info).format == "nuscenes"
        self._observations: dict[tuple[int, str], list[_Observation]] = {}
        self._tracks: dict[str, TrackVelocities] = {}

    def of(self, datum: Datum, labels: Labels) -> np.ndarray:
        """`velocities_of` one file, as N x 3."""
        return velocities_of(LabelBatch([labels]), [datum.sample], [self.tracks(datum.sample, labels.model)]).T

    def tracks(self, position: int, model: str) -> TrackVelocities:
        """Velocities are worked out for several samples at a time, starting with this one."""
        for passed in [sample for sample in self._kept_files if sample < position]:
            del self._kept_files[passed]
        tracks = self._tracks.get(model)
        if tracks is None or position not in tracks.samples:
            samples = range(position, max(min(position + _SAMPLES_AT_ONCE, self._stop), position + 1))
            tracks = self._tracks[model] = self._follow(samples, model)
        return tracks

    @np.errstate(all="ignore")
    def _follow(self, samples: range, model: str) -> TrackVelocities:
        """A velocity comes from the box before and the box after. The box itself stands in for one that is missing."""
        oldest, seconds_per_tick = samples.start - _FARTHEST, self._scene.seconds_per_tick
        self._observations = {key: kept for key, kept in self._observations.items() if key[0] >= oldest}
        if len(self._scene) < 2 or not seconds_per_tick or not self._observe_together(samples, model):
            return TrackVelocities(samples, np.empty(0, np.int64), np.empty((3, 0)))
        window = range(self._last_needed(samples, model, -1), self._last_needed(samples, model, 1) + 1)
        files = [file for position in window for file in self._observe(position, model)]
        batch = LabelBatch([file.labels for file in files])
        keys = _keys(batch, [file.sample for file in files])
        rows = _rows_of_tracks(keys, batch.places)
        keys, times = keys[rows], np.array([file.time for file in files])[batch.places[rows]]
        stored = np.concatenate([file.labels.boxes.centres for file in files])
        centres = np.array(batch.poses.carry(tuple(np.ascontiguousarray(stored.T))))
        ids, positions = np.divmod(keys, 1 << _SAMPLE_BITS)

        own = np.flatnonzero((positions >= samples.start) & (positions < samples.stop))
        earliest, latest = self._bounds(samples, window).take(positions[own] - samples.start, axis=1)
        before, after = np.maximum(own - 1, 0), np.minimum(own + 1, len(keys) - 1)
        before = np.where((ids[before] == ids[own]) & (positions[before] > earliest), before, own)
        after = np.where((ids[after] == ids[own]) & (positions[after] < latest), after, own)
        seconds = (times[after] - times[before]) * seconds_per_tick
        seconds[(seconds <= 0) | (seconds > _LONGEST_STEP * (after - before))] = np.nan
        steps = centres.take(rows[after], axis=1) - centres.take(rows[before], axis=1)
        return TrackVelocities(samples, keys[own], steps / seconds)

    def _last_needed(self, samples: range, model: str, step: int) -> int:
        """How far back, or with a `step` of 1 ahead, to look until each object of the samples has been seen again."""
        missing = set().union(*(file.labels.instance_ids for at in samples for file in self._observe(at, model)))
        missing.discard(NO_INSTANCE)
        times, last = self._times(samples), samples[-1] if step > 0 else samples[0]
        for position in range(last + step, last + step * (_FARTHEST + 1), step):
            if not missing or not 0 <= position < len(self._scene):
                break
            if self._are_too_far(times, self._times([position])).all():
                break
            for file in self._observe(position, model):
                missing.difference_update(own_ids(file.labels.instance_ids))
            last = position
        return last

    def _bounds(self, samples: range, window: range) -> np.ndarray:
        """2 x N: the nearest positions before and after each sample that are too far away to give it a velocity."""
        positions = np.array(window)
        offsets = positions - np.array(samples)[:, None]
        is_far = self._are_too_far(self._times(samples)[:, None], self._times(window)) | (abs(offsets) > _FARTHEST)
        earliest = np.where(is_far & (offsets < 0), positions, -1).max(axis=1)
        return np.array([earliest, np.where(is_far & (offsets > 0), positions, window.stop).min(axis=1)])

    def _times(self, positions: Sequence[int]) -> np.ndarray:
        """A sample that has no time, or may not be drawn on, has 0."""
        scene = self._scene
        return np.array([0 if scene.ref.choice.bars(at) else scene.peek(at).time or 0 for at in positions], np.int64)

    def _are_too_far(self, times: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Nothing is too far in nuScenes, whose devkit gives no velocity to a box beside a long gap in its track."""
        reach = math.inf if self._is_nuscenes else 2 * _LONGEST_STEP / (self._scene.seconds_per_tick or 1)
        return (times != 0) & (others != 0) & (abs(times - others) > reach)

    def _observe_together(self, samples: range, model: str) -> list[_Observation]:
        """In a bucket, waiting for one file after another would take longer than all the rest of a job."""
        owner = self._scene.of_model(model)
        if not urls.is_local(owner.ref.folder):
            unseen = (self._files(at, model) for at in samples if (at, model) not in self._observations)
            for datum, path, _ in chain.from_iterable(unseen):
                if (datum.sensor, model) not in self._kept_files.get(datum.sample, ()):
                    with suppress(DataError):
                        self._scene.unconfined.fetch_now(owner.url(path))
        return [file for position in samples for file in self._observe(position, model)]

    def _observe(self, position: int, model: str) -> list[_Observation]:
        """A file that cannot be read has no objects. Its own sample reports it."""
        if (position, model) not in self._observations:
            found = self._observations[position, model] = []
            for datum, path, time in self._files(position, model):
                with suppress(DataError):
                    labels = read_labels(self._scene, datum, KINDS[BOXES_3D], path, model)
                    found.append(_Observation(position, time, replace(labels, encoded=b"")))
        return self._observations[position, model]

    def _files(self, position: int, model: str) -> Iterator[tuple[Datum, str, int]]:
        """The datum, stored path and time of each file that says where a sample's objects were."""
        if self._scene.ref.choice.bars(position):
            return
        sample = self._scene.peek(position)
        files = [(datum, path) for datum in sample.datums if (path := self._path(datum, model))]
        labelled: set[SensorType] = {datum.type for datum, _ in files}
        for datum, path in files:
            # nuScenes dates a box by its sample, which in Lyft's data is not the time of the lidar.
            time = sample.timestamp if self._is_nuscenes else datum.timestamp or sample.timestamp
            if has_own_labels(datum.type, labelled) and time is not None and _is_placed(datum):
                yield datum, path, time

    def _path(self, datum: Datum, model: str) -> str | None:
        """The stored path of a datum's own 3D boxes, or of a model's."""
        listed = datum.annotations
        if model:
            listed = [(kind, path) for name, kind, path in self._scene.autolabels_of(datum.key) if name == model]
        return dict(listed).get(KINDS[BOXES_3D])


def _rows_of_tracks(keys: np.ndarray, files: np.ndarray) -> np.ndarray:
    """The row of each object in each sample, in the order of the keys. It is from the first file that has the object.

    An id that two boxes of one file have identifies neither of them.
    """
    rows = keys.argsort(kind="stable")
    is_repeat = (np.diff(keys[rows], prepend=-1) == 0) & (np.diff(files[rows], prepend=-1) == 0)
    rows = rows[~is_repeat & ~np.roll(is_repeat, -1) & (keys[rows] >> _SAMPLE_BITS != NO_INSTANCE)]
    return rows[np.diff(keys[rows], prepend=-1) != 0]
