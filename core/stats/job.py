"""The work of `stats`, and the documents that it makes: `statistics.json`, and DGP's own `DatasetStatistics`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import msgspec

from ..dgp.label_columns import Track, Tracker, merge_tracks
from ..dgp.scan import Consumer, SceneUnit, SceneWork, Span, open_scenes, scan
from ..model.sample import LoadedSample
from ..problems import Problem
from ..schema import enum_numbers
from ..work.manifest import FORMAT_VERSION, pretty_json
from ..work.pending_commit import PendingCommit, count
from ..work.run import OutputSpec, Run
from ..work.staging import stage_bytes
from ..work.workspace import Workspace
from .collect import SECTIONS, Collector, PixelWatcher, tally_tracks, track_lengths, with_parts_joined
from .tally import RGB, SIZES, Channels, Moments, Tally, add, grouped, histogram, merge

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


class ScenePart(msgspec.Struct, omit_defaults=True):
    """What a range of a scene's samples gave. Where a list divides a scene between splits, `divided` is its name."""

    scene: str
    tally: Tally
    tracks: list[Track]
    divided: str = ""


class Summary(msgspec.Struct):
    """Whole scenes: their tally by split, and each one's `DatasetStatistics`."""

    total: Tally = {}
    scenes: dict[str, Json] = {}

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

    def merge(self, others: Iterable["Summary"]) -> Self:
        for other in others:
            add(self.total, other.total)
            self.scenes.update(other.scenes)
        return self


class Measurer(Consumer[ScenePart]):
    """`measured` has the moments of each frame of the last sample."""

    def __init__(self, span: Span, watch_pixels: PixelWatcher | None = None) -> None:
        super().__init__(span)
        self._collector = Collector(span.scene, span.selection, span.is_first, watch_pixels)
        self._tracker = Tracker()
        self.measured: list[Channels | None] = []

    def add(self, loaded: LoadedSample) -> None:
        self.measured = self._collector.add(loaded)
        self._tracker.add(loaded)

    def finish(self) -> ScenePart:
        ref = self.span.scene.ref
        tally, tracks = self._collector.finish(), self._tracker.tracks
        if ref.choice.is_part:
            return ScenePart(f"{ref.name} ({', '.join(ref.splits)})", tally, tracks, divided=ref.name)
        return ScenePart(ref.name, tally, tracks)


class StatsWork(SceneWork[list[ScenePart], Summary]):
    part_type = list[ScenePart]
    result_type = Summary

    def spec(self) -> OutputSpec:
        return OutputSpec(job="stats")

    def do(self, unit: SceneUnit, space: Workspace) -> list[ScenePart]:
        return [scan(Measurer(span)) for span in open_scenes(unit, space)]

    def join(self, unit: SceneUnit, parts: list[list[ScenePart]], space: Workspace) -> Summary:
        return Summary.of((scene for part in parts for scene in part), unit.splits)


def write_statistics(summary: Summary, run: Run) -> PendingCommit:
    """Stages the job's documents."""
    document = statistics(summary.total)
    documents = {
        "statistics.json": document,
        "dgp_dataset_statistics.json": dgp_statistics(summary.total.get("all", {})),
        "dgp_scene_statistics.json": dict(sorted(summary.scenes.items())),
    }
    files = [stage_bytes(run, path, pretty_json(value)) for path, value in documents.items()]
    return PendingCommit(files=files, summary=_headlines(document["all"]))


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
