"""The job `stats`."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import msgspec

from ..dgp.job import SceneJob, open_scenes
from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..dgp.tracks import Track, Tracker, merge_tracks
from ..problems import Problem
from ..work.job import Unit
from ..work.ledger import Ledger, count
from ..work.manifest import pretty_json
from ..work.run import Run
from ..work.staging import stage_bytes
from ..work.workspace import Workspace
from .collect import Collector, tally_tracks
from .document import Json, by_split, dgp_statistics, statistics
from .tally import Tally, add, merge


class ScenePart(msgspec.Struct):
    """What a range of a scene's samples gave."""

    scene: str
    tally: Tally
    tracks: list[Track]


class Summary(msgspec.Struct):
    """Whole scenes: their tally by split, and each one's `DatasetStatistics`."""

    total: Tally = {}
    scenes: dict[str, Json] = {}

    @classmethod
    def of(cls, parts: Iterable[ScenePart], splits: tuple[str, ...]) -> Self:
        by_scene: dict[str, list[ScenePart]] = {}
        for part in parts:
            by_scene.setdefault(part.scene, []).append(part)
        total, scenes = {}, {}
        for name, found in by_scene.items():
            tracks = merge_tracks(track for part in found for track in part.tracks)
            tally = merge([*(part.tally for part in found), tally_tracks(tracks)])
            scenes[name] = dgp_statistics(tally)
            add(total, tally)
        return cls(by_split(total, splits), scenes)

    @classmethod
    def of_skipped(cls, problems: Iterable[Problem]) -> Self:
        """What `--on-error skip` left out of the figures."""
        return cls({"skipped": dict(Counter(problem.role for problem in problems))})

    def absorb(self, others: Iterable["Summary"]) -> Self:
        for other in others:
            add(self.total, other.total)
            self.scenes.update(other.scenes)
        return self


def measure_scene(scene: Scene, positions: range, selection: Selection, first: bool = True) -> ScenePart:
    collector, tracker = Collector(scene, selection, first), Tracker()
    for loaded in read_samples(scene, positions, selection):
        collector.add(loaded)
        tracker.add(loaded)
    return ScenePart(scene.ref.name, collector.finish(), tracker.tracks)


class StatsJob(SceneJob, kw_only=True):
    """Pixel and point moments, class counts, coverage and histograms."""

    name: ClassVar[str] = "stats"
    Part: ClassVar[Any] = list[ScenePart]
    Result: ClassVar[Any] = Summary

    def work(self, unit: Unit, space: Workspace) -> list[ScenePart]:
        return [
            measure_scene(scene, positions, self.selection, unit.piece == 0)
            for scene, positions in open_scenes(unit, space)
        ]

    def join(self, unit: Unit, parts: list[list[ScenePart]], space: Workspace) -> Summary:
        return Summary.of((scene for part in parts for scene in part), unit.splits)


def write_statistics(summary: Summary, run: Run) -> Ledger:
    """Stages the job's documents."""
    document = statistics(summary.total)
    documents = {
        "statistics.json": document,
        "dgp_dataset_statistics.json": dgp_statistics(summary.total.get("all", {})),
        "dgp_scene_statistics.json": dict(sorted(summary.scenes.items())),
    }
    files = [stage_bytes(run, path, pretty_json(value)) for path, value in documents.items()]
    return Ledger(files=files, summary=_headlines(document["all"]))


def _headlines(whole: Json) -> list[str]:
    lines = []
    if (images := whole["images"])["count"]:
        mean, stddev = (", ".join(f"{value:.2f}" for value in images[key]) for key in ("mean", "stddev"))
        lines.append(f"{count(images['count'], 'image')}: RGB mean {mean}; stddev {stddev}")
    if (clouds := whole["point_clouds"])["count"]:
        lines.append(f"{count(clouds['count'], 'point cloud')}: {count(clouds['points'], 'point')}")
    for key in ("bounding_box_2d", "bounding_box_3d"):
        if counts := sorted(
            (item for item in whole["classes"].get(key, {}).items() if item[1]), key=lambda item: -item[1]
        ):
            lines.append(
                f"{key}: "
                + ", ".join(f"{number:,} {name}" for name, number in counts[:5])
                + (", ..." if counts[5:] else "")
            )
    return lines
