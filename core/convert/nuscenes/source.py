"""Lists the scenes of a dataset in nuScenes' format, finds the split of each, and fingerprints its files."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...dgp.clouds import PointFormat
from ...dgp.selection import require_known
from ...errors import DataError
from ...problems import Report
from ...schema.records import load_json
from ...storage import urls
from ...storage.files import Files
from ...storage.fingerprints import Fingerprint, Lookup
from ...work.run import Options, Run
from ...work.units import digest
from ..outline import SceneOutline, SourceFiles
from ..source import DEFAULT_SPLIT, ForeignScene, ForeignSource, split_named
from . import rows
from .grouped import Grouping, load_scene
from .scene import outline_scene
from .tables import DESCRIPTIVE, Tables, Wanted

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

MARKS = ("sample.json", "sample_data.json")

_NOT_READ = {"object_ann": "2D boxes and masks", "surface_ann": "2D surfaces", "panoptic": "panoptic labels"}


def _names(ranges: str) -> list[str]:
    ends = (text.split("-") for text in ranges.split())
    return [f"scene-{number:04d}" for pair in ends for number in range(int(pair[0]), int(pair[-1]) + 1)]


_SPLITS = {name: split for split, ranges in _NUMBERS.items() for name in _names(ranges)}


def official_split(scene: str, version: str) -> str:
    """For a scene of nuScenes itself. `version` is the name of the tables' folder."""
    return "train" if "mini" in version.lower() and scene in _IN_MINI_TRAIN else _SPLITS.get(scene, "train")


def scene_splits(scenes: Sequence[rows.Scene], tables: Tables) -> dict[str, str | None]:
    """By scene name: from splits.json, or else the official lists, or else the name of the tables' folder.

    Other datasets name their scenes as nuScenes does, so only a scene's log shows that the official lists are for it.
    """
    listed = _listed_splits(tables)
    own_logs = {log.token for log in tables.stream(rows.Log) if _OFFICIAL_LOG.fullmatch(log.logfile or "")}

    def usual(scene: rows.Scene) -> str | None:
        if scene.log_token in own_logs and re.fullmatch("scene-[0-9]{4}", scene.name):
            return official_split(scene.name, tables.folder)
        return split_named(tables.folder)

    return {scene.name: listed.get(scene.name) or usual(scene) for scene in scenes}


def unused_lists(tables: Tables) -> list[str]:
    """The names in splits.json that give no scene its split."""
    lists = _read_lists(tables)
    return sorted(lists.keys() - _used(lists).keys())


def _read_lists(tables: Tables) -> dict[str, list[str]]:
    """The devkit's file of custom splits: the names of scenes, by the name of a split."""
    if not tables.has(SPLITS_FILE):
        return {}
    return load_json(tables.read(SPLITS_FILE), tables.url(SPLITS_FILE), dict[str, list[str]])


def _used(names: Iterable[str]) -> dict[str, str]:
    """The split that each list stands for. A list such as `mini_val` counts only if none is called plain `val`."""
    splits = {name: split for name in names if (split := split_named(name))}
    plain = {split for name, split in splits.items() if name.lower() == split}
    return {name: split for name, split in splits.items() if name.lower() == split or split not in plain}


def _listed_splits(tables: Tables) -> dict[str, str]:
    lists, first_list = _read_lists(tables), {}
    used = _used(lists)
    for name, split in used.items():
        for scene in lists[name]:
            if used[other := first_list.setdefault(scene, name)] != split:
                reason = f"lists {scene} under both {other} and {name}; a scene can be in only one split"
                raise DataError(reason, tables.url(SPLITS_FILE), "structure")
    return {scene: used[name] for scene, name in first_list.items()}


class NuScenesSource(ForeignSource, kw_only=True):
    """`tables` is their folder. The paths in them start at the folder above it."""

    title = "nuScenes"

    tables: str
    sweeps: bool = False
    point_format: PointFormat | None = None

    @property
    def _tables(self) -> Tables:
        return Tables(urls.parent(self.tables), urls.name(self.tables), self.allow_roots)

    def find(self) -> list[ForeignScene]:
        tables = self._tables
        tables.require_all()
        sensors = tuple(sorted({row.channel for row in tables.load(rows.Sensor) if not row.is_unsupported}))
        require_known("sensor", self.selection.sensors, sensors)
        binding = {"--version": urls.relative(self.tables, self.location), "--sweeps": self.sweeps or None}
        listed = _distinct_scenes(tables)
        splits = scene_splits(listed, tables)
        origin = self._origin(binding, self._left_out(), splits)
        scenes = [
            ForeignScene(row.name, splits[row.name] or DEFAULT_SPLIT, origin, tables.root, row.token, sensors=sensors)
            for row in listed
        ]
        return self._chosen(scenes)

    def _left_out(self) -> list[str]:
        sweeps = "the sweeps of cameras and radars" if self.sweeps else "sweeps (--sweeps adds the lidar's)"
        tables = [f"{what} ({name}.json)" for name, what in _NOT_READ.items() if self._tables.has(name)]
        boxes = [] if self._tables.has_box_tables else ["boxes, as there is no sample_annotation.json"]
        absent = [
            f"each {t.table}, as there is no {t.table}.json" for t in DESCRIPTIVE if not self._tables.has(t.table)
        ]
        sensors = [f"the {row.modality} {row.channel}" for row in self._tables.load(rows.Sensor) if row.is_unsupported]
        lists = [f"the list {name} of splits.json" for name in unused_lists(self._tables)]
        return ["maps", sweeps, *tables, *boxes, *absent, *sensors, *lists]

    def settings(self) -> Options:
        return {**super().settings(), "sweeps": self.sweeps, "point_format": self.point_format}

    def grouping(self) -> Grouping:
        return Grouping.of(self._tables, Wanted(tuple(scene.key for scene in self.find()), self.selection, self.sweeps))

    def is_quick_to_list(self, run: Run) -> bool:
        return not self.grouping().passes_to_make(run)

    def with_listings(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        """A scene's `key` becomes the hash of its rows."""
        lookup, files = Lookup(), SourceFiles(self._tables.root, self.allow_roots, Files())
        listed_scenes = []
        grouped = self.grouping().scenes([scene.key for scene in refs], out)
        for scene, (key, scene_rows) in zip(refs, grouped, strict=True):
            named = files.urls(scene_rows.paths())
            entries = lookup.entries(named)
            fingerprint = Fingerprint.of(zip(named, entries, strict=True), also=digest([key, self.tables]))
            size = sum(entry.size for entry in entries if entry)
            listed_scenes.append(replace(scene, key=key, fingerprint=fingerprint, size=size))
        return listed_scenes

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        return outline_scene(load_scene(scene.key, out), self._tables, self.point_format, report)


def _distinct_scenes(tables: Tables) -> list[rows.Scene]:
    scenes, url = tables.load(rows.Scene), tables.url(rows.Scene.table)
    if not scenes:
        raise DataError("lists no scene", url, "empty")
    for what, values in ("name", [row.name for row in scenes]), ("token", [row.token for row in scenes]):
        value, uses = Counter(values).most_common(1)[0]
        if uses > 1:
            raise DataError(f"has {uses} scenes with the {what} {value!r}", url, "structure")
    return scenes
