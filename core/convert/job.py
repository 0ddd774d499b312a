"""The `convert` job.

It tells a folder's format from what is in it, and writes the folder's scenes as a DGP dataset.
"""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import replace

from .. import storage
from ..dgp.clouds import PointFormat
from ..dgp.lists import in_order
from ..dgp.selection import Selection
from ..dgp.writer.sample import encode_sample
from ..dgp.writer.scene import DatasetInfo, ListedScene, encode_scene
from ..errors import UsageError
from ..merging import Mergeable
from ..problems import Guard, Problem
from ..publish.staging import scene_folder, stage_dataset
from ..storage import urls
from ..storage.backend import Listing
from ..work.job import Script, Work
from ..work.pending_commit import PendingCommit, count, examples
from ..work.run import OutputSpec, Run, Unit
from ..work.workspace import Workspace
from . import av2
from .kitti import KittiSource
from .nuscenes.source import NuScenesSource
from .outline import SceneOutline, SourceFiles
from .reader import ReaderSource
from .source import ForeignScene, ForeignSource, subfolders
from .waymo.source import RECORDS, WaymoSource

Format = Literal["nuscenes", "av2", "kitti", "waymo"]

_DEEPEST = 3
_SENSOR_FILES = {"image": "images", "point_cloud": "point clouds", "radar_point_cloud": "radar scans"}
_FORMATS: dict[Format, type[ForeignSource]] = {
    "nuscenes": NuScenesSource,
    "av2": av2.Av2Source,
    "kitti": KittiSource,
    "waymo": WaymoSource,
}


def open_source(
    location: str,
    selection: Selection | None = None,
    *,
    format: Format | None = None,
    version: str | None = None,
    sweeps: bool = False,
    point_format: str | None = None,
    allow_roots: Sequence[str] = (),
    reader: str | None = None,
    payloads: Literal["copy", "reference"] = "copy",
) -> ForeignSource:
    """The dataset in a folder, or in those up to three levels under it. The settings are the command's options."""
    location, selection = urls.given(location), selection or Selection()
    if payloads not in ("copy", "reference"):
        raise UsageError(f"payloads is `copy` or `reference`, not {payloads!r}")
    columns = None if point_format is None else PointFormat.parse(point_format)
    roots = tuple(sorted(map(urls.given, allow_roots)))
    common: dict[str, Any] = {"location": location, "selection": selection, "allow_roots": roots}
    common |= {"references": payloads == "reference", "point_format": columns}
    if reader is not None:
        if format or version or sweeps:
            raise UsageError(
                "--reader takes the place of a format, so it goes with none of --from, --version, --sweeps"
            )
        return ReaderSource(**common, script=Script.read(urls.name(reader), urls.given(reader)))
    format, folders = _search(location, [format] if format else list(_FORMATS))
    marked = [url for url, listing in folders.items() if _FORMATS[format].is_marked(listing)]
    for option, value in ("--version", version), ("--sweeps", sweeps), ("--point-format", point_format):
        if value and option not in _FORMATS[format].options:
            formats = " or ".join(other.title for other in _FORMATS.values() if option in other.options)
            raise UsageError(f"{option} is for the format of {formats}, and {location} holds {_FORMATS[format].title}")
    if format == "waymo":
        return WaymoSource(**common)
    if format == "kitti":
        return KittiSource(**common, folders=tuple(marked))
    if format == "nuscenes":
        return NuScenesSource(**common, tables=_choose_version(location, marked, version), sweeps=sweeps)
    chosen, others = _choose_av2_dataset(location, marked)
    if chosen != location:
        _, folders = _search(chosen, ["av2"])
    logs = sorted(url for url, listing in folders.items() if av2.Av2Source.is_log(listing))
    return av2.Av2Source(**common, logs=tuple(logs), passed_over=others)


def _choose_av2_dataset(location: str, logs: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The folder to convert, and the names of the datasets beside it. From a top folder, only `sensor/` is taken."""
    tops = set()
    for log in logs:
        while log != location and urls.name(log).lower() not in av2.DATASETS:
            log = urls.parent(log)
        if log != location:
            tops.add(urls.parent(log))
    if not tops:
        return location, ()
    inside = (urls.join(top, name) for top in sorted(tops) for name in sorted(storage.children(top).folders))
    datasets = [folder for folder in inside if urls.name(folder).lower() in av2.DATASETS]
    sensor = [folder for folder in datasets if urls.name(folder).lower() == av2.SENSOR_DATASET]
    if len(sensor) != 1:
        there = f"{'several copies' if sensor else 'no sensor/ folder'} of Argoverse 2's Sensor dataset"
        raise UsageError(f"{location} has {there}. To convert one of these, give it as SOURCE: {', '.join(datasets)}")
    return sensor[0], tuple(urls.name(folder) for folder in datasets if folder not in sensor)


def _search(location: str, formats: Sequence[Format]) -> tuple[Format, dict[str, Listing]]:
    """The format that is met first, and all the folders of the depth at which it is met."""
    storage.require_readable(location)
    if storage.stat(location):
        if "waymo" in formats and urls.suffix(location) == RECORDS:
            return "waymo", {}
        raise UsageError(f"{location} is a file; give the dataset's folder, after unpacking it if it is an archive")
    level = [location]
    for _ in range(_DEEPEST + 1):
        listings = dict(zip(level, storage.concurrently(storage.children, level, location), strict=True))
        found: list[Format] = [name for name in formats if any(map(_FORMATS[name].is_marked, listings.values()))]
        if len(found) > 1:
            titles = " and ".join(_FORMATS[name].title for name in found)
            raise UsageError(f"{location} holds {titles}; choose with --from {' or '.join(found)}")
        if found:
            return found[0], listings
        level = [urls.join(url, name) for url in level for name in subfolders(listings[url])]
    storage.require_bucket(location)
    if not any(storage.children(location)):
        raise UsageError(f"{location} does not exist, or is empty")
    looked_for = " or ".join(_FORMATS[name].looked_for for name in formats)
    raise UsageError(
        f"found no dataset to convert in {location}: looked for {looked_for}. For others there is --reader"
    )


def _choose_version(location: str, folders: Sequence[str], version: str | None) -> str:
    """A version is the path of its tables from the source, or the name of their folder."""
    paths = {folder: urls.name(folder) if folder == location else urls.relative(folder, location) for folder in folders}
    wanted = version and version.strip("/").lower()
    chosen = [folder for folder, path in paths.items() if wanted in (None, path.lower(), urls.name(folder).lower())]
    if len(chosen) == 1:
        return chosen[0]
    there = examples([paths[folder] for folder in chosen or folders])
    if chosen:
        raise UsageError(f"{location} holds several versions of the tables: {there}. Choose one with --version")
    raise UsageError(f"no version named {version}; {location} has: {there}")


class Converted(Mergeable):
    """The scenes that were written, and what was left out for having no sensor data. `notes` name the rest.

    `roots` are the folders that hold the files which the scenes point at.
    """

    scenes: list[ListedScene] = []
    empty_scenes: list[str] = []
    empty_samples: int = 0
    notes: list[str] = []
    roots: list[str] = []


class ConvertWork(Work[ForeignScene, ForeignScene, Converted, Converted]):
    """`inputs` is what `open_source` gives. No scene is cut, as a reader must go through its log from the start."""

    merges_results = True

    inputs: ForeignSource

    def spec(self) -> OutputSpec:
        return OutputSpec(job="convert", settings=self.inputs.settings(), unit_size=self.inputs.unit_size)

    def as_input(self, ref: ForeignScene) -> ForeignScene:
        return replace(ref, splits=(ref.split,), cost=ref.size + 1)

    def unify_schemas(self, inputs: list[ForeignScene]) -> list[ForeignScene]:
        classes = tuple(sorted({name for scene in inputs for name in scene.classes}))
        return [replace(scene, classes=classes) for scene in inputs]

    def can_end_early(self, run: Run) -> bool:
        return self.inputs.is_quick_to_list(run)

    def do(self, unit: Unit[ForeignScene], space: Workspace) -> Converted:
        return Converted().merge(self._guarded(scene, space) for scene in unit.inputs)

    def _guarded(self, scene: ForeignScene, space: Workspace) -> Converted:
        """The role `scene` tells the commit that a scene is left out, so a fault in one that is written gets `log`."""
        converted, faults = Converted(), list[Problem]()

        def report(problem: Problem) -> None:
            (faults.append if problem.role == "scene" else space.report)(problem)

        with Guard(report, scene.name, "scene"), SourceFiles(scene.root, self.inputs.allow_roots, space.files) as files:
            converted = self._convert(scene, self.inputs.outline(scene, files, space.run.out, report), space)
        for problem in faults:
            space.report(replace(problem, role="log") if converted.scenes else problem)
        return converted

    def _convert(self, scene: ForeignScene, outline: SceneOutline, space: Workspace) -> Converted:
        folder = scene_folder(scene.name)
        references, entries, roots = self.inputs.references, [], []
        for loaded, calibrations in outline.samples(references):
            entry, files = encode_sample(loaded, calibrations, references=references)
            space.put(folder, files)
            entries.append(entry)
            if any(frame.url for frame in loaded.frames):
                roots = [self.inputs.location if urls.is_within(scene.root, self.inputs.location) else scene.root]
                roots += self.inputs.allow_roots
        if not entries:
            return Converted(empty_scenes=[scene.name], notes=outline.notes)
        space.samples += len(entries)
        if absent := [_SENSOR_FILES[type_] for type_ in sorted(outline.absent)]:
            outline.notes += [f"The dataset names {what} that were missing or bad in the source" for what in absent]
            outline.notes.append("Later jobs such as stats and export need --on-error skip because of those files")
        scene_entry, files = encode_scene(outline.info, entries, outline.ontologies())
        space.put(folder, files)
        listed = ListedScene(folder, (scene.split,), scene_entry)
        return Converted([listed], empty_samples=outline.empty_samples, notes=outline.notes, roots=roots)

    def finalize(self, converted: Converted, run: Run) -> PendingCommit:
        """Stages the dataset's JSON."""
        title = self.inputs.title
        info = DatasetInfo(name=title, description=f"Converted from the format of {title}", creator="scenebeam")
        pending = stage_dataset(info, sorted(converted.scenes, key=lambda scene: scene.folder), run)
        if sizes := Counter(split for scene in converted.scenes for split in scene.splits):
            each = (f"{split} has {count(sizes[split], 'scene')}" for split in in_order(sizes))
            pending.summary.append(f"Splits: {', '.join(each)}")
        notes = sorted(Counter(converted.notes).items())
        pending.summary += [f"{note} ({count(scenes, 'scene')})" if scenes > 1 else note for note, scenes in notes]
        if converted.roots:
            flags = " ".join(f"--allow-root {shlex.quote(root)}" for root in sorted(set(converted.roots)))
            advice = f"Keep them, and give later jobs {flags}"
            pending.summary.append(f"The dataset points at the source's sensor files. {advice}")
        if scenes := converted.empty_scenes:
            pending.summary.append(f"Left out {count(len(scenes), 'scene')} without sensor data: {examples(scenes)}")
        if converted.empty_samples:
            pending.summary.append(f"Left out {count(converted.empty_samples, 'sample')} without sensor data")
        return pending


ConvertJob = ConvertWork  # The name of the class is its key in `result_versions.json`.
