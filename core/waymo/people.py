"""The people of one frame, as arrays and as Waymo's messages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from google.protobuf.message import Message

from ..errors import DataError
from ..schema import enum_numbers
from .messages import CameraKeypoints, PoseEstimation

JOINT_TYPES = {
    name.removeprefix("KEYPOINT_TYPE_").lower(): number
    for name, number in enum_numbers("waymo.open_dataset.keypoints.KeypointType").items()
    if number
}
_LIMBS = [
    f"{side}_{part}" for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle") for side in ("left", "right")
]
JOINTS = ("nose", *_LIMBS, "head_center")
"""The order of the 14 slots. In an image the last one is the forehead."""
SLOTS = {JOINT_TYPES[name]: slot for slot, name in enumerate(JOINTS)}

ABSENT, OCCLUDED, VISIBLE = 0, 1, 2
NO_BOX = (math.nan,) * 7
LARGEST = 1e12
"""Anything larger counts as infinite, as its cube would be in float32."""

FrameKey = tuple[str, int]
"""A segment's name, and a frame's time in microseconds."""


class Joint(NamedTuple):
    type: int
    location: Sequence[float]
    occluded: bool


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
            keypoints = [
                {"type": number, "keypoint_3d": _keypoint("location_m", location, state == OCCLUDED)}
                for number, location, state in slots
                if state != ABSENT
            ]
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


def camera_message(joints: Iterable[Joint]) -> Message:
    """One person's joints, in pixels, as CameraKeypoints."""
    return CameraKeypoints(
        keypoint=[
            {"type": joint.type, "keypoint_2d": _keypoint("location_px", joint.location, joint.occluded)}
            for joint in joints
        ]
    )


def _array(arrays: Mapping[str, object], name: str, each: tuple[int, ...]) -> np.ndarray:
    if name not in arrays:
        raise DataError(f"no array named {name}; found: {', '.join(arrays) or 'none'}")
    array = np.asarray(arrays[name])
    if array.dtype.kind not in "buif":
        raise DataError(f"{name} holds {array.dtype} values, not real numbers")
    if array.shape[1:] != each and array.shape != (0,):
        raise DataError(f"{name} has the shape {array.shape}, not (N, {', '.join(map(str, each))})")
    return array.astype(np.float64).reshape(-1, *each)


def _keypoint(field: str, location: Sequence[float], occluded: bool) -> dict[str, object]:
    return {field: _vector(location), "visibility": {"is_occluded": occluded}}


def _vector(values: Iterable[float]) -> dict[str, float]:
    return dict(zip("xyz", values, strict=False))


def _box(box: np.ndarray) -> dict[str, object] | None:
    *numbers, heading = box.tolist()
    if math.isnan(heading):
        return None
    if not -math.pi <= heading < math.pi:
        heading = (heading + math.pi) % math.tau - math.pi
    return {"center": _vector(numbers[:3]), "size": _vector(numbers[3:]), "heading": heading}
