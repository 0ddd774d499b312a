"""The two containers of a Waymo Perception segment: v1's TFRecord file, and v2's Parquet file for each component.

Both give v1's `Frame` messages for all that is small, and read images and range images one frame at a time.
The `frames` are in the order of time, and `images` and `scans` are quickest when they are called in that order.
`urls` has the file of each of v2's components, whether or not the download has it.
"""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import product
from typing import Any, BinaryIO, NamedTuple

import deflate
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ... import limits
from ...errors import DataError
from ...problems import Guard
from ...schema import message_class
from ...tfrecord import read_records
from ...waymo.messages import parse, text
from ...waymo.people import listed_joints
from ..outline import SourceFiles

Frame, _FLOATS, _INTEGERS = (message_class(f"waymo.perception.{n}") for n in ("Frame", "MatrixFloat", "MatrixInt32"))

CAMERAS = {1: "FRONT", 2: "FRONT_LEFT", 3: "FRONT_RIGHT", 4: "SIDE_LEFT", 5: "SIDE_RIGHT"}
LASERS = {1: "TOP", 2: "FRONT", 3: "SIDE_LEFT", 4: "SIDE_RIGHT", 5: "REAR"}
TOP = 1

_CAMERA_NUMBERS = {name: number for number, name in CAMERAS.items()}

_MATRIX_BYTES = 32 * limits.MB  # The largest real one, TOP's poses, has 4 MB.
_MOST_ROWS = 1_000_000
_FRAMES_HELD = 4  # Of range images whose rows come before their turn, at 20 MB a frame.


class Scan(NamedTuple):
    """One return of one lidar, as H x W x channels. `segments` are instance and class, if it is labelled.

    `pixels` are range, intensity, elongation and no-label zone. `poses` are the vehicle's roll, pitch, yaw, x, y, z.
    """

    laser: int
    number: int
    pixels: np.ndarray
    poses: np.ndarray | None
    segments: np.ndarray | None


def _shaped(values: np.ndarray, shape: Sequence[int] | None, channels: int, url: str) -> np.ndarray:
    shape = list(shape or ())
    if len(shape) != 3 or not all(size and size > 0 for size in shape) or math.prod(shape) != len(values):
        raise DataError(f"has a range image of {len(values):,} values, whose shape is said to be {shape}", url)
    if shape[2] != channels or values.dtype.kind not in "fiu":
        raise DataError(f"has a range image with {shape[2]} channels of {values.dtype}, not {channels} of numbers", url)
    return values.reshape(shape)


def read_frames(file: BinaryIO, url: str) -> Iterator[Any]:
    """The records of a v1 file, from its present position."""
    for record in read_records(file, url, limits.DATA_FILE_BYTES):
        try:
            frame = parse(Frame, record)
        except DataError:
            frame = Frame()
        if not (frame.context.name and frame.HasField("timestamp_micros")):
            raise DataError("has a record that is not a frame of Waymo's Perception dataset", url, "structure")
        yield frame


class RecordSegment:
    """v1. Damage is reported to `guard`, and the frames before it are kept.

    A first pass takes the labels, because a track's id and whether a frame is labelled depend on later frames. So that
    a file in a bucket is fetched only once, both passes read a copy on disk.
    """

    has_boxes_2d = True

    def __init__(self, path: str, files: SourceFiles, guard: Guard) -> None:
        files.on_disk([path])
        file, url = files.open(path), files.url(path)
        self._file, self._url, self._whole = file, url, Frame()
        self.urls = dict.fromkeys(COMPONENTS, url)
        self._offsets: dict[int, int] = {}
        self.frames: list[Any] = []
        offset = 0
        with guard:
            limits.require_content(file.read(100), url)
            file.seek(0)
            for frame in read_frames(file, url):
                if self.frames and frame.context.name != self.frames[0].context.name:
                    raise DataError(f"holds a second segment, {text(frame.context.name)}", url, "structure")
                if self._offsets.setdefault(frame.timestamp_micros, offset) != offset:
                    raise DataError(f"has two frames of the time {frame.timestamp_micros}", url, "structure")
                frame.DiscardUnknownFields()
                frame.ClearField("lasers")
                for image in frame.images:
                    image.ClearField("image")
                self.frames.append(Frame.FromString(frame.SerializeToString()))  # Clearing a field frees no memory.
                offset = file.tell()
        self.frames.sort(key=lambda frame: frame.timestamp_micros)

    def _frame(self, time: int) -> Any:
        if not self._whole.context.name or self._whole.timestamp_micros != time:
            self._file.seek(self._offsets[time])
            self._whole = next(read_frames(self._file, self._url), Frame())
        return self._whole

    def images(self, time: int) -> dict[int, bytes]:
        return {image.name: image.image for image in self._frame(time).images}

    def scans(self, time: int) -> list[Scan]:
        scans = []
        for laser in self._frame(time).lasers:
            poses = self._matrix(laser.ri_return1.range_image_pose_compressed, _FLOATS, 6)
            for number, image in enumerate((laser.ri_return1, laser.ri_return2), 1):
                if (pixels := self._matrix(image.range_image_compressed, _FLOATS, 4)) is not None:
                    segments = self._matrix(image.segmentation_label_compressed, _INTEGERS, 2)
                    scans.append(Scan(laser.name, number, pixels, poses, segments))
        return scans

    def _matrix(self, compressed: bytes, message: Any, channels: int) -> np.ndarray | None:
        if not compressed:
            return None
        try:
            matrix = parse(message, bytes(deflate.zlib_decompress(compressed, _MATRIX_BYTES)))
            values = np.frombuffer(matrix.data, "<f4") if message is _FLOATS else np.array(matrix.data, np.int32)
        except (deflate.DeflateError, DataError, ValueError):
            raise DataError(f"has a range image that is damaged, or over {_MATRIX_BYTES:,} bytes", self._url) from None
        return _shaped(values, matrix.shape.dims, channels, self._url)


def _box_3d(name: str) -> dict[str, str]:
    sizes = {"size.x": "length", "size.y": "width", "size.z": "height", "heading": "heading"}
    fields = {f"center.{axis}": f"center_{axis}" for axis in "xyz"} | sizes
    return {f"{name}.{column}": f"{name}.{field}" for column, field in fields.items()}


def _joints(name: str, point: str, place: str, axes: str) -> dict[str, str]:
    fields = ("type", *(f"{point}.{place}.{axis}" for axis in axes), f"{point}.visibility.is_occluded")
    return _same(*(f"{name}_keypoints[*].{field}" for field in fields))


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


_SEGMENT, _TIME, _CAMERA, _LASER = "segment_context_name", "frame_timestamp_micros", "camera_name", "laser_name"
_MOST_VISIBLE = "most_visible_camera_name"
_PREFIX = re.compile(r"^(key|\[\w+\])\.")
_LABEL = {"type": "type"} | {
    f"difficulty_level.{task}": f"{task}_difficulty_level" for task in ("detection", "tracking")
}
_BOX_2D = {"center.x": "center_x", "center.y": "center_y", "size.x": "length", "size.y": "width"}
_INTRINSICS = [f"intrinsic.{name}" for name in ("f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3")]
_RETURNS = [f"range_image_return{number}.{part}" for number in (1, 2) for part in ("values", "shape")]
_OF_3D, _OF_2D = (_TIME, "laser_object_id"), (_TIME, _CAMERA, "camera_object_id")


class _Component(NamedTuple):
    """A row's `keys` lead to a message in a `Frame`, and `fields` maps the row's columns to the fields of that one."""

    keys: tuple[str, ...]
    fields: Mapping[str, str]
    payload: Sequence[str] = ()


# Calibrations come first, since each frame starts with a copy of them.
COMPONENTS = {
    "camera_calibration": _Component(
        (_CAMERA,),
        dict.fromkeys(_INTRINSICS, "intrinsic")
        | _same("extrinsic.transform", "width", "height", "rolling_shutter_direction"),
    ),
    "lidar_calibration": _Component(
        (_LASER,),
        {f"beam_inclination.{end}": f"beam_inclination_{end}" for end in ("min", "max")}
        | {"beam_inclination.values": "beam_inclinations", "extrinsic.transform": "extrinsic.transform"},
    ),
    "vehicle_pose": _Component((_TIME,), {"world_from_vehicle.transform": "pose.transform"}),
    "stats": _Component((_TIME,), {name: f"context.stats.{name}" for name in ("time_of_day", "location", "weather")}),
    "camera_image": _Component((_TIME, _CAMERA), _same("pose.transform", "pose_timestamp"), ["image"]),
    "lidar": _Component((_TIME, _LASER), {}, _RETURNS),
    "lidar_pose": _Component((_TIME, _LASER), {}, _RETURNS[:2]),
    "lidar_segmentation": _Component((_TIME, _LASER), {}, _RETURNS),
    "lidar_box": _Component(
        _OF_3D,
        _LABEL
        | _box_3d("box")
        | _same("num_lidar_points_in_box", "num_top_lidar_points_in_box")
        | {f"speed.{axis}": f"metadata.speed_{axis}" for axis in "xyz"},
    ),
    "lidar_camera_synced_box": _Component(_OF_3D, _box_3d("camera_synced_box") | _same(_MOST_VISIBLE)),
    "lidar_hkp": _Component(_OF_3D, _joints("lidar", "keypoint_3d", "location_m", "xyz")),
    "camera_box": _Component(_OF_2D, _LABEL | {f"box.{column}": f"box.{field}" for column, field in _BOX_2D.items()}),
    "camera_hkp": _Component(_OF_2D, _joints("camera", "keypoint_2d", "location_px", "xy")),
    "camera_to_lidar_box_association": _Component(_OF_2D, {"laser_object_id": "association.laser_object_id"}),
}


class _Table:
    """A component's file. Columns go by their names without `key.` or `[Component].`."""

    def __init__(self, file: BinaryIO, url: str, component: _Component) -> None:
        self.url, self._component = url, component
        limits.require_content(file.read(100), url)
        wanted = [_SEGMENT, *component.keys, *component.fields]
        with self._reading():
            self._file = pq.ParquetFile(file, buffer_size=limits.MB, pre_buffer=False, page_checksum_verification=True)
            self._require_small(self._file.metadata)
            self._names = {_PREFIX.sub("", name): name for name in self._file.schema_arrow.names}
            if lacking := [name for name in (*wanted, *component.payload) if name not in self._names]:
                raise DataError(f"has no column {', '.join(lacking)}", url, "structure")
            table = self._file.read([self._names[name] for name in wanted], use_threads=False)
            self.rows: list[dict[str, Any]] = table.rename_columns(wanted).to_pylist()
        self._held: defaultdict[int, dict[int, pa.RecordBatch]] = defaultdict(dict)
        self._batches, self._damage = self._cycle(), ""

    def _require_small(self, metadata: pq.FileMetaData) -> None:
        """In what is held at a time: one row of range images, or all of any other file."""
        limits.require_within(metadata.num_rows, _MOST_ROWS, "rows", self.url)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        values = sum(group.column(column).num_values for group in groups for column in range(group.num_columns))
        parts = max(metadata.num_rows, 1) if self._component.payload else 1
        limits.require_within(values // parts, limits.CLOUD_VALUES, "values to be held at once", self.url)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            self._damage = f"is cut off or damaged, or is not a Parquet file ({str(error).splitlines()[0]})"
            raise DataError(self._damage, self.url) from None

    def _cycle(self) -> Iterator[tuple[dict[str, Any], pa.RecordBatch]]:
        """Each row with its large columns, over and over. A row group can take gigabytes, so they come singly."""
        columns = [self._names[name] for name in self._component.payload]
        while True:
            yield from zip(self.rows, self._file.iter_batches(1, columns=columns, use_threads=False), strict=True)

    def payloads(self, upcoming: Sequence[int]) -> dict[int, list[pa.Scalar]]:
        """The large columns at the first of these times, by sensor. A file that is out of order is read repeatedly."""
        time = upcoming[0]
        wanted = sum(row[_TIME] == time for row in self.rows)
        while len(self._held[time]) < wanted:
            if self._damage:
                raise DataError(self._damage, self.url)
            with self._reading():
                row, batch = next(self._batches)
            if row[_TIME] in upcoming:
                self._held[row[_TIME]][row[self._component.keys[1]]] = batch
        return {sensor: [column[0] for column in batch.columns] for sensor, batch in self._held.pop(time).items()}


class _Joined:
    """The frames that the rows of some components make, by their time."""

    def __init__(self, tables: Mapping[str, _Table]) -> None:
        self.context = Frame().context
        self.frames: dict[int, Any] = {}
        self._messages: dict[tuple[object, ...], Any] = {}
        for name, table in tables.items():
            self.add(name, table)

    def add(self, name: str, table: _Table) -> None:
        keys, fields, _ = COMPONENTS[name]
        seen = set()
        for position, row in enumerate(table.rows):
            try:
                if isinstance(camera := row.get(_CAMERA), str):
                    row[_CAMERA] = _CAMERA_NUMBERS.get(camera.upper(), camera)
                if isinstance(camera := row.get(_MOST_VISIBLE), int):
                    row[_MOST_VISIBLE] = CAMERAS.get(camera)
                key = tuple(row[column] for column in keys)
                if None in key or key in seen:
                    raise ValueError(f"its key {key} is incomplete, or is that of an earlier row")
                seen.add(key)
                self.context.name = self.context.name or row[_SEGMENT]
                if row[_SEGMENT] != self.context.name:
                    raise ValueError(f"it is of the segment {row[_SEGMENT]}, and others are of {self.context.name}")
                message = self._message(name, *key)
                if name.endswith("_hkp"):
                    person = message.laser_keypoints if keys == _OF_3D else message.camera_keypoints
                    for joint in listed_joints(row[column] for column in fields):
                        person.keypoint.add(**joint.fields())
                else:
                    for column, path in fields.items():
                        _put(message, path, row[column])
            except (TypeError, ValueError, DataError) as error:
                raise DataError(f"row {position} is invalid: {error}", table.url) from None

    def _message(self, component: str, first: int, *others: Any) -> Any:
        """The one that a row with this key adds to."""
        keys = COMPONENTS[component].keys
        if _TIME not in keys:
            listed = self.context.camera_calibrations if _CAMERA in keys else self.context.laser_calibrations
            return listed.add(name=first)
        if (frame := self.frames.get(first)) is None:
            frame = self.frames[first] = Frame(context=self.context, timestamp_micros=first)
        if keys == _OF_3D:
            return self._one(frame.laser_labels, ("3d", first), id=others[0])
        if keys == _OF_2D:
            return self._one(self.camera_labels(first, others[0]).labels, ("2d", first, others[0]), id=others[1])
        return frame.images.add(name=others[0]) if component == "camera_image" else frame

    def camera_labels(self, time: int, camera: int) -> Any:
        return self._one(self.frames[time].camera_labels, ("camera", time), name=camera)

    def _one(self, repeated: Any, place: tuple[object, ...], **identity: object) -> Any:
        """The message with this identity in a repeated field, which is added if it is not there yet."""
        key = (*place, *identity.values())
        if key not in self._messages:
            self._messages[key] = repeated.add(**identity)
        return self._messages[key]


def _put(message: Any, path: str, value: object) -> None:
    """Sets a field that may lie deep in a message, or adds to it if it is repeated. A null leaves it unset."""
    *parents, name = path.split(".")
    if value is not None:
        owner = reduce(getattr, parents, message)
        if owner.DESCRIPTOR.fields_by_name[name].is_repeated:
            getattr(owner, name).extend(value if isinstance(value, list) else [value])
        else:
            setattr(owner, name, value)


class ComponentSegment:
    """v2. `paths` are those of the components that the download has. A bad one is reported to `guard` and left out."""

    def __init__(self, segment: str, paths: Sequence[str], files: SourceFiles, guard: Guard) -> None:
        present, joined = {path.partition("/")[0]: path for path in paths}, _Joined({})
        self.urls = {name: files.url(present.get(name, f"{name}/{segment}.parquet")) for name in COMPONENTS}
        self._tables: dict[str, _Table] = {}
        for name in filter(present.__contains__, COMPONENTS):
            file = files.open(present[name])
            with guard:
                table = _Table(file, self.urls[name], COMPONENTS[name])
                joined.add(name, table)
                self._tables[name] = table
            if name not in self._tables:  # Half of its rows would leave frames that seem to have no objects.
                joined = _Joined(self._tables)
        self._times = sorted(joined.frames)
        self.frames = [joined.frames[time] for time in self._times]
        boxes = self._tables["camera_box"].rows if "camera_box" in self._tables else []
        self.has_boxes_2d = bool(boxes)
        if boxes:  # An image without boxes has no row.
            cameras = {row[_CAMERA] for row in boxes} | {each.name for each in joined.context.camera_calibrations}
            for time, camera in product(self._times, cameras):
                joined.camera_labels(time, camera)

    def _payloads(self, component: str, time: int) -> dict[int, list[pa.Scalar]]:
        start = bisect_left(self._times, time)
        table = self._tables.get(component)
        return table.payloads(self._times[start : start + _FRAMES_HELD]) if table else {}

    def images(self, time: int) -> dict[int, bytes]:
        images = {camera: image.as_py() for camera, (image,) in self._payloads("camera_image", time).items()}
        if not all(isinstance(image, bytes | None) for image in images.values()):
            raise DataError("has images that are not bytes", self.urls["camera_image"])
        return images

    def scans(self, time: int) -> list[Scan]:
        pixels = self._matrices("lidar", time, 4)
        if not pixels:
            return []
        poses, segments = self._matrices("lidar_pose", time, 6), self._matrices("lidar_segmentation", time, 2)
        return [Scan(*key, image, poses.get((key[0], 1)), segments.get(key)) for key, image in pixels.items()]

    def _matrices(self, component: str, time: int, channels: int) -> dict[tuple[int, int], np.ndarray]:
        """By laser and return."""
        matrices, url = {}, self.urls[component]
        for laser, cells in self._payloads(component, time).items():
            for number, (values, shape) in enumerate(zip(cells[::2], cells[1::2], strict=True), 1):
                if values.is_valid and not (isinstance(values, pa.ListScalar) and isinstance(shape, pa.ListScalar)):
                    raise DataError("has range images that are not lists", url)
                if values.is_valid and len(values):
                    flat = values.values.to_numpy(zero_copy_only=False)
                    matrices[laser, number] = _shaped(flat, shape.as_py(), channels, url)
        return matrices


Segment = RecordSegment | ComponentSegment
