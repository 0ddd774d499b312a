"""Sums up each frame of a scene, and then the whole scene in the few KB that the checks across scenes need.

A summary is the same wherever the scene is cut.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from statistics import median
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple
from PIL import Image

from ...dgp.reader import read_payload
from ...dgp.scene import Scene
from ...dgp.tracks import Track
from ...errors import DataError
from ...merging import Tally, add
from ...model.labels import BOXES_2D, BOXES_3D, Labels
from ...model.objects import NO_INSTANCE, is_usable
from ...model.pose import Pose
from ...model.sample import XYZ, Cloud, Datum, Frame, LoadedSample, Provenance, Sample, SceneInfo
from ...stats import Channels
from .fusion import BoxedCloud, ClassMismatch, Match, Projection, Side, SweepFit, nearest_boxes
from .images import SIDE, ImageStatistics, checksum_of, fingerprints_of, image_statistics_of, subsample

PROBES = 6
"""Costly figures are taken from about this many samples of a scene, and from sweeps whose boxes lack their points."""


class Objects(msgspec.Struct, array_like=True, gc=False):
    """A file of boxes. `ids` leaves out the 0, and a lidar's `centres` go with them, in the vehicle's frame.

    Both are packed.
    """

    path: str
    count: int
    ids: bytes
    centres: bytes = b""

    @classmethod
    def of(cls, labels: Labels, path: str, mount: Pose | None) -> "Objects":
        ids = np.array(labels.instance_ids, "<i8")
        named = ids != NO_INSTANCE
        centres = mount.apply(labels.boxes.centres[named].clip(-1e9, 1e9)) if mount and labels.boxes else np.empty(0)
        return cls(path, len(ids), ids[named].tobytes(), centres.astype("<f4").tobytes())

    @property
    def instance_ids(self) -> np.ndarray:
        return np.frombuffer(self.ids, "<i8")

    @property
    def places(self) -> np.ndarray:
        return np.frombuffer(self.centres, "<f4").reshape(-1, 3)


class FrameSummary(msgspec.Struct, omit_defaults=True, gc=False):
    """`pose` is there if it is usable. `objects` is by annotation key, and `depth` is the median of a depth map.

    `intensity` is the root mean square of a cloud's. `in_world` says that the cloud lies around its pose, far from 0.
    `checksum` is of a cloud's points, or of some rows of an image. `shares_ids` is `None` unless a camera has both 2D
    boxes and 3D boxes to compare them with.
    """

    type: str = ""
    timestamp: int | None = None
    pose: Pose | None = None
    objects: dict[str, Objects] = {}
    checksum: int = 0
    thumbnail: bytes = b""
    image_statistics: ImageStatistics | None = None
    depth: float | None = None
    intensity: float | None = None
    in_world: bool = False
    shares_ids: bool | None = None
    matches: list[Match] = []
    class_mismatches: list[ClassMismatch] = []
    fit: SweepFit | None = None


class FrameDigest(msgspec.Struct, array_like=True, gc=False):
    """What is kept of a frame. `file` is a hash of its bytes and `values` one of its pixels or points.

    Both are empty if it is unreadable or shows nothing.
    """

    sample: int
    sensor: str
    path: str
    file: str
    values: str
    annotations: list[str]
    summary: FrameSummary = msgspec.field(default_factory=FrameSummary)

    def place(self, key: str = "") -> dict[str, Any]:
        """The fields of a `Hit` that name the frame's own file, or its file of boxes of one annotation key."""
        path = self.summary.objects[key].path if key else self.path
        return {"sample": self.sample, "sensor": self.sensor, "path": path}


def short_path(scene: Scene, url: str) -> str:
    """The path from the dataset's root, or the whole URL of a file outside it."""
    return url.removeprefix(f"{scene.ref.root}/")


def _usable(pose: Pose | None) -> Pose | None:
    return pose if pose and is_usable(pose) else None


def _median_depth(values: np.ndarray) -> float | None:
    sampled = values.ravel()[:: values.size // 20_000 + 1]
    known = sampled[(sampled > 0) & (sampled < np.inf)]
    return float(np.sort(known)[known.size // 2]) if known.size else None


def _lies_in_world(channels: Channels, pose: Pose) -> bool:
    centre = [channels[axis].mean or 0.0 for axis in XYZ]
    return math.hypot(*centre) > 200 and math.dist(centre, pose.position) < 50


class Summariser:
    """Give each sample to `start`, and its images' pixels to `add_pixels`. Then `summarise` each frame.

    The summaries are complete after `finish`.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._stride = -(-len(scene) // PROBES)
        self._frames: list[Frame] = []
        self._before: list[Frame] = []
        self._waiting: list[tuple[Datum, BoxedCloud]] = []  # To be tried in the next sweep.

    def start(self, loaded: LoadedSample) -> None:
        self._sample, self._before, self._frames = loaded.sample, self._frames, loaded.frames
        self._summaries = {frame.datum.sensor: FrameSummary() for frame in loaded.frames}
        self._greens: dict[str, np.ndarray] = {}
        self._previous = {datum.sensor: datum for datum in self._datums(loaded.sample.position - 1)}
        self.finish()

    def finish(self) -> None:
        for datum, sweep in self._waiting:
            self._try_neighbour(datum, sweep, "next")
        self._waiting.clear()

    def add_pixels(self, datum: Datum, pixels: np.ndarray) -> None:
        summary = self._summaries[datum.sensor]
        self._greens[datum.sensor], summary.checksum = subsample(pixels)
        if self._is_probe(datum):
            summary.image_statistics = image_statistics_of(pixels)

    def summarise(self, frame: Frame, channels: Channels, is_suspect: bool) -> FrameSummary:
        """`is_suspect` says that its boxes do not hold the points that they declare."""
        datum, summary = frame.datum, self._summaries[frame.datum.sensor]
        summary.type, summary.pose = datum.type, _usable(datum.pose)
        summary.timestamp = self._sample.timestamp if datum.timestamp is None else datum.timestamp
        # Decoding an image empties the processor's caches, so its thumbnail waits until the sample is decoded.
        if (green := self._greens.get(datum.sensor)) is not None:
            summary.thumbnail = Image.fromarray(green).resize((SIDE, SIDE), Image.Resampling.BOX).tobytes()
        if isinstance(frame.payload, Cloud):
            summary.checksum = checksum_of(frame.payload.channels.values())
        mount = self._mount(datum) or Pose() if datum.type == "point_cloud" else None
        for labels in (labels for labels in frame.labels if not labels.model):
            if labels.kind.key in (BOXES_2D, BOXES_3D):
                path = short_path(self._scene, labels.url)
                summary.objects[labels.kind.key] = Objects.of(labels, path, mount)
            elif labels.kind.key == "depth" and labels.dense and self._is_probe(datum):
                summary.depth = _median_depth(labels.dense.values)
        if projection := self._projection(frame):
            summary.shares_ids, summary.class_mismatches = projection.shares_ids(), list(projection.class_mismatches())
            summary.matches = projection.matches() if self._is_probe(datum) else []
        if datum.type == "point_cloud" and channels and isinstance(frame.payload, Cloud) and frame.payload.points:
            summary.in_world = bool(summary.pose and _lies_in_world(channels, summary.pose))
            if moments := channels.get("INTENSITY"):
                summary.intensity = math.hypot(moments.mean or 0, moments.stddev or 0) or None
            if (labels := frame.find(BOXES_3D)) and (is_suspect or self._is_probe(datum)):
                summary.fit = self._fit(datum, frame.payload, labels)
        return summary

    def _datums(self, position: int) -> list[Datum]:
        return self._scene.sample(position).datums if 0 <= position < len(self._scene) else []

    def _mount(self, datum: Datum) -> Pose | None:
        return _usable(self._scene.calibration_of(datum).extrinsics)

    def _is_probe(self, datum: Datum) -> bool:
        """A sensor, or its labels, may come at a lower rate than the samples, and must not fall between the probes."""
        before = self._previous.get(datum.sensor)
        return datum.sample % self._stride == 0 or before is None or len(before.annotations) < len(datum.annotations)

    def _projection(self, frame: Frame) -> Projection | None:
        """A lidar's boxes test the camera's pose too. Without them, the camera's own still test its intrinsics."""
        datum = frame.datum
        if datum.type != "image" or not (labels_2d := frame.find(BOXES_2D)) or not labels_2d.objects:
            return None
        camera = self._scene.calibration_of(datum).intrinsics
        if not camera or camera.unknown_model or not (0 < camera.fx < 1e9 and 0 < camera.fy < 1e9):
            return None
        size = datum.width or math.ceil(2 * camera.fx), datum.height or math.ceil(2 * camera.fy)
        for lidar in (other for other in self._frames if other.datum.type == "point_cloud"):
            if (labels_3d := lidar.find(BOXES_3D)) and (poses := self._poses(datum, lidar.datum)):
                return Projection(camera, *size, labels_2d, labels_3d, *poses)
        return Projection(camera, *size, labels_2d, own) if (own := frame.find(BOXES_3D)) else None

    def _poses(self, camera: Datum, lidar: Datum) -> tuple[Pose, Pose] | None:
        """The sensors' poses in the world, or else their extrinsics. Two identities are only placeholders."""
        for first, second in (_usable(camera.pose), _usable(lidar.pose)), (self._mount(camera), self._mount(lidar)):
            if first and second and not (first.is_identity and second.is_identity):
                return first, second
        return None

    def _fit(self, datum: Datum, cloud: Cloud, labels: Labels) -> SweepFit | None:
        if not (nearest := nearest_boxes(labels.boxes)):
            return None
        sweep = BoxedCloud(cloud, nearest, labels.ontology, _usable(datum.pose), self._mount(datum))
        self._try_neighbour(datum, sweep, "previous")
        self._waiting.append((datum, sweep))
        return sweep.fit

    def _try_neighbour(self, datum: Datum, sweep: BoxedCloud, side: Side) -> None:
        cloud = self._cloud(datum.sensor, datum.sample + (1 if side == "next" else -1))
        if isinstance(cloud, Cloud) and cloud.points:
            sweep.fit.neighbours[side] = sweep.against(cloud)

    def _cloud(self, sensor: str, position: int) -> object:
        """A cloud that belongs to another piece of the scene is read here. If it is bad, that piece reports it."""
        for frame in (*self._before, *self._frames):
            if (frame.datum.sensor, frame.datum.sample, frame.datum.type) == (sensor, position, "point_cloud"):
                return frame.payload
        for datum in self._datums(position):
            if (datum.sensor, datum.type) == (sensor, "point_cloud"):
                with suppress(DataError):
                    return read_payload(self._scene, datum)
        return None


class Recording(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The log that a scene was cut from, and the name of its world frame. Either may be empty."""

    log: str = ""
    location: str = ""

    @classmethod
    def of(cls, info: SceneInfo, samples: Sequence[Sample]) -> "Recording":
        """Parallel Domain's metadata has a `location` of its own."""
        logs = (log for sample in samples[:1] for log in (sample.log, *(datum.log for datum in sample.datums)))
        stated = (value.get("location") for value in info.metadata.values())
        location = Provenance.of(info).location or next((name for name in stated if isinstance(name, str)), "")
        return cls(info.log or next(filter(None, logs), ""), location)


class SceneSummary(msgspec.Struct, omit_defaults=True, gc=False):
    """`span` is its first and last time, and `route` has x and y for each sample with a pose, as float64.

    `fingerprints` are records, whose sensors are positions in `cameras`. `image_statistics`, `depths` and `intensities`
    are each sensor's medians, and `examples` has a sample and a file of each sensor, to show. `classes` counts objects
    by annotation key and class, once in every frame, and `tracks` counts each object once.
    """

    span: tuple[int, int] | None = None
    route: bytes = b""
    cameras: list[str] = []
    fingerprints: bytes = b""
    examples: dict[str, tuple[int, str]] = {}
    image_statistics: dict[str, ImageStatistics] = {}
    depths: dict[str, float] = {}
    intensities: dict[str, float] = {}
    samples: int = 0
    classes: dict[str, dict[str, int]] = {}
    tracks: dict[str, dict[str, int]] = {}

    @property
    def places(self) -> np.ndarray:
        """N x 2."""
        return np.frombuffer(self.route, "<f8").reshape(-1, 2)


def summarise_scene(
    sensors: Mapping[str, Sequence[FrameDigest]], tally: Tally, tracks: Iterable[Track]
) -> SceneSummary:
    summary = SceneSummary(samples=tally.get("samples", 0), classes=tally.get("whole", {}).get("classes", {}))
    for track in tracks:
        add(summary.tracks, {track.annotation: {track.class_name or "": 1}})
    times, pictures, places = [], [], {}
    for sensor, frames in sorted(sensors.items()):
        summaries = [frame.summary for frame in frames]
        summary.examples[sensor] = frames[0].sample, frames[0].path
        times += [frame.timestamp for frame in summaries if frame.timestamp is not None]
        for frame in frames:
            if (pose := frame.summary.pose) and (frame.sample not in places or frame.summary.type == "point_cloud"):
                places[frame.sample] = pose.x, pose.y
        if seen := [frame for frame in frames if frame.summary.thumbnail and frame.file]:
            pictures += [(frame.summary.thumbnail, frame.file, frame.sample, len(summary.cameras)) for frame in seen]
            summary.cameras.append(sensor)
        if figures := [astuple(frame.summary.image_statistics) for frame in seen if frame.summary.image_statistics]:
            summary.image_statistics[sensor] = ImageStatistics(*map(median, zip(*figures, strict=True)))
        if depths := [frame.depth for frame in summaries if frame.depth]:
            summary.depths[sensor] = median(depths)
        if intensities := [frame.intensity for frame in summaries if frame.intensity]:
            summary.intensities[sensor] = median(intensities)
    summary.span = (min(times), max(times)) if times else None
    summary.route = np.array([places[sample] for sample in sorted(places)], "<f8").tobytes()
    summary.fingerprints = fingerprints_of(*zip(*pictures, strict=True)) if pictures else b""
    return summary
