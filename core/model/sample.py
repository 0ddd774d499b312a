"""A scene's samples, as the scene describes them and with their files read, and where the scene came from."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np

from .camera import Calibration
from .changes import Resizing
from .images import ImageFile
from .labels import BOXES_3D, Kind, Labels
from .objects import Box3D
from .pose import Pose

XYZ = ("X", "Y", "Z")
VELOCITY = ("V_X", "V_Y", "V_Z")
COVARIANCE = tuple(f"COV_{row}{column}" for row in XYZ for column in XYZ)

SensorType = Literal["image", "point_cloud", "radar_point_cloud", "file_datum"]
SENSOR_TYPES: tuple[SensorType, ...] = ("image", "point_cloud", "radar_point_cloud", "file_datum")
CLOUD_TYPES: tuple[SensorType, ...] = ("point_cloud", "radar_point_cloud")

# Each value is the JSON of a protobuf message, with its `@type`.
Metadata = Mapping[str, Mapping[str, object]]

SOURCE = "source"  # The key in `metadata`, of a scene, a sample or a datum.
POINT_FORMAT = "point_format"  # Under it, the columns of a datum's `.bin` file.

# A driving dataset that is dated outside these years has a clock that counts in another unit.
EARLIEST_YEAR, LATEST_YEAR = 2000, 2100

_NOT_REAL = "not real"
_MICROSECONDS_A_YEAR = 31_556_952_000_000


def _source_details(metadata: Mapping[str, object]) -> dict[str, str]:
    """The text that a converter has stored under `SOURCE`."""
    stored = metadata.get(SOURCE)
    attributes = stored.get("attributes") if isinstance(stored, Mapping) else None
    return {name: str(text) for name, text in attributes.items()} if isinstance(attributes, Mapping) else {}


def token_in(metadata: Metadata) -> str | None:
    return _source_details(metadata).get("token") or None


class Cloud(NamedTuple):
    """Upper-case channel names in file order, each with a contiguous 1-D array. Points are in the sensor's frame.

    `lacking` names the channels that the scene declares and the file does not have. `encoded` is the file that it
    was read from, and is empty for a cloud that was made. A `.bin` file that is being converted has a `point_format`.
    """

    channels: dict[str, np.ndarray]
    lacking: tuple[str, ...] = ()
    encoded: bytes = b""
    point_format: str = ""

    @property
    def points(self) -> int:
        return len(next(iter(self.channels.values()), ()))

    def has(self, names: Sequence[str]) -> bool:
        return all(name in self.channels for name in names)

    def stack(self, names: Sequence[str] = XYZ) -> np.ndarray:
        """These channels as N x len(names), in float64."""
        stacked = np.empty((self.points, len(names)))
        for column, name in enumerate(names):
            stacked[:, column] = self.channels[name]
        return stacked


Payload = ImageFile | Cloud | bytes
# By the lower-case name of the sensor.
Calibrations = Mapping[str, Calibration]

# From a camera's axes to a vehicle's, for a camera that looks ahead.
LOOKING_AHEAD = Pose(0, 0, 0, 0.5, -0.5, 0.5, -0.5)


class SceneInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What a scene says of itself. Times, here and below, are microseconds since 1970."""

    name: str = ""
    description: str = ""
    log: str = ""
    creation_date: int | None = None
    metadata: Metadata = {}
    statistics: Mapping[str, object] | None = None


class Datum(msgspec.Struct, kw_only=True):
    """One sensor's part of a sample. `position` is among all the scene's datums, and paths are as stored.

    `pose` maps the sensor to the world, which `pose_frame` may name. `width`, `height` and `depth` (of colour) are what
    an image is declared to have, and `channels` what a cloud is. A file datum's `metadata` is its schema.
    """

    sample: int
    position: int = 0
    key: str = ""
    prev_key: str = ""
    next_key: str = ""
    sensor: str
    type: SensorType
    timestamp: int | None
    log: str = ""
    pose: Pose | None
    pose_frame: str = ""
    calibration_key: str = ""
    path: str
    annotations: Sequence[tuple[Kind, str]] = ()
    width: int = 0
    height: int = 0
    depth: int = 0
    channels: Sequence[str] = ()
    metadata: Mapping[str, object] = {}

    @property
    def point_format(self) -> str:
        """The columns of its `.bin` file, if it points at one in the dataset that it was converted from."""
        return _source_details(self.metadata).get(POINT_FORMAT, "")


class Sample(msgspec.Struct, kw_only=True):
    """`datums` are in the order of their sensor names. `datum_keys` and `index` are as stored, right or wrong."""

    position: int
    timestamp: int | None
    datums: list[Datum]
    calibration_key: str = ""
    metadata: Metadata = {}
    datum_keys: Sequence[str] = ()
    index: int = 0
    log: str = ""

    @property
    def token(self) -> str | None:
        """Its id in the dataset that it was converted from."""
        return token_in(self.metadata)

    @property
    def leading(self) -> Datum | None:
        """The datum that says where the vehicle is: the first lidar, or else the first camera or radar."""
        for datum in self.datums:
            if datum.type == "point_cloud":
                return datum
        return next((datum for datum in self.datums if datum.type != "file_datum"), None)

    @property
    def time(self) -> int | None:
        """When the vehicle was at `world_from_vehicle`: the leading datum's timestamp, or else the sample's."""
        datum = self.leading
        return (datum and datum.timestamp) or self.timestamp

    def extrinsics(self, datum: Datum, calibrations: Calibrations) -> Pose | None:
        """In a sample without calibration, the lidar's frame is the only vehicle frame there is."""
        if not self.calibration_key and datum.type == "point_cloud":
            return Pose()
        calibration = calibrations.get(datum.sensor.lower())
        return calibration and calibration.extrinsics

    def world_from_vehicle(self, calibrations: Calibrations) -> Pose | None:
        """The vehicle's pose at the time of the leading datum."""
        datum = self.leading
        if datum and datum.pose and (extrinsics := self.extrinsics(datum, calibrations)):
            return datum.pose @ extrinsics.inverse()
        return None

    def vehicle_from_sensor(self, datum: Datum, calibrations: Calibrations) -> Pose | None:
        return self.vehicle_from_sensors([datum], calibrations)[0]

    def vehicle_from_sensors(self, datums: Iterable[Datum], calibrations: Calibrations) -> list[Pose | None]:
        """A sensor may fire at another moment than the leading one, so the way through the world is the exact one."""
        leading, vehicle = self.leading, self.world_from_vehicle(calibrations)
        vehicle_from_world = vehicle and vehicle.inverse()
        return [
            vehicle_from_world @ datum.pose
            if leading and datum.sensor != leading.sensor and datum.pose and vehicle_from_world
            else self.extrinsics(datum, calibrations)
            for datum in datums
        ]

    def upright_from_sensor(self, datum: Datum, calibrations: Calibrations) -> Pose | None:
        """For views from above: into the vehicle's frame, or the nearest thing to it in which x is ahead and z is up.

        Without extrinsics the leading sensor stands for the vehicle. If that is a camera, it is taken to look ahead.
        """
        leading = self.leading or datum
        mounting = self.extrinsics(leading, calibrations)
        if mounting is None:
            relative = leading.pose and datum.pose and leading.pose.inverse() @ datum.pose
            pose = Pose() if datum.sensor == leading.sensor else relative
        else:
            pose = self.vehicle_from_sensor(datum, calibrations)
        if pose is None or not pose.is_finite:
            return None
        is_camera_frame = leading.type == "image" and (mounting is None or mounting.rotation[2, 2] > 0.99)
        return LOOKING_AHEAD @ pose if is_camera_frame else pose


@dataclass(slots=True)
class Frame:
    """A datum with what could be read of it. `payload` is `None` if it was not asked for, or is bad.

    An image that `--resize` has changed has its `resizing`.
    """

    datum: Datum
    url: str
    payload: Payload | None
    labels: list[Labels]
    resizing: Resizing | None = None

    def find(self, key: str, model: str = "") -> Labels | None:
        """Its labels of one annotation key: its own, or a model's."""
        for labels in self.labels:
            if labels.kind.key == key and labels.model == model:
                return labels
        return None

    def boxes(self, model: str = "") -> list[Box3D]:
        labels = self.find(BOXES_3D, model)
        return labels.of_type(Box3D) if labels else []


class LoadedSample(NamedTuple):
    sample: Sample
    frames: list[Frame]


class ListedBox(msgspec.Struct, frozen=True, gc=False):
    """A box, with the frame and the labels that list it."""

    box: Box3D
    frame: Frame
    labels: Labels


def own_labels(frames: Iterable[Frame], key: str, model: str = "") -> list[tuple[Frame, Labels]]:
    """The files that hold a sample's own 3D labels: its lidars', of which cameras have copies; or else its cameras'."""
    found = [(frame, labels) for frame in frames if (labels := frame.find(key, model))]
    labelled: set[SensorType] = {frame.datum.type for frame, _ in found}
    return [(frame, labels) for frame, labels in found if has_own_labels(frame.datum.type, labelled)]


def has_own_labels(type_: SensorType, labelled: Set[SensorType]) -> bool:
    """Whether the 3D labels of this type of sensor are no copies, in a sample where these types have some."""
    return labelled.isdisjoint(_LABEL_SOURCES[: _LABEL_SOURCES.index(type_)])


_LABEL_SOURCES: tuple[SensorType, ...] = ("point_cloud", "image", "radar_point_cloud", "file_datum")


def counted_boxes(frames: Iterable[Frame], model: str = "") -> list[tuple[Frame, Labels, list[bool]]]:
    """The files of a sample's own 3D boxes, with a flag for each box: whether it is the first to list its object.

    Sensors list the same object under the same instance id. One without an id is known by its class and its place.
    """
    files = own_labels(frames, BOXES_3D, model)
    if len(files) < 2:
        return [(frame, labels, [True] * len(labels.objects)) for frame, labels in files]
    counted = []
    seen: Counter[Hashable] = Counter()
    for frame, labels in files:
        here: Counter[Hashable] = Counter()
        flags = []
        for identity in (_identity(box, labels) for box in labels.of_type(Box3D)):
            here[identity] += 1
            flags.append(here[identity] > seen[identity])
        seen |= here
        counted.append((frame, labels, flags))
    return counted


def distinct_boxes(frames: Iterable[Frame], model: str = "") -> list[ListedBox] | None:
    """A sample's own 3D boxes, each once. `None` if it is not labelled with any."""
    if not (files := counted_boxes(frames, model)):
        return None
    return [
        ListedBox(box, frame, labels)
        for frame, labels, flags in files
        for box in compress(labels.of_type(Box3D), flags)
    ]


def _identity(box: Box3D, labels: Labels) -> Hashable:
    if box.has_id:
        return box.instance_id
    centre = ((labels.pose or Pose()) @ box.pose).position
    return box.class_id, *(round(value, 1) for value in centre)


def year_of(timestamp: int) -> int:
    """It counts years of average length, since `datetime` cannot hold every timestamp."""
    return 1970 + timestamp // _MICROSECONDS_A_YEAR


class Provenance(NamedTuple):
    """Scenes with the same `location` share a world frame. It is empty where that is not known.

    Without `real_dates`, the intervals between timestamps are true and their origin is arbitrary. `format` is
    the one that the scene was converted from, such as `nuscenes`.
    """

    location: str = ""
    real_dates: bool = True
    format: str = ""

    @classmethod
    def of(cls, info: SceneInfo) -> Self:
        details = _source_details(info.metadata)
        return cls(details.get("location", ""), details.get("dates") != _NOT_REAL, details.get("format", ""))

    def attributes(self) -> dict[str, str]:
        """What `of` reads back from the text under `SOURCE`."""
        optional = {"dates": "" if self.real_dates else _NOT_REAL, "format": self.format}
        return {"location": self.location} | {name: text for name, text in optional.items() if text}
