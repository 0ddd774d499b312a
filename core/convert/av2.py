"""The Argoverse 2 Sensor dataset. Each log is a scene, whose tables are Feather files in its own folder."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from .. import limits, storage
from ..dgp.selection import Selection
from ..errors import DataError, RunError
from ..model.camera import Calibration, Camera
from ..model.labels import BOXES_3D, Ontology, named_class
from ..model.objects import Box3D
from ..model.pose import Pose
from ..model.sample import Cloud, Provenance, SensorType
from ..problems import Report
from ..storage import Entry, urls
from ..storage.backend import Listing
from ..storage.files import Fingerprint
from ..work.run import digest
from .outline import UNCOUNTED, Moment, Recording, SceneOutline, SourceFiles
from .source import SPLITS, ForeignScene, ForeignSource

# What a column must hold, as the kinds of NumPy type that will do.
NUMBERS, INTEGERS, TEXT = "fiu", "iu", "O"
_KIND_NAMES = {NUMBERS: "numbers", INTEGERS: "whole numbers", TEXT: "text"}

LIDAR = "LIDAR"
POSES, ANNOTATIONS = "city_SE3_egovehicle.feather", "annotations.feather"
# The folders of Argoverse 2's top folder whose logs have the same layout.
SENSOR_DATASET = "sensor"
DATASETS = (SENSOR_DATASET, "lidar", "tbv")

_CAMERAS = "sensors/cameras"
_LEFT_OUT = ("maps", "the images between those that are nearest to a sweep")
_EXTRINSICS, _INTRINSICS = "calibration/egovehicle_SE3_sensor.feather", "calibration/intrinsics.feather"
_SENSOR_FILE = re.compile(r"sensors/(?:lidar/([0-9]{1,19})\.feather|cameras/([^/]+)/([0-9]{1,19})\.(?:jpe?g|png))")
_CITY = re.compile(r"map/log_map_archive_.*____([A-Za-z]+)_city_")
_NANOSECONDS, _COUNT = "timestamp_ns", "num_interior_pts"
_FURTHEST_IMAGE = 25_000_000  # Nanoseconds from its sweep: half a camera's period.

_POSE = dict.fromkeys(("tx_m", "ty_m", "tz_m", "qw", "qx", "qy", "qz"), NUMBERS)
_PINHOLE = dict.fromkeys(("fx_px", "fy_px", "cx_px", "cy_px"), NUMBERS)
_BOX = {_NANOSECONDS: INTEGERS, "track_uuid": TEXT, "category": TEXT}
_BOX |= dict.fromkeys(("length_m", "width_m", "height_m"), NUMBERS) | _POSE

_VEHICLES = (
    *("ARTICULATED_BUS", "BOX_TRUCK", "BUS", "LARGE_VEHICLE", "MESSAGE_BOARD_TRAILER", "MOTORCYCLE", "RAILED_VEHICLE"),
    *("REGULAR_VEHICLE", "SCHOOL_BUS", "TRAFFIC_LIGHT_TRAILER", "TRUCK", "TRUCK_CAB", "VEHICULAR_TRAILER"),
)
_OTHERS = (
    *("ANIMAL", "BICYCLE", "BICYCLIST", "BOLLARD", "CONSTRUCTION_BARREL", "CONSTRUCTION_CONE", "DOG", "MOTORCYCLIST"),
    *("MOBILE_PEDESTRIAN_CROSSING_SIGN", "OFFICIAL_SIGNALER", "PEDESTRIAN", "SIGN", "STOP_SIGN", "STROLLER"),
    *("WHEELCHAIR", "WHEELED_DEVICE", "WHEELED_RIDER"),
)
_CLASS_IDS = {name: number for number, name in enumerate(sorted(_VEHICLES + _OTHERS))}
CLASSES = Ontology(named_class(id_, name, "vehicle" if name in _VEHICLES else "") for name, id_ in _CLASS_IDS.items())


def read_feather(data: bytes, url: str, required: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The `required` columns, and after them any other of numbers. Its size is checked before it is inflated."""
    from pyarrow.dataset import IpcFileFormat  # It is slow to import, and other formats do not need it.

    limits.require_content(data, url)
    try:
        file = IpcFileFormat().make_fragment(pa.py_buffer(data))
        schema = file.physical_schema
        if lacking := [name for name in required if name not in schema.names]:
            raise DataError(f"has no column {', '.join(lacking)}; it has: {', '.join(schema.names)}", url, "structure")
        names = [*required, *(field.name for field in schema if field.name not in required and _is_number(field.type))]
        limits.require_cloud_size(file.count_rows(), len(names), url)
        table = file.to_table(columns=names, use_threads=False)
        table.validate(full=True)
        return {name: _column(table[name], name, required.get(name), url) for name in names}
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"is cut off, or is not a Feather file ({str(error).splitlines()[0]})", url) from error


def _is_number(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or pa.types.is_floating(type_)


def _column(column: pa.ChunkedArray, name: str, kinds: str | None, url: str) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if kinds and not len(column):  # pandas gives the columns of an empty table no particular type.
        return np.empty(0, column.type.to_pandas_dtype() if _is_number(column.type) else np.int64)
    if kinds and column.null_count:
        raise DataError(f"has {column.null_count:,} rows without a value for {name}", url)
    is_text = column.type in (pa.string(), pa.large_string(), pa.string_view())
    values = column.to_numpy() if is_text or _is_number(column.type) else None
    if values is None or (kinds and values.dtype.kind not in kinds):
        raise DataError(f"has a column {name} of {column.type}, not of {_KIND_NAMES[kinds or NUMBERS]}", url)
    return values


def _read_sweep(files: SourceFiles, nanoseconds: int, path: str) -> Cloud:
    """TIMESTAMP is each point's time in whole microseconds, as DGP has it, and OFFSET_NS keeps the rest."""
    columns = read_feather(files.read(path), files.url(path), dict.fromkeys("xyz", NUMBERS))
    channels = {name.upper(): values for name, values in columns.items()}
    known = {name: channels.pop(name) for name in ("X", "Y", "Z", "INTENSITY") if name in channels}
    if "LASER_NUMBER" in channels:
        known["RING"] = channels.pop("LASER_NUMBER")
    if (offsets := channels.get("OFFSET_NS")) is not None and offsets.dtype.kind in INTEGERS:
        known["TIMESTAMP"] = nanoseconds // 1000 + (nanoseconds % 1000 + offsets.astype(np.int64)) // 1000
    for name in "XYZ":  # Arithmetic in float16 would lose decimetres.
        known[name] = known[name].astype(np.promote_types(known[name].dtype, np.float32))
    return Cloud(known | channels)


class _Log(SceneOutline):
    """A sample is each time that has a sweep or labels. The scene's `handle` is the hash of the log's listing."""

    def __init__(self, scene: ForeignScene, files: SourceFiles, selection: Selection, report: Report) -> None:
        super().__init__(scene.name, files, selection, report)
        if digest(entries := _list(scene.root)) != scene.handle:
            raise RunError(f"{scene.root} changed during the run; run the job again")
        paths = [entry.path for entry in entries]
        city = next((match[1] for path in paths if (match := _CITY.match(path))), "")
        self.describe(scene.name, scene.name, Provenance(city, real_dates=False, format="av2"))
        self.classes, self._paths = {BOXES_3D: CLASSES}, paths
        self._sweeps: dict[int, str] = {}
        self._images: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for match in filter(None, map(_SENSOR_FILE.fullmatch, paths)):
            if match[1]:
                self._sweeps[int(match[1])] = match[0]
            elif selection.takes_sensor(match[2]):
                self._images[match[2]][int(match[3])] = match[0]
        self._poses = {time: Pose(*pose) for time, *pose in self._table(POSES, {_NANOSECONDS: INTEGERS} | _POSE)}
        self._calibrations = {LIDAR.lower(): Calibration(LIDAR, Pose())}
        self._sizes: dict[str, tuple[int, int]] = {}
        self.moments = list(self.moments)

    def read_moments(self) -> Iterator[Moment]:
        boxes = None
        if _EXTRINSICS in self._paths or self._images:
            with self.guard("calibration"):
                self._calibrate()
        if ANNOTATIONS in self._paths:
            with self.guard(BOXES_3D):
                boxes = self._boxes()
        image_times = {}
        for camera, images in self._images.items():
            with self.guard("calibration", sensor=camera):
                if camera.lower() not in self._calibrations or camera.upper() == LIDAR:
                    raise DataError(f"has no row for the camera {camera}", self.files.url(_EXTRINSICS), "structure")
                image_times[camera] = sorted(images)
        for time in sorted({*self._sweeps, *(boxes or ())}):
            with self.guard("sample", self.position):
                yield Moment(
                    timestamp=time // 1000,
                    world_from_boxes=self._vehicle(time),
                    recordings=list(self._recordings(time, image_times)),
                    calibrations=self._calibrations,
                    details={_NANOSECONDS: str(time), "token": str(time)},
                    boxes=None if boxes is None else boxes.get(time, []),
                )

    def _table(self, path: str, required: Mapping[str, str]) -> Iterator[tuple]:
        return _rows(read_feather(self.files.read(path), self.files.url(path), required), required)

    def _calibrate(self) -> None:
        """Images are undistorted already, so k1 to k3, which describe the raw ones, are not copied."""
        for name, *pose in self._table(_EXTRINSICS, {"sensor_name": TEXT} | _POSE):
            self._calibrations.setdefault(name.lower(), Calibration(name, Pose(*pose)))
        if _INTRINSICS in self._paths or self._images:
            columns = {"sensor_name": TEXT, "width_px": INTEGERS, "height_px": INTEGERS} | _PINHOLE
            for name, width, height, *pinhole in self._table(_INTRINSICS, columns):
                if sensor := self._calibrations.get(name.lower()):
                    self._calibrations[name.lower()] = sensor._replace(intrinsics=Camera(*pinhole))
                    self._sizes[name.lower()] = width, height

    def _boxes(self) -> dict[int, list[Box3D]]:
        """By their time, in the vehicle's frame."""
        columns = read_feather(self.files.read(ANNOTATIONS), url := self.files.url(ANNOTATIONS), _BOX)
        columns.setdefault(_COUNT, np.full(len(columns["category"]), UNCOUNTED))
        boxes: dict[int, list[Box3D]] = {}
        guard = self.guard(BOXES_3D)
        for count, time, track, category, length, width, height, *pose in _rows(columns, [_COUNT, *_BOX]):
            listed, size = boxes.setdefault(time, []), (length, width, height)
            with guard:
                if (class_id := _CLASS_IDS.get(category.upper())) is None:
                    raise DataError(f"has boxes of the category {category!r}, which is not one of Argoverse 2's", url)
                listed.append(self.tracked_box(track, class_id, Pose(*pose), size, count, {"track_uuid": track}))
        return boxes

    def _vehicle(self, time: int) -> Pose:
        if (pose := self._poses.get(time)) is None:
            raise DataError(f"has no pose for the time {time}", self.files.url(POSES), "structure")
        return pose

    def _recordings(self, time: int, image_times: Mapping[str, Sequence[int]]) -> Iterator[Recording]:
        """The sweep of this time, and each camera's nearest image."""
        if self.selection.takes_sensor(LIDAR):
            sweep = self._recording(LIDAR, "point_cloud", time, self._sweeps.get(time, f"sensors/lidar/{time}.feather"))
            sweep.read_cloud = partial(_read_sweep, self.files, time)
            yield sweep
        for camera, times in image_times.items():
            after = bisect_left(times, time)
            nearest = min(times[max(after - 1, 0) : after + 1], key=lambda other: abs(other - time))
            if abs(nearest - time) <= _FURTHEST_IMAGE:
                with self.guard("image", self.position, camera):
                    image = self._recording(camera, "image", nearest, self._images[camera][nearest])
                    image.pose @= self._calibrations[camera.lower()].extrinsics or Pose()
                    image.width, image.height = self._sizes.get(camera.lower(), (0, 0))
                    yield image

    def _recording(self, sensor: str, type_: SensorType, time: int, path: str) -> Recording:
        """With the vehicle's pose."""
        pose, details = self._vehicle(time), {_NANOSECONDS: str(time)}
        return Recording(sensor=sensor, type=type_, timestamp=time // 1000, pose=pose, path=path, details=details)


def _rows(columns: Mapping[str, np.ndarray], names: Collection[str]) -> Iterator[tuple]:
    return zip(*(columns[name].tolist() for name in names), strict=True)


class Av2Source(ForeignSource, kw_only=True):
    """`logs` are their folders, and `passed_over` names the other datasets beside the one that they are of."""

    title = "Argoverse 2"
    looked_for = f"Argoverse 2's logs (such as val/<log>/{POSES})"
    marks = (POSES, ANNOTATIONS)

    logs: tuple[str, ...]
    passed_over: tuple[str, ...] = ()

    @classmethod
    def is_log(cls, listing: Listing) -> bool:
        """One that has lost its tables counts too, so that their loss is told."""
        return "sensors" in listing.folders or cls.is_marked(listing)

    def find(self) -> list[ForeignScene]:
        left_out = [*_LEFT_OUT, *(f"{name}/, which is another dataset" for name in self.passed_over)]
        scenes = []
        for log in self.logs:
            above = urls.name(urls.parent(log)).lower()
            scenes.append(ForeignScene(name=urls.name(log), split=above if above in SPLITS else "", root=log))
        return self._chosen(scenes, left_out)

    def _with_listing(self, scene: ForeignScene, out: str) -> ForeignScene:
        entries = _list(scene.root)
        sizes: Counter[str] = Counter({LIDAR: 0})
        for entry in entries:
            if match := _SENSOR_FILE.fullmatch(entry.path):
                sizes[match[2] or LIDAR] += entry.size
        return replace(
            scene,
            handle=digest(entries),
            fingerprint=Fingerprint.of((urls.join(scene.root, entry.path), entry) for entry in entries),
            size=sum(size for sensor, size in sizes.items() if self.selection.takes_sensor(sensor)),
            sensors=tuple(sorted(sizes)),
        )

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        return _Log(scene, files, self.selection, report)


def _list(log: str) -> list[Entry]:
    """Each folder is listed by its name, since any of them may be a link."""
    cameras = [f"{_CAMERAS}/{name}/" for name in storage.children(urls.join(log, _CAMERAS)).folders]
    inside = {urls.join(log, path): path for path in ("", "calibration/", "map/", "sensors/lidar/", *cameras)}
    entries = (
        entry._replace(path=path + entry.path) for url, path in inside.items() for entry in storage.children(url).files
    )
    return sorted(entries)
