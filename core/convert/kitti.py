"""KITTI's object and tracking datasets, and folders that are saved in their style.

A scene is one frame of the object dataset, or one drive of the tracking dataset. Each sub-folder is a download of its
own, so a scene has the sensors and labels whose folders are there.
"""

import json
import math
import posixpath
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from .. import limits, storage
from ..errors import DataError, RunError, UsageError
from ..model.labels import BOXES_2D, BOXES_3D, Ontology, label_name, named_class
from ..model.objects import SCORE, Box2D, Box3D
from ..model.pose import Pose
from ..model.sample import LOOKING_AHEAD, Provenance
from ..problems import Guard, Report
from ..storage import Entry, urls
from ..storage.backend import Listing
from ..storage.files import Fingerprint
from ..work.pending_commit import count, examples
from ..work.run import digest
from .outline import SceneOutline, SourceFiles
from .samples import Image, Lidar, Sample, SampleOutline
from .source import SPLITS, ForeignScene, ForeignSource, split_named, subfolders

CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
DONT_CARE = "DontCare"
LIDAR, RESULTS = "LIDAR", "results"

_KNOWN = {name.lower() for name in (*CLASSES, DONT_CARE)}
_CALIBRATION, _LABELS, _POSES = "calib", "labels", "oxts"
_PROJECTIONS = {"CAMERA_2": "P2", "CAMERA_3": "P3"}
_SENSORS = (LIDAR, *_PROJECTIONS)
# What each folder holds. Any other whose name starts like one of `_MODEL_FOLDER` holds a model's results.
_PARTS = {"velodyne": LIDAR, "calib": _CALIBRATION, "oxts": _POSES, "label_2": _LABELS, "label_02": _LABELS}
_PARTS |= {f"image_{zero}{number}": f"CAMERA_{number}" for zero in ("", "0") for number in (2, 3)}
_MODEL_FOLDER = re.compile(r"(result|pred|det)[\w.+-]*", re.IGNORECASE)
_SUFFIXES = {LIDAR: (".bin", ".pcd")} | dict.fromkeys(_PROJECTIONS, (".png", ".jpg", ".jpeg"))
_TRACKING_KEYS = {"r_rect": "r0_rect", "tr_velo_cam": "tr_velo_to_cam", "tr_imu_velo": "tr_imu_to_velo"}

_NUMBERS = 14  # After a label's class, and before any score.
_FRAME_MICROSECONDS = 100_000
_START = 1_000_000  # KITTI has no timestamps, and DGP takes 0 for none.
_EARTH_RADIUS = 6_378_137
_TEXT_BYTES = 256 * limits.MB


class _Line(NamedTuple):
    """A line of a text file that is neither blank nor a comment."""

    url: str
    number: int
    words: list[str]

    def error(self, reason: str) -> DataError:
        return DataError(f"line {self.number} {reason}", self.url)

    def numbers(self, start: int, end: int | None = None) -> list[float]:
        for word in (words := self.words[start:end]):
            with suppress(ValueError):
                if math.isfinite(float(word)) and "_" not in word:
                    continue
            raise self.error(f"has {word[:40]!r} where a number belongs; write numbers as 1.5, with spaces between")
        return list(map(float, words))


def _lines(path: str, files: SourceFiles) -> list[_Line]:
    data, url = files.read(path), files.url(path)
    limits.require_within(len(data), _TEXT_BYTES, "bytes of text", url)
    limits.refuse_pointer(data, url)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise DataError("is not UTF-8 or UTF-16 text", url) from error
    lines = (_Line(url, number, line.split()) for number, line in enumerate(text.splitlines(), 1))
    return [line for line in lines if line.words and not line.words[0].startswith("#")]


class _Calibration:
    """A file of named matrices. The rectified frame is that of camera 0, and labels are given in it."""

    def __init__(self, path: str, files: SourceFiles) -> None:
        self._url = files.url(path)
        self._lines: dict[str, _Line] = {}
        for line in _lines(path, files):
            key, *numbers = " ".join(line.words).replace(":", " ").split() or [""]
            key = _TRACKING_KEYS.get(key.lower(), key.lower())
            if self._lines.setdefault(key, line._replace(words=numbers)).words != numbers:
                raise line.error(f"gives {line.words[0].rstrip(':')} again, with other numbers")

    def has(self, key: str) -> bool:
        return key.lower() in self._lines

    def _matrix(self, key: str, columns: int) -> tuple[_Line, np.ndarray]:
        """3 x 4. Some writers add the last row of a 4 x 4 matrix."""
        if (line := self._lines.get(key.lower())) is None:
            raise DataError(f"has no line that starts with {key} and a space or a colon", self._url, "structure")
        values = line.numbers(0)
        if len(values) == 16 and values[12:] == [0, 0, 0, 1]:
            values, columns = values[:12], 4
        if len(values) != 3 * columns:
            raise line.error(f"has {len(values)} numbers for {key}, and not {3 * columns}")
        return line, np.pad(np.reshape(values, (3, columns)), ((0, 0), (0, 4 - columns)))

    def pose(self, key: str, columns: int = 4) -> Pose:
        line, matrix = self._matrix(key, columns)
        try:
            return Pose.from_matrix(matrix)
        except ValueError as error:
            raise line.error(f"has a wrong {key}: {error}") from error

    def camera(self, key: str) -> tuple[np.ndarray, Pose]:
        """The camera's matrix K, and its place in the rectified frame. The projection is K [I | t]."""
        line, matrix = self._matrix(key, 4)
        intrinsics = matrix[:, :3]
        if np.tril(intrinsics, -1).any() or intrinsics.diagonal().min() <= 0 or intrinsics[2, 2] != 1:
            raise line.error(f"has a {key} that is not the projection of a rectified camera")
        (fx, skew, cx, across), (_, fy, cy, down), (*_, z) = matrix.tolist()
        y = (down - cy * z) / fy
        return intrinsics, Pose(-(across - skew * y - cx * z) / fx, -y, -z)


class _Label:
    """A row of a label file. The object dataset has no ids, so a row's `position` ties its 2D box to its 3D box.

    `edges` are left, top, right and bottom, `size` is height, width and length, and `bottom` is the base's centre.
    """

    def __init__(self, line: _Line, position: int, is_drive: bool, is_scored: bool) -> None:
        start = 3 if is_drive else 1
        if len(line.words) != (expected := start + _NUMBERS + is_scored):
            kind = "a result with its score" if is_scored else "a label"
            raise line.error(f"has {count(len(line.words), 'value')} between spaces, and {kind} has {expected}")
        frame, track = line.numbers(0, 2) if is_drive else (0, position)
        truncation, occlusion, alpha, *values = line.numbers(start)
        if frame % 1 or track % 1 or not (0 <= frame < 10**9 and -1 <= track < 2**32 - 1):
            raise line.error("does not start with a frame and a track id, which are whole numbers from 0")
        left, top, right, bottom = self.edges = values[:4]
        if right < left or bottom < top or max(map(abs, self.edges)) >= 2**30:
            raise line.error(f"has the 2D box {self.edges}, which is not left, top, right and bottom in pixels")
        self.frame, self.instance_id, self.name = int(frame), int(track) + 1, line.words[start - 1]
        self.size, self.bottom, self.rotation_y = values[4:7], values[7:10], values[10]
        self.truncation = min(max(truncation / 2 if is_drive else truncation, 0), 1)
        self.occlusion = int(min(max(occlusion, 0), 3))
        self.attributes = {"truncated": f"{truncation:g}", "occluded": f"{occlusion:g}", "alpha": repr(alpha)}
        self.attributes |= {SCORE: repr(values[11])} if is_scored else {}
        self.is_region = self.name.lower() == DONT_CARE.lower()
        # A writer without one of the boxes fills its place with 0, -1 or -1000.
        self.has_2d_box = len(set(self.edges)) > 1
        self.has_3d_box = not self.is_region and max(self.size) > 0 and self.bottom != [-1000] * 3

    def box_2d(self, class_id: int) -> Box2D:
        left, top, right, bottom = map(round, self.edges)
        return Box2D(
            class_id=class_id,
            instance_id=0 if self.is_region else self.instance_id,
            attributes=self.attributes | {"edges": " ".join(map(repr, self.edges))},
            x=left,
            y=top,
            width=right - left,
            height=bottom - top,
            iscrowd=self.is_region,
        )

    def box_3d(self, class_id: int, from_rectified: Pose) -> Box3D:
        """It stands upright in the rectified frame, where y points down."""
        (height, width, length), (x, y, z) = self.size, self.bottom
        upright = Pose(x, y - height / 2, z, math.sqrt(0.5), math.sqrt(0.5), 0, 0)
        return Box3D(
            class_id=class_id,
            instance_id=self.instance_id,
            attributes=self.attributes,
            pose=from_rectified @ upright @ Pose.turned(-self.rotation_y),
            length=length,
            width=width,
            height=height,
            occlusion=self.occlusion,
            truncation=self.truncation,
        )


class _Scene(ForeignScene, frozen=True, kw_only=True):
    """`handle` is the frame or the drive. `folders` are the paths of the dataset's parts, and `files` the scene's own.

    `holds_results` says that the folder of labels starts with a result file, so that an empty file is one too.
    """

    is_drive: bool
    folders: dict[str, str]
    files: dict[str, list[Entry]]
    holds_results: bool = False

    def text_path(self, part: str) -> str:
        return self.files[part][0].path if part in self.files else f"{self.folders.get(part, part)}/{self.handle}.txt"

    @property
    def label_parts(self) -> list[str]:
        return [part for part in self.folders if part == _LABELS or (part in self.files and _MODEL_FOLDER.match(part))]

    def is_scored(self, lines: list[_Line]) -> bool:
        """Whether the rows of a file of labels have scores, which the first one decides."""
        return len(lines[0].words) == _NUMBERS + (4 if self.is_drive else 2) if lines else self.holds_results

    def valid_labels(self, lines: list[_Line], guard: Guard | suppress) -> list[_Label]:
        labels, is_scored = [], self.is_scored(lines)
        for position, line in enumerate(lines):
            with guard:
                labels.append(_Label(line, position, self.is_drive, is_scored))
        return labels


def _read_poses(scene: _Scene, files: SourceFiles, guard: Guard) -> dict[int, tuple[Pose, dict[str, str]] | None]:
    """The IMU's by frame, with its place on the Earth. The world is Mercator's map, moved to start at the drive."""
    lines, origin, scale = _lines(scene.text_path(_POSES), files), None, 1.0
    if not lines:
        raise DataError("has no poses", files.url(scene.text_path(_POSES)), "empty")
    poses: dict[int, tuple[Pose, dict[str, str]] | None] = dict.fromkeys(range(len(lines)))
    usual = max(6, statistics.mode(len(line.words) for line in lines))
    for frame, line in enumerate(lines):
        with guard:
            if len(line.words) != usual:
                raise line.error(f"has {count(len(line.words), 'value')} between spaces, and a pose has {usual}")
            latitude, longitude, altitude, roll, pitch, yaw = line.numbers(0, 6)
            if abs(latitude) >= 90 or abs(longitude) > 360:
                raise line.error("does not start with a latitude and a longitude in degrees")
            north = math.log(math.tan(math.radians(45 + latitude / 2)))
            mercator = np.array([math.radians(longitude), north, altitude])
            if origin is None:
                origin, scale = mercator, _EARTH_RADIUS * math.cos(math.radians(latitude))
            pitched = Pose(qw=math.cos(pitch / 2), qy=math.sin(pitch / 2))
            rolled = Pose(qw=math.cos(roll / 2), qx=math.sin(roll / 2))
            pose = Pose.turned(yaw, *((mercator - origin) * (scale, scale, 1)).tolist()) @ pitched @ rolled
            poses[frame] = pose, {"latitude": repr(latitude), "longitude": repr(longitude), "altitude": repr(altitude)}
    return poses


class _Outline(SampleOutline):
    """Reads a scene's text files. The vehicle's frame is the IMU's where there are poses, and else the Velodyne's."""

    provenance = Provenance(real_dates=False, format="kitti")

    def __init__(self, scene: _Scene, source: ForeignSource, files: SourceFiles, report: Report) -> None:
        super().__init__(scene, source, files, report)
        self._scene = scene
        others = {name.lower(): name for name in sorted(scene.classes, reverse=True)}
        names = [*CLASSES, *(others[name] for name in sorted(others)), DONT_CARE]
        classes = [named_class(class_id, name) for class_id, name in enumerate(names)]
        self._ids = {item.name.lower(): item.id for item in classes}
        self._poses = {}
        if scene.is_drive and _POSES in scene.folders:
            with self.guard("pose"):
                self._poses = _read_poses(scene, files, self.guard("pose"))
        self._calibrate(_Calibration(scene.text_path(_CALIBRATION), files))
        self._rows: dict[str, defaultdict[int, list[_Label]]] = {}
        for part in scene.label_parts:
            with self.guard(BOXES_3D):
                lines = _lines(scene.text_path(part), files)
                model = part if part != _LABELS else RESULTS if scene.is_scored(lines) else ""
                by_frame = self._rows.setdefault(model, defaultdict(list))
                for label in scene.valid_labels(lines, self.guard(BOXES_3D)):
                    if label.name.lower() not in self._ids:
                        raise RunError(f"the labels of {scene.name} changed during the run; run the job again")
                    by_frame[label.frame].append(label)
        self._paths = {part: self._by_frame(scene.files.get(part, ())) for part in _SENSORS}
        ontologies = {BOXES_3D: Ontology(classes[:-1]), BOXES_2D: Ontology(classes)}
        self.classes = {label_name(model, key): ontologies[key] for model in self._rows for key in ontologies}
        self.notes = [f"Results became the autolabels of the model `{model}`" for model in self._rows if model]

    def _calibrate(self, calibration: _Calibration) -> None:
        """A folder of cameras alone may lack the Velodyne's matrix, and then its vehicle looks along the cameras."""
        lidar_from_rectified = LOOKING_AHEAD
        if LIDAR in self._scene.sensors or self._poses or calibration.has("Tr_velo_to_cam"):
            lidar_from_rectified = (calibration.pose("R0_rect", 3) @ calibration.pose("Tr_velo_to_cam")).inverse()
        vehicle_from_lidar = calibration.pose("Tr_imu_to_velo").inverse() if self._poses else Pose()
        self._rectified = vehicle_from_lidar @ lidar_from_rectified
        cameras = {name: calibration.camera(key) for name, key in _PROJECTIONS.items() if name in self._scene.sensors}
        self._intrinsics = {name: intrinsics for name, (intrinsics, _) in cameras.items()}
        self._mounts = {LIDAR: vehicle_from_lidar} | {name: self._rectified @ at for name, (_, at) in cameras.items()}

    def _by_frame(self, entries: Sequence[Entry]) -> dict[int, str]:
        paths: dict[int, str] = {}
        for entry in entries:
            with self.guard("sample"):
                stem = _stem(entry.path) if self._scene.is_drive else "0"
                if not re.fullmatch("[0-9]{1,9}", stem):
                    raise DataError("is not named by the number of its frame", self.files.url(entry.path))
                if (other := paths.setdefault(int(stem), entry.path)) != entry.path:
                    raise DataError(f"is of the same frame as {other}", self.files.url(entry.path))
        return paths

    def read_samples(self) -> Iterable[Sample]:
        frames = sorted({*self._poses}.union(*self._paths.values(), *self._rows.values()))
        return map(self._sample, frames if self._scene.is_drive else [0])

    def _sample(self, frame: int) -> Sample:
        scene = self._scene
        sensors: dict[str, Image | Lidar] = {}
        labelled: defaultdict[str, dict[str, Sequence[Box2D] | Sequence[Box3D]]] = defaultdict(dict)
        boxes, holder = None, scene.sensors[0]
        token = f"{scene.handle}/{frame:06d}" if scene.is_drive else scene.handle
        for model, by_frame in self._rows.items():
            rows = [(label, self._ids[label.name.lower()]) for label in by_frame.get(frame, ())]
            labelled["CAMERA_2"][label_name(model, BOXES_2D)] = [row.box_2d(id_) for row, id_ in rows if row.has_2d_box]
            motion = self._mounts[holder].inverse() @ self._rectified
            boxes_3d = [row.box_3d(id_, motion) for row, id_ in rows if row.has_3d_box]
            if model:
                labelled[holder][label_name(model, BOXES_3D)] = boxes_3d
            else:
                boxes = boxes_3d
        for name in scene.sensors:
            # A file that is not there is reported under its usual name, unless its whole folder was left out.
            usual = f"{scene.folders[name]}/{token}{_SUFFIXES[name][0]}" if name in scene.folders else None
            path, mount, labels = self._paths[name].get(frame, usual), self._mounts[name], labelled[name]
            if name == LIDAR:
                sensors[name] = Lidar(path, extrinsics=mount, labels=labels)
            else:
                sensors[name] = Image(path, self._intrinsics[name], extrinsics=mount, labels=labels)
        if self._poses and frame not in self._poses:
            with self.guard("pose"):
                reason = f"is cut off: it has {count(len(self._poses), 'row')}, and the drive has more frames"
                raise DataError(reason, self.files.url(scene.text_path(_POSES)))
        pose, place = self._poses.get(frame) or (None if scene.is_drive else Pose(), {})  # A lone frame is its world.
        return Sample(
            timestamp=_START + frame * _FRAME_MICROSECONDS,
            sensors=sensors,
            pose=pose,
            boxes=boxes,
            boxes_frame=holder,
            token=token,
            metadata=place,
        )


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


class _Folder:
    """One folder such as `training`, with the files of its parts by frame or by drive. Paths are from `root`."""

    def __init__(self, url: str, location: str) -> None:
        self.name = urls.name(url)
        self.root = urls.parent(url) if url != location or split_named(self.name) else url
        self.parts: dict[str, str] = {}
        self.files: defaultdict[str, dict[str, list[Entry]]] = defaultdict(dict)
        self.others: list[str] = []
        names = subfolders(storage.children(url))
        self.is_drive = any(name.lower() in ("image_02", "image_03", "label_02") for name in names)
        for name in names:
            part = _PARTS.get(name.lower(), name if _MODEL_FOLDER.fullmatch(name) else None)
            if not (part and part not in self.parts and self._add(part, urls.join(url, name))):
                self.others.append(f"{self.name}/{name}/")
        self.keys = sorted(key for key, files in self.files.items() if files.keys() - {_CALIBRATION, _POSES})
        self.parts.setdefault(_CALIBRATION, urls.relative(urls.join(url, "calib"), self.root))

    def _add(self, part: str, url: str) -> bool:
        """Whether the part has any file. A drive's sensor files are in a folder of its own."""
        path, found = urls.relative(url, self.root), False
        listings = {"": storage.children(url)}
        if part in _SENSORS and (drives := sorted(listings[""].folders)) and (self.is_drive or not listings[""].files):
            below = storage.concurrently(storage.children, [urls.join(url, name) for name in drives], url)
            listings, self.is_drive = dict(zip(drives, below, strict=True)), True
        for drive, listing in listings.items():
            for entry in sorted(listing.files):
                if entry.path.lower().endswith(_SUFFIXES.get(part, ".txt")) and not entry.path.startswith("."):
                    listed = entry._replace(path=posixpath.join(path, drive, entry.path))
                    self.files[drive or _stem(entry.path)].setdefault(part, []).append(listed)
                    self.parts[part], found = path, True
        return found

    def scenes(self, splits: dict[str, str], files: SourceFiles) -> list[_Scene]:
        """Labels need the left camera for their 2D boxes. Without any sensor file, the 3D ones get a lidar."""
        present = self.parts.keys() & set(_SENSORS)
        if _LABELS in self.parts or any(map(_MODEL_FOLDER.match, self.parts)):
            present |= {"CAMERA_2"} if present else {"CAMERA_2", LIDAR}
        sensors = tuple(sensor for sensor in _SENSORS if sensor in present)
        scene_of = partial(_Scene, root=self.root, sensors=sensors, is_drive=self.is_drive, folders=self.parts)
        scenes = [
            scene_of(name=f"{self.name}-{key}", split=splits.get(key, ""), handle=key, files=self.files[key])
            for key in self.keys
        ]
        for scene in (scene for scene in scenes if any(entry.size for entry in scene.files.get(_LABELS, ()))):
            with suppress(DataError):
                if scene.is_scored(_lines(scene.text_path(_LABELS), files)):
                    return [replace(scene, holds_results=True) for scene in scenes]
                break
        return scenes


def _listed_splits(folder: _Folder, files: SourceFiles) -> tuple[dict[str, str], list[str]]:
    """The split of each frame that `ImageSets` lists, and those listed for train or val that are not there.

    The test set numbers its frames from 0 again, so its list counts only for frames that no other has.
    """
    keys, splits, absent = {key.lstrip("0"): key for key in folder.keys}, {}, []
    names = (name for name in storage.children(folder.root).folders if name.lower() == "imagesets")
    lists = [f"{name}/{entry.path}" for name in names for entry in storage.list_files(files.url(name))]
    for split in SPLITS:
        for path in (path for path in lists if posixpath.basename(path).lower() == f"{split}.txt"):
            for line in _lines(path, files):
                if not re.fullmatch(r"[\w./\\-]+", name := " ".join(line.words)):
                    raise line.error(f"is {name[:40]!r}, and not the name of one frame or drive")
                if (key := keys.get(name.lstrip("0")) or keys.get(_stem(name.replace("\\", "/")).lstrip("0"))) is None:
                    absent += [name] if split != "test" else []
                elif splits.setdefault(key, split) != split and split != "test":
                    raise line.error(f"has {key}, which is in {splits[key]} too; a scene can be in only one split")
    return splits, absent


class KittiSource(ForeignSource, kw_only=True):
    """`folders` are those that hold the parts, such as `training` and `testing`."""

    title = "KITTI"
    looked_for = "KITTI's folders (such as training/image_2/ or training/label_02/)"
    options = ("--point-format",)
    unit_size = 128 * limits.MB

    folders: tuple[str, ...]

    @classmethod
    def is_marked(cls, listing: Listing) -> bool:
        return any(_PARTS.get(name.lower()) in (*_SENSORS, _LABELS) for name in listing.folders)

    def find(self) -> list[ForeignScene]:
        folders = [_Folder(url, self.location) for url in self.folders]
        names = Counter(f"{folder.name}-{key}" for folder in folders for key in folder.keys)
        if not names:
            raise DataError("has KITTI's folders, but no image, sweep or label file in them", self.location, "empty")
        if max(names.values()) > 1:
            roots = ", ".join(sorted({folder.root for folder in folders}))
            raise UsageError(f"{self.location} holds several datasets whose scenes share names; give one of: {roots}")
        scenes, left_out = [], [name for folder in folders for name in folder.others]
        for folder in folders:
            files, usual = SourceFiles(folder.root, self.allow_roots), split_named(folder.name)
            listed, absent = ({}, []) if usual in ("val", "test") else _listed_splits(folder, files)
            scenes += folder.scenes(listed or dict.fromkeys(folder.keys, usual), files)
            left_out += [f"what ImageSets lists and {folder.name}/ lacks: {examples(absent)}"] if absent else []
        return self._chosen(scenes, left_out)

    def _with_listing(self, scene: ForeignScene, out: str) -> ForeignScene:
        """It reads the labels, since a team's own classes must get the same ids in every scene."""
        scene, names, files = cast(_Scene, scene), set(), SourceFiles(scene.root, self.allow_roots)
        for part in scene.label_parts:
            with suppress(DataError):  # Faults are reported when the scene is converted.
                lines = _lines(scene.text_path(part), files)
                if any(_KNOWN.isdisjoint(map(str.lower, line.words[:3])) for line in lines):
                    names |= {label.name for label in scene.valid_labels(lines, suppress(DataError))}
        entries = [(urls.join(scene.root, entry.path), entry) for part in scene.files.values() for entry in part]
        wanted = (entries for part, entries in scene.files.items() if self.selection.takes_sensor(part))
        return replace(
            scene,
            fingerprint=Fingerprint.of(entries, also=digest([scene.folders, scene.is_drive, scene.holds_results])),
            size=sum(entry.size for entries in wanted for entry in entries),
            classes=tuple(sorted(name for name in names if name.lower() not in _KNOWN)),
        )

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        return _Outline(cast(_Scene, scene), self, files, report)
