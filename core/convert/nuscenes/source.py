"""Lists the scenes of a dataset in nuScenes' format, finds their splits, and joins each one's rows into its outline.

Rows are joined by token and sorted by time, because `prev` and `next` dangle in real files.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from ... import limits, storage
from ...dgp.clouds import PointFormat, cloud_of, read_pcd
from ...dgp.selection import require_known
from ...errors import DataError, Fault
from ...merging import grouped
from ...model.camera import OPENCV_LENGTHS, OPENCV_ORDER, Calibration, Camera
from ...model.labels import BOXES_3D, Ontology, named_class
from ...model.objects import Box3D
from ...model.sample import VELOCITY, XYZ, Cloud, Provenance
from ...problems import Guard, Report
from ...schema.records import load_json
from ...storage import urls
from ...storage.files import Fingerprint, Lookup
from ...work.pending_commit import count
from ...work.run import Options, Run, digest
from ..outline import POINT_CLASSES, Moment, Recording, SceneOutline, SourceFiles
from ..source import ForeignScene, ForeignSource, split_named
from . import rows
from .grouped import Grouping, load_stored, stamp_of, stored_keys
from .rows import DESCRIPTIVE, ROW_TYPES, Row, SceneRows, Tables

_USUAL_COLUMNS = (*XYZ, "INTENSITY", "RING")
# The first that a file has becomes DGP's velocity. That without the vehicle's own motion is preferred.
_VELOCITY_FIELDS = (VELOCITY, ("VX_COMP", "VY_COMP", "VZ_COMP"), ("VREL_X", "VREL_Y", "VREL_Z"), ("VX", "VY", "VZ"))

R = TypeVar("R", bound=Row)

_MAIN_LIDARS = ("LIDAR_CONCAT", "LIDAR_TOP")
# The classes that lidarseg adds, which no box has.
_STUFF = frozenset(
    {"noise", "flat.driveable_surface", "flat.other", "flat.sidewalk", "flat.terrain"}
    | {"static.manmade", "static.other", "static.vegetation", "vehicle.ego"}
)

SPLITS_FILE = "splits"

_OFFICIAL_LOG = re.compile(r"n0(08|15)-2018(-[0-9]{2}){5}[+-][0-9]{4}")  # The car, and when it set out.
# The official lists. nuScenes' other scenes are in train.
_NUMBERS = {
    "val": (
        "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 "
        "775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073 "
    ),
    "test": (
        "77-91 111-119 140 142-148 265-266 279-282 307-314 333-343 481-498 547-551 601-604 606-624 827-831 833-842 "
        "844-846 932-933 935-943 1026-1043 "
    ),
}
_IN_MINI_TRAIN = ("scene-0553", "scene-0796")  # The full dataset has them in val.

_NOT_READ = {"object_ann": "2D boxes and masks", "surface_ann": "2D surfaces", "panoptic": "panoptic labels"}


class _Info(msgspec.Struct):
    """T4's description of a lidar file."""

    num_pts_feats: Annotated[int, msgspec.Meta(ge=3, le=limits.CLOUD_CHANNELS)] = len(_USUAL_COLUMNS)


def _read_lidar(files: SourceFiles, point_format: PointFormat | None, info: str | None, path: str) -> Cloud:
    """A PCD file, or a .bin file. `point_format` is the user's, and wins over what the file `info` says."""
    if urls.suffix(path) != ".bin":
        return cloud_of(read_pcd(files.read(path), files.url(path)), "point_cloud", files.url(path))
    if not point_format:
        width = (load_json(files.read(info), files.url(info), _Info) if info else _Info()).num_pts_feats
        further = (f"CHANNEL_{column}" for column in range(len(_USUAL_COLUMNS), width))
        point_format = PointFormat((*_USUAL_COLUMNS[:width], *further))
    return files.read_cloud(point_format, "point_cloud", path)


def _read_radar(files: SourceFiles, path: str) -> Cloud:
    """Every return, unfiltered."""
    stored = read_pcd(files.read(path), url := files.url(path))
    velocity = next((names for names in _VELOCITY_FIELDS if stored.keys() >= set(names[:2])), ())
    renamed = {"RCS": "RCS_DBSM", **dict(zip(velocity, VELOCITY, strict=False))}
    channels = {renamed.get(name, name): values for name, values in stored.items()}
    if velocity:
        channels.setdefault("V_Z", np.zeros_like(channels["V_X"]))  # DGP gives no velocity without all three.
    cloud = cloud_of(channels, "radar_point_cloud", url)
    if cloud.points and any(np.isnan(values[0]) for values in channels.values()):  # The mark of an empty scan.
        return Cloud({name: values[:0] for name, values in cloud.channels.items()})
    return cloud


class JoinedScene(SceneOutline):
    """A row that is invalid, or whose token dangles, is reported. What cannot be placed or named then is left out."""

    def __init__(
        self, scene_rows: SceneRows, tables: Tables, source: ForeignSource, files: SourceFiles, report: Report
    ) -> None:
        super().__init__(scene_rows.scene[0].name, files, source.selection, report)
        self._rows, self._tables, self._point_format = scene_rows, tables, source.point_format
        self._by_token = {type_: {row.token: row for row in getattr(scene_rows, type_.table)} for type_ in ROW_TYPES}
        self._absent = {row_type for row_type in DESCRIPTIVE if not tables.has(row_type.table)}
        self._lidarseg = self._lidarseg_files()
        self._class_ids = _class_ids(scene_rows.category)
        self._calibrations: dict[str, Calibration] = {}
        self._tell_of_strays()
        self.moments = moments = list(self.moments)
        # A sample's calibration has every sensor of the scene, so that it changes only when a sensor does.
        first = {name: sensor for moment in reversed(moments) for name, sensor in moment.calibrations.items()}
        for moment in moments:
            moment.calibrations = dict(sorted({**first, **moment.calibrations}.items()))
        self._describe(scene_rows.scene[0])
        self.classes = self._ontologies()

    def read_moments(self) -> Iterator[Moment]:
        boxes = grouped((row.sample_token, row) for row in self._rows.sample_annotation)
        for time, token, data in self._groups():
            recordings = self._recordings(time, data)
            moment = Moment(timestamp=time, recordings=recordings, calibrations=dict(self._calibrations))
            if recordings and token is not None:
                moment.details = {"token": token}
                moment.boxes = self._boxes(boxes.get(token, ())) if self._rows.has_boxes else None
            yield moment

    def _error(self, table: str, reason: str, fault: Fault = "malformed") -> DataError:
        return DataError(reason, self._tables.url(table), fault)

    def _valid(self, row: R) -> R:
        if row.invalid:
            raise self._error(row.table, f"row {row.token} is not valid: {row.invalid}")
        return row

    def _follow(self, row: Row, target: type[R], token: str) -> R:
        """The row of the table `target` that another row names."""
        if (found := self._by_token[target].get(token)) is None:
            reason = f"row {row.token} names the {target.table} {token!r}, which {target.table}.json does not have"
            raise self._error(row.table, reason, "structure")
        return self._valid(found)

    def _lidarseg_files(self) -> dict[str, str]:
        """lidarseg comes with its own category.json. With the one that it replaces, points would get wrong names."""
        with self.guard(rows.Lidarseg.table):
            if self._rows.lidarseg and all(row.index is None for row in self._rows.category):
                reason = "gives no class the index that lidarseg needs; unpack lidarseg's category.json over it"
                raise self._error(rows.Category.table, reason, "structure")
            return {row.sample_data_token: self._valid(row).filename for row in self._rows.lidarseg}
        return {}

    def _tell_of_strays(self) -> None:
        """No datum needs a row of no scene, so the summary names those. An invalid one may have lost its scene."""
        for stray in self._rows.strays:
            if stray.invalid:
                more = f"; {stray.count:,} rows of no scene are not valid" if stray.count > 1 else ""
                with self.guard(stray.table):
                    raise self._error(stray.table, f"row {stray.token} is not valid: {stray.invalid}{more}")
            else:
                table, some = stray.field.removesuffix("_token"), count(stray.count, "row")
                cause = f"row {stray.token} names the {table} {stray.target!r}, which {table}.json does not have"
                self.notes.append(f"Left out {some} of {stray.table}.json without a scene: {cause}")

    def _describe(self, scene: rows.Scene) -> None:
        log = rows.Log(token="")
        if scene.log_token and rows.Log not in self._absent:
            with self.guard("log"):
                log = self._follow(scene, rows.Log, scene.log_token)
        details = {"token": scene.token, "log_token": scene.log_token or ""}
        details |= {"vehicle": log.vehicle or "", "date_captured": log.date_captured or log.data_captured or ""}
        provenance = Provenance(log.location or "", format="nuscenes")
        self.describe(scene.name, log.logfile or details["log_token"], provenance, scene.description or "", **details)

    def _ontologies(self) -> dict[str, Ontology]:
        classes = []
        for row in (row for row in self._rows.category if not row.invalid):
            supercategory = row.name.partition(".")[0] if "." in row.name else ""
            classes.append(named_class(self._class_ids[row.token], row.name, supercategory, row.name not in _STUFF))
        things = Ontology(item for item in classes if item.is_thing)
        return {BOXES_3D: things, POINT_CLASSES: Ontology(classes if self._lidarseg else (), semantic=True)}

    def _groups(self) -> list[tuple[int, str | None, list[rows.SampleData]]]:
        """Each sample's time, token and rows. Lidar sweeps of the same time make a sample that has no token."""
        for sample in self._rows.sample:
            with self.guard(sample.table):
                self._valid(sample)
        key_frames: dict[str, list[rows.SampleData]] = {row.token: [] for row in self._rows.sample}
        for row in (row for row in self._rows.sample_data if row.is_key_frame):
            with self.guard(row.table):
                if (token := row.sample_token or "") not in key_frames:
                    raise self._error(row.table, f"row {row.token} is a key frame of no sample")
                key_frames[token].append(row)
        sweeps = grouped((int(row.timestamp), row) for row in self._rows.sample_data if not row.is_key_frame)
        samples = self._by_token[rows.Sample].values()
        groups = [(int(row.timestamp), row.token, key_frames[row.token]) for row in samples if not row.invalid]
        return sorted([*groups, *((time, None, data) for time, data in sweeps.items())], key=lambda group: group[0])

    def _recordings(self, time: int, data: Iterable[rows.SampleData]) -> list[Recording]:
        """With the sensor that the boxes belong to first. Of two for one sensor, the nearer in time stays."""
        found: dict[str, Recording] = {}
        for row in sorted(data, key=lambda row: abs(row.timestamp - time)):
            with self.guard(row.table, self.position):
                calibrated = self._follow(self._valid(row), rows.CalibratedSensor, row.calibrated_sensor_token)
                sensor = self._follow(calibrated, rows.Sensor, calibrated.sensor_token)
                name = sensor.channel.lower()
                if name in found:
                    reason = f"rows {found[name].key} and {row.token} are both {sensor.channel} of the same sample"
                    raise self._error(row.table, reason, "structure")
                camera = self._camera(calibrated) if sensor.modality == "camera" else None
                found[name] = self._recording(row, calibrated, sensor)
                self._calibrations[name] = Calibration(sensor.channel, calibrated.pose, camera)
        types = list(rows.MODALITIES.values())
        return sorted(found.values(), key=lambda r: (types.index(r.type), r.sensor not in _MAIN_LIDARS, r.sensor))

    def _recording(self, row: rows.SampleData, calibrated: rows.CalibratedSensor, sensor: rows.Sensor) -> Recording:
        cloud_readers = {
            "lidar": partial(_read_lidar, self.files, self._point_format, row.info_filename),
            "radar": partial(_read_radar, self.files),
        }
        return Recording(
            sensor=sensor.channel,
            type=rows.MODALITIES[sensor.modality],
            timestamp=int(row.timestamp),
            pose=self._follow(row, rows.EgoPose, row.ego_pose_token).pose @ calibrated.pose,
            path=row.filename,
            key=row.token,
            details={"info_filename": row.info_filename} if row.info_filename else {},
            width=row.width or 0,
            height=row.height or 0,
            read_cloud=cloud_readers.get(sensor.modality),
            point_classes=self._lidarseg.get(row.token, ""),
        )

    def _camera(self, row: rows.CalibratedSensor) -> Camera | None:
        matrix, distortion = row.camera_intrinsic, row.camera_distortion or ()
        if not matrix:
            return None
        if len(matrix) != 3 or len(distortion) not in OPENCV_LENGTHS:
            reason = f"row {row.token} needs a 3 x 3 camera_intrinsic, and 0, 4, 5, 8, 12 or 14 numbers of distortion"
            raise self._error(row.table, reason)
        (fx, skew, cx), (_, fy, cy), _ = matrix
        return Camera(fx, fy, cx, cy, skew, **dict(zip(OPENCV_ORDER, distortion, strict=False)))

    def _boxes(self, listed: Iterable[rows.SampleAnnotation]) -> list[Box3D]:
        boxes, guard = [], self.guard(rows.SampleAnnotation.table, self.position)
        for row in listed:
            with guard:
                instance = self._follow(self._valid(row), rows.Instance, row.instance_token)
                category = self._follow(instance, rows.Category, instance.category_token)
                class_id, attributes = self._class_ids[category.token], self._box_attributes(row, guard)
                width, length, height = row.size
                size = length, width, height
                boxes.append(self.tracked_box(instance.token, class_id, row.pose, size, row.num_lidar_pts, attributes))
        return boxes

    def _box_attributes(self, row: rows.SampleAnnotation, guard: Guard) -> dict[str, str]:
        attributes, names = {"token": row.token, "instance_token": row.instance_token}, []
        for token in () if rows.Attribute in self._absent else filter(None, row.attribute_tokens):
            with guard:
                names.append(self._follow(row, rows.Attribute, token).name)
        if names:
            attributes["attributes"] = ",".join(names)
        if row.visibility_token and rows.Visibility not in self._absent:
            with guard:
                attributes["visibility"] = str(self._follow(row, rows.Visibility, row.visibility_token).level)
        if row.num_radar_pts >= 0:
            attributes["num_radar_pts"] = str(row.num_radar_pts)
        if row.automatic_annotation:
            attributes["automatic_annotation"] = "true"
        return attributes


def _class_ids(categories: Sequence[rows.Category]) -> dict[str, int]:
    """lidarseg's index where a class has one. The others are numbered after those, in the table's order."""
    ids = {row.token: row.index for row in categories if row.index is not None}
    others = (row.token for row in categories if row.index is None)
    return ids | {token: number for number, token in enumerate(others, max(ids.values(), default=-1) + 1)}


def official_split(scene: str, version: str) -> str:
    """For a scene of nuScenes itself. `version` is the name of the tables' folder."""
    number = int(scene.removeprefix("scene-"))
    for split, ranges in _NUMBERS.items():
        ends = (text.split("-") for text in ranges.split())
        if any(int(pair[0]) <= number <= int(pair[-1]) for pair in ends):
            return "train" if "mini" in version.lower() and scene in _IN_MINI_TRAIN else split
    return "train"


def _custom_splits(tables: Tables) -> tuple[dict[str, str], list[str]]:
    """From the devkit's splits.json: each scene's split by its name, and the names of the lists that are not used.

    A list such as `mini_val` stands for val only if none is called plain `val`.
    """
    if not tables.has(SPLITS_FILE):
        return {}, []
    lists = load_json(storage.read(tables.require(SPLITS_FILE)), tables.url(SPLITS_FILE), dict[str, list[str]])
    plain = {name.lower() for name in lists}
    used = {
        name: split for name in lists if (split := split_named(name)) and (name.lower() == split or split not in plain)
    }
    first_list: dict[str, str] = {}
    for name, split in used.items():
        for scene in lists[name]:
            if used[other := first_list.setdefault(scene, name)] != split:
                reason = f"lists {scene} under both {other} and {name}; a scene can be in only one split"
                raise DataError(reason, tables.url(SPLITS_FILE), "structure")
    return {scene: used[name] for scene, name in first_list.items()}, sorted(lists.keys() - used.keys())


class NuScenesSource(ForeignSource, kw_only=True):
    """`tables` is their folder. The paths in them start at the folder above it."""

    title = "nuScenes"
    looked_for = "nuScenes' tables (such as v1.0-mini/sample.json, or annotation/sample.json for T4)"
    marks = ("sample.json", "sample_data.json")
    options = ("--version", "--sweeps", "--point-format")

    tables: str
    sweeps: bool = False

    @property
    def _tables(self) -> Tables:
        return Tables(urls.parent(self.tables), urls.name(self.tables), self.allow_roots)

    def find(self) -> list[ForeignScene]:
        tables = self._tables
        for row_type in tables.required():
            tables.require(row_type.table)
        sensors = tuple(sorted({row.channel for row in tables.load(rows.Sensor) if not row.is_unsupported}))
        require_known("sensor", self.selection.sensors, sensors)
        listed, (custom, unused_lists) = _distinct_scenes(tables), _custom_splits(tables)
        # Other datasets name their scenes as nuScenes does, so only the log shows that the official lists apply.
        own_logs = {log.token for log in tables.stream(rows.Log) if _OFFICIAL_LOG.fullmatch(log.logfile or "")}
        scenes = []
        for row in listed:
            is_official = row.log_token in own_logs and re.fullmatch("scene-[0-9]{4}", row.name)
            usual = official_split(row.name, tables.folder) if is_official else split_named(tables.folder)
            split = custom.get(row.name, usual)
            scenes.append(ForeignScene(name=row.name, split=split, root=tables.root, handle=row.token, sensors=sensors))
        left_out = [*self._left_out(tables), *(f"the list {name} of splits.json" for name in unused_lists)]
        binding = {"--version": urls.relative(self.tables, self.location), "--sweeps": self.sweeps or None}
        return self._chosen(scenes, left_out, **binding)

    def _left_out(self, tables: Tables) -> list[str]:
        sweeps = "the sweeps of cameras and radars" if self.sweeps else "sweeps (--sweeps adds the lidar's)"
        unread = [f"{what} ({name}.json)" for name, what in _NOT_READ.items() if tables.has(name)]
        boxes = [] if tables.has_box_tables else ["boxes, as there is no sample_annotation.json"]
        absent = [f"each {t.table}, as there is no {t.table}.json" for t in DESCRIPTIVE if not tables.has(t.table)]
        sensors = [f"the {row.modality} {row.channel}" for row in tables.load(rows.Sensor) if row.is_unsupported]
        return ["maps", sweeps, *unread, *boxes, *absent, *sensors]

    def settings(self) -> Options:
        return {**super().settings(), "sweeps": self.sweeps, "point_format": self.point_format}

    def grouping(self) -> Grouping:
        stamp = stamp_of(self._tables, self.selection, self.sweeps)
        return Grouping(self._tables, self.selection, self.sweeps, stamp, tuple(scene.handle for scene in self.find()))

    def is_quick_to_list(self, run: Run) -> bool:
        return not self.grouping().passes_to_make(run)

    def with_listings(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        """A scene's `handle` becomes the hash of its rows. A dry run stores nothing in OUT, so it groups them aside."""
        keys = stored_keys(stamp_of(self._tables, self.selection, self.sweeps), out)
        if all(scene.handle in keys for scene in refs):
            return self._fingerprinted(refs, keys, out)
        with tempfile.TemporaryDirectory() as aside:
            return self._fingerprinted(refs, self.grouping().make(Run(out=aside)), aside)

    def _fingerprinted(self, refs: Sequence[ForeignScene], keys: dict[str, str], out: str) -> list[ForeignScene]:
        lookup, scenes = Lookup(), []
        with SourceFiles(self._tables.root, self.allow_roots) as files:
            for scene in refs:
                named = files.urls(load_stored(key := keys[scene.handle], out, "paths", list[str]))
                entries = lookup.entries(named)
                fingerprint = Fingerprint.of(zip(named, entries, strict=True), also=digest([key, self.tables]))
                size = sum(entry.size for entry in entries if entry)
                scenes.append(replace(scene, handle=key, fingerprint=fingerprint, size=size))
        return scenes

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        return JoinedScene(load_stored(scene.handle, out, "rows", SceneRows), self._tables, self, files, report)


def _distinct_scenes(tables: Tables) -> list[rows.Scene]:
    scenes, url = tables.load(rows.Scene), tables.url(rows.Scene.table)
    if not scenes:
        raise DataError("lists no scene", url, "empty")
    for what, values in ("name", [row.name for row in scenes]), ("token", [row.token for row in scenes]):
        value, uses = Counter(values).most_common(1)[0]
        if uses > 1:
            raise DataError(f"has {uses} scenes with the {what} {value!r}", url, "structure")
    return scenes
