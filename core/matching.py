"""Compares two sets of boxes on the same frames, for `evaluate`, `diff` and `show`.

A frame is an image for 2D boxes, and a sample for 3D boxes. Those are compared from above, in the sample's `Ground`.
Many frames are matched in one call, and no pair joins two frames.

The matcher lists the pairs that could match, and takes the best of them until each box has one partner. The caller's
order says what is best: the nearest pair first, or the most confident prediction first.

    pairs = near_pairs(old_centres, old_frames, new_centres, new_frames, 2.0)
    matched = pairs.sorted_by(pairs.cost).assign()
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple, Self, TypeVar

import msgspec
import numpy as np

from .errors import DataError
from .model.labels import Labels
from .model.objects import is_usable
from .model.pose import Pose
from .model.sample import Calibrations, Datum, Sample

DISTANCES = (0.5, 1.0, 2.0, 4.0)  # Metres between the centres, seen from above.
USUAL_DISTANCE = DISTANCES.index(2.0)
IOUS = np.linspace(0.5, 0.95, 10)
MOST_IN_AN_IMAGE = 100  # COCO scores this many predictions of each class.
LEAST_IOU = 0.1  # A box with less overlap is of something else.

_UPRIGHT = 0.5  # The cosine of the steepest slope that a vehicle is believed to stand on.
_PAIRS_AT_ONCE = 1 << 20
_SIDES = ("left", "right")
_SIGNS = np.array([[1], [1], [-1], [-1]])
_ROUNDING = 1.001  # A square is made this much larger, so that rounding loses no point on its edge.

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


class Pairs(NamedTuple):
    """`left` and `right` are positions in two sets of boxes. The lower a pair's `cost`, the better its boxes agree."""

    left: np.ndarray
    right: np.ndarray
    cost: np.ndarray

    def take(self, which: np.ndarray) -> "Pairs":
        """The pairs at these positions, or those for which a mask is true."""
        positions = np.flatnonzero(which) if which.dtype == bool else which
        return Pairs(self.left[positions], self.right[positions], self.cost[positions])

    def sorted_by(self, *keys: np.ndarray) -> "Pairs":
        """Each key has a value for each pair. The first key decides first, and ties keep their order."""
        return self.take(np.lexsort(keys[::-1]))

    def assign(self, shared: np.ndarray | None = None) -> "Pairs":
        """Goes through the pairs in order, and keeps each one whose two boxes have no partner yet.

        `shared` marks the boxes on the right that may have any number of partners, such as crowds. In place of a loop
        over the pairs, each round keeps all those that come first for both of their boxes.
        """
        kept = np.zeros(len(self.left), bool)
        remaining = np.arange(len(self.left))
        while len(remaining):
            left, right = self.left[remaining], self.right[remaining]
            is_shared = np.zeros(len(right), bool) if shared is None else shared[right]
            wins = _is_first(left) & (_is_first(right) | is_shared)
            kept[remaining[wins]] = True
            remaining = remaining[~_is_among(left, wins) & ~_is_among(right, wins & ~is_shared)]
        return self.take(kept)


def best_of_each(groups: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The position of the lowest cost of each group, and of equal ones the first."""
    lowest = np.full(groups.max(initial=0) + 1, np.inf)
    np.minimum.at(lowest, groups, costs)
    best = np.flatnonzero(costs == lowest[groups])
    return best[_is_first(groups[best])]


def _is_first(numbers: np.ndarray) -> np.ndarray:
    positions, first = np.arange(len(numbers)), np.empty(numbers.max(initial=0) + 1, int)
    first[numbers] = len(numbers)
    np.minimum.at(first, numbers, positions)
    return first[numbers] == positions


def _is_among(boxes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    marked = np.zeros(boxes.max() + 1, bool)
    marked[boxes[chosen]] = True
    return marked[boxes]


@np.errstate(all="ignore")  # A cost that is NaN makes no pair.
def near_pairs(
    left: np.ndarray, left_frames: np.ndarray, right: np.ndarray, right_frames: np.ndarray, within: float | np.ndarray
) -> Pairs:
    """The pairs of points that are at most `within` apart in x and y. The cost is that distance.

    Each set has a row for each point, and the number of each point's frame, in ascending order. `within` may have a
    value for each point on the right.
    """
    one, other, limits = left.T[:2], right.T[:2], np.broadcast_to(within, len(right))
    squares = np.vstack([other - limits * _ROUNDING, other + limits * _ROUNDING])
    lefts, rights = _touching(np.vstack([one, one]), left_frames, squares, right_frames)
    x, y = np.square(one.take(lefts, axis=1) - other.take(rights, axis=1))
    distances = np.sqrt(x + y)
    return Pairs(lefts, rights, distances).take(distances <= limits[rights])


@np.errstate(all="ignore")
def overlapping_pairs(
    left: np.ndarray,
    left_frames: np.ndarray,
    right: np.ndarray,
    right_frames: np.ndarray,
    least: float,
    crowds: np.ndarray | None = None,
) -> Pairs:
    """The pairs of rectangles (x, y, width, height) whose IoU is at least `least`. The cost is minus the IoU.

    With one of the `crowds` on the right, the overlap is the share of the left box that it covers, as in COCO.
    """
    one, other = (np.array([*boxes.T[:2], *(boxes.T[:2] + boxes.T[2:])]) for boxes in (left, right))
    lefts, rights = _touching(one, left_frames, other, right_frames)
    one, other = one.take(lefts, axis=1), other.take(rights, axis=1)
    width, height = np.maximum(np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2]), 0)
    common = width * height
    rest = (right[:, 2] * right[:, 3])[rights] - common
    ious = common / ((left[:, 2] * left[:, 3])[lefts] + (rest if crowds is None else rest * ~crowds[rights]))
    return Pairs(lefts, rights, -ious).take(ious >= least)


def _touching(left: np.ndarray, left_frames: np.ndarray, right: np.ndarray, right_frames: np.ndarray) -> np.ndarray:
    """The positions, 2 x N, of the rectangles that touch. Each set has a row for the left, top, right and bottom edges.

    It compares in single precision, which is faster, and may add rectangles that nearly touch. The pairs of any one box
    are in the order of their other boxes.
    """
    # With these signs, two rectangles touch if each of the four numbers of one is at most that of the other.
    lows, highs = (np.ascontiguousarray(edges * _SIGNS, np.float32) for edges in (left, right[[2, 3, 0, 1]]))
    frames = np.unique(right_frames)
    bounds = [of.searchsorted(frames, side).tolist() for of in (left_frames, right_frames) for side in _SIDES]
    found = [np.empty((2, 0), int)]
    for start, end, first, last in zip(*bounds, strict=True):
        step = max(1, _PAIRS_AT_ONCE // (last - first))
        for top in range(start, end, step):
            width = min(step, end - top)
            touch = (lows[:, None, top : top + width] <= highs[:, first:last, None]).all(axis=0)
            places = touch.ravel().nonzero()[0]
            rights = places // width
            found.append(np.array([places - rights * width + top, rights + first]))
    return np.concatenate(found, axis=1)


class Outcome(IntEnum):
    MATCH = 0
    FALSE_POSITIVE = 1
    MISS = 2
    IGNORED = 3


class Cause(IntEnum):
    """Why a box is a false positive or a miss. `BACKGROUND` means that the other side has nothing there."""

    NONE = 0
    WRONG_CLASS = 1
    MISPLACED = 2
    DUPLICATE = 3
    BACKGROUND = 4


class Matching:
    """Matches the predictions and labels of some frames by the rules of nuScenes (3D) and COCO (2D).

    In both, the most confident prediction chooses first, and takes the best free label of its class within a threshold.
    `near` has all the pairs that are close, whatever their classes.

    `limits` has the highest cost of a match at each of the benchmark's thresholds. `usual` is the position there of the
    threshold that outcomes are given for: 2 m, or an IoU of 0.5. The `contenders` are the positions of the few
    predictions that are close enough to a label of their class to match it, and `partners` has their `choices`.
    """

    def __init__(self, predictions: BoxSet, labels: BoxSet) -> None:
        self.predictions, self.labels = predictions, labels
        sides = predictions.geometry, predictions.frames, labels.geometry, labels.frames
        classes = predictions.classes
        self.ranks = predictions.ranks(predictions.frames * (classes.max(initial=0) + 1) + classes)
        if labels.is_3d:
            self.near = near_pairs(*sides, DISTANCES[-1])
            self.limits, self.usual = np.nextafter(DISTANCES, 0), USUAL_DISTANCE
            self.scored = ~predictions.ignored
        else:
            self.near = overlapping_pairs(*sides, LEAST_IOU, labels.crowds)
            self.limits, self.usual = -IOUS, 0
            self.scored = ~predictions.ignored & (self.ranks < MOST_IN_AN_IMAGE)
        left, right, cost = self.near
        self.same_class = classes[left] == labels.classes[right]
        can_match = self.same_class & self.scored[left] & ~labels.ignored[right] & (cost <= self.limits.max())
        self.contenders, contender = np.unique(left[can_match], return_inverse=True)
        self._candidates = self.near.take(can_match)._replace(left=contender)
        self.partners = self.choices(labels.crowds)

    def choices(self, last_resort: np.ndarray) -> np.ndarray:
        """Thresholds x contenders: the position of the label that each takes, or -1.

        The labels that are marked as a `last_resort` are taken only where no other label fits.
        """
        crowds, (left, right, cost) = self.labels.crowds, self._candidates
        turns = self.ranks[self.contenders[left]]
        pairs = self._candidates.sorted_by(turns, last_resort[right], cost, right if self.labels.is_3d else -right)
        # All thresholds are matched at once, each with a copy of the boxes.
        thresholds, fitting = np.nonzero(pairs.cost <= self.limits[:, None])
        left, right, cost = pairs.take(fitting)
        copied = Pairs(left + thresholds * len(self.contenders), right + thresholds * len(crowds), cost)
        matched = copied.assign(np.tile(crowds, len(self.limits)))
        partners = np.full((len(self.limits), len(self.contenders)), -1)
        partners.put(matched.left, matched.right % max(len(crowds), 1))
        return partners


class Outcomes(NamedTuple):
    """For each box of one side: its `Outcome`, its `Cause`, and the box on the other side that it concerns, or -1."""

    outcomes: np.ndarray
    causes: np.ndarray
    partners: np.ndarray


def judge(matching: Matching) -> tuple[Outcomes, Outcomes]:
    """What became of the predictions, and of the labels, at the usual threshold."""
    labels, near, taken = matching.labels, matching.near, np.full(len(matching.predictions), -1)
    taken[matching.contenders] = matching.partners[matching.usual]
    matched = np.flatnonzero(taken >= 0)
    takers = np.full(len(labels), -1)
    takers[taken[matched]] = matched

    predicted = np.where(matching.scored, np.where(taken >= 0, Outcome.MATCH, Outcome.FALSE_POSITIVE), Outcome.IGNORED)
    predicted[matched[labels.crowds[taken[matched]]]] = Outcome.IGNORED
    found = np.where(takers >= 0, Outcome.MATCH, Outcome.MISS)
    labelled = np.where(labels.ignored | labels.crowds, Outcome.IGNORED, found)

    is_close, is_missed = near.cost <= matching.limits[matching.usual], labelled[near.right] == Outcome.MISS
    is_single, is_taken = ~labels.crowds[near.right], labelled[near.right] == Outcome.MATCH
    causes = np.full(len(near.cost), Cause.NONE)
    causes[is_close & ~matching.same_class & is_single] = Cause.WRONG_CLASS
    causes[is_close & matching.same_class & is_taken] = Cause.DUPLICATE
    causes[~is_close & matching.same_class & is_single] = Cause.MISPLACED
    explains = (causes != Cause.NONE) & (predicted[near.left] == Outcome.FALSE_POSITIVE)
    errors, causes, is_missed = near.take(explains), causes[explains], is_missed[explains]
    reverse = Pairs(errors.right, errors.left, errors.cost).take(is_missed)
    return _explained(predicted, taken, errors, causes), _explained(labelled, takers, reverse, causes[is_missed])


def _explained(outcomes: np.ndarray, partners: np.ndarray, errors: Pairs, causes: np.ndarray) -> Outcomes:
    """A box on the left of `errors` takes its cause from the best of its pairs."""
    is_error = (outcomes == Outcome.FALSE_POSITIVE) | (outcomes == Outcome.MISS)
    found = Outcomes(outcomes, np.where(is_error, Cause.BACKGROUND, Cause.NONE), partners.copy())
    best = best_of_each(errors.left, errors.cost)
    found.causes[errors.left[best]], found.partners[errors.left[best]] = causes[best], errors.right[best]
    return found
