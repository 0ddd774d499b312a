"""The one route from any format into DGP's model.

A format subclasses `SceneOutline` and yields a `Moment` for each sample, which names the sensors' files without holding
them. `SceneOutline.samples` then reads those files and gives each sensor its boxes.
"""

import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from .. import limits, storage
from ..dgp.clouds import PointFormat, cloud_of, is_pcd, read_bin, read_cloud, read_pcd
from ..dgp.kinds import KINDS
from ..dgp.scene_file import SENSOR_FOLDERS
from ..dgp.selection import Selection
from ..dgp.writer.messages import text_metadata
from ..dgp.writer.sample import dense_labels, object_labels
from ..errors import DataError
from ..model import sample
from ..model.camera import Calibration, Camera
from ..model.dense import Dense
from ..model.images import ImageFile, read_image
from ..model.labels import BOXES_3D, Kind, Labels, Ontology, split_label_name
from ..model.objects import Box3D
from ..model.pose import Point, Pose
from ..problems import Guard, Report
from ..storage import urls
from ..storage.backend import writing
from ..storage.files import Files, resolve
from ..storage.links import Boundary

UNCOUNTED = -1  # A box's `num_points`, where the source has none.

POINT_CLASSES = "semantic_segmentation_3d"
SCRATCH = "scenebeam-log-"  # How the name of a temporary copy starts.

_NEAREST_CORNER, _NEAREST_SEEN = 0.1, 1.0


class SourceFiles(ExitStack):
    """Reads by the path from `root`. A path or a link may lead only under it, or under one of `allow_roots`.

    Leaving it as a context closes the files that it has opened, and deletes those that it has copied to disk.
    """

    def __init__(self, root: str, allow_roots: Sequence[str], files: Files | None = None) -> None:
        super().__init__()
        self.root, self._roots, self._copy = root, (root, *allow_roots), ""
        self._files = files or Files()
        self._boundary = Boundary(self._roots, self._files.paths)
        self._counted: set[str] = set()

    def url(self, path: str) -> str:
        return resolve(self.root, path, self._roots)

    def urls(self, paths: Iterable[str]) -> list[str]:
        """Leaves out the paths that `read` will refuse."""
        found = []
        for path in paths:
            with suppress(DataError):
                found.append(self.url(path))
        return found

    def expect(self, paths: Iterable[str]) -> None:
        self._files.expect(self.urls(() if self._copy else paths))

    def depend_on(self, url: str) -> None:
        self._files.depend_on(url)

    def count_as_read(self, url: str, size: int) -> None:
        """For the summary, which counts a file once however often other code opens it."""
        if url not in self._counted:
            self._counted.add(url)
            self._files.count_as_read(size)

    def read(self, path: str) -> bytes:
        copy = self._copy_of(url := self.url(path))
        return storage.read(copy, limits.DATA_FILE_BYTES) if copy else self._files.read(url, self._boundary)

    def read_cloud(self, point_format: PointFormat, type_: sample.SensorType, path: str) -> sample.Cloud:
        """A PCD, `.bin`, PLY or NumPy file. `point_format` is for those that do not name their columns."""
        data, url = self.read(path), self.url(path)
        limits.require_content(data, url)
        if is_pcd(data) or urls.suffix(url) == ".pcd":
            return cloud_of(read_pcd(data, url), type_, url)
        if urls.suffix(url) == ".bin":
            return cloud_of(read_bin(data, point_format, url), type_, url)._replace(point_format=str(point_format))
        return cloud_of(read_cloud(data, url, point_format.columns).channels, type_, url)

    def open(self, path: str) -> BinaryIO:
        """A seekable stream, for a file too large to hold."""
        url = self.require(path)
        file = self.enter_context(storage.open_file(self._copy_of(url) or url))
        self.count_as_read(url, file.seek(0, os.SEEK_END))
        file.seek(0)
        return file

    def require(self, path: str) -> str:
        """The URL of a file that is there, and may be opened."""
        self._files.require(url := self.url(path), self._boundary)
        return url

    def on_disk(self, paths: Iterable[str]) -> Path:
        """A folder on disk that stands for `root`. From a bucket these files are copied there, and read from there."""
        if urls.is_local(self.root):
            return Path(self.root)
        scratch = self.enter_context(tempfile.TemporaryDirectory(prefix=SCRATCH))
        self._copy = os.path.join(scratch, urls.name(self.root) or "logs")

        def download(path: str) -> tuple[str, int]:
            copy = Path(self._copy, urls.relative(url := self.require(path), self.root))
            with storage.open_file(url) as source, writing(scratch):
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("wb") as target:
                    shutil.copyfileobj(source, target, 8 * limits.MB)
                    return url, target.tell()

        for url, size in storage.concurrently(download, paths, self.root):
            self.count_as_read(url, size)
        return Path(self._copy)

    def _copy_of(self, url: str) -> str | None:
        copy = self._copy and urls.is_within(url, self.root) and urls.join(self._copy, urls.relative(url, self.root))
        return copy if copy and storage.stat(copy) else None


class Recording(msgspec.Struct, kw_only=True):
    """One sensor's file. Paths are from the source's root, and `pose` maps the sensor to the world.

    `read_cloud` reads any file that is not an image. `point_classes` names a file with a byte for each point.
    A recording without a `path` has its `payload` already, or has only `labels`. Without `has_pose`, `pose` only
    relates the sensor to the sample's boxes, and is not stored.
    """

    sensor: str
    type: sample.SensorType
    timestamp: int
    pose: Pose
    path: str = ""
    key: str = ""
    details: Mapping[str, str] = {}
    width: int = 0
    height: int = 0
    read_cloud: Callable[[str], sample.Cloud] | None = None
    point_classes: str = ""
    payload: ImageFile | sample.Cloud | None = None
    labels: list[Labels] = []
    holds_all_boxes: bool = False
    has_pose: bool = True


class Moment(msgspec.Struct, kw_only=True):
    """A sample. `boxes` is `None` if it is not labelled, and `world_from_boxes` says what frame they are in.

    The first recording holds all the boxes unless it is a camera's. A camera holds the boxes that it sees, or all of
    them if it has `holds_all_boxes`.
    """

    timestamp: int
    recordings: list[Recording]
    calibrations: sample.Calibrations
    details: Mapping[str, str] = {}
    boxes: Sequence[Box3D] | None = None
    world_from_boxes: Pose = Pose()


class SceneOutline:
    """One scene of another format. The fields are complete only once the last of the `moments` has been taken.

    `classes` has an ontology for each annotation key, or `<model>/<key>`, and gains those of the recordings' labels.
    `notes` are lines for the run's summary. `position` is that of the moment that is being made, and `empty_samples`
    counts the moments that had no recording. `absent` has the types of the datums that got no file. `url` is the file
    or folder that an error names, if no single file is at fault.

    A format whose moments hold no payloads makes a list of `moments`, so that all its files can be fetched ahead.
    """

    def __init__(self, name: str, files: SourceFiles, selection: Selection, report: Report) -> None:
        self.name, self.url, self.files, self.selection = name, files.root, files, selection
        self.guard = partial(Guard, report, name)
        self.info = sample.SceneInfo(name=name)
        self.classes: dict[str, Ontology] = {}
        self.notes: list[str] = []
        self.absent: set[sample.SensorType] = set()
        self.position = self.empty_samples = 0
        self._instance_ids: dict[str, int] = {}
        self.moments: Iterable[Moment] = self._moments_with_data()

    def read_moments(self) -> Iterator[Moment]:
        """In the order of time."""
        raise NotImplementedError

    def _moments_with_data(self) -> Iterator[Moment]:
        for moment in self.read_moments():
            for labels in (labels for recording in moment.recordings for labels in recording.labels):
                if labels.kind.numbering != "none":
                    self.classes[labels.name] = labels.ontology
            if moment.recordings:
                yield moment
                self.position += 1
            else:
                self.empty_samples += 1

    def instance_id(self, track: str) -> int:
        """Tracks are numbered from 1, in the order in which they are met."""
        return self._instance_ids.setdefault(track, len(self._instance_ids) + 1)

    def tracked_box(
        self, track: str, class_id: int, pose: Pose, size: Point, count: float, attributes: Mapping[str, str]
    ) -> Box3D:
        """`size` is length, width and height. Its points will be counted if the source's `count` cannot be theirs."""
        return Box3D(
            class_id=class_id,
            instance_id=self.instance_id(track),
            attributes=attributes,
            pose=pose,
            length=size[0],
            width=size[1],
            height=size[2],
            num_points=int(count) if 0 <= count < 2**32 else UNCOUNTED,
        )

    def describe(
        self, name: str, log: str, provenance: sample.Provenance, description: str = "", **details: str
    ) -> None:
        """Sets `info`."""
        metadata = _source_metadata(details | provenance.attributes())
        self.info = sample.SceneInfo(name=name, log=log, description=description, metadata=metadata)

    def ontologies(self) -> list[tuple[str, Kind, Ontology]]:
        """As the DGP writer takes them."""
        names = ((*split_label_name(name), ontology) for name, ontology in self.classes.items())
        return [(model, KINDS[key], ontology) for model, key, ontology in names]

    def samples(self, references: bool = False) -> Iterator[tuple[sample.LoadedSample, sample.Calibrations]]:
        """A file that is absent or bad is reported, and its datum stays, with its pose and its labels.

        With `references`, a frame whose file DGP can read where it lies has that file's `url`, and no payload.
        """
        if is_listed := isinstance(self.moments, list):
            self.files.expect(path for moment in self.moments for path in _paths(moment, references))
        uses: Counter[str] = Counter()
        for position, moment in enumerate(self.moments):
            self.files.expect(() if is_listed else _paths(moment, references))
            reader = _SampleReader(self, moment, position, references)
            frames = [reader.frame(recording, _file_stem(recording, uses)) for recording in moment.recordings]
            frames.sort(key=lambda frame: frame.datum.sensor.lower())
            described = sample.Sample(
                position=position,
                timestamp=moment.timestamp,
                datums=[frame.datum for frame in frames],
                metadata=_source_metadata(moment.details),
                log=self.info.log,
            )
            yield sample.LoadedSample(described, frames), moment.calibrations


def _source_metadata(details: Mapping[str, str]) -> sample.Metadata:
    return {sample.SOURCE: text_metadata(details)} if details else {}


def _paths(moment: Moment, references: bool) -> list[str]:
    """The files that will be read. An image that is only pointed at is not, if the source gives its size."""
    read = (recording for recording in moment.recordings if not (references and recording.width))
    return [path for recording in read for path in (recording.path, recording.point_classes) if path]


def _file_stem(recording: Recording, uses: Counter[str]) -> str:
    """`<sensor>/<timestamp>`, with a suffix where a sensor has the same time again. `uses` counts the earlier ones."""
    name = f"{recording.sensor}/{recording.timestamp}"
    uses[name] += 1
    return name if uses[name] == 1 else f"{name}-{uses[name]}"


class _SampleReader:
    """Turns the recordings of one moment into frames."""

    def __init__(self, outline: SceneOutline, moment: Moment, position: int, references: bool) -> None:
        self._outline, self._files, self._position = outline, outline.files, position
        self._moment, self._boxes, self._references = moment, moment.boxes, references
        self._corners = np.array([box.corners for box in self._boxes or ()]).reshape(-1, 3)

    def frame(self, recording: Recording, stem: str) -> sample.Frame:
        """Recordings are read in their order, since the first may have to count the points in the boxes."""
        frame = sample.Frame(self._datum(recording, stem), "", recording.payload, [])
        guard = partial(self._outline.guard, sample=self._position, sensor=recording.sensor)
        has_file = False
        with guard(recording.type):
            if recording.read_cloud:
                frame.payload = recording.read_cloud(recording.path)
            elif recording.path and self._references and recording.width:
                self._files.require(recording.path)
            elif recording.path:
                frame.payload = whole_image(self._files.read(recording.path), self._files.url(recording.path))
            has_file = bool(recording.path or recording.payload)
        if not has_file:
            self._outline.absent.add(recording.type)
        is_first = recording is self._moment.recordings[0]
        if is_first:
            self._count_points(recording, frame)
        can_see = recording.type == "image" and recording.sensor.lower() in self._moment.calibrations
        if self._boxes is not None and (is_first or can_see):
            boxes = self._boxes_for(recording, frame, self._boxes)
            frame.labels.append(object_labels(KINDS[BOXES_3D], boxes, self._outline.classes[BOXES_3D], recording.pose))
        if recording.point_classes:
            with guard(POINT_CLASSES):
                frame.labels.append(self._point_classes(recording, frame))
        for labels in recording.labels:
            with guard(labels.name):
                self._require_fit(labels, recording, frame)
                frame.labels.append(labels)
        frame.labels = [replace(each, url=f"{each.kind.key}/{stem}{urls.suffix(each.url)}") for each in frame.labels]
        if self._references and recording.path:
            with guard(recording.type):
                self._refer(recording, frame)
        return frame

    def _refer(self, recording: Recording, frame: sample.Frame) -> None:
        """Moves to the datum what the payload says of itself. Clouds in files other than `.bin` are still copied."""
        datum, payload = frame.datum, frame.payload
        if isinstance(payload, sample.Cloud) and payload.point_format:
            details = {"filename": recording.path, **recording.details, sample.POINT_FORMAT: payload.point_format}
            datum.channels, datum.metadata = tuple(payload.channels), _source_metadata(details)
        elif isinstance(payload, ImageFile):
            datum.width, datum.height, datum.depth = payload.width, payload.height, payload.channels
        elif recording.type != "image":
            return
        frame.url, frame.payload = self._files.url(recording.path), None

    def _require_fit(self, labels: Labels, recording: Recording, frame: sample.Frame) -> None:
        """Labels of pixels or points must have one for each."""
        if (payload := frame.payload) and labels.dense and labels.dense.point_index is None:
            shape = (payload.height, payload.width) if isinstance(payload, ImageFile) else None
            shape = (payload.points,) if isinstance(payload, sample.Cloud) else shape
            if labels.dense.values.shape != shape:
                place = f"log {self._outline.info.name}, sample {self._position}, `labels` of {recording.sensor}"
                reason = f"{place}: {labels.name} has the shape {labels.dense.values.shape}, and its data {shape}"
                raise DataError(reason, self._files.url(recording.path) if recording.path else self._outline.url)

    def _datum(self, recording: Recording, stem: str) -> sample.Datum:
        is_image = recording.type == "image"
        suffix = (urls.suffix(recording.path) or ".jpg") if is_image else ".npz"
        details = {"filename": recording.path, **recording.details} if recording.path else recording.details
        return sample.Datum(
            sample=self._position,
            key=recording.key,
            sensor=recording.sensor,
            type=recording.type,
            timestamp=recording.timestamp,
            log=self._outline.info.log,
            pose=recording.pose if recording.has_pose else None,
            path=f"{SENSOR_FOLDERS[recording.type]}/{stem}{suffix}",
            width=recording.width,
            height=recording.height,
            depth=3 if is_image else 0,
            channels=() if is_image else sample.XYZ,
            metadata=_source_metadata(details),
        )

    def _sensor_from_boxes(self, recording: Recording) -> Pose:
        """Exactly no motion where the boxes are in the sensor's frame already."""
        world_from_boxes = self._moment.world_from_boxes
        return Pose() if recording.pose == world_from_boxes else recording.pose.inverse() @ world_from_boxes

    def _count_points(self, recording: Recording, frame: sample.Frame) -> None:
        if not self._boxes or all(box.num_points != UNCOUNTED for box in self._boxes):
            return
        cloud = frame.payload if recording.type == "point_cloud" else None
        points = cloud.stack() if isinstance(cloud, sample.Cloud) else np.empty((0, 3))
        if (motion := self._sensor_from_boxes(recording)) != Pose():
            points = motion.inverse().apply(points)
        across = np.ascontiguousarray(points[:, 0])

        def counted(box: Box3D) -> Box3D:
            near = points[np.abs(across - box.pose.x) <= math.hypot(*box.size) / 2]
            return msgspec.structs.replace(box, num_points=int(box.contains(near).sum()))

        self._boxes = [counted(box) if box.num_points == UNCOUNTED else box for box in self._boxes]

    def _boxes_for(self, recording: Recording, frame: sample.Frame, boxes: Sequence[Box3D]) -> Sequence[Box3D]:
        motion = self._sensor_from_boxes(recording)
        if recording.type == "image" and boxes and not recording.holds_all_boxes:
            camera = self._moment.calibrations.get(recording.sensor.lower(), Calibration("")).intrinsics
            image = frame.payload if isinstance(frame.payload, ImageFile) else recording
            size = image.width, image.height
            boxes = [boxes[index] for index in _in_view(motion.apply(self._corners), camera or Camera(), size)]
        return boxes if motion == Pose() else [box.moved(motion) for box in boxes]

    def _point_classes(self, recording: Recording, frame: sample.Frame) -> Labels:
        ids = np.frombuffer(self._files.read(recording.point_classes), np.uint8)
        if isinstance(frame.payload, sample.Cloud) and len(ids) != frame.payload.points:
            reason = f"has {len(ids):,} labels for the {frame.payload.points:,} points of {recording.path}"
            raise DataError(reason, self._files.url(recording.point_classes))
        return dense_labels(KINDS[POINT_CLASSES], Dense(ids), self._outline.classes[POINT_CLASSES], recording.pose)


def whole_image(data: bytes, url: str = "") -> ImageFile:
    image = read_image(data, url)
    image.require_whole()
    return image


def _in_view(corners: np.ndarray, camera: Camera, size: tuple[int, int]) -> list[int]:
    """The boxes that lie wholly ahead and have a corner in the image: the nuScenes devkit's rule."""
    depths, pixels = corners[:, 2].reshape(-1, 8), camera.project(corners).reshape(-1, 8, 2)
    is_seen = ((pixels > 0) & (pixels < size)).all(axis=2) & (depths > _NEAREST_SEEN)
    return np.flatnonzero(is_seen.any(axis=1) & (depths > _NEAREST_CORNER).all(axis=1)).tolist()
