"""Lists and fingerprints the scenes of a dataset in nuScenes' format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...dgp.selection import require_known
from ...errors import DataError
from ...problems import Report
from ...storage import urls
from ...storage.files import Files
from ...storage.fingerprints import Fingerprint, Lookup
from ...work.spec import Options
from ...work.units import digest
from ..clouds import PointFormat
from ..folder import SourceFiles
from ..outline import SceneOutline
from ..source import DEFAULT_SPLIT, ForeignScene, ForeignSource
from . import rows
from .grouped import Grouping, load_scene
from .scene import outline_scene
from .splits import scene_splits, unused_lists
from .tables import DESCRIPTIVE, Tables, Wanted

MARKS = ("sample.json", "sample_data.json")

_NOT_READ = {"object_ann": "2D boxes and masks", "surface_ann": "2D surfaces", "panoptic": "panoptic labels"}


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

    def survey(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        """A scene's `key` becomes the hash of its rows."""
        lookup, files = Lookup(), SourceFiles(self._tables.root, self.allow_roots, Files())
        surveyed = []
        grouped = self.grouping().scenes([scene.key for scene in refs], out)
        for scene, (key, scene_rows) in zip(refs, grouped, strict=True):
            named = files.urls(scene_rows.paths())
            entries = lookup.entries(named)
            fingerprint = Fingerprint.of(zip(named, entries, strict=True), also=digest([key, self.tables]))
            size = sum(entry.size for entry in entries if entry)
            surveyed.append(replace(scene, key=key, fingerprint=fingerprint, size=size))
        return surveyed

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
