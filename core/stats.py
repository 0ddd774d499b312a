"""The work of `stats`: it tallies each scene, and makes `statistics.json` and DGP's `DatasetStatistics`.

Moments and histograms are whole numbers, and histograms have fixed edges, so that any two tallies merge exactly.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import msgspec
import numkong
import numpy as np

from .dgp.inputs import SceneUnit, SceneWork, Span, open_scenes
from .dgp.reader import read_samples, selected_ontologies
from .dgp.tracks import Track, Tracker, merge_tracks
from .merging import Mergeable, Tally, add, branch, grouped, merge
from .model.images import ImageFile
from .model.labels import BOXES_2D, BOXES_3D, VOID, Kind, Labels, Ontology, label_name
from .model.objects import Boxes
from .model.sample import Cloud, Datum, Frame, LoadedSample, Sample, counted_boxes
from .problems import Problem
from .schema import enum_numbers
from .work.manifest import FORMAT_VERSION, pretty_json
from .work.pending_commit import PendingCommit, count
from .work.run import OutputSpec, Run
from .work.workspace import Workspace

_ONE = 1 << 96  # Real numbers are fixed-point, with this as their unit.
_LARGEST = 1e100

RGB = ("R", "G", "B")
_BLOCK_PIXELS = 1 << 17  # Each channel is a pass, and a block stays in the cache for all three.

_METRES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 8, 10, 12, 16, 20, 30)
_PIXELS = (0, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048)
_COUNTS = (0, 1, 2, 3, 5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000)
EDGES = {
    "length": _METRES,
    "width": _METRES,
    "height": _METRES,
    "range": (*range(0, 100, 10), 100, 125, 150, 200, 250, 300),
    "points_per_box": (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000),
    "pixel_width": _PIXELS,
    "pixel_height": _PIXELS,
    "objects_per_frame": _COUNTS,
    "track_length": _COUNTS[1:],
}
CELL, CELLS = 3, 100  # The bird's-eye grid: metres a cell, and cells from the vehicle to an edge.
SIZES = ("length", "width", "height")
PAGE = "report.html"
SECTIONS = {
    "image": "images",
    "point_cloud": "point_clouds",
    "radar_point_cloud": "radar_point_clouds",
    "file_datum": "files",
}

_Place = tuple[str, ...]
_WHOLE: _Place = ("whole",)


def _fixed(value: float) -> int:
    numerator, denominator = value.as_integer_ratio()
    return numerator * _ONE // denominator


class Moments(NamedTuple):
    """A count, a sum and a sum of squares. They are exact from here on, so the variance suffers no cancellation."""

    n: int = 0
    total: int = 0
    squares: int = 0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """The moments of a 1-D array, taken about their own mean.

        Values that are NaN, or so large that their squares could overflow, are left out.
        """
        values = values.astype(np.float64, copy=False)
        if not values.size:
            return cls()
        with np.errstate(all="ignore"):
            mean = float(values.sum()) / values.size
            deviations = values - mean
            residual = float(deviations.sum())
            spread = float(np.square(deviations, out=deviations).sum())
            if not abs(mean) + math.sqrt(spread) < _LARGEST and not (kept := np.abs(values) < _LARGEST).all():
                return cls.of(values[kept])
        centre, offset = _fixed(mean), _fixed(residual)
        n = values.size
        return cls(n, n * centre + offset, n * centre**2 + 2 * centre * offset + _fixed(spread) * _ONE)

    @property
    def mean(self) -> float | None:
        return self.total / (self.n * _ONE) if self.n else None

    @property
    def stddev(self) -> float | None:
        """The standard deviation of the population."""
        if not self.n:
            return None
        return math.sqrt(max(self.n * self.squares - self.total**2, 0) / (self.n * _ONE) ** 2)


Channels = dict[str, Moments]


def measure_pixels(pixels: np.ndarray) -> Channels:
    """The moments of H x W x 3 bytes. numkong sums them exactly in a third of NumPy's time."""
    rows = pixels.reshape(-1, 3)
    blocks = (rows[start : start + _BLOCK_PIXELS] for start in range(0, len(rows), _BLOCK_PIXELS))
    sums = np.array([[numkong.moments(channel) for channel in block.T] for block in blocks], np.int64)
    totals = sums.reshape(-1, 3, 2).sum(axis=0).tolist()
    return dict(
        zip(RGB, (Moments(len(rows), total * _ONE, squares * _ONE**2) for total, squares in totals), strict=True)
    )


def measures(labels: Labels) -> dict[str, Sequence[float]]:
    """The values that a file of objects adds to each histogram."""
    found: dict[str, Sequence[float]] = {"objects_per_frame": [len(labels.objects)]}
    if labels.kind.key == BOXES_2D:
        found |= zip(("pixel_width", "pixel_height"), labels.boxes_2d.geometry[:, 2:4].T.tolist(), strict=True)
    elif labels.kind.key == BOXES_3D:
        boxes = labels.boxes
        found |= zip(SIZES, boxes.sizes.T.tolist(), strict=True)
        found |= {"range": boxes.ranges.tolist(), "points_per_box": boxes.num_points}
    return found


def binned(name: str, values: Sequence[float]) -> Tally:
    """Counts by bin number. The first bin also takes what is below it, the last has no end, and NaN is in none."""
    array = np.asarray(values, np.float64)
    bins = np.searchsorted(EDGES[name][1:], array[~np.isnan(array)], side="right")
    return {str(number): count for number, count in enumerate(np.bincount(bins).tolist()) if count}


def birds_eye(places: Iterable[Sequence[float]]) -> Tally:
    """Counts (ahead, left) places by the cell "row,column". Those beyond the grid are in no cell."""
    reach = CELL * CELLS
    return dict(Counter([f"{int(x // CELL)},{int(y // CELL)}" for x, y in places if abs(x) < reach and abs(y) < reach]))


def histogram(name: str, tally: Tally) -> dict[str, Any]:
    return {"edges": list(EDGES[name]), "counts": [tally.get(str(number), 0) for number in range(len(EDGES[name]))]}


class ScenePart(msgspec.Struct, omit_defaults=True):
    """What a range of a scene's samples gave. Where a list divides a scene between splits, `divided` is its name."""

    scene: str
    tally: Tally
    tracks: list[Track]
    divided: str = ""


class Measurer:
    """The tally has `scenes`, `samples`, a branch for each sensor under `sensors`, and `whole` for labels over all.

    `measured` has the moments of each frame of the last sample, or `None` for one without a readable payload.
    """

    def __init__(self, span: Span, watch_pixels: Callable[[Datum, np.ndarray], None] | None = None) -> None:
        self.measured: list[Channels | None] = []
        self._scene, self._watch_pixels, self._tracker = span.scene, watch_pixels, Tracker()
        self._tally: Tally = {"scenes": int(span.is_first), "samples": 0}
        self._values: dict[tuple[_Place, str, str], array[float]] = defaultdict(lambda: array("d"))
        self._listed: set[tuple[_Place, str]] = set()
        for model, kind, ontology in selected_ontologies(span.scene, span.selection):
            self._classes(_WHOLE, kind, model, ontology)

    def add(self, loaded: LoadedSample) -> None:
        self._tally["samples"] += 1
        self._tracker.add(loaded)
        self.measured = [self._add_payload(frame) for frame in loaded.frames]
        titles, models = set(), set()
        for frame in loaded.frames:
            place = ("sensors", frame.datum.sensor)
            add(branch(self._tally, *place), {"datums": 1, "labelled": {found.name: 1 for found in frame.labels}})
            for labels in frame.labels:
                titles.add(labels.name)
                if labels.kind.key == BOXES_3D:
                    models.add(labels.model)
                for where in [place] if labels.kind.key == BOXES_3D else [place, _WHOLE]:
                    self._add_labels(where, labels)
        add(branch(self._tally, *_WHOLE, "labelled"), dict.fromkeys(titles, 1))
        for model in models:
            self._add_boxes(loaded, model)

    def finish(self) -> ScenePart:
        for (place, title, name), values in self._values.items():
            add(branch(self._tally, *place, "histograms", title, name), binned(name, values))
        ref, tally, tracks = self._scene.ref, self._tally, self._tracker.tracks
        if ref.choice.is_part:
            return ScenePart(f"{ref.name} ({', '.join(ref.splits)})", tally, tracks, divided=ref.name)
        return ScenePart(ref.name, tally, tracks)

    def _add_payload(self, frame: Frame) -> Channels | None:
        """The moments of each channel: R, G and B on the 0..255 scale for an image, and none for a file datum."""
        datum, payload, channels, counts = frame.datum, frame.payload, Channels(), {"size": 0}
        if payload is None:
            return None
        with self._scene.guard(datum.type, datum.sample, datum.sensor):
            if isinstance(payload, Cloud):
                channels = {name: Moments.of(values) for name, values in payload.channels.items()}
                counts = {"size": payload.points, "non_finite": sum(payload.points - m.n for m in channels.values())}
            elif isinstance(payload, ImageFile):
                channels = measure_pixels(pixels := payload.rgb())
                counts = {"size": channels["R"].n}
                if self._watch_pixels:
                    self._watch_pixels(datum, np.ascontiguousarray(pixels))
            moments = {name: found._asdict() for name, found in channels.items()}
            section = branch(self._tally, "sensors", datum.sensor, SECTIONS[datum.type])
            add(section, {"count": 1, **counts, "channels": moments})
            return channels
        return None

    def _classes(self, place: _Place, kind: Kind, model: str, ontology: Ontology) -> Tally:
        """Where a kind's classes are counted. Every class of the ontology is there, if only with a zero."""
        title, own = label_name(model, kind.key), f"class_{kind.unit}" if kind.numbering == "semantic" else "classes"
        counts = branch(self._tally, *place, "autolabels" if model else own, title)
        if (place, title) not in self._listed:
            self._listed.add((place, title))
            add(counts, {ontology.label(raw): 0 for raw in ontology.classes})
        return counts

    def _add_labels(self, place: _Place, labels: Labels) -> None:
        kind, label = labels.kind, labels.ontology.label
        if kind.numbering == "none":
            return
        counts = self._classes(place, kind, labels.model, labels.ontology)
        is_semantic = labels.dense and kind.numbering == "semantic"
        sizes = labels.dense.class_sizes if labels.dense and is_semantic else Counter(labels.class_ids)
        for raw, number in sizes.items():
            name = "void" if is_semantic and raw == VOID and raw not in labels.ontology.classes else label(raw)
            counts[name] = counts.get(name, 0) + number
        if not is_semantic:
            for name, values in measures(labels).items():
                self._values[place, labels.name, name].extend(values)

    def _add_boxes(self, loaded: LoadedSample, model: str) -> None:
        frames = loaded.frames
        labels = next(found for frame in frames if (found := frame.find(BOXES_3D, model)))
        distinct = [(frame, file.boxes.take(flags)) for frame, file, flags in counted_boxes(frames, model)]
        boxes = Boxes.joined([part for _, part in distinct])
        self._add_labels(_WHOLE, replace(labels, objects=boxes))
        if not model:
            for frame, part in distinct:
                if part:
                    self._add_centres(loaded.sample, frame.datum, part.centres)
            by_class = grouped((labels.ontology.label(raw), position) for position, raw in enumerate(boxes.class_ids))
            for name, positions in by_class.items():
                sides = zip(SIZES, boxes.sizes[positions].T, strict=True)
                moments = {axis: Moments.of(values)._asdict() for axis, values in sides}
                add(branch(self._tally, *_WHOLE, "box_sizes", name), moments)

    @np.errstate(all="ignore")
    def _add_centres(self, sample: Sample, datum: Datum, centres: np.ndarray) -> None:
        """Counts boxes in the view from above. `centres` are N x 3, in the datum's frame."""
        if pose := sample.upright_from_sensor(datum, self._scene.calibration(sample.calibration_key)):
            add(branch(self._tally, *_WHOLE, "birds_eye"), birds_eye(pose.apply(centres)[:, :2].tolist()))


def measure(span: Span) -> ScenePart:
    measurer = Measurer(span)
    for loaded in read_samples(span.scene, span.chosen, span.selection):
        measurer.add(loaded)
    return measurer.finish()


def track_lengths(tracks: Iterable[Track]) -> Tally:
    """The number of samples of each instance, by annotation key."""
    lengths: Tally = {}
    for track in tracks:
        branch(lengths, track.annotation)[str(track.instance_id)] = track.count
    return lengths


def tally_tracks(lengths: Tally) -> Tally:
    """What the `track_lengths` of a whole scene add to its tally."""
    histograms = {key: {"track_length": binned("track_length", [*counts.values()])} for key, counts in lengths.items()}
    return {"whole": {"tracks": {key: len(counts) for key, counts in lengths.items()}, "histograms": histograms}}


def with_parts_joined(tally: Tally) -> Tally:
    """Counts each divided scene, and each of its tracks, once, however many of its parts a tally holds."""
    divided = tally.get("divided", {})
    return merge([tally, {"scenes": len(divided)}, *map(tally_tracks, divided.values())])


Json = dict[str, Any]

_CHANNEL_ORDER = {
    "images": list(RGB),
    "point_clouds": list(enum_numbers("dgp.proto.PointCloud.ChannelType")),
    "radar_point_clouds": list(enum_numbers("dgp.proto.RadarPointCloud.ChannelType")),
}


def _in_order(tally: Tally) -> Tally:
    return {key: _in_order(value) if type(value) is dict else value for key, value in sorted(tally.items())}


def _payloads(section: str, tally: Tally) -> Json:
    if section == "files":
        return {"count": tally.get("count", 0)}
    order = _CHANNEL_ORDER[section]
    names = sorted(
        tally.get("channels", {}), key=lambda name: (order.index(name) if name in order else len(order), name)
    )
    moments = [Moments(**tally["channels"][name]) for name in names]
    if section == "images":
        sizes = {"pixels": tally.get("size", 0)}
    else:
        sizes = {"points": tally.get("size", 0), "non_finite_values": tally.get("non_finite", 0), "channels": names}
    return {
        "count": tally.get("count", 0),
        **sizes,
        "mean": [m.mean for m in moments],
        "stddev": [m.stddev for m in moments],
    }


def _labels(tally: Tally, total: int) -> Json:
    optional = {key: tally[key] for key in ("class_pixels", "class_points", "autolabels", "tracks") if key in tally}
    return {
        "classes": tally.get("classes", {}),
        **optional,
        "coverage": {
            key: {"labelled": n, "total": total, "share": n / total} for key, n in tally.get("labelled", {}).items()
        },
        "histograms": {
            key: {name: histogram(name, counts) for name, counts in measures.items()}
            for key, measures in tally.get("histograms", {}).items()
        },
    }


def _pooled(tally: Tally, section: str) -> Json:
    return _payloads(section, merge(sensor.get(section, {}) for sensor in tally.get("sensors", {}).values()))


def summarize(tally: Tally) -> Json:
    """The statistics of a scene, a split or a dataset."""
    tally = _in_order(with_parts_joined(tally))
    whole = tally.get("whole", {})
    sizes = {name: [Moments(**axes[axis]) for axis in SIZES] for name, axes in whole.get("box_sizes", {}).items()}
    return {
        "scenes": tally.get("scenes", 0),
        "samples": tally.get("samples", 0),
        **{section: _pooled(tally, section) for section in SECTIONS.values()},
        **_labels(whole, tally.get("samples", 0)),
        "box_sizes": {
            name: {"count": axes[0].n, "mean": [m.mean for m in axes], "stddev": [m.stddev for m in axes]}
            for name, axes in sizes.items()
        },
        "sensors": {
            name: {
                "datums": sensor["datums"],
                **{section: _payloads(section, sensor[section]) for section in SECTIONS.values() if section in sensor},
                **_labels(sensor, sensor["datums"]),
            }
            for name, sensor in tally.get("sensors", {}).items()
        },
    }


def by_split(tally: Tally, splits: tuple[str, ...]) -> Tally:
    """Files the tally of some scenes under `all`, once, and under each of their splits."""
    return {"all": tally, "splits": dict.fromkeys(splits, tally)}


def statistics(total: Tally) -> Json:
    """`statistics.json`, from merged tallies of `by_split`."""
    splits = {name: summarize(tally) for name, tally in sorted(total.get("splits", {}).items())}
    document = {"format_version": FORMAT_VERSION, "all": summarize(total.get("all", {})), "splits": splits}
    if skipped := total.get("skipped"):
        document["skipped"] = {"items": sum(skipped.values()), "by_role": dict(sorted(skipped.items()))}
    return document


def dgp_statistics(tally: Tally) -> Json:
    """`dgp.proto.DatasetStatistics` as proto JSON, fit to be put in a scene or in a dataset's metadata."""
    message = {}
    for field, section in ("image_statistics", "images"), ("pointcloud_statistics", "point_clouds"):
        pooled = _pooled(tally, section)
        if pooled["count"]:
            floats = {key: ["NaN" if value is None else value for value in pooled[key]] for key in ("mean", "stddev")}
            message[field] = {"count": str(pooled["count"]), **floats}
    return message


class Summary(Mergeable):
    """Whole scenes: their tally by split, and each one's `DatasetStatistics`."""

    total: Tally = {}
    scenes: dict[str, Json] = {}
    tallies = ("total",)

    @classmethod
    def of(cls, parts: Iterable[ScenePart], splits: tuple[str, ...]) -> Self:
        total, scenes = {}, {}
        for name, found in grouped((part.scene, part) for part in parts).items():
            lengths = track_lengths(merge_tracks([part.tracks for part in found]))
            tally = merge(part.tally for part in found)
            if divided := found[0].divided:  # The scene and its tracks are counted by `with_parts_joined`.
                tally |= {"scenes": 0, "divided": {divided: lengths}}
            else:
                add(tally, tally_tracks(lengths))
            scenes[name] = dgp_statistics(tally)
            add(total, tally)
        return cls(by_split(total, splits), scenes)

    @classmethod
    def of_skipped(cls, problems: Iterable[Problem]) -> Self:
        """What `--on-error skip` left out of the figures."""
        return cls({"skipped": dict(Counter(problem.role for problem in problems))})


class StatsWork(SceneWork[list[ScenePart], Summary]):
    def spec(self) -> OutputSpec:
        return OutputSpec(job="stats")

    def do(self, unit: SceneUnit, space: Workspace) -> list[ScenePart]:
        return [measure(span) for span in open_scenes(unit, space)]

    def join(self, unit: SceneUnit, parts: list[list[ScenePart]], space: Workspace) -> Summary:
        return Summary.of((scene for part in parts for scene in part), unit.splits)


def write_statistics(summary: Summary, page: bytes, run: Run) -> PendingCommit:
    """Stages the job's documents."""
    document = statistics(summary.total)
    documents = {
        "statistics.json": pretty_json(document),
        "dgp_dataset_statistics.json": pretty_json(dgp_statistics(summary.total.get("all", {}))),
        "dgp_scene_statistics.json": pretty_json(dict(sorted(summary.scenes.items()))),
        PAGE: page,
    }
    return PendingCommit.staging(documents, _headlines(document["all"]), run)


def _headlines(whole: Json) -> list[str]:
    lines = []
    if (images := whole["images"])["count"]:
        mean, stddev = (", ".join(f"{value:.2f}" for value in images[key]) for key in ("mean", "stddev"))
        lines.append(f"{count(images['count'], 'image')}: RGB mean {mean}; stddev {stddev}")
    if (clouds := whole["point_clouds"])["count"]:
        lines.append(f"{count(clouds['count'], 'point cloud')}: {count(clouds['points'], 'point')}")
    for key in ("bounding_box_2d", "bounding_box_3d"):
        if counts := (+Counter(whole["classes"].get(key, {}))).most_common():
            commonest = ", ".join(f"{number:,} {name}" for name, number in counts[:5])
            lines.append(f"{key}: {commonest}{', ...' if counts[5:] else ''}")
    return lines
