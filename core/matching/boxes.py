"""The boxes of many frames as arrays, in the form in which they are compared.

A frame is an image for 2D boxes, and a sample for 3D boxes. Those are compared from above, in the sample's `Ground`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self, TypeVar

import numpy as np

from ..errors import DataError
from ..model.boxes import is_usable
from ..model.labels import Labels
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


@dataclass
class BoxSet:
    """Each field has an entry for each box, and the boxes are in the order of their `frames`.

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
        areas: Of 2D boxes: as the file gives it, or else width times height.
        distances: Of 3D boxes from the vehicle, seen from above.
        velocities: Of 3D boxes, N x 2 in their `Ground`. NaN where they are not known.
    """

    stored: np.ndarray
    geometry: np.ndarray
    frames: np.ndarray
    classes: np.ndarray
    sensors: np.ndarray
    objects: np.ndarray
    instance_ids: np.ndarray
    states: np.ndarray
    scores: np.ndarray
    ignored: np.ndarray
    crowds: np.ndarray
    areas: np.ndarray
    distances: np.ndarray
    velocities: np.ndarray

    @classmethod
    def plain(cls, stored: np.ndarray, classes: np.ndarray, sensor: str = "") -> Self:
        """The boxes of frame 0, with nothing else known of them."""
        count = len(stored)
        unknown = np.full((5, count), np.nan)
        return cls(
            stored=stored,
            geometry=stored,
            frames=np.zeros(count, int),
            classes=classes,
            sensors=np.array([sensor], object).repeat(count),
            objects=np.arange(count),
            instance_ids=np.zeros(count, int),
            states=np.array([""], object).repeat(count),
            scores=unknown[0],
            ignored=np.zeros(count, bool),
            crowds=np.zeros(count, bool),
            areas=unknown[1],
            distances=unknown[2],
            velocities=unknown[3:].T,
        )

    @classmethod
    def of(cls, labels: Labels, datum: Datum, classes: np.ndarray, ground: Ground | None = None) -> Self:
        """The boxes of one file, whose `classes` the caller has numbered. 3D boxes need their sample's `ground`."""
        if ground:
            if not (motion := ground.from_sensor(datum)):
                raise DataError("has boxes of a sensor that has neither a pose nor extrinsics", labels.url, "structure")
            boxes = cls.plain(labels.boxes.geometry, classes, datum.sensor)
            boxes.place(labels.boxes.moved(motion).geometry, ground)
        else:
            values = labels.boxes_2d.geometry.astype(float)
            boxes = cls.plain(values[:, :4], classes, datum.sensor)
            boxes.areas = np.where(values[:, 4] > 0, values[:, 4], values[:, 2] * values[:, 3])
            boxes.crowds = values[:, 5] > 0
        if labels.model:
            boxes.scores = labels.scores
        else:
            boxes.instance_ids[:] = labels.instance_ids
        return boxes

    def place(self, in_ground: np.ndarray, ground: Ground) -> None:
        """Says where 3D boxes are."""
        self.geometry = in_ground
        self.distances = np.linalg.norm(self.geometry[:, :2] - ground.vehicle[:2], axis=1)

    @classmethod
    def joined(cls, parts: Sequence["BoxSet"]) -> Self:
        """One or more sets, in turn."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def take(self, which: np.ndarray) -> Self:
        """The boxes at these positions, or those for which a mask is true."""
        positions = np.flatnonzero(which) if which.dtype == bool else which
        return type(self)(*(getattr(self, field.name).take(positions, axis=0) for field in fields(self)))

    def __len__(self) -> int:
        return len(self.frames)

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
