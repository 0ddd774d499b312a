"""People in Waymo's Perception v2 Parquet: the components `lidar_hkp` and `lidar_box`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ..errors import DataError
from .people import NO_BOX, FrameKey, Joint, People

Read = Callable[[str], bytes]

_KEYS = ["key.segment_context_name", "key.frame_timestamp_micros", "key.laser_object_id"]
_JOINT_COLUMNS = [
    f"[LiDARHumanKeypointsComponent].lidar_keypoints[*].{name}"
    for name in ("type", *(f"keypoint_3d.location_m.{axis}" for axis in "xyz"), "keypoint_3d.visibility.is_occluded")
]
_BOX_TYPE = "[LiDARBoxComponent].type"
_BOX_COLUMNS = [
    f"[LiDARBoxComponent].box.{name}"
    for name in (*(f"{part}.{axis}" for part in ("center", "size") for axis in "xyz"), "heading")
]
_HUMAN_TYPES = (2, 4)  # Pedestrian and cyclist. The motion dataset numbers them differently.
# The number and wire type of a v1 Frame's context and timestamp_micros. A Scenario's field 2 is no integer.
_V1_FRAME_FIELDS = {(1, 2), (2, 0)}


def refuse_v1_frame(record: bytes, url: str) -> None:
    """Perception v1 comes as TFRecord files too, and so is easily given in place of what can be read."""
    try:
        fields = {(field.field_number, field.wire_type) for field in UnknownFieldSet(Empty.FromString(record))}
    except DecodeError:
        return
    if fields >= _V1_FRAME_FIELDS:
        raise DataError(
            "holds frames of Waymo's Perception v1, which cannot be read. Keypoints need Perception v2's lidar_hkp and "
            "lidar_box Parquet, and occupancy needs the motion dataset's records",
            url,
            "structure",
        )


def read_people(keypoints_url: str, boxes_url: str | None, as_truth: bool, read: Read) -> dict[FrameKey, People]:
    """Each frame's people, from a pair of files that cover the same segments.

    Truth is every human box, with joints or without, in every frame that has a box of any type. Otherwise it is
    every person with joints.
    """
    joints: dict[FrameKey, dict[str, list[Joint]]] = {}
    for segment, timestamp, person, *lists in _rows(_read(keypoints_url, _JOINT_COLUMNS, read), keypoints_url):
        joints.setdefault((segment, timestamp), {})[person] = _joints(lists, keypoints_url)
    boxes: dict[FrameKey, dict[str, Sequence[float]]] = {}
    if boxes_url:
        table = _read(boxes_url, [*_BOX_COLUMNS, _BOX_TYPE], read)
        boxes = {key: {} for key in _rows(table.select(_KEYS[:2]).group_by(_KEYS[:2]).aggregate([]), boxes_url)}
        humans = table.filter(pc.field(_BOX_TYPE).isin(_HUMAN_TYPES))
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


def _read(url: str, columns: list[str], read: Read) -> pa.Table:
    """Columns are picked from the whole table, since Arrow would read the dots in their names as paths."""
    try:
        table = pq.ParquetFile(pa.BufferReader(read(url))).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"is not a readable Parquet file ({error})", url) from None
    if missing := [name for name in _KEYS + columns if name not in table.column_names]:
        raise DataError(f"has no column {missing[0]}", url, "structure")
    table = table.select(_KEYS + columns)
    for name, column in zip(table.column_names, table.columns, strict=True):
        wanted = _type_of(name)
        try:
            table = table.set_column(table.column_names.index(name), name, column.cast(wanted))
        except pa.ArrowException:
            raise DataError(f"its column {name} holds {column.type}, not {wanted}", url, "structure") from None
    return table


def _type_of(name: str) -> pa.DataType:
    last = name.rpartition(".")[2]
    scalar = {"type": pa.int32(), "is_occluded": pa.bool_(), "frame_timestamp_micros": pa.int64()}.get(last)
    scalar = scalar or (pa.string() if name in _KEYS else pa.float64())
    return pa.list_(scalar) if "[*]" in name else scalar


def _rows(table: pa.Table, url: str) -> Iterator[tuple[Any, ...]]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and name not in _JOINT_COLUMNS:
            raise DataError(f"its column {name} has nulls", url)
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def _joints(lists: list[Any], url: str) -> list[Joint]:
    types, x, y, z, occluded = (values or [] for values in lists)
    try:
        listed = zip(types, x, y, z, occluded or [False] * len(types), strict=True)
        return [Joint(number, location, bool(hidden)) for number, *location, hidden in listed]
    except ValueError:
        raise DataError("a person's lists of types, coordinates and occlusion differ in length", url) from None
