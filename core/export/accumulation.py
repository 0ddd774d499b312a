"""Stacks lidar or radar sweeps in the frame of one of them, together with everything that belongs to their points.

Points may follow their 3D boxes, which are tracked from sweep to sweep by their instance ids.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import msgspec
import numpy as np

from ..arrays import Npz, read_array
from ..dgp.kinds import KINDS
from ..dgp.reader import read_labels
from ..dgp.scene import Scene
from ..dgp.writer.sample import dense_labels, npz_bytes, opaque_labels
from ..errors import DataError
from ..model.dense import Dense, ListedPoint
from ..model.labels import BOXES_3D, VOID, Labels
from ..model.objects import NO_INSTANCE, Boxes
from ..model.pose import Pose
from ..model.sample import CLOUD_TYPES, COVARIANCE, VELOCITY, XYZ, Cloud, Datum, Frame, Provenance
from ..model.spatial import NO_BOX, owners_of
from ..problems import Guard
from ..storage import urls

_VECTOR_LABELS = ("surface_normals_3d", "motion_vectors_3d", "backward_motion_vectors_3d")
POINT_LABELS = ("semantic_segmentation_3d", "instance_segmentation_3d", "material_3d", *_VECTOR_LABELS)
"""The annotation keys that have a value for each point."""

# The x channel of a velocity or a normal, such as V_X, VX, VX_COMP, VREL_X, NORMAL_X or NX.
_VECTOR_X = re.compile(r"((?:V|VEL|VELOCITY|VREL|N|NORMAL)_?)X(_COMP)?")
# By default the nuScenes devkit drops points this near the sensor in both x and y, and radar returns in other states.
_NUSCENES_MIN_DISTANCE = 1.0
_NUSCENES_RADAR_STATES = {"INVALID_STATE": [0], "DYN_PROP": range(7), "AMBIG_STATE": [3]}
_FARTHEST_LABELS = 100  # Samples, on either side of a sweep that has no boxes.


class TrackedBoxes(NamedTuple):
    """Boxes in the order of their instance ids, so that nothing depends on their order in a file."""

    ids: np.ndarray
    boxes: Boxes

    @classmethod
    def of(cls, boxes: Boxes) -> Self:
        """The usable boxes that have an id. An id that two different boxes have identifies neither of them."""
        ids = np.array(boxes.instance_ids, np.uint64)
        rows = np.flatnonzero(boxes.usable & (ids != NO_INSTANCE))
        unique, first, groups = np.unique(ids[rows], return_index=True, return_inverse=True)
        geometry = boxes.geometry[rows]
        is_ambiguous = np.zeros(len(unique), bool)
        is_ambiguous[groups[(geometry != geometry[first[groups]]).any(axis=1)]] = True
        return cls(unique[~is_ambiguous], Boxes(geometry[first[~is_ambiguous]]))

    def matches(self, other: "TrackedBoxes") -> tuple[np.ndarray, np.ndarray]:
        """The positions, here and in `other`, of the objects that both have."""
        _, here, there = np.intersect1d(self.ids, other.ids, assume_unique=True, return_indices=True)
        return here, there

    def interpolated(self, later: "TrackedBoxes", fraction: float) -> Self:
        """The objects that both have, this fraction of the way along a straight line and the shorter turn."""
        here, there = self.matches(later)
        geometry = (1 - fraction) * self.boxes.geometry[here] + fraction * later.boxes.geometry[there]
        start, end = (np.array(each.boxes.poses.unit_quaternion) for each in (self, later))
        geometry[:, 3:7] = _slerp(start[:, here], end[:, there], fraction).T
        return type(self)(self.ids[here], Boxes(geometry))


def _slerp(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    """Between 4 x N unit quaternions. Weights written with sinc hold for an angle of zero too."""
    cosines = (start * end).sum(axis=0)
    half_turns = np.arccos(np.minimum(np.abs(cosines), 1)) / np.pi
    before, after = (share * np.sinc(share * half_turns) / np.sinc(half_turns) for share in (1 - fraction, fraction))
    return before * start + np.copysign(after, cosines) * end


class Tracks:
    """Gives the stored boxes at any sweep of a scene, so that a class map has no effect on which points move.

    `barred` are samples whose boxes must not be used, besides those that the scene's choice bars.
    """

    def __init__(self, scene: Scene, barred: Collection[int]) -> None:
        self._scene, self._barred = scene, barred
        self._labelled_datums = lru_cache(2 * _FARTHEST_LABELS)(self._find_labelled_datums)
        self._read = lru_cache(8)(self._read_boxes)

    def boxes_at(self, frame: Frame, guard: Guard) -> TrackedBoxes | None:
        """In the sweep's frame. Where its sample has none, they lie between the labelled samples on either side.

        A file that cannot be read is reported to `guard`, and its sample counts as not labelled. The result is `None`
        if one side has no labelled sample.
        """
        datum = frame.datum
        assert datum.pose and datum.timestamp is not None
        if not self._scene.changes.maps_classes and (labels := frame.find(BOXES_3D)):
            return TrackedBoxes.of(labels.boxes)
        before = self._nearest(datum, range(datum.sample, datum.sample - _FARTHEST_LABELS - 1, -1), guard)
        if before is None or before.sample == datum.sample:
            return before.boxes if before else None
        after = self._nearest(datum, range(datum.sample + 1, datum.sample + _FARTHEST_LABELS + 1), guard)
        if after is None or not before.time <= datum.timestamp <= after.time or before.time == after.time:
            return None
        return before.boxes.interpolated(after.boxes, (datum.timestamp - before.time) / (after.time - before.time))

    def _nearest(self, sweep: Datum, positions: range, guard: Guard) -> "_Labelled | None":
        """The first of these samples that has boxes: the sensor's own, or else another lidar's or radar's."""
        scene = self._scene
        for position in positions:
            if not 0 <= position < len(scene) or scene.ref.choice.bars(position) or position in self._barred:
                return None
            datums = self._labelled_datums(position)
            sensor = sweep.sensor.lower() if sweep.sensor.lower() in datums else next(iter(datums), None)
            if sensor is not None:
                datum = datums[sensor]
                assert sweep.pose and datum.pose and datum.timestamp is not None
                with guard:
                    ids, boxes = self._read(position, sensor)
                    boxes = boxes if datum.pose == sweep.pose else boxes.moved(sweep.pose.inverse() @ datum.pose)
                    return _Labelled(position, datum.timestamp, TrackedBoxes(ids, boxes))
        return None

    def _find_labelled_datums(self, position: int) -> dict[str, Datum]:
        """By their sensor's lower-case name, with lidars before radars."""
        datums = self._scene.peek(position).datums
        return {
            datum.sensor.lower(): datum
            for type_ in CLOUD_TYPES
            for datum in datums
            if datum.type == type_ and datum.pose and datum.timestamp is not None
            if KINDS[BOXES_3D] in dict(datum.annotations)
        }

    def _read_boxes(self, position: int, sensor: str) -> TrackedBoxes:
        datum, kind = self._labelled_datums(position)[sensor], KINDS[BOXES_3D]
        return TrackedBoxes.of(read_labels(self._scene, datum, kind, dict(datum.annotations)[kind]).boxes)


class _Labelled(NamedTuple):
    """A labelled sample's boxes, in the frame of the sweep that asked for them."""

    sample: int
    time: int
    boxes: TrackedBoxes


def pose_for(purpose: str, frame: Frame) -> Pose:
    if frame.datum.pose is None:
        raise DataError(f"has no pose in its scene, which {purpose} needs", frame.url, "structure")
    return frame.datum.pose


def cloud_for(purpose: str, frame: Frame) -> Cloud:
    if not isinstance(frame.payload, Cloud):
        raise DataError(f"is not a lidar or radar sweep, which {purpose} needs", frame.url, "structure")
    return frame.payload


def _components(cloud: Cloud, names: Sequence[str]) -> np.ndarray:
    """These channels as the rows of a float64 array. One that the cloud lacks, such as the z of a 2D radar, is zero."""
    rows = np.empty((len(names), cloud.points))
    for row, name in zip(rows, names, strict=True):
        row[:] = cloud.channels.get(name, 0)
    return rows


class Sweep:
    """A frame that is accumulated. `cloud` has its real returns, and `kept` says which of the stored points those are.

    What is worked out for a sweep is kept here, since it is part of several stacks.
    """

    def __init__(self, frame: Frame, provenance: Provenance) -> None:
        self.frame, self.pose, stored = frame, pose_for("accumulation", frame), cloud_for("accumulation", frame)
        if frame.datum.timestamp is None:
            raise DataError("has no timestamp in its scene, which accumulation needs", frame.url, "structure")
        self.time = frame.datum.timestamp
        self.kept = _returns(stored, provenance)
        returns = ((name, values[self.kept]) for name, values in stored.channels.items())
        self.cloud = stored if self.kept.all() else Cloud(dict(returns))
        self.boxes: TrackedBoxes | None = None

    @property
    def can_follow_boxes(self) -> bool:
        """As in dgp, a radar that measures velocities keeps its returns where it saw them."""
        return self.cloud.has(XYZ) and not (self.frame.datum.type == "radar_point_cloud" and self.cloud.has(VELOCITY))

    @cached_property
    def boxed_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the points that are in a box, and of their boxes."""
        assert self.boxes
        owners = owners_of(_components(self.cloud, XYZ), self.boxes.boxes)
        rows = np.flatnonzero(owners != NO_BOX)
        return rows, owners[rows]


def _returns(cloud: Cloud, provenance: Provenance) -> np.ndarray:
    """Which points are accumulated. Drivers write (0, 0, 0) for a beam that had no return."""
    channels = cloud.channels
    if not cloud.has(XYZ[:2]):
        return np.ones(cloud.points, bool)
    if provenance.format != "nuscenes":
        return (channels["X"] != 0) | (channels["Y"] != 0) | (channels.get("Z", 0) != 0)
    kept = ~((np.abs(channels["X"]) < _NUSCENES_MIN_DISTANCE) & (np.abs(channels["Y"]) < _NUSCENES_MIN_DISTANCE))
    for name in _NUSCENES_RADAR_STATES.keys() & channels.keys():
        kept &= np.isin(channels[name], _NUSCENES_RADAR_STATES[name])
    return kept


class Motion(NamedTuple):
    """Takes a cloud's points to another frame: by `pose`, except for those that follow a box. Its arrays are 3 x N.

    `followers` has the positions of those points in the cloud, their 3 x 3 x N rotations and their translations.
    """

    pose: Pose
    followers: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    @classmethod
    def between(cls, sweep: Sweep, target: Sweep) -> Self:
        """A point in a box goes to the same place in the target's box of the same instance id."""
        pose = target.pose.inverse() @ sweep.pose
        if sweep.boxes is None or target.boxes is None:
            return cls(pose)
        here, there = sweep.boxes.matches(target.boxes)
        start, end = sweep.boxes.boxes, target.boxes.boxes
        rotations = np.einsum("ikn,jkn->ijn", end.poses.rotation[..., there], start.poses.rotation[..., here])
        translations = end.centres[there].T - np.einsum("ijn,nj->in", rotations, start.centres[here])
        matched = np.full(len(start), NO_BOX)
        matched[here] = np.arange(len(here))
        rows, owners = sweep.boxed_points
        follows = matched[owners] != NO_BOX
        boxes = matched[owners[follows]]
        return cls(pose, (rows[follows], rotations.take(boxes, axis=2), translations.take(boxes, axis=1)))

    def vectors(self, vectors: np.ndarray) -> np.ndarray:
        return self.points(vectors, translate=False)

    def points(self, values: np.ndarray, translate: bool = True) -> np.ndarray:
        result = self.pose.rotation @ values
        if translate:
            result += np.array(self.pose.position)[:, None]
        if self.followers:
            rows, rotations, translations = self.followers
            turned = np.einsum("ijn,jn->in", rotations, values.take(rows, axis=1))
            for axis, followed in zip(result, turned + translations if translate else turned, strict=True):
                axis[rows] = followed
        return result

    def cloud(self, cloud: Cloud) -> Cloud:
        """Normals, velocities and covariances turn with their points."""
        changed: dict[str, np.ndarray] = {}
        groups: list[tuple[Sequence[str], Callable[[np.ndarray], np.ndarray]]] = [(XYZ, self.points)]
        for match in filter(None, map(_VECTOR_X.fullmatch, cloud.channels)):
            groups.append((tuple(f"{match[1]}{axis}{match[2] or ''}" for axis in XYZ), self.vectors))
        for names, move in groups:
            if cloud.has(names[:2]):
                changed.update(zip(names, move(_components(cloud, names)), strict=True))
        if cloud.has(COVARIANCE):
            matrices = _components(cloud, COVARIANCE).reshape(3, 3, -1)
            for _ in range(2):  # R C R^T: each pass turns the rows and transposes the result.
                matrices = np.stack([self.vectors(row) for row in matrices], axis=1)
            changed.update(zip(COVARIANCE, matrices.reshape(9, -1), strict=True))
        return Cloud(
            {name: _like(changed[name], old) if name in changed else old for name, old in cloud.channels.items()}
        )


def _like(moved: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """In the stored number type, unless that is too coarse for what has been turned: whole numbers, or float16."""
    return moved.astype(np.promote_types(stored.dtype, np.float32), copy=False)


def stacked(clouds: Sequence[Cloud], url: str) -> Cloud:
    """The points of several clouds, in order. Channels are matched by name."""
    names = clouds[0].channels.keys()
    for cloud in clouds:
        if odd := names ^ cloud.channels.keys():
            reason = f"cannot be joined with other sweeps, since only some have {', '.join(sorted(odd))}"
            raise DataError(reason, url, "structure")
    return Cloud({name: np.concatenate([cloud.channels[name] for cloud in clouds]) for name in names})


Motions = Mapping[Sweep, Motion | None]
"""The way from each sweep of a stack into the stack's frame. The target sweep needs none."""


def accumulate(sweeps: Sequence[Sweep], target: Sweep) -> tuple[Frame, np.ndarray]:
    """The target's frame with the points and per-point labels of all the sweeps, and each point's age."""
    frame = target.frame
    motions = {sweep: None if sweep is target else Motion.between(sweep, target) for sweep in sweeps}
    clouds = [motion.cloud(sweep.cloud) if motion else sweep.cloud for sweep, motion in motions.items()]
    cloud = stacked(clouds, frame.url)
    ages = np.array([target.time - sweep.time for sweep in sweeps], np.int64)
    labels = {labels.name: labels for labels in frame.labels}
    for other in (labels for sweep in sweeps for labels in sweep.frame.labels if labels.kind.key in POINT_LABELS):
        labels.setdefault(other.name, other)
    per_point = [each for each in labels.values() if each.kind.key in POINT_LABELS]
    labels |= {each.name: _stacked_labels(each, motions, target) for each in per_point}
    whole = Frame(frame.datum, frame.url, cloud, list(labels.values()))
    return whole, np.repeat(ages, [sweep.cloud.points for sweep in sweeps])


def _stacked_labels(like: Labels, motions: Motions, target: Sweep) -> Labels:
    """One label's values for all the points. `like` is its file in the target sweep, or else in another."""
    files = {sweep: sweep.frame.find(like.kind.key, like.model) for sweep in motions}
    if like.dense is None:
        return _stacked_arrays(like, files, motions)
    found = [labels.dense for labels in files.values() if labels and labels.dense]
    if all(dense.point_index is not None for dense in found):
        dense = _stacked_lists(files, motions)
    else:
        void = _unlabelled_id(like)
        dense = Dense(np.concatenate([_ids(sweep, labels, void) for sweep, labels in files.items()]))
    # Where sweeps disagree about an instance, the last entry wins.
    dense.instances = [item for each in (*found, like.dense) for item in each.instances]
    return dense_labels(like.kind, dense, like.ontology, target.pose, like.model, like.url)


def _unlabelled_id(like: Labels) -> int:
    """Where 255 is a real class, an id that the ontology lacks stands in for it: its training id is void too."""
    if like.kind.numbering != "semantic":
        return NO_INSTANCE
    return max(like.ontology.classes) + 1 if like.ontology.has_real_class_255 else VOID


def _require_fit(fits: bool, labels: Labels, sweep: Sweep) -> None:
    if not fits:
        reason = f"does not fit the {len(sweep.kept):,} points of its sweep, so it cannot be accumulated with them"
        raise DataError(f"{reason}; fix it, or do not select {labels.name}", labels.url, "structure")


def _ids(sweep: Sweep, labels: Labels | None, void: int) -> np.ndarray:
    """An id for each of a sweep's returns."""
    ids = np.full(len(sweep.kept), void, np.uint32)
    if labels and (dense := labels.dense):
        listed = dense.point_index
        fits = len(dense.values) == len(ids) if listed is None else bool((listed < len(ids)).all())
        _require_fit(fits, labels, sweep)
        ids[slice(None) if listed is None else listed] = dense.values
    return ids[sweep.kept]


def _stacked_lists(files: Mapping[Sweep, Labels | None], motions: Motions) -> Dense:
    """Files that list some points one by one give such a list again, with each point's new position."""
    values, positions, points, start = [], [], [], 0
    for sweep, labels in files.items():
        if labels and (dense := labels.dense) and (listed := dense.point_index) is not None:
            _require_fit(bool((listed < len(sweep.kept)).all()), labels, sweep)
            stays = sweep.kept[listed]
            rows = (sweep.kept.cumsum() - 1)[listed[stays]]
            values.append(dense.values[stays])
            positions.append(start + rows)
            kept = [point for point, is_kept in zip(dense.points, stays, strict=False) if is_kept]
            points += _moved_places(kept, rows, sweep, motion) if (motion := motions[sweep]) else kept
        start += sweep.cloud.points
    return Dense(np.concatenate(values), point_index=np.concatenate(positions).astype(np.uint32), points=points)


def _moved_places(points: list[ListedPoint], rows: np.ndarray, sweep: Sweep, motion: Motion) -> list[ListedPoint]:
    """A listed point may repeat its coordinates."""
    if not any(point.place for point in points):
        return points
    places = np.zeros((3, sweep.cloud.points))
    places[:, rows] = np.transpose([point.place or (0, 0, 0) for point in points])
    moved = map(tuple, motion.points(places)[:, rows].T.tolist())
    return [msgspec.structs.replace(old, place=old.place and new) for old, new in zip(points, moved, strict=True)]


def _stacked_arrays(like: Labels, files: Mapping[Sweep, Labels | None], motions: Motions) -> Labels:
    """Normals, scene flow and materials are arrays with a row for each point. A sweep that has none gets NaN."""
    is_vector = like.kind.key in _VECTOR_LABELS
    key = next(iter(Npz(like.encoded, like.url)), "data") if urls.suffix(like.url) == ".npz" else "data"
    pattern = read_array(like.encoded, like.url, key)
    shape = (3,) if is_vector else pattern.shape[1:]
    parts = []
    for sweep, labels in files.items():
        if labels is None:
            parts.append(np.full((sweep.cloud.points, *shape), np.nan, np.float32))
            continue
        rows = read_array(labels.encoded, labels.url, key)
        _require_fit(rows.shape == (len(sweep.kept), *shape) and rows.dtype.kind in "iuf", labels, sweep)
        rows = rows[sweep.kept]
        if is_vector and (motion := motions[sweep]):
            rows = _like(motion.vectors(rows.T.astype(np.float64)).T, pattern)
        parts.append(rows)
    url = like.url.removesuffix(urls.suffix(like.url)) + ".npz"
    return opaque_labels(like.kind, npz_bytes(np.concatenate(parts), key), url, like.model)
