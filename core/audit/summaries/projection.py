"""3D boxes, seen through a camera, beside the 2D boxes of the same objects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ...model.boxes import Boxes
from ...model.camera import Camera
from ...model.labels import Labels
from ...model.objects import NO_INSTANCE, Box2D, own_ids
from ...model.pose import Pose
from ..check import Shape

_MOST_BOXES = 200
_BORDER = 1
# Where ids do not pair boxes, a pair has sides within this ratio, and centres within this many focal lengths.
_ALIKE_IN_SIZE, _NEAR = 1.5, 0.12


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
        boxes_2d = [box_2d for box_2d in self.labels_2d.of_type(Box2D) if self._is_whole(box_2d)][:_MOST_BOXES]
        boxes = self.labels_3d.boxes.take(self.labels_3d.boxes.usable)
        index_2d, index_3d = own_ids([box_2d.instance_id for box_2d in boxes_2d]), own_ids(boxes.instance_ids)
        if shared := sorted(index_2d.keys() & index_3d.keys()):
            boxes_2d, boxes = [boxes_2d[index_2d[id_]] for id_ in shared], boxes.take([index_3d[id_] for id_ in shared])
        if not (boxes_2d and boxes):
            return []
        seen, projected = self._project(boxes := boxes.take(slice(5 * _MOST_BOXES)))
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
                if name_2d.lower() != name_3d.lower() and self._both_know(name_2d, name_3d) and boxes.usable[at]:
                    seen, projected = self._project(boxes.take([at]))
                    if self._covers(projected[0], box_2d):
                        yield ClassMismatch(box_2d.instance_id, name_2d, name_3d, _rectangle(box_2d), seen.shape(0))

    def _both_know(self, *names: str) -> bool:
        known = (
            {item.name.lower() for item in labels.ontology.classes.values()}
            for labels in (self.labels_2d, self.labels_3d)
        )
        return all(listed >= {name.lower() for name in names} for listed in known)

    def _covers(self, projected: np.ndarray, box_2d: Box2D) -> bool:
        left, top, right, bottom = projected.clip(0, (self.width, self.height) * 2).tolist()
        across = min(right, box_2d.x + box_2d.width) - max(left, box_2d.x)
        down = min(bottom, box_2d.y + box_2d.height) - max(top, box_2d.y)
        larger = max((right - left) * (bottom - top), box_2d.width * box_2d.height)
        return across > 0 and down > 0 and across * down > 0.3 * larger


class CameraCorrection(NamedTuple):
    """What would bring projected boxes onto drawn ones: small turns in radians, and a change of the focal length.

    `before` and `after` are the median distances between their centres, in focal lengths.
    """

    before: float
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
        return CameraCorrection(before, before)
    x, y = projected.T
    effects = {"yaw": (1 + x * x, x * y), "pitch": (x * y, 1 + y * y), "roll": (-y, x), "zoom": (x, y)}
    fits = []
    for names in ("zoom",), ("yaw", "pitch"), ("yaw", "pitch", "roll"), tuple(effects):
        amounts, after = _least_distances(np.stack([effects[name] for name in names], axis=2), errors)
        fits.append(CameraCorrection(before, after, **dict(zip(names, amounts, strict=True))))
    good_enough = min(0.4 * before, min(fit.after for fit in fits) + 0.1 * before)
    return next((fit for fit in fits if fit.after <= good_enough), CameraCorrection(before, before))


def _least_distances(effects: np.ndarray, errors: np.ndarray) -> tuple[list[float], float]:
    """Least squares, weighted again and again so that a few wrong pairs do not count. `effects` is 2 x N x K."""
    distances, amounts = np.ones(errors.shape[1]), np.zeros(effects.shape[2])
    for _ in range(10):
        weights = 1 / np.sqrt(distances + 1e-4)
        weighted = (effects * weights[:, None]).reshape(-1, len(amounts))
        amounts = np.linalg.lstsq(weighted, (errors * weights).ravel(), rcond=None)[0]
        distances = np.hypot(*(errors - effects @ amounts))
    return amounts.tolist(), float(np.median(distances))
