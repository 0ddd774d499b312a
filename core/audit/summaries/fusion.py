"""How 3D boxes fit what the sensors saw.

In a camera, they are compared with the 2D boxes of the same objects. In a lidar, they are compared with its sweep, the
ground in it, the sweeps on either side, and the sweep in other coordinate frames.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ...model.camera import Camera
from ...model.labels import Labels, Ontology
from ...model.objects import NO_INSTANCE, Box2D, Boxes, own_ids
from ...model.pose import Pose, Poses
from ...model.sample import XYZ, Cloud
from ...model.spatial import count_inside
from ..check import Shape

_MOST_MATCHED = 200
_BORDER = 1
# Where ids do not pair boxes, a pair has sides within this ratio, and centres within this many focal lengths.
_ALIKE_IN_SIZE, _NEAR = 1.5, 0.12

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


class Match(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One object's centre by its 3D box and by its 2D box, in focal lengths from the principal point."""

    projected: tuple[float, float]
    drawn: tuple[float, float]
    instance_id: int
    rectangle: Shape
    box: Shape


class ClassMismatch(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """An object whose two boxes are of different classes."""

    instance_id: int
    class_2d: str
    class_3d: str
    rectangle: Shape
    box: Shape


def _rectangle(box_2d: Box2D) -> Shape:
    return box_2d.x, box_2d.y, box_2d.width, box_2d.height


def _names(ontology: Ontology) -> set[str]:
    return {item.name.lower() for item in ontology.classes.values()}


def _centres(edges: np.ndarray) -> np.ndarray:
    return (edges[:, :2] + edges[:, 2:]) / 2


def _common_offset(offsets: np.ndarray) -> np.ndarray:
    """In a row of cars, a turned camera puts each box nearer to its neighbour's. No offset at all is favoured."""
    tried = np.vstack([(0, 0), offsets[:: len(offsets) // 300 + 1]])
    support = np.count_nonzero(np.linalg.norm(tried[:, None] - tried, axis=2) < 0.006, axis=1)
    return tried[support.argmax() if support.max() >= max(2 * support[0], 5) else 0]


class Projection(NamedTuple):
    """A camera's 2D boxes, and a sensor's 3D boxes. The poses of the two lead to one frame."""

    camera: Camera
    width: int
    height: int
    labels_2d: Labels
    labels_3d: Labels
    camera_pose: Pose = Pose()
    sensor_pose: Pose = Pose()

    @np.errstate(all="ignore")
    def _project(self, boxes: Boxes) -> tuple[Boxes, np.ndarray]:
        """The boxes in the camera's frame, and their left, top, right and bottom: NaN unless wholly in front."""
        seen = boxes.moved(self.camera_pose.inverse() @ self.sensor_pose)
        pixels = self.camera.project(seen.corners.reshape(-1, 3)).reshape(-1, 8, 2)
        return seen, np.hstack([pixels.min(axis=1), pixels.max(axis=1)])

    def _is_whole(self, box_2d: Box2D) -> bool:
        left, top, right, bottom = box_2d.edges
        return _BORDER < left < right < self.width - _BORDER and _BORDER < top < bottom < self.height - _BORDER

    @np.errstate(all="ignore")
    def matches(self) -> list[Match]:
        """The objects that are wholly in view, paired by id or, where no id is shared, by class, size and place."""
        boxes_2d = [box_2d for box_2d in self.labels_2d.of_type(Box2D) if self._is_whole(box_2d)][:_MOST_MATCHED]
        boxes = self.labels_3d.boxes.take(self.labels_3d.boxes.usable)
        index_2d, index_3d = own_ids([box_2d.instance_id for box_2d in boxes_2d]), own_ids(boxes.instance_ids)
        if shared := sorted(index_2d.keys() & index_3d.keys()):
            boxes_2d, boxes = [boxes_2d[index_2d[id_]] for id_ in shared], boxes.take([index_3d[id_] for id_ in shared])
        if not (boxes_2d and boxes):
            return []
        seen, projected = self._project(boxes := boxes.take(slice(5 * _MOST_MATCHED)))
        drawn = np.array([box_2d.edges for box_2d in boxes_2d], np.float64)
        pairs = [(n, n) for n in range(len(shared))] or self._likely_pairs(boxes_2d, drawn, boxes, projected)
        principal, focal = (self.camera.cx, self.camera.cy), (self.camera.fx, self.camera.fy)
        by_3d, by_2d = (((_centres(edges) - principal) / focal).tolist() for edges in (projected, drawn))
        return [
            Match(tuple(by_3d[b]), tuple(by_2d[f]), boxes.instance_ids[b], _rectangle(boxes_2d[f]), seen.shape(b))
            for f, b in pairs
            if all(abs(number) < 3 for number in (*by_3d[b], *by_2d[f]))
        ]

    def _likely_pairs(
        self, boxes_2d: list[Box2D], drawn: np.ndarray, boxes: Boxes, projected: np.ndarray
    ) -> list[tuple[int, int]]:
        """Pairs the boxes that are each other's nearest, after removing the offset that most pairs share."""
        names_2d = np.array([self.labels_2d.ontology.label(box_2d.class_id).lower() for box_2d in boxes_2d])
        names_3d = np.array([self.labels_3d.ontology.label(class_id).lower() for class_id in boxes.class_ids])
        ratios = (drawn[:, None, 2:] - drawn[:, None, :2]) / (projected[:, 2:] - projected[:, :2])
        offsets = (_centres(drawn)[:, None] - _centres(projected)) / self.camera.fx
        alike = (np.maximum(ratios, 1 / ratios).max(axis=2) < _ALIKE_IN_SIZE) & (names_2d[:, None] == names_3d)
        alike &= np.linalg.norm(offsets, axis=2) < _NEAR
        apart = np.where(alike, np.linalg.norm(offsets - _common_offset(offsets[alike]), axis=2), np.inf)
        nearest = enumerate(apart.argmin(axis=1).tolist())
        return [(f, b) for f, b in nearest if apart[f, b] < np.inf and apart[:, b].argmin() == f]

    def shares_ids(self) -> bool:
        return not (set(self.labels_2d.instance_ids) - {NO_INSTANCE}).isdisjoint(self.labels_3d.instance_ids)

    def class_mismatches(self) -> Iterator[ClassMismatch]:
        """Only classes that both ontologies have are compared, and only if the two boxes do cover each other."""
        classes_2d, classes_3d = self.labels_2d.ontology, self.labels_3d.ontology
        boxes = self.labels_3d.boxes
        positions = {instance_id: position for position, instance_id in enumerate(boxes.instance_ids)}
        for box_2d in self.labels_2d.of_type(Box2D):
            if box_2d.has_id and (at := positions.get(box_2d.instance_id)) is not None:
                name_2d, name_3d = classes_2d.label(box_2d.class_id), classes_3d.label(boxes.class_ids[at])
                names = {name_2d.lower(), name_3d.lower()}
                if len(names) > 1 and names <= _names(classes_2d) & _names(classes_3d) and boxes.usable[at]:
                    seen, projected = self._project(boxes.take([at]))
                    if self._covers(projected[0], box_2d):
                        yield ClassMismatch(box_2d.instance_id, name_2d, name_3d, _rectangle(box_2d), seen.shape(0))

    def _covers(self, projected: np.ndarray, box_2d: Box2D) -> bool:
        left, top, right, bottom = projected.clip(0, (self.width, self.height) * 2).tolist()
        across = min(right, box_2d.x + box_2d.width) - max(left, box_2d.x)
        down = min(bottom, box_2d.y + box_2d.height) - max(top, box_2d.y)
        larger = max((right - left) * (bottom - top), box_2d.width * box_2d.height)
        return across > 0 and down > 0 and across * down > 0.3 * larger


class CameraCorrection(NamedTuple):
    """What would bring projected boxes onto drawn ones: small turns in radians, and a change of the focal length.

    `after` is the median distance that is then left between their centres, in focal lengths.
    """

    after: float
    yaw: float = 0.0
    pitch: float = 0.0
    roll: float = 0.0
    zoom: float = 0.0


def fit_correction(matches: Sequence[Match], least_error: float) -> CameraCorrection:
    """The simplest of a zoom, a turn and both that accounts for most of the error. Otherwise, nothing changes."""
    projected = np.array([match.projected for match in matches])
    errors = (np.array([match.drawn for match in matches]) - projected).T
    before = float(np.median(np.hypot(*errors)))
    if before < least_error:
        return CameraCorrection(before)
    x, y = projected.T
    effects = {"yaw": (1 + x * x, x * y), "pitch": (x * y, 1 + y * y), "roll": (-y, x), "zoom": (x, y)}
    fits = []
    for names in ("zoom",), ("yaw", "pitch"), ("yaw", "pitch", "roll"), tuple(effects):
        amounts, after = _least_distances(np.stack([effects[name] for name in names], axis=2), errors)
        fits.append(CameraCorrection(after, **dict(zip(names, amounts, strict=True))))
    good_enough = min(0.4 * before, min(fit.after for fit in fits) + 0.1 * before)
    return next((fit for fit in fits if fit.after <= good_enough), CameraCorrection(before))


def _least_distances(effects: np.ndarray, errors: np.ndarray) -> tuple[list[float], float]:
    """Least squares, weighted again and again so that a few wrong pairs do not count. `effects` is 2 x N x K."""
    distances, amounts = np.ones(errors.shape[1]), np.zeros(effects.shape[2])
    for _ in range(10):
        weights = 1 / np.sqrt(distances + 1e-4)
        weighted = (effects * weights[:, None]).reshape(-1, len(amounts))
        amounts = np.linalg.lstsq(weighted, (errors * weights).ravel(), rcond=None)[0]
        distances = np.hypot(*(errors - effects @ amounts))
    return amounts.tolist(), float(np.median(distances))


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


def _gains(before: np.ndarray, after: np.ndarray) -> int:
    """How many boxes hold clearly more."""
    return int(np.sum(after > 1.25 * before + 3))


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

    def __init__(self, cloud: Cloud, nearest: Boxes, ontology: Ontology, pose: Pose | None, mount: Pose | None) -> None:
        x, y, z = nearest.centres.T + nearest.poses.rotation[:, 2] * _GROUND_MARGIN / 2
        raised = nearest.with_geometry(Poses(x, y, z, *nearest.poses[3:]), nearest.sizes - (0, 0, _GROUND_MARGIN))
        self.cloud, self.nearest, self.boxes = cloud, nearest, Boxes.joined([nearest, raised])
        self.widened = raised.with_geometry(sizes=np.add(raised.sizes, (2 * _SURROUNDINGS, 2 * _SURROUNDINGS, 0)))
        self.declared = np.array(nearest.num_points, np.float64).clip(0)
        self.whole, self.raised, self.around = self._count(cloud)
        clearances = list(self._clearances(ontology, mount or Pose()))
        self.fit = SweepFit(clearances, self._frames(pose, mount), {}, mount.z if mount else 0.0)

    def _count(self, cloud: Cloud) -> np.ndarray:
        """3 x N: the points in the whole, the raised and the widened boxes."""
        return count_inside(cloud, Boxes.joined([self.boxes, self.widened])).reshape(3, -1)

    def against(self, neighbour: Cloud) -> Votes:
        """Boxes vote by the share that they hold of the points around them, which range and occlusion hardly change."""
        whole, raised, around = self._count(neighbour)
        fewest = np.minimum(self.around, around)
        gain = raised / np.maximum(around, 1) - self.raised / np.maximum(self.around, 1)
        is_clear = (fewest >= _ENOUGH_POINTS) & (np.abs(gain) > 0.06) & (np.abs(gain) * fewest >= 2)
        better, worse = int(np.sum(is_clear & (gain > 0))), int(np.sum(is_clear & (gain < 0)))
        return Votes(int(np.sum(fewest >= _ENOUGH_POINTS)), better, worse, self._were_counted_as(whole))

    def _were_counted_as(self, counts: np.ndarray) -> bool:
        """Whether `num_points` came from these counts of whole boxes, and clearly not from the cloud's own."""
        is_clear = _misfit(self.declared, self.whole) >= 2 * _misfit(self.declared, counts) + _CLEAR_MISFIT
        return bool(is_clear and counts.sum() >= self.whole.sum() and _are_in_proportion(self.declared, counts))

    def _frames(self, pose: Pose | None, mount: Pose | None) -> dict[str, Votes]:
        """Another frame can win most boxes only if most are short of points, so a good fit is tried no further."""
        own, declared = self.raised, self.declared
        if np.mean((declared > 0) & (2 * own >= declared)) > 0.5 or np.mean(own >= _ENOUGH_POINTS) > 0.75:
            return {}
        motions = {WORLD: pose, VEHICLE: mount, **_OTHER_AXES}
        trials = {name: self.boxes.moved(motion) for name, motion in motions.items() if motion}
        x, y, z, qw, qx, qy, qz = self.boxes.poses
        trials["axes with y mirrored"] = self.boxes.with_geometry(Poses(x, -y, z, qw, -qx, qy, -qz))
        inside = count_inside(self.cloud, Boxes.joined(list(trials.values()))).reshape(len(trials), 2, -1)
        most = np.maximum(own, inside[:, 1].max(axis=0))
        voters = max(int(np.sum(most >= _ENOUGH_POINTS)), len(most) // 2)
        return {
            name: Votes(voters, _gains(own, raised), _gains(raised, own), self._were_counted_as(whole))
            for name, (whole, raised) in zip(trials, inside, strict=True)
        }

    def _clearances(self, ontology: Ontology, mount: Pose) -> Iterator[Clearance]:
        """Measures each box that ought to stand on the ground, if enough of the ground around it is seen."""
        upright = Pose(0, 0, 0, *mount.unit_quaternion)
        lowest = _lowest_points(self.cloud, upright)
        for box in self.nearest:
            name, (x, y, z) = ontology.label(box.class_id), upright.carry(box.pose.position)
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
