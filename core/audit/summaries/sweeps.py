"""How a lidar's boxes fit its sweep, the ground in it, the sweeps on either side, and the sweep in other frames."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ...model.boxes import Boxes
from ...model.labels import Labels
from ...model.pose import Pose, Poses
from ...model.sample import XYZ, Cloud
from ...model.spatial import count_inside
from ..check import Shape

Side = Literal["previous", "next"]

_MOST_BOXES = 32
_GROUND_MARGIN, _SURROUNDINGS = 0.2, 1.0
_ENOUGH_POINTS = 5
_TELLING_BOXES, _TELLING_POINTS = 4, 100
_CLEAR_MISFIT = 12
_GRID, _GROUND_RANGE, _GROUND_POINTS = 80, 30.0, 40_000  # Cells of a square metre.
_HANGING = re.compile("sign|light|signal|lamp", re.IGNORECASE)
_OTHER_AXES = {
    "axes that are turned by 90° to the left": Pose.turned(-math.pi / 2),
    "axes that are turned by 90° to the right": Pose.turned(math.pi / 2),
    "axes that are turned by 180°": Pose.turned(math.pi),
    "a camera's axes, with z forward": Pose(qw=0.5, qx=0.5, qy=-0.5, qz=0.5),
}
WORLD, VEHICLE = "the world's frame", "the vehicle's frame"


class Votes(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Of `boxes`, how many would fit the points clearly better than they do, and how many clearly worse.

    `is_as_declared` says that their `num_points` would then be right, and are not as things are. That tells even where
    too few boxes hold points for a vote.
    """

    boxes: int
    better: int
    worse: int
    is_as_declared: bool = False


class Clearance(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """How far the bottom of a box is above the ground around it, and the z of that ground, in metres."""

    metres: float
    ground: float
    class_name: str
    instance_id: int
    box: Shape


class SweepFit(msgspec.Struct, array_like=True, gc=False):
    """`frames` are by what the cloud may be in. `mounted_at` is the lidar's height in the vehicle's frame."""

    clearances: list[Clearance]
    frames: dict[str, Votes]
    neighbours: dict[Side, Votes]
    mounted_at: float


class _Counts(NamedTuple):
    """The points in each box as it is labelled, and in what it has above the ground."""

    whole: np.ndarray
    raised: np.ndarray


def _gains(before: np.ndarray, after: np.ndarray) -> int:
    """How many boxes hold clearly more."""
    return int(np.sum(after > 1.25 * before + 3))


def _raised(boxes: Boxes) -> Boxes:
    x, y, z = boxes.centres.T + boxes.poses.rotation[:, 2] * _GROUND_MARGIN / 2
    return boxes.with_geometry(Poses(x, y, z, *boxes.poses[3:]), boxes.sizes - (0, 0, _GROUND_MARGIN))


def _mirrored(boxes: Boxes) -> Boxes:
    x, y, z, qw, qx, qy, qz = boxes.poses
    return boxes.with_geometry(Poses(x, -y, z, qw, -qx, qy, -qz))


def _misfit(declared: np.ndarray, counts: np.ndarray) -> float:
    """How far counts are from one share of the declared ones: a chi-square, about 1 a box if the cloud was thinned."""
    due = declared * counts.sum() / max(declared.sum(), 1)
    return 4 * float(np.square(np.sqrt(counts) - np.sqrt(due)).sum())


def _are_in_proportion(declared: np.ndarray, counts: np.ndarray) -> bool:
    """The counts must follow `num_points` in enough boxes for that to be no accident."""
    telling = int(np.sum((declared > 0) & (counts > 0)))
    return telling >= _TELLING_BOXES and counts.sum() >= _TELLING_POINTS and _misfit(declared, counts) <= 3 * telling


def nearest_boxes(boxes: Boxes) -> Boxes:
    """The usable boxes nearest to the sensor that are tall enough to hold points above the ground."""
    tall = boxes.take(boxes.usable & (boxes.sizes[:, 2] > 2 * _GROUND_MARGIN))
    return tall.take(np.argsort(tall.ranges, kind="stable")[:_MOST_BOXES])


class BoxedCloud:
    """A cloud with its nearest boxes. Each box is counted whole, raised clear of the ground, and also widened."""

    def __init__(self, cloud: Cloud, nearest: Boxes) -> None:
        raised = _raised(nearest)
        self.cloud, self.nearest, self.boxes = cloud, nearest, Boxes.joined([nearest, raised])
        self.widened = raised.with_geometry(sizes=np.add(raised.sizes, (2 * _SURROUNDINGS, 2 * _SURROUNDINGS, 0)))
        self.declared = np.array(nearest.num_points, np.float64).clip(0)
        self.counts, self.around = self._count_in_and_around(cloud)

    def _count_in_and_around(self, cloud: Cloud) -> tuple[_Counts, np.ndarray]:
        whole, raised, around = count_inside(cloud, Boxes.joined([self.boxes, self.widened])).reshape(3, -1)
        return _Counts(whole, raised), around

    def against(self, neighbour: Cloud) -> Votes:
        """Boxes vote by the share that they hold of the points around them, which range and occlusion hardly change."""
        other, around_other = self._count_in_and_around(neighbour)
        fewest = np.minimum(self.around, around_other)
        gain = other.raised / np.maximum(around_other, 1) - self.counts.raised / np.maximum(self.around, 1)
        is_clear = (fewest >= _ENOUGH_POINTS) & (np.abs(gain) > 0.06) & (np.abs(gain) * fewest >= 2)
        better, worse = int(np.sum(is_clear & (gain > 0))), int(np.sum(is_clear & (gain < 0)))
        return Votes(int(np.sum(fewest >= _ENOUGH_POINTS)), better, worse, self._were_counted_as(other))

    def _were_counted_as(self, other: _Counts) -> bool:
        """Whether `num_points` came from these counts, and clearly not from the cloud's own."""
        own, declared = self.counts.whole, self.declared
        is_clear = _misfit(declared, own) >= 2 * _misfit(declared, other.whole) + _CLEAR_MISFIT
        return bool(is_clear and other.whole.sum() >= own.sum() and _are_in_proportion(declared, other.whole))

    def fit(self, labels: Labels, pose: Pose | None, extrinsics: Pose | None) -> SweepFit:
        mount = extrinsics or Pose()
        return SweepFit(list(self._clearances(labels, mount)), self._frames(pose, extrinsics), {}, mount.z)

    def _frames(self, pose: Pose | None, extrinsics: Pose | None) -> dict[str, Votes]:
        """Another frame can win most boxes only if most are short of points, so a good fit is tried no further."""
        own, declared = self.counts.raised, self.declared
        if np.mean((declared > 0) & (2 * own >= declared)) > 0.5 or np.mean(own >= _ENOUGH_POINTS) > 0.75:
            return {}
        motions = {WORLD: pose, VEHICLE: extrinsics, **_OTHER_AXES}
        trials = {name: self.boxes.moved(motion) for name, motion in motions.items() if motion}
        trials["axes with y mirrored"] = _mirrored(self.boxes)
        inside = count_inside(self.cloud, Boxes.joined(list(trials.values()))).reshape(len(trials), 2, -1)
        counts = {name: _Counts(*halves) for name, halves in zip(trials, inside, strict=True)}
        most = np.max([own, *(other.raised for other in counts.values())], axis=0)
        voters = max(int(np.sum(most >= _ENOUGH_POINTS)), len(most) // 2)
        return {
            name: Votes(voters, _gains(own, other.raised), _gains(other.raised, own), self._were_counted_as(other))
            for name, other in counts.items()
        }

    def _clearances(self, labels: Labels, mount: Pose) -> Iterator[Clearance]:
        """Measures each box that ought to stand on the ground, if enough of the ground around it is seen."""
        upright = Pose(0, 0, 0, *mount.unit_quaternion)
        lowest = _lowest_points(self.cloud, upright)
        for box in self.nearest:
            name, (x, y, z) = labels.ontology.label(box.class_id), upright.carry(box.pose.position)
            stands = box.height >= 1 and min(box.length, box.width) >= 0.3 and not _HANGING.search(name)
            if stands and math.hypot(x, y) <= _GROUND_RANGE:
                reach = min(max(box.length, box.width) / 2 + 2, 6)
                rows, columns = (slice(int(at + _GRID / 2 - reach), int(at + _GRID / 2 + reach) + 1) for at in (x, y))
                if (ground := _ground(lowest[rows, columns])) is not None:
                    yield Clearance(z - box.height / 2 - ground, ground, name, box.instance_id, (*box.pose, *box.size))


@np.errstate(all="ignore")
def _lowest_points(cloud: Cloud, upright: Pose) -> np.ndarray:
    """The least z in each cell of a grid around the sensor, or infinity."""
    step = cloud.points // _GROUND_POINTS + 1
    x, y, z = upright.rotation @ np.array([cloud.channels[axis][::step] for axis in XYZ], np.float64)
    near = np.flatnonzero((np.abs(x) < _GRID / 2 - 1) & (np.abs(y) < _GRID / 2 - 1) & (np.abs(z) < 1e3))
    lowest = np.full(_GRID * _GRID, np.inf)
    np.minimum.at(lowest, (x[near] + _GRID / 2).astype(int) * _GRID + (y[near] + _GRID / 2).astype(int), z[near])
    return lowest.reshape(_GRID, _GRID)


def _ground(lowest: np.ndarray) -> float | None:
    """The lowest level that five cells, and a quarter of those with points, share to 25 cm."""
    levels = sorted(lowest[lowest < np.inf].tolist())
    needed = max(5, len(levels) // 4)
    for first in range(len(levels) - needed + 1):
        if levels[first + needed - 1] - levels[first] <= 0.25:
            return levels[first + needed // 2]
    return None
