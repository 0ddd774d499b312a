"""Lists the scenes of a dataset in nuScenes' format, finds the split of each, and fingerprints its files."""

import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...dgp.selection import require_known
from ...errors import DataError
from ...problems import Report
from ...schema.records import load_json
from ...storage import urls
from ...storage.fingerprints import Fingerprint, Lookup
from ...work.run import Options, Run
from ...work.units import digest
from ..outline import SceneOutline, SourceFiles
from ..source import ForeignScene, ForeignSource, split_named
from . import rows
from .grouped import Grouping, load_paths, load_scene, stamp_of, stored_keys
from .scene import JoinedScene
from .tables import DESCRIPTIVE, Tables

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

_NOT_READ = {"object_ann": "2D boxes and masks", "surface_ann": "2D surfaces", "panoptic": "panoptic labels"}


def _names(ranges: str) -> list[str]:
    ends = (text.split("-") for text in ranges.split())
    return [f"scene-{number:04d}" for pair in ends for number in range(int(pair[0]), int(pair[-1]) + 1)]


_SPLITS = {name: split for split, ranges in _NUMBERS.items() for name in _names(ranges)}


def official_split(scene: str, version: str) -> str:
    """For a scene of nuScenes itself. `version` is the name of the tables' folder."""
    return "train" if "mini" in version.lower() and scene in _IN_MINI_TRAIN else _SPLITS.get(scene, "train")


def _custom_splits(tables: Tables) -> tuple[dict[str, str], list[str]]:
    """From the devkit's splits.json: each scene's split by its name, and the names of the lists that are not used.

    A list such as `mini_val` stands for val only if none is called plain `val`.
    """
    if not tables.has(SPLITS_FILE):
        return {}, []
    lists = load_json(tables.read(SPLITS_FILE), tables.url(SPLITS_FILE), dict[str, list[str]])
    plain = {name.lower() for name in lists}
    used = {
        name: split for name in lists if (split := split_named(name)) and (name.lower() == split or split not in plain)
    }
    first_list: dict[str, str] = {}
    for name, split in used.items():
        for scene in lists[name]:
            if used[other := first_list.setdefault(scene, name)] != split:
                reason = f"lists {scene} under both {other} and {name}; a scene can be in only one split"
                raise DataError(reason, tables.url(SPLITS_FILE), "structure")
    return {scene: used[name] for scene, name in first_list.items()}, sorted(lists.keys() - used.keys())


class NuScenesSource(ForeignSource, kw_only=True):
    """`tables` is their folder. The paths in them start at the folder above it."""

    title = "nuScenes"
    looked_for = "nuScenes' tables (such as v1.0-mini/sample.json, or annotation/sample.json for T4)"
    marks = ("sample.json", "sample_data.json")
    options = ("--version", "--sweeps", "--point-format")

    tables: str
    sweeps: bool = False

    @property
    def _tables(self) -> Tables:
        return Tables(urls.parent(self.tables), urls.name(self.tables), self.allow_roots)

    def find(self) -> list[ForeignScene]:
        tables = self._tables
        tables.require_all()
        sensors = tuple(sorted({row.channel for row in tables.load(rows.Sensor) if not row.is_unsupported}))
        require_known("sensor", self.selection.sensors, sensors)
        listed, (custom, unused_lists) = _distinct_scenes(tables), _custom_splits(tables)
        # Other datasets name their scenes as nuScenes does, so only the log shows that the official lists apply.
        own_logs = {log.token for log in tables.stream(rows.Log) if _OFFICIAL_LOG.fullmatch(log.logfile or "")}
        scenes = []
        for row in listed:
            is_official = row.log_token in own_logs and re.fullmatch("scene-[0-9]{4}", row.name)
            usual = official_split(row.name, tables.folder) if is_official else split_named(tables.folder)
            scenes.append(ForeignScene(row.name, custom.get(row.name, usual), tables.root, row.token, sensors=sensors))
        left_out = [*self._left_out(), *(f"the list {name} of splits.json" for name in unused_lists)]
        binding = {"--version": urls.relative(self.tables, self.location), "--sweeps": self.sweeps or None}
        return self._chosen(scenes, left_out, **binding)

    def _left_out(self) -> list[str]:
        sweeps = "the sweeps of cameras and radars" if self.sweeps else "sweeps (--sweeps adds the lidar's)"
        tables = [f"{what} ({name}.json)" for name, what in _NOT_READ.items() if self._tables.has(name)]
        boxes = [] if self._tables.has_box_tables else ["boxes, as there is no sample_annotation.json"]
        absent = [
            f"each {t.table}, as there is no {t.table}.json" for t in DESCRIPTIVE if not self._tables.has(t.table)
        ]
        sensors = [f"the {row.modality} {row.channel}" for row in self._tables.load(rows.Sensor) if row.is_unsupported]
        return ["maps", sweeps, *tables, *boxes, *absent, *sensors]

    def settings(self) -> Options:
        return {**super().settings(), "sweeps": self.sweeps, "point_format": self.point_format}

    def grouping(self) -> Grouping:
        stamp = stamp_of(self._tables, self.selection, self.sweeps)
        return Grouping(self._tables, self.selection, self.sweeps, stamp, tuple(scene.key for scene in self.find()))

    def is_quick_to_list(self, run: Run) -> bool:
        return not self.grouping().passes_to_make(run)

    def with_listings(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        """A scene's `key` becomes the hash of its rows. A dry run stores nothing in OUT, so it may group them aside."""
        keys = stored_keys(stamp_of(self._tables, self.selection, self.sweeps), out)
        if all(scene.key in keys for scene in refs):
            return self._fingerprinted(refs, keys, out)
        with tempfile.TemporaryDirectory() as aside:
            return self._fingerprinted(refs, self.grouping().make(Run(out=aside)), aside)

    def _fingerprinted(self, refs: Sequence[ForeignScene], keys: Mapping[str, str], out: str) -> list[ForeignScene]:
        lookup, files, scenes = Lookup(), SourceFiles(self._tables.root, self.allow_roots), []
        for scene in refs:
            named = files.urls(load_paths(key := keys[scene.key], out))
            entries = lookup.entries(named)
            fingerprint = Fingerprint.of(zip(named, entries, strict=True), also=digest([key, self.tables]))
            size = sum(entry.size for entry in entries if entry)
            scenes.append(replace(scene, key=key, fingerprint=fingerprint, size=size))
        return scenes

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        return JoinedScene(load_scene(scene.key, out), self._tables, self, files, report)


def _distinct_scenes(tables: Tables) -> list[rows.Scene]:
    scenes, url = tables.load(rows.Scene), tables.url(rows.Scene.table)
    if not scenes:
        raise DataError("lists no scene", url, "empty")
    for what, values in ("name", [row.name for row in scenes]), ("token", [row.token for row in scenes]):
        value, uses = Counter(values).most_common(1)[0]
        if uses > 1:
            raise DataError(f"has {uses} scenes with the {what} {value!r}", url, "structure")
    return scenes
