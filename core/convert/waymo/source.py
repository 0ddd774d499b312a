"""Finds the segments of a Waymo Perception download, in either version, and makes a scene of each.

Frames become samples, range images become points, and labels get DGP's form.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from ... import limits, storage
from ...dgp.kinds import KINDS
from ...dgp.selection import Selection
from ...dgp.writer.sample import dense_labels, object_labels
from ...errors import DataError, Fault, UsageError
from ...model.camera import OPENCV_ORDER, Calibration, Camera
from ...model.dense import Dense
from ...model.images import read_image
from ...model.labels import BOXES_2D, BOXES_3D, VOID, Labels, Ontology, named_class
from ...model.objects import Box2D, Box3D, Figure, Vertex
from ...model.pose import Pose
from ...model.sample import LATEST_YEAR, LOOKING_AHEAD, Cloud, Provenance, year_of
from ...problems import Guard, Report
from ...storage import Entry, urls
from ...storage.backend import Listing
from ...storage.files import Fingerprint
from ...waymo.messages import id_in, is_waymo_id, text
from ...waymo.occupancy import cos_sin
from ...waymo.people import JOINT_TYPES
from ...work.pending_commit import count
from ..outline import POINT_CLASSES, UNCOUNTED, Moment, Recording, SceneOutline, SourceFiles
from ..source import ForeignScene, ForeignSource, split_named, subfolders
from .segments import CAMERAS, COMPONENTS, LASERS, TOP, ComponentSegment, RecordSegment, Scan, Segment, read_frames

Box = TypeVar("Box", Box2D, Box3D)

LIDAR = "LIDAR"
SENSORS = (*(f"CAMERA_{name}" for name in CAMERAS.values()), LIDAR)
CHANNELS = ("X", "Y", "Z", "INTENSITY", "ELONGATION", "NO_LABEL_ZONE", "LASER", "RETURN", "ROW", "COLUMN")

_BLOCK = 16_384  # Points, whose arrays stay in the processor's cache.
_POINTS_2D, _POINTS_3D, _POINT_INSTANCES = "key_point_2d", "key_point_3d", "instance_segmentation_3d"
_OBJECTS = Ontology(named_class(*item) for item in enumerate(("vehicle", "pedestrian", "sign", "cyclist"), 1))
_JOINTS = Ontology(named_class(number, name) for name, number in JOINT_TYPES.items())
_THINGS = (
    *("car", "truck", "bus", "other_vehicle", "motorcyclist", "bicyclist", "pedestrian", "sign", "traffic_light"),
    *("pole", "construction_cone", "bicycle", "motorcycle"),
)
_STUFF = ("building", "vegetation", "tree_trunk", "curb", "road", "lane_marker", "other_ground", "walkable", "sidewalk")
_SURFACES = Ontology(
    (named_class(id_, name, is_thing=name in _THINGS) for id_, name in enumerate(("undefined", *_THINGS, *_STUFF))),
    semantic=True,
)

RECORDS = ".tfrecord"

_DEEPEST = 4  # One level more than formats are looked for, since domain_adaptation/training/ holds unlabeled/.
_LEFT_OUT = (
    "camera segmentation",
    "projected boxes and points",
    "the timing of rolling shutters",
    "accelerations",
    "maps and the outlines of no-label zones",
)
_box_numbers = attrgetter("center_x", "center_y", "center_z", "length", "width", "height", "heading")


def scan_points(scan: Scan, inclinations: np.ndarray, mounting: Pose, vehicle: Pose) -> Iterator[np.ndarray]:
    """Blocks of `CHANNELS` x N, row by row, in the frame of `vehicle`. There is an inclination for each row.

    Only distances from the vehicle are in float32, which holds them to 0.01 mm. The world's origin can be 50 km away.
    """
    width = scan.pixels.shape[1]
    azimuths = math.pi * (1 - (2 * np.arange(width) + 1) / width) - mounting.yaw
    (level, up), (ahead, left) = cos_sin(inclinations), cos_sin(azimuths)
    valid = np.flatnonzero(scan.pixels[..., 0] > 0)
    for seen in np.array_split(valid, len(valid) // _BLOCK + 1):
        rows = seen // width
        columns = seen - rows * width
        ranges, *features = scan.pixels.reshape(-1, 4).take(seen, axis=0).T
        across = ranges * level[rows]
        points = _moved(mounting, [across * ahead[columns], across * left[columns], ranges * up[rows]])
        if scan.poses is not None:  # Each pixel was measured at its own moment, from where the vehicle was then.
            poses = scan.poses.reshape(-1, 6).take(seen, axis=0).T
            for angles, (a, b) in zip(poses[:3], ((1, 2), (2, 0), (0, 1)), strict=True):
                cos, sin = cos_sin(angles)
                points[a], points[b] = cos * points[a] - sin * points[b], sin * points[a] + cos * points[b]
            for axis, then, now in zip(points, poses[3:], vehicle.position, strict=True):
                axis += then.astype(np.float64) - now
            points = _moved(_rotation_of(vehicle).inverse(), points)
        yield np.stack(np.broadcast_arrays(*points, *features, scan.laser, scan.number, rows, columns), dtype="f4")


def _moved(pose: Pose, axes: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`Pose.apply` for an array of each axis, in their own type."""
    x, y, z = axes
    return [a * x + b * y + c * z + shift for a, b, c, shift in pose.matrix[:3].tolist()]


def _rotation_of(pose: Pose) -> Pose:
    return pose._replace(x=0.0, y=0.0, z=0.0)


def _listed(values: Iterable[float]) -> str:
    return ",".join(map(repr, values))


class SegmentScene(SceneOutline):
    """It reads each frame's images and range images as its moment is taken."""

    def __init__(self, name: str, segment: Segment, files: SourceFiles, selection: Selection, report: Report) -> None:
        super().__init__(name, files, selection, report)
        self._segment = segment
        labels = (label for frame in segment.frames for camera in frame.camera_labels for label in camera.labels)
        self._partners = {
            label.id: label.association.laser_object_id for label in labels if label.association.laser_object_id
        }
        self._has_boxes_3d = any(label.HasField("box") for frame in segment.frames for label in frame.laser_labels)
        self._has_poses = any(frame.HasField("pose") for frame in segment.frames)
        self._calibrations = {LIDAR.lower(): Calibration(LIDAR, Pose())}
        self._cameras: dict[str, Any] = {}
        self._lasers: dict[int, tuple[Any, Pose]] = {}
        if segment.frames:
            self._calibrate(context := segment.frames[0].context)
            provenance = Provenance(text(context.stats.location), format="waymo")
            weather, time_of_day = text(context.stats.weather), text(context.stats.time_of_day)
            self.describe(text(context.name), text(context.name), provenance, weather=weather, time_of_day=time_of_day)

    def read_moments(self) -> Iterator[Moment]:
        for frame in self._segment.frames:
            with self.guard("sample", self.position):
                yield self._moment(frame)

    def _error(self, component: str, reason: str, fault: Fault = "malformed") -> DataError:
        return DataError(reason, self._segment.urls[component], fault)

    def _pose(self, component: str, transform: Any, what: str) -> Pose:
        try:
            return Pose.from_matrix(np.reshape(transform.transform, (4, 4)))
        except ValueError as error:
            reason = f"has an invalid {what}: {error}" if transform.transform else f"has no {what}"
            raise self._error(component, reason, "structure") from None

    def _calibrate(self, context: Any) -> None:
        for camera in sorted(context.camera_calibrations, key=attrgetter("name")):
            with self.guard("calibration"):
                sensor = self._sensor(camera.name, "camera_calibration")
                mounting = self._pose("camera_calibration", camera.extrinsic, f"extrinsic matrix for {sensor}")
                values = list(camera.intrinsic)
                if len(values) != 9 or not np.isfinite(values).all() or min(values[:2]) <= 0:
                    raise self._error("camera_calibration", f"has invalid intrinsics for {sensor}: {values}")
                intrinsics = Camera(*values[:4], **dict(zip(OPENCV_ORDER, values[4:], strict=False)))
                self._calibrations[sensor.lower()] = Calibration(sensor, mounting @ LOOKING_AHEAD, intrinsics)
                self._cameras[sensor] = camera
        for laser in sorted(context.laser_calibrations, key=attrgetter("name")):
            with self.guard("calibration"):
                sensor = f"{LIDAR}_{LASERS.get(laser.name, laser.name)}"
                mounting = self._pose("lidar_calibration", laser.extrinsic, f"extrinsic matrix for {sensor}")
                self._calibrations[sensor.lower()] = Calibration(sensor, mounting)
                self._lasers[laser.name] = laser, mounting

    def _sensor(self, camera: int, component: str) -> str:
        if camera not in CAMERAS:
            raise self._error(component, f"has a camera {camera}, which is not one of Waymo's")
        return f"CAMERA_{CAMERAS[camera]}"

    def _moment(self, frame: Any) -> Moment:
        time = frame.timestamp_micros
        if time < 0 or year_of(time) > LATEST_YEAR:
            raise self._error("vehicle_pose", f"has a frame of the time {time}, not in microseconds since 1970")
        vehicle = self._pose("vehicle_pose", frame.pose, f"pose for the time {time}") if self._has_poses else None
        place = vehicle or Pose()
        if not vehicle and frame.images:  # FRONT's pose is the frame's. It only relates the cameras to the boxes.
            front = min(frame.images, key=attrgetter("name"))
            place = self._pose("camera_image", front.pose, f"pose for the time {time}")
        boxes = None
        if self._has_boxes_3d:
            self.classes[BOXES_3D] = _OBJECTS
            boxes = self._boxes(frame.laser_labels, partial(self._box_3d, vehicle=vehicle), BOXES_3D, LIDAR)
        recordings = [self._lidar(frame, place, vehicle)] if self.selection.takes_sensor(LIDAR) else []
        return Moment(
            timestamp=time,
            recordings=recordings + self._images(frame, place),
            calibrations=self._calibrations,
            details={"token": f"{self.info.name}/{time}"},
            boxes=boxes,
            world_from_boxes=place,
        )

    def _lidar(self, frame: Any, place: Pose, vehicle: Pose | None) -> Recording:
        time = frame.timestamp_micros
        recording = Recording(sensor=LIDAR, type="point_cloud", timestamp=time, pose=place, has_pose=self._has_poses)
        recording.labels = self._key_points(_POINTS_3D, frame.laser_labels, LIDAR)
        with self.guard("point_cloud", self.position, LIDAR):
            if scans := sorted(self._segment.scans(time), key=lambda scan: scan[:2]):
                recording.payload = self._cloud(scans, time, vehicle)
                recording.labels += self._segmentation(scans)
        return recording

    def _cloud(self, scans: Sequence[Scan], time: int, vehicle: Pose | None) -> Cloud:
        parts, pixels = [], sum(scan.pixels[..., 0].size for scan in scans)
        limits.require_cloud_size(pixels, len(CHANNELS), self._segment.urls["lidar"])
        for scan in scans:
            name, size = f"the lidar {LASERS.get(scan.laser, scan.laser)}", scan.pixels.shape[:2]
            if scan.laser not in self._lasers:
                raise self._error("lidar_calibration", f"the range images of {name} need its calibration", "missing")
            if (scan.laser == TOP and scan.poses is None) or (scan.poses is not None and not vehicle):
                reason = f"the points of {name} cannot be placed without the poses for the time {time}"
                raise self._error("lidar_pose" if scan.poses is None else "vehicle_pose", reason, "missing")
            for component, image in ("lidar_pose", scan.poses), ("lidar_segmentation", scan.segments):
                if image is not None and image.shape[:2] != size:
                    raise self._error(component, f"has {image.shape[:2]} pixels for the {size} of {name}")
            laser, mounting = self._lasers[scan.laser]
            low, high, rows = laser.beam_inclination_min, laser.beam_inclination_max, size[0]
            beams = np.array(laser.beam_inclinations or low + (np.arange(rows) + 0.5) / rows * (high - low))
            if len(beams) != rows or not np.isfinite(beams).all():
                raise self._error("lidar_calibration", f"lacks an inclination for each of the {rows} rows of {name}")
            with np.errstate(all="ignore"):
                parts += scan_points(scan, beams[::-1], mounting, vehicle or Pose())
        return Cloud(dict(zip(CHANNELS, np.concatenate(parts, axis=1), strict=True)))

    def _segmentation(self, scans: Sequence[Scan]) -> list[Labels]:
        """Instances are numbered one higher than Waymo's, whose -1 becomes DGP's 0 for none."""
        if all(scan.segments is None for scan in scans):
            return []
        parts = []
        for scan in scans:
            seen = scan.pixels[..., 0] > 0
            parts.append(np.full((seen.sum(), 2), (-1, VOID)) if scan.segments is None else scan.segments[seen])
        instances, classes = np.concatenate(parts).T
        if not (np.isin(classes, [*_SURFACES.classes, VOID]).all() and (instances >= -1).all()):
            raise self._error("lidar_segmentation", "gives a point a class or an instance that is not Waymo's")
        ids = {POINT_CLASSES: classes.astype(np.uint8), _POINT_INSTANCES: (instances + 1).astype(np.uint32)}
        return [dense_labels(KINDS[key], Dense(values), _SURFACES) for key, values in ids.items()]

    def _images(self, frame: Any, place: Pose) -> list[Recording]:
        images, labels = ({each.name: each for each in listed} for listed in (frame.images, frame.camera_labels))
        time, recordings = frame.timestamp_micros, dict[int, Recording]()
        for camera in sorted({*images, *labels}):
            with self.guard("image", self.position):
                sensor = self._sensor(camera, "camera_image" if camera in images else "camera_box")
                if self.selection.takes_sensor(sensor):
                    recordings[camera] = self._camera(sensor, images.get(camera), time, place)
                    if camera in labels:
                        recordings[camera].labels = self._labels_2d(labels[camera].labels, sensor)
        with self.guard("image", self.position):
            files = self._segment.images(time) if recordings else {}
            for camera, recording in recordings.items():
                with self.guard("image", self.position, recording.sensor):
                    if data := files.get(camera):
                        recording.payload = read_image(data, self._segment.urls["camera_image"])
        return list(recordings.values())

    def _camera(self, sensor: str, image: Any, time: int, place: Pose) -> Recording:
        """Without an `image` message, the moment of the exposure is not known, and so neither is the camera's pose."""
        calibration = self._cameras.get(sensor)
        if image:
            if not calibration:
                raise self._error("camera_calibration", f"the images of {sensor} need its calibration", "missing")
            if not abs(image.pose_timestamp - time / 1e6) < 1:
                reason = f"gives {sensor} the time {image.pose_timestamp} s in the frame of {time} microseconds"
                raise self._error("camera_image", reason)
            place = self._pose("camera_image", image.pose, f"pose of {sensor} for the time {time}")
            time = round(image.pose_timestamp * 1e6)
        recording = Recording(sensor=sensor, type="image", timestamp=time, pose=place, has_pose=bool(image))
        if calibration:
            recording.pose @= self._calibrations[sensor.lower()].extrinsics or Pose()
            recording.width, recording.height = calibration.width, calibration.height
            recording.details = {"rolling_shutter_direction": str(calibration.rolling_shutter_direction)}
        return recording

    def _track(self, label: Any) -> str:
        """A 2D track takes the id of the 3D track that it is associated with, in this frame or in any other."""
        partner = label.association.laser_object_id if hasattr(label, "association") else ""
        return partner or self._partners.get(label.id, label.id)

    def _attributes(self, label: Any, numbers: Sequence[float], component: str) -> dict[str, str]:
        """Those that 2D and 3D boxes share. It refuses a box that DGP cannot hold."""
        if label.type not in _OBJECTS.classes or not all(abs(number) < 2**30 for number in numbers):
            fault = f"its type is {label.type} and its numbers are {_listed(numbers)}"
            raise self._error(component, f"the box {text(label.id)} is invalid: {fault}")
        levels = {name: getattr(label, name) for name in ("detection_difficulty_level", "tracking_difficulty_level")}
        return {"id": text(label.id)} | {name: str(level) for name, level in levels.items() if level}

    def _boxes(self, labels: Iterable[Any], make: Callable[[Any], Box], key: str, sensor: str) -> list[Box]:
        """A label of v2 that has only key points has no box."""
        boxes, guard = [], self.guard(key, self.position, sensor)
        for label in _by_id(labels):
            if label.HasField("box") or label.type:
                with guard:
                    boxes.append(make(label))
        return boxes

    def _box_3d(self, label: Any, vehicle: Pose | None) -> Box3D:
        x, y, z, length, width, height, heading = numbers = _box_numbers(label.box)
        speed = label.metadata.speed_x, label.metadata.speed_y, label.metadata.speed_z
        optional = {
            "num_top_lidar_points_in_box": str(label.num_top_lidar_points_in_box),
            "most_visible_camera_name": text(label.most_visible_camera_name),
            "camera_synced_box": _listed(_box_numbers(label.camera_synced_box)),
        }
        attributes = self._attributes(label, numbers, "lidar_box")
        attributes |= {name: value for name, value in optional.items() if label.HasField(name)}
        if has_speed := label.metadata.HasField("speed_x"):
            attributes["speed"] = _listed(speed)
        points = label.num_lidar_points_in_box if label.HasField("num_lidar_points_in_box") else UNCOUNTED
        pose, size = Pose.turned(heading, x, y, z), (length, width, height)
        box = self.tracked_box(self._track(label), label.type, pose, size, points, attributes)
        return box.with_velocity(_rotation_of(vehicle).inverse().carry(speed)) if vehicle and has_speed else box

    def _labels_2d(self, labels: Sequence[Any], sensor: str) -> list[Labels]:
        boxes = self._boxes(labels, self._box_2d, BOXES_2D, sensor)
        files = [object_labels(KINDS[BOXES_2D], boxes, _OBJECTS)] if self._segment.has_boxes_2d else []
        return files + self._key_points(_POINTS_2D, labels, sensor)

    def _box_2d(self, label: Any) -> Box2D:
        x, y, across, down = numbers = label.box.center_x, label.box.center_y, label.box.length, label.box.width
        attributes = self._attributes(label, numbers, "camera_box") | {"box": _listed(numbers)}
        if partner := label.association.laser_object_id:
            attributes["laser_object_id"] = text(partner)
        left, top = round(x - across / 2), round(y - down / 2)
        width, height = max(round(x + across / 2) - left, across > 0), max(round(y + down / 2) - top, down > 0)
        return Box2D(
            class_id=label.type,
            instance_id=self.instance_id(self._track(label)),
            attributes=attributes,
            x=left,
            y=top,
            width=int(width),
            height=int(height),
            area=width * height,
        )

    def _key_points(self, key: str, labels: Iterable[Any], sensor: str) -> list[Labels]:
        """One file, or none if nobody has a key point: nothing in the source says which frames were labelled."""
        figures, in_image = [], key == _POINTS_2D
        for label in _by_id(labels):
            for joint in (label.camera_keypoints if in_image else label.laser_keypoints).keypoint:
                point = joint.keypoint_2d if in_image else joint.keypoint_3d
                given = [value for _, value in (point.location_px if in_image else point.location_m).ListFields()]
                with self.guard(key, self.position, sensor):
                    if not joint.type or len(given) != 3 - in_image or not all(abs(value) < 2**30 for value in given):
                        reason = f"{text(label.id)} has a key point of no known type, or at {given}"
                        raise self._error("camera_hkp" if in_image else "lidar_hkp", reason)
                    attributes = {"id": text(label.id), "occluded": str(point.visibility.is_occluded).lower()}
                    figure = Figure(
                        class_id=joint.type,
                        attributes=attributes | {"location": _listed(given)} if in_image else attributes,
                        vertices=(Vertex(*given),),
                        key=str(self.instance_id(self._track(label))),
                    )
                    figures.append(figure)
        return [object_labels(KINDS[key], figures, _JOINTS)] if figures else []


def _by_id(labels: Iterable[Any]) -> list[Any]:
    """The order of v2's rows means nothing, and both versions are to give the same files."""
    return sorted(labels, key=lambda label: text(label.id))


def _with_suffix(listing: Listing, suffix: str) -> list[Entry]:
    return [file for file in listing.files if urls.suffix(file.path) == suffix and not file.path.startswith(".")]


def _segment(name: str, folder: str, files: list[Entry]) -> ForeignScene:
    """The paths of its `files` are from `folder`. Their listing had their versions, so no other is needed."""
    split = split_named(urls.name(urls.parent(folder) if urls.name(folder) == "unlabeled" else folder))
    paths, size = "\n".join(file.path for file in files), sum(file.size for file in files)
    fingerprint = Fingerprint.of((urls.join(folder, file.path), file) for file in files)
    return ForeignScene(
        name=name, split=split, root=folder, handle=paths, fingerprint=fingerprint, size=size, sensors=SENSORS
    )


def _lacking(segment: ForeignScene) -> str:
    """The components of v2 that were not downloaded."""
    there = {path.rpartition("/")[0] for path in segment.handle.split("\n")}
    return "" if there == {""} else ", ".join(name for name in COMPONENTS if name not in there)


def _find(folder: str, depth: int = 0) -> Iterator[ForeignScene]:
    listing = storage.children(folder)
    yield from (_record_file(folder, file) for file in _with_suffix(listing, RECORDS))
    segments: defaultdict[str, list[Entry]] = defaultdict(list)
    for name in subfolders(listing):
        if name in COMPONENTS:
            for file in _with_suffix(storage.children(urls.join(folder, name)), ".parquet"):
                segments[file.path.rpartition(".")[0]].append(file._replace(path=f"{name}/{file.path}"))
        elif depth < _DEEPEST:
            yield from _find(urls.join(folder, name), depth + 1)
    yield from (_segment(name, folder, files) for name, files in segments.items())


def _record_file(folder: str, file: Entry) -> ForeignScene:
    """Only a file that has lost its segment's name is opened. If it is damaged, converting it says so."""
    name, url = id_in(file.path.rpartition(".")[0]), urls.join(folder, file.path)
    if not is_waymo_id(name):
        with suppress(DataError), storage.open_file(url) as records:
            name = next((text(frame.context.name) for frame in read_frames(records, url)), name)
    return _segment(name, folder, [file])


class WaymoSource(ForeignSource, kw_only=True):
    """`location` is a folder, or one file of v1. A scene's `handle` lists the paths of its files, one a line."""

    title = "Waymo Perception"
    looked_for = "Waymo's segments (such as training/*.tfrecord or training/lidar_box/)"

    def __post_init__(self) -> None:
        if self.references:
            raise UsageError("--payloads reference needs files to point at, and Waymo keeps its images inside others")

    @classmethod
    def is_marked(cls, listing: Listing) -> bool:
        """Whether a folder is a split of v1 or v2. Other formats have folders named `lidar` and `stats` too."""
        has_components = any("_" in name and name in COMPONENTS for name in listing.folders)
        return has_components or bool(_with_suffix(listing, RECORDS))

    def find(self) -> list[ForeignScene]:
        if file := storage.stat(self.location):
            found = [_record_file(urls.parent(self.location), file._replace(path=urls.name(self.location)))]
        elif not (found := list(_find(self.location))):
            raise UsageError(f"{self.location} has folders of Waymo's components, but no .parquet file in them")
        lacking = Counter(filter(None, map(_lacking, found)))
        absent = (f"{names}, which the download lacks for {count(n, 'segment')}" for names, n in lacking.items())
        scenes = self._chosen(found, [*_LEFT_OUT, *absent])
        for first, second in pairwise(scenes):
            if first.name == second.name:
                one, other = (urls.join(scene.root, scene.handle.split("\n")[0]) for scene in (first, second))
                advice = "give a SOURCE with one of them"
                raise UsageError(f"the segment {first.name} is there twice, as {one} and as {other}; {advice}")
        return scenes

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        guard = Guard(report, scene.name, "scene")
        if urls.suffix(scene.handle) == RECORDS:
            segment = RecordSegment(scene.handle, files, guard)
        else:
            segment = ComponentSegment(scene.name, scene.handle.split("\n"), files, guard)
        return SegmentScene(scene.name, segment, files, self.selection, report)
