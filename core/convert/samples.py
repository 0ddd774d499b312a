"""The samples that a reader yields, and how they become a scene's outline.

A user's `--reader` and the reader of KITTI share these classes. Nothing in them is trusted:
each field is checked, and a message names the log, the sample and the field.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from .. import limits
from ..dgp.autolabels import encode_labels
from ..dgp.clouds import PointFormat, cloud_of
from ..dgp.writer.sample import encode_image
from ..errors import DataError
from ..model.camera import OPENCV_LENGTHS, OPENCV_ORDER, Calibration, Camera
from ..model.dense import Dense
from ..model.images import ImageFile
from ..model.labels import BOXES_3D, Labels, Ontology, split_label_name
from ..model.objects import Box3D, Object
from ..model.pose import Pose, as_pose
from ..model.sample import EARLIEST_YEAR, LATEST_YEAR, XYZ, Cloud, Provenance, SensorType, year_of
from ..problems import Report
from .outline import UNCOUNTED, Moment, Recording, SceneOutline, SourceFiles, whole_image
from .source import ForeignScene, ForeignSource

FilePath = str | os.PathLike[str]

_SENSOR_NAME = re.compile(r"\w[\w.+-]*")
_SHORTEST_INTERVAL = 1000  # Microseconds. Samples that are closer have a clock that counts in a larger unit.
_VEHICLE_AXES = "x forward, y left and z up"
_CAMERA_AXES = "x right, y down and z forward"
_EXPECTED = {
    "timestamp": "whole microseconds, which increase from sample to sample",
    "pose": f"a Pose or a 4 x 4 matrix, in metres, from the vehicle's frame ({_VEHICLE_AXES}) to the world's",
    "extrinsics": f"a Pose or a 4 x 4 matrix, in metres, from the sensor's frame to the vehicle's ({_VEHICLE_AXES}). "
    f"A camera's frame has {_CAMERA_AXES}",
    "intrinsics": "the matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels",
    "distortion": "OpenCV's 4, 5, 8, 12 or 14 coefficients, which start with k1, k2, p1, p2",
    "sensors": "a dict of an Image, a Lidar or a Radar by its name, of letters, digits and _ . + -",
    "data": "a path, an image's bytes or H x W x 3 uint8 pixels, or rows of points in metres in the sensor's frame",
    "boxes": "a list of Box3D, in metres, each with the pose of its centre, its length along x and its height along z",
    "labels": "a dict of labels by their annotation key, in pixels or in metres in the sensor's frame",
    "metadata": "a dict of text",
}


@dataclass(kw_only=True)
class Sensor:
    """What one sensor recorded for a sample. `data` is `None` where the source has only the labels.

    `extrinsics` map the sensor to the vehicle. `timestamp` and `pose` are the sample's, unless the sensor fired at
    another moment. `labels` are by annotation key, or by `<model>/<key>` for autolabels, and in the sensor's frame.
    """

    type: ClassVar[SensorType]

    extrinsics: Pose | ArrayLike = field(default_factory=Pose)
    timestamp: int | None = None
    pose: Pose | ArrayLike | None = None
    labels: Mapping[str, Sequence[Object] | np.ndarray | Dense] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Image(Sensor):
    """A camera's image: a path, a file's bytes or RGB pixels. `width` and `height` spare us the reading of a file."""

    type = "image"

    data: FilePath | bytes | np.ndarray | None
    intrinsics: Camera | ArrayLike
    distortion: ArrayLike = ()
    width: int = 0
    height: int = 0


@dataclass
class Lidar(Sensor):
    """A sweep: the path of a PCD, PLY, NumPy or `.bin` file, an array of rows, or an array for each named channel.

    `columns` names those of a plain array or a `.bin` file, as `--point-format` does.
    """

    type = "point_cloud"

    data: FilePath | np.ndarray | Mapping[str, np.ndarray] | None
    columns: str = "x,y,z,intensity"


class Radar(Lidar):
    """A radar's returns. DGP's names for their velocity and strength are `v_x`, `v_y`, `v_z` and `rcs_dbsm`."""

    type = "radar_point_cloud"


@dataclass(kw_only=True)
class Sample:
    """One moment of a log. `pose` maps the vehicle to the world, and is `None` where that is not known.

    `boxes` are in the vehicle's frame, or in that of the sensor `boxes_frame`. They are `None` if the sample is not
    labelled. `token` is the sample's id in the source.
    """

    timestamp: int
    sensors: Mapping[str, Image | Lidar]
    pose: Pose | ArrayLike | None = None
    boxes: Sequence[Box3D] | None = None
    boxes_frame: str = ""
    token: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)


class SampleOutline(SceneOutline):
    """A scene whose format yields `Sample`s. `default_classes` is for the labels that have no entry in `classes`."""

    provenance: ClassVar[Provenance]
    default_classes: Ontology | None = None

    def __init__(self, scene: ForeignScene, source: ForeignSource, files: SourceFiles, report: Report) -> None:
        super().__init__(scene.name, files, source.selection, report)
        self.sensors_seen: set[str] = set()
        self._point_format, self._number, self._last_time = source.point_format, 0, None

    def read_samples(self) -> Iterable[Sample]:
        """A `DataError` ends the scene there. The sensors that are not selected may be left in."""
        raise NotImplementedError

    def path_from_root(self, path: str) -> str:
        """For a path that a sample has."""
        return path

    def read_moments(self) -> Iterator[Moment]:
        with self.guard("scene"):
            for self._number, sample in enumerate(self.read_samples()):  # noqa: B020
                try:
                    with self.guard("sample", self._number):
                        yield self._moment(sample)
                except TypeError as error:
                    raise DataError(str(error), self.url) from error

    @contextmanager
    def _field(self, name: str, sensor: str = "") -> Iterator[None]:
        """A wrong value loses its sample. A wrong type would come again in every sample, so it ends the scene."""
        try:
            yield
        except (TypeError, AttributeError, ValueError, OverflowError, DataError) as error:
            place = f"log {self.name}, sample {self._number}, `{name}`" + (f" of {sensor}" if sensor else "")
            cause = error.reason if isinstance(error, DataError) else error
            reason = f"{place}: {cause}. Expected: {_EXPECTED[name]}"
            if isinstance(error, TypeError | AttributeError):
                raise TypeError(reason) from error
            raise DataError(reason, self.url) from error

    def _moment(self, sample: Sample) -> Moment:
        if not isinstance(sample, Sample):
            raise TypeError(f"log {self.name}, sample {self._number} is {_a(sample)}, and not a Sample")
        with self._field("timestamp"):
            time = _microseconds(sample.timestamp)
            if self._last_time is not None and time - self._last_time < _SHORTEST_INTERVAL:
                advice = "; if it is in milliseconds, give time * 1000" if time > self._last_time else ""
                raise ValueError(f"{time} is not even a millisecond after the last sample's {self._last_time}{advice}")
        with self._field("pose"):
            vehicle = Pose() if sample.pose is None else as_pose(sample.pose)
        with self._field("sensors"):
            sensors = _in_order(sample.sensors)
        self.sensors_seen.update(name.lower() for name in sensors)
        with self._field("metadata"):
            details = _text(sample.metadata) | ({"token": str(sample.token)} if sample.token != "" else {})
        calibrations = {name.lower(): self._calibration(name, sensor) for name, sensor in sensors.items()}
        self._require_camera_axes(calibrations.values())
        recordings = {
            name: self._recording(sensor, calibrations[name.lower()], time, vehicle) for name, sensor in sensors.items()
        }
        with self._field("boxes"):
            boxes = None if sample.boxes is None else self._boxes(sample.boxes)
            if sample.boxes_frame and sample.boxes_frame not in recordings:
                raise TypeError(f"`boxes_frame` is {sample.boxes_frame!r}, which is none of {', '.join(recordings)}")
        for place, (name, recording) in enumerate(recordings.items()):
            recording.holds_all_boxes = place == 0
            recording.has_pose = sample.pose is not None or sensors[name].pose is not None
        if self._last_time is None:
            real_dates = self.provenance.real_dates and year_of(time) >= EARLIEST_YEAR
            self.describe(self.name, self.name, self.provenance._replace(real_dates=real_dates))
        self._last_time = time
        return Moment(
            timestamp=time,
            recordings=[recording for name, recording in recordings.items() if self.selection.takes_sensor(name)],
            calibrations=calibrations,
            details=details,
            boxes=boxes,
            world_from_boxes=recordings[sample.boxes_frame].pose if sample.boxes_frame else vehicle,
        )

    def _calibration(self, name: str, sensor: Image | Lidar) -> Calibration:
        with self._field("extrinsics", name):
            extrinsics = as_pose(sensor.extrinsics)
        if not isinstance(sensor, Image):
            return Calibration(name, extrinsics)
        with self._field("intrinsics", name):
            camera = _camera(sensor.intrinsics)
        with self._field("distortion", name):
            values = np.asarray(sensor.distortion, np.float64).ravel()
            if len(values) not in OPENCV_LENGTHS or not np.isfinite(values).all():
                raise ValueError(f"it is {values.tolist()}")
        distortion = dict(zip(OPENCV_ORDER, values.tolist(), strict=False))
        return Calibration(name, extrinsics, msgspec.structs.replace(camera, **distortion))

    def _require_camera_axes(self, calibrations: Iterable[Calibration]) -> None:
        """Extrinsics that give a camera the vehicle's axes make it look at the sky. The first sensor is a lidar."""
        first, *others = list(calibrations) or [Calibration("")]
        for name, extrinsics, intrinsics in others:
            if intrinsics and extrinsics and first.extrinsics and not first.intrinsics:
                with self._field("extrinsics", name):
                    if min(extrinsics.rotation[2, 2], first.extrinsics.rotation[2, 2]) > 0.95:
                        raise ValueError("they make the camera look straight up")

    def _recording(self, sensor: Image | Lidar, calibration: Calibration, time: int, vehicle: Pose) -> Recording:
        name = calibration.sensor
        with self._field("timestamp", name):
            time = time if sensor.timestamp is None else _microseconds(sensor.timestamp)
        with self._field("pose", name):
            vehicle = vehicle if sensor.pose is None else as_pose(sensor.pose)
        with self._field("metadata", name):
            details = _text(sensor.metadata)
        mounting = calibration.extrinsics or Pose()
        pose = vehicle if mounting == Pose() else vehicle @ mounting
        recording = Recording(sensor=name, type=sensor.type, timestamp=time, pose=pose, details=details)
        if self.selection.takes_sensor(name):
            with self._field("data", name):
                self._add_data(recording, sensor)
            with self._field("labels", name):
                recording.labels = [self._labels(*named) for named in sensor.labels.items()]
        return recording

    def _add_data(self, recording: Recording, sensor: Image | Lidar) -> None:
        if isinstance(sensor.data, str | os.PathLike):
            recording.path = self.path_from_root(os.fspath(sensor.data))
        if isinstance(sensor, Image):
            recording.width, recording.height = int(sensor.width), int(sensor.height)
            if not recording.path and sensor.data is not None:
                recording.payload = _image(sensor.data)
        elif recording.path:
            point_format = self._point_format or PointFormat.parse(sensor.columns)
            recording.read_cloud = partial(self.files.read_cloud, point_format, sensor.type)
        elif sensor.data is not None:
            recording.payload = _cloud(sensor.data, PointFormat.parse(sensor.columns), sensor.type)

    def _ontology(self, name: str) -> Ontology:
        _, key = split_label_name(name)
        found = self.classes.get(name) or self.classes.get(key) or self.default_classes
        if found is None and key != "depth":
            raise TypeError(f"CLASSES has no list for {name}")
        return found or Ontology()

    def _labels(self, name: str, given: Sequence[Object] | np.ndarray | Dense) -> Labels:
        if name == BOXES_3D:
            raise TypeError("a sample's own 3D boxes go into its `boxes`")
        model, key = split_label_name(name)
        if model and not _SENSOR_NAME.fullmatch(model):
            raise TypeError(f"{model!r} cannot be the name of a model")
        try:
            labels = encode_labels(key, given, self._ontology(name))
        except DataError as error:
            raise ValueError(f"{name}: {error.reason}") from error
        labels.model = model
        return labels

    def _boxes(self, given: Sequence[Box3D]) -> list[Box3D]:
        """Encoding them finds what DGP cannot hold. A box without `num_points` will have its points counted."""
        boxes, ontology = list(given), self._ontology(BOXES_3D)
        for box in boxes:
            if not isinstance(box, Box3D):
                raise TypeError(f"one is {_a(box)}")
            if not isinstance(box.class_id, int | np.integer):
                raise TypeError(f"one has the class_id {box.class_id!r}, which is not a position in CLASSES")
            if not box.is_finite or min(box.size) < 0:
                raise ValueError(f"one has a negative size, or a number that is not finite: {box}")
        boxes = [msgspec.structs.replace(box, pose=as_pose(box.pose)) for box in boxes]
        encode_labels(BOXES_3D, [msgspec.structs.replace(box, num_points=0) for box in boxes], ontology)
        self.classes[BOXES_3D] = ontology
        return [msgspec.structs.replace(box, num_points=box.num_points or UNCOUNTED) for box in boxes]


def _a(value: object) -> str:
    return f"of type {type(value).__name__}"


def _microseconds(value: object) -> int:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"it is {_a(value)}")
    if value != int(value):
        raise TypeError(f"{value} is not a whole number; if it is in seconds, give round(seconds * 1e6)")
    if value < 0 or year_of(int(value)) > LATEST_YEAR:
        raise ValueError(f"{value} is before 1970 or after {LATEST_YEAR}; if it is in nanoseconds, give time // 1000")
    return int(value)


def _text(values: Mapping[str, str]) -> dict[str, str]:
    return {str(key): str(value) for key, value in values.items()}


def _in_order(sensors: Mapping[str, Image | Lidar]) -> dict[str, Image | Lidar]:
    """Lidars, cameras and then radars, since the first sensor holds the sample's boxes."""
    for name, sensor in sensors.items():
        if not isinstance(sensor, Image | Lidar):
            raise TypeError(f"{name} is {_a(sensor)}")
        if not _SENSOR_NAME.fullmatch(name):
            raise TypeError(f"one is named {name!r}")
    if len({name.lower() for name in sensors}) < len(sensors):
        raise TypeError(f"two of {', '.join(sensors)} differ only in letter case")
    return dict(sorted(sensors.items(), key=lambda item: (isinstance(item[1], Radar), isinstance(item[1], Image))))


def _camera(intrinsics: Camera | ArrayLike) -> Camera:
    if isinstance(intrinsics, Camera):
        return intrinsics
    matrix = np.asarray(intrinsics, np.float64)
    if matrix.size != 9:
        raise TypeError(f"its shape is {matrix.shape}")
    fx, skew, cx, zero, fy, cy, *last_row = matrix.ravel().tolist()
    if not (np.isfinite(matrix).all() and fx > 0 and fy > 0 and np.allclose([zero, *last_row], [0, 0, 0, 1])):
        raise ValueError(f"it is {matrix.tolist()}")
    return Camera(fx, fy, cx, cy, skew)


def _image(data: object) -> ImageFile:
    """Pixels become a PNG file, which loses nothing. A flat array of bytes is a file, as ROS gives it."""
    if isinstance(data, np.ndarray) and data.ndim > 1:
        if data.dtype != np.uint8 or data.shape[2:] not in ((), (3,)):
            raise TypeError(f"its pixels are {data.dtype} of shape {data.shape}")
        return encode_image(data, "png")
    if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
        raise TypeError(f"it is {_a(data)}")
    return whole_image(bytes(data))


def _cloud(data: object, point_format: PointFormat, type_: SensorType) -> Cloud:
    """From rows with these columns, a structured array, or a mapping of channels. Raises `TypeError` for all else."""
    if not isinstance(data, Mapping):
        rows, columns = np.asarray(data), point_format.columns
        if rows.dtype.names:
            data = {name: rows[name] for name in rows.dtype.names}
        elif rows.ndim == 2 and rows.shape[1] in (len(XYZ), len(columns)):
            data = dict(zip(columns if rows.shape[1] == len(columns) else XYZ, rows.T, strict=True))
        else:
            raise TypeError(f"its shape is {rows.shape}, and `columns` is {','.join(columns).lower()}")
    channels = {name.upper(): np.ascontiguousarray(values) for name, values in data.items()}
    cloud = cloud_of(channels, type_)
    for name, values in channels.items():
        if values.dtype.kind not in "biuf" or values.shape != (cloud.points,):
            raise TypeError(f"{name} is {values.dtype} of shape {values.shape}, and not a number for each point")
    limits.require_cloud_size(cloud.points, len(channels), "")
    return cloud
