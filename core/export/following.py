"""What it takes for accumulated points to follow their 3D boxes: each sweep's boxes, by their ids."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from ..dgp.kinds import KINDS
from ..dgp.reader import read_labels
from ..dgp.scene import Scene
from ..model.boxes import Boxes
from ..model.labels import BOXES_3D
from ..model.objects import NO_INSTANCE
from ..model.pose import Pose
from ..model.sample import CLOUD_TYPES, Datum, Frame
from ..problems import Guard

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

    def moved(self, motion: Pose) -> Self:
        return self._replace(boxes=self.boxes.moved(motion))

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
                    boxes = self._read(position, sensor)
                    boxes = boxes if datum.pose == sweep.pose else boxes.moved(sweep.pose.inverse() @ datum.pose)
                    return _Labelled(position, datum.timestamp, boxes)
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
