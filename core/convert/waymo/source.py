"""Finds the segments of a Waymo Perception download, in either version, and opens them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from ... import storage
from ...errors import DataError, UsageError
from ...problems import Guard, Report
from ...storage import Entry, urls
from ...storage.backend import Listing
from ...storage.fingerprints import Fingerprint
from ...waymo.messages import id_in, is_waymo_id, text
from ...work.pending_commit import count
from ..outline import SceneOutline, SourceFiles
from ..source import ForeignScene, ForeignSource, split_named
from .scene import SENSORS, SegmentScene
from .segments import COMPONENTS, ComponentSegment, RecordSegment, read_frames

RECORDS = ".tfrecord"

_DEEPEST = 4  # One level more than formats are looked for, since domain_adaptation/training/ holds unlabeled/.
_LEFT_OUT = (
    "camera segmentation",
    "projected boxes and points",
    "the timing of rolling shutters",
    "accelerations",
    "maps and the outlines of no-label zones",
)


def _with_suffix(listing: Listing, suffix: str) -> list[Entry]:
    return [file for file in listing.files if urls.suffix(file.path) == suffix and not file.path.startswith(".")]


def _segment(name: str, folder: str, files: list[Entry]) -> ForeignScene:
    """The paths of its `files` are from `folder`. Their listing had their versions, so no other is needed."""
    split = split_named(urls.name(urls.parent(folder) if urls.name(folder) == "unlabeled" else folder))
    key, size = "\n".join(file.path for file in files), sum(file.size for file in files)
    fingerprint = Fingerprint.of((urls.join(folder, file.path), file) for file in files)
    return ForeignScene(name, split, folder, key, fingerprint, size, SENSORS)


def _lacking(segment: ForeignScene) -> str:
    """The components of v2 that were not downloaded."""
    there = {path.rpartition("/")[0] for path in segment.key.split("\n")}
    return "" if there == {""} else ", ".join(name for name in COMPONENTS if name not in there)


def _find(folder: str, depth: int = 0) -> Iterator[ForeignScene]:
    listing = storage.children(folder)
    yield from (_record_file(folder, file) for file in _with_suffix(listing, RECORDS))
    segments: defaultdict[str, list[Entry]] = defaultdict(list)
    for name in sorted(listing.folders):
        if name in COMPONENTS:
            for file in _with_suffix(storage.children(urls.join(folder, name)), ".parquet"):
                segments[file.path.rpartition(".")[0]].append(file._replace(path=f"{name}/{file.path}"))
        elif depth < _DEEPEST and not name.startswith("."):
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
    """`location` is a folder, or one file of v1. A scene's `key` lists the paths of its files, one a line."""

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
                places = " and as ".join(urls.join(scene.root, scene.key.split("\n")[0]) for scene in (first, second))
                raise UsageError(
                    f"the segment {first.name} is there twice, as {places}; give a SOURCE with one of them"
                )
        return scenes

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        guard = Guard(report, scene.name, "scene")
        if urls.suffix(scene.key) == RECORDS:
            segment = RecordSegment(scene.key, files, guard)
        else:
            segment = ComponentSegment(scene.name, scene.key.split("\n"), files, guard)
        return SegmentScene(scene.name, segment, files, self.selection, report)
