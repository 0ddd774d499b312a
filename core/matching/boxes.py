"""The boxes of many frames as arrays, in the form in which they are compared.

A frame is an image for 2D boxes, and a sample for 3D boxes. Those are compared from above, in the sample's `Ground`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from ..errors import DataError
from ..model.labels import Labels
from ..model.objects import is_usable
from ..model.pose import Pose
from ..model.sample import Calibrations, Datum, Sample

_UPRIGHT = 0.5  # The cosine of the steepest slope that a vehicle is believed to stand on.

K = TypeVar("K", bound=Hashable)


def numbered(keys: Sequence[K], number_of: Callable[[K], int]) -> np.ndarray:
    """The number of each key. `number_of` is called once for each distinct one."""
    found = {key: number_of(key) for key in dict.fromkeys(keys)}
    return np.fromiter(map(found.__getitem__, keys), int, len(keys))


class ClassNames:
    """Numbers classes by their names, in any letter case, so that the classes of different ontologies meet."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self._numbers = {name.lower(): number for number, name in enumerate(self.names)}

    def number(self, name: str) -> int:
        """A new name gets the next number."""
        if (number := self._numbers.setdefault(name.lower(), len(self.names))) == len(self.names):
            self.names.append(name)
        return number


class Ground(NamedTuple):
    """The frame in which a sample's 3D boxes are compared: the world's if z is up in it, and otherwise the vehicle's.

    `vehicle` is the vehicle's pose in that frame.
    """

    sample: Sample
    calibrations: Calibrations
    vehicle: Pose
    is_world: bool

    @classmethod
    def of(cls, sample: Sample, calibrations: Calibrations, labelled: Datum) -> Self:
        upright = sample.upright_from_sensor(labelled, calibrations) or Pose()
        vehicle = labelled.pose @ upright.inverse() if labelled.pose and is_usable(labelled.pose) else None
        if vehicle and vehicle.rotation[2, 2] > _UPRIGHT:
            return cls(sample, calibrations, vehicle, True)
        return cls(sample, calibrations, Pose(), False)

    def from_sensor(self, datum: Datum) -> Pose | None:
        if self.is_world and datum.pose and is_usable(datum.pose):
            return datum.pose
        upright = self.sample.upright_from_sensor(datum, self.calibrations)
        return upright and self.vehicle @ upright


class BoxSet(msgspec.Struct, gc=False):
    """Each field has an entry for each box, and the boxes are in the order of their `frames`.

    Until the boxes of a file have been `joined`, a field may have one entry that holds for all of them. Filling those
    for many files at once is much faster.

    Attributes:
        stored: As in the file. N x 4 for 2D boxes (x, y, width, height), and N x 10 for 3D, as `Boxes.geometry`.
        geometry: The same, with 3D boxes in their `Ground`.
        frames: The number of each box's frame. Only boxes with the same number are compared.
        classes: Numbers from one `ClassNames`.
        objects: Positions in their files.
        instance_ids: Of labels. A prediction's is not used.
        states: Of 3D boxes: nuScenes' attribute, such as `vehicle.parked`, or an empty text.
        scores: NaN for a box without one.
        ignored: Boxes that are left out of the scoring.
        areas: Of 2D labels: as the file gives it, or else width times height.
        distances: Of 3D boxes from the vehicle, seen from above.
        velocities: Of 3D boxes, N x 2 in their `Ground`. NaN where they are not known.
    """

    stored: np.ndarray
    geometry: np.ndarray
    classes: np.ndarray
    sensors: np.ndarray = np.array([""], object)
    frames: np.ndarray = np.array([0])
    objects: np.ndarray = np.array([0])
    instance_ids: np.ndarray = np.array([0])
    states: np.ndarray = np.array([""], object)
    scores: np.ndarray = np.array([np.nan])
    ignored: np.ndarray = np.array([False])
    crowds: np.ndarray = np.array([False])
    areas: np.ndarray = np.array([np.nan])
    distances: np.ndarray = np.array([np.nan])
    velocities: np.ndarray = np.array([[np.nan, np.nan]])

    @classmethod
    def plain(cls, stored: np.ndarray, classes: np.ndarray, sensor: str = "") -> Self:
        """The boxes of one file, with nothing else known of them."""
        return cls(stored, stored, classes, np.array([sensor], object), objects=np.arange(len(stored)))

    @classmethod
    def of(cls, labels: Labels, datum: Datum, classes: np.ndarray, ground: Ground | None = None) -> Self:
        """The boxes of one file, whose `classes` the caller has numbered. 3D boxes need their sample's `ground`."""
        values = labels.boxes.geometry if ground else labels.boxes_2d.geometry.astype(float)
        boxes = cls.plain(values if ground else values[:, :4], classes, datum.sensor)
        if ground:
            if not (motion := ground.from_sensor(datum)):
                raise DataError("has boxes of a sensor that has neither a pose nor extrinsics", labels.url, "structure")
            boxes.place(labels.boxes.moved(motion).geometry, ground)
        elif not labels.model:
            boxes.areas = np.where(values[:, 4], values[:, 4], values[:, 2] * values[:, 3])
            boxes.crowds = values[:, 5] > 0
        if labels.model:
            boxes.scores = labels.scores
        else:
            boxes.instance_ids = np.array(labels.instance_ids, int)
        return boxes

    def place(self, in_ground: np.ndarray, ground: Ground) -> None:
        """Says where 3D boxes are."""
        self.geometry = in_ground
        self.distances = np.linalg.norm(self.geometry[:, :2] - ground.vehicle[:2], axis=1)

    @classmethod
    def joined(cls, parts: Sequence["BoxSet"]) -> Self:
        """One or more sets, in turn, with an entry for each box in every field."""
        counts, filled = list(map(len, parts)), []
        for field in zip(*map(msgspec.structs.astuple, parts), strict=True):
            values, sizes = np.concatenate(field), list(map(len, field))
            if sizes != counts:
                values = values.repeat(np.repeat(np.floor_divide(counts, np.maximum(sizes, 1)), sizes), axis=0)
            filled.append(values)
        return cls(*filled)

    def take(self, which: np.ndarray) -> Self:
        """The boxes at these positions, or those for which a mask is true."""
        positions = np.flatnonzero(which) if which.dtype == bool else which
        return type(self)(*(field.take(positions, axis=0) for field in msgspec.structs.astuple(self)))

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def is_3d(self) -> bool:
        return self.stored.shape[1] > 4

    def ranks(self, groups: np.ndarray) -> np.ndarray:
        """Each box's place, from 0, in the order of falling score among the boxes with the same number in `groups`.

        Of equal scores, COCO's evaluator takes the earlier box first, and the nuScenes devkit the later.
        """
        positions, scores = np.arange(len(self)), np.fmax(self.scores, -np.inf)
        order = stable_order(scores)[::-1] if self.is_3d else stable_order(-scores)
        order = order[np.argsort(groups[order].astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")]
        is_first = np.diff(groups[order], prepend=-1) != 0
        ranks = np.empty(len(self), int)
        ranks[order] = positions - np.maximum.accumulate(positions * is_first)
        return ranks


def stable_order(values: np.ndarray) -> np.ndarray:
    """Gives what a stable `np.argsort` gives for values without NaN. Two unstable sorts take a third of its time."""
    order = np.argsort(values)
    ordered, bits = values[order], len(values).bit_length()
    order[1:] |= np.cumsum(ordered[1:] != ordered[:-1]) << bits
    return np.sort(order) & (1 << bits) - 1
