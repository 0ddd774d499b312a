"""The few KB that the checks across scenes know of a scene's frames."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median

import msgspec
import numpy as np

from ...dgp.tracks import Track
from ...model.provenance import Provenance
from ...model.sample import Sample, SceneInfo
from ...stats.tally import Tally, add
from .fingerprints import ImageDigest, fingerprints_of
from .frames import FrameDigest
from .pictures import ImageStatistics, median_statistics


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
            pictures += [
                ImageDigest(frame.summary.thumbnail, frame.file, frame.sample, len(summary.cameras)) for frame in seen
            ]
            summary.cameras.append(sensor)
        if image_statistics := [frame.summary.image_statistics for frame in seen if frame.summary.image_statistics]:
            summary.image_statistics[sensor] = median_statistics(image_statistics)
        if depths := [frame.depth for frame in summaries if frame.depth]:
            summary.depths[sensor] = median(depths)
        if intensities := [frame.intensity for frame in summaries if frame.intensity]:
            summary.intensities[sensor] = median(intensities)
    summary.span = (min(times), max(times)) if times else None
    summary.route = np.array([places[sample] for sample in sorted(places)], "<f8").tobytes()
    summary.fingerprints = fingerprints_of(pictures) if pictures else b""
    return summary
