"""The people of one frame: as arrays, as Waymo's messages, and in the v2 components `lidar_hkp` and `lidar_box`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from google.protobuf.message import Message

from ..errors import DataError
from ..schema import enum_numbers
from .messages import PoseEstimation

JOINT_TYPES = {
    name.removeprefix("KEYPOINT_TYPE_").lower(): number
    for name, number in enum_numbers("waymo.open_dataset.keypoints.KeypointType").items()
    if number
}
PAIRS = {part: (f"left_{part}", f"right_{part}") for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")}
JOINTS = ("nose", *chain(*PAIRS.values()), "head_center")
"""The order of the 14 slots. In an image the last one is the forehead."""
SLOTS = {JOINT_TYPES[name]: slot for slot, name in enumerate(JOINTS)}

ABSENT, OCCLUDED, VISIBLE = 0, 1, 2
NO_BOX = (math.nan,) * 7
LARGEST = 1e12
"""Anything larger counts as infinite, as its cube would be in float32."""

FrameKey = tuple[str, int]
"""A segment's name, and a frame's time in microseconds."""

Read = Callable[[str], bytes]

_FRAME_COLUMNS = {"key.segment_context_name": pa.string(), "key.frame_timestamp_micros": pa.int64()}
_KEY_COLUMNS = _FRAME_COLUMNS | {"key.laser_object_id": pa.string()}
_JOINT, _BOX = "[LiDARHumanKeypointsComponent].lidar_keypoints[*]", "[LiDARBoxComponent]"
_JOINT_COLUMNS = {
    f"{_JOINT}.type": pa.list_(pa.int32()),
    **{f"{_JOINT}.keypoint_3d.location_m.{axis}": pa.list_(pa.float64()) for axis in "xyz"},
    f"{_JOINT}.keypoint_3d.visibility.is_occluded": pa.list_(pa.bool_()),
}
_BOX_COLUMNS = {
    **{f"{_BOX}.box.{part}.{axis}": pa.float64() for part in ("center", "size") for axis in "xyz"},
    f"{_BOX}.box.heading": pa.float64(),
    f"{_BOX}.type": pa.int32(),
}
_HUMAN_TYPES = (2, 4)  # Pedestrian and cyclist. The motion dataset numbers them differently.


class Joint(NamedTuple):
    type: int
    location: Sequence[float]
    occluded: bool

    def fields(self) -> dict[str, object]:
        """Those of a LaserKeypoint, or for a location in an image those of a CameraKeypoint."""
        point, unit = ("keypoint_3d", "location_m") if len(self.location) == 3 else ("keypoint_2d", "location_px")
        return {"type": self.type, point: {unit: _vector(self.location), "visibility": {"is_occluded": self.occluded}}}


@dataclass(frozen=True, eq=False)
class People:
    """Metres in the vehicle frame: x forward, y left, z up."""

    locations: np.ndarray
    """[N, 14, 3], in the order of JOINTS. An absent joint is at zero."""
    visibility: np.ndarray
    """[N, 14]: ABSENT, OCCLUDED or VISIBLE."""
    boxes: np.ndarray
    """[N, 7]: centre x, y, z, length, width, height, heading. All NaN for a person without a box."""

    def __len__(self) -> int:
        return len(self.visibility)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, object]) -> Self:
        """From `locations`, `visibility` and optional `boxes`. A wrong shape or value is a DataError."""
        locations = _array(arrays, "locations", (len(JOINTS), 3))
        visibility = _array(arrays, "visibility", (len(JOINTS),))
        boxes = _array(arrays, "boxes", (7,)) if "boxes" in arrays else np.full((len(locations), 7), np.nan)
        if not len(locations) == len(visibility) == len(boxes):
            raise DataError("locations, visibility and boxes differ in their number of people")
        if np.asarray(arrays["visibility"]).dtype == bool:
            visibility = visibility * VISIBLE
        if not np.isin(visibility, (ABSENT, OCCLUDED, VISIBLE)).all():
            raise DataError("visibility must be 0 (absent), 1 (occluded) or 2 (visible); threshold confidences first")
        locations = np.where(visibility[..., None] == ABSENT, 0, locations)
        if not (np.abs(locations) < LARGEST).all():
            raise DataError("a joint's location is NaN or infinite")
        given = boxes[~np.isnan(boxes).all(axis=1)]
        if not (np.abs(given) < LARGEST).all() or (given[:, 3:6] < 0).any():
            raise DataError("a box holds NaN, infinity or a negative size")
        return cls(locations, visibility.astype(np.uint8), boxes)

    @classmethod
    def from_joints(cls, people: Sequence[Iterable[Joint]], boxes: Sequence[Sequence[float]]) -> Self:
        """Types without a slot are passed over, and of a repeated type the last one counts."""
        locations, visibility = np.zeros((len(people), len(JOINTS), 3)), np.zeros((len(people), len(JOINTS)))
        for row, joints in enumerate(people):
            for joint in joints:
                if (slot := SLOTS.get(joint.type)) is not None:
                    locations[row, slot] = joint.location
                    visibility[row, slot] = OCCLUDED if joint.occluded else VISIBLE
        return cls.from_arrays({"locations": locations, "visibility": visibility, "boxes": boxes})

    @classmethod
    def from_estimations(cls, estimations: Sequence[Message]) -> Self:
        """From PoseEstimation messages. Their boxes play no part in a score, and are left out."""
        return cls.from_joints([laser_joints(pose) for pose in estimations], [NO_BOX] * len(estimations))

    def estimations(self, context_name: str, timestamp: int) -> list[Message]:
        """A PoseEstimation for each person who has a joint. `timestamp` is the frame's, in microseconds."""
        key = {"context_name": context_name, "frame_timestamp_micros": timestamp}
        poses = []
        for row in np.flatnonzero(self.visibility.any(axis=1)):
            slots = zip(SLOTS, self.locations[row].tolist(), self.visibility[row].tolist(), strict=True)
            keypoints = [Joint(type_, at, state == OCCLUDED).fields() for type_, at, state in slots if state != ABSENT]
            poses.append(PoseEstimation(key=key, laser_keypoints={"keypoint": keypoints}, box=_box(self.boxes[row])))
        return poses


def laser_joints(estimation: Any) -> list[Joint]:
    """The joints that a PoseEstimation lists."""
    joints = []
    for keypoint in estimation.laser_keypoints.keypoint:
        point = keypoint.keypoint_3d
        at = point.location_m
        joints.append(Joint(keypoint.type, (at.x, at.y, at.z), point.visibility.is_occluded))
    return joints


def listed_joints(lists: Iterable[Any], url: str = "") -> list[Joint]:
    """From a row of `lidar_hkp` or `camera_hkp`: lists of the types, of each axis, and of occlusion if it is known."""
    types, *axes, occluded = (values or [] for values in lists)
    try:
        listed = zip(types, *axes, occluded or [False] * len(types), strict=True)
        return [Joint(number, location, hidden) for number, *location, hidden in listed]
    except ValueError:
        raise DataError("a person's lists of types, coordinates and occlusion differ in length", url) from None


def _array(arrays: Mapping[str, object], name: str, each: tuple[int, ...]) -> np.ndarray:
    if name not in arrays:
        raise DataError(f"no array named {name}; found: {', '.join(arrays) or 'none'}")
    array = np.asarray(arrays[name])
    if array.dtype.kind not in "buif":
        raise DataError(f"{name} holds {array.dtype} values, not real numbers")
    if array.shape[1:] != each and array.shape != (0,):
        raise DataError(f"{name} has the shape {array.shape}, not (N, {', '.join(map(str, each))})")
    return array.astype(np.float64).reshape(-1, *each)


def _vector(values: Iterable[float]) -> dict[str, float]:
    return dict(zip("xyz", values, strict=False))


def _box(box: np.ndarray) -> dict[str, object] | None:
    *numbers, heading = box.tolist()
    if math.isnan(heading):
        return None
    if not -math.pi <= heading < math.pi:
        heading = (heading + math.pi) % math.tau - math.pi
    return {"center": _vector(numbers[:3]), "size": _vector(numbers[3:]), "heading": heading}


def read_people(keypoints_url: str, boxes_url: str | None, as_truth: bool, read: Read) -> dict[FrameKey, People]:
    """Each frame's people, from a pair of files that cover the same segments.

    Truth is every human box, with joints or without, in every frame that has a box of any type. Otherwise it is
    every person with joints.
    """
    joints: dict[FrameKey, dict[str, list[Joint]]] = {}
    for segment, timestamp, person, *lists in _rows(_read(keypoints_url, _JOINT_COLUMNS, read), keypoints_url):
        joints.setdefault((segment, timestamp), {})[person] = listed_joints(lists, keypoints_url)
    boxes: dict[FrameKey, dict[str, Sequence[float]]] = {}
    if boxes_url:
        table, frame = _read(boxes_url, _BOX_COLUMNS, read), list(_FRAME_COLUMNS)
        boxes = {key: {} for key in _rows(table.select(frame).group_by(frame).aggregate([]), boxes_url)}
        humans = table.filter(pc.field(f"{_BOX}.type").isin(_HUMAN_TYPES))
        for segment, timestamp, person, *box, _ in _rows(humans, boxes_url):
            boxes[segment, timestamp][person] = box
    if as_truth and (unboxed := [key for key in joints if key not in boxes]):
        raise DataError(f"has no boxes for the labelled frame {unboxed[0][0]}/{unboxed[0][1]}", boxes_url or "")

    frames = {}
    for key, listed in sorted((boxes if as_truth else joints).items()):
        people = [joints.get(key, {}).get(person, []) for person in listed]
        try:
            frames[key] = People.from_joints(people, [boxes.get(key, {}).get(person, NO_BOX) for person in listed])
        except DataError as error:
            raise DataError(f"frame {key[1]}: {error.reason}", keypoints_url) from None
    return frames


def _read(url: str, types: Mapping[str, pa.DataType], read: Read) -> pa.Table:
    """Columns are picked from the whole table, since Arrow would read the dots in their names as paths."""
    try:
        table = pq.ParquetFile(pa.BufferReader(read(url))).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"is not a readable Parquet file ({error})", url) from None
    columns = {}
    for name, wanted in {**_KEY_COLUMNS, **types}.items():
        if name not in table.column_names:
            raise DataError(f"has no column {name}", url, "structure")
        try:
            columns[name] = table[name].cast(wanted)
        except pa.ArrowException:
            raise DataError(f"its column {name} holds {table[name].type}, not {wanted}", url, "structure") from None
    return pa.table(columns)


def _rows(table: pa.Table, url: str) -> Iterator[tuple[Any, ...]]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and name not in _JOINT_COLUMNS:
            raise DataError(f"its column {name} has nulls", url)
    return zip(*(column.to_pylist() for column in table.columns), strict=True)
