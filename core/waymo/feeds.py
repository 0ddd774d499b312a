"""The sources of the Waymo jobs, which are called feeds: DGP scenes, a model's arrays, motion records and Parquet.

A feed lists its inputs as any `InputSource` does. It then gives the `scenarios` or the `frames` of a unit of them.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import msgspec
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from more_itertools import map_reduce

from .. import storage
from ..arrays import Npz, read_npy
from ..dgp.inputs import SceneSource, open_scenes
from ..dgp.selection import UNSPLIT, Selection, Source
from ..dgp.source import find_scenes
from ..errors import DataError, MissingFileError, UsageError
from ..limits import MB
from ..merging import Mergeable
from ..problems import Guard, Problem, raise_problem
from ..schema.records import fold
from ..storage import Entry, urls
from ..storage.files import Fingerprint
from ..tfrecord import read_records
from ..work.job import InputSource
from ..work.manifest import MANIFEST, Manifest, read_note
from ..work.pending_commit import count
from ..work.run import Input, Origin, Unit
from ..work.workspace import Workspace
from .messages import Challenge, frame_time, id_in, parse, require_valid_id
from .occupancy import ModelOutput, MotionRecord, Tracks
from .people import FrameKey, People, read_people
from .scenes import DgpOptions, WaymoScene, scene_people, scene_tracks

_RECORD_BYTES = 256 * MB
# The number and wire type of a v1 Frame's context and timestamp_micros. A Scenario's field 2 is no integer.
_V1_FRAME_FIELDS = {(1, 2), (2, 0)}
_ORIGINS: dict[Challenge, tuple[str, ...]] = {
    "occupancy": ("arrays", "labels", "agents", "autolabels/MODEL", "constant-velocity"),
    "keypoints": ("arrays", "labels", "autolabels/MODEL", "lidar_hkp"),
}

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
FeedUnit = Unit[Any]
"""Of the inputs that the same feed made."""
Frames = Mapping[FrameKey, People | None]
"""`None` marks a frame that has no key point labels, which differs from one with no people."""


class Item(NamedTuple, Generic[T_co]):
    """A scenario or some frames, loaded only if wanted. A `DataError` within its `guard` rejects this item alone."""

    key: str
    guard: Guard
    load: Callable[[], T_co]


def _guard(space: Workspace, input_name: str, path: str, role: str) -> Guard:
    """`path` is blamed for an error that names no file."""
    return Guard(lambda met: space.report(msgspec.structs.replace(met, path=met.path or path)), input_name, role)


class Notes(Mergeable):
    """What became of the input. `classes` gives each DGP class its use, or "" if it was not met."""

    classes: dict[str, str] = {}
    unwanted: int = 0

    def merge(self, others: Iterable[Any]) -> Self:
        for other in others:
            for name, use in other.classes.items():
                self.classes[name] = max(use, self.classes.get(name, ""))
            self.unwanted += other.unwanted
        return self

    def only(self, wanted: Container[str] | None, items: Iterable[Item[T]]) -> Iterator[Item[T]]:
        """The items that are wanted, or with `None` all. The others are counted."""
        for item in items:
            if wanted is None or item.key in wanted:
                yield item
            else:
                self.unwanted += 1

    def lines(self, why_unwanted: str = "outside the list") -> list[str]:
        titles = {"vehicle": "drawn as vehicles", "joint": "used as joints", "ignored": "left out"}
        by_use = {use: sorted(name for name in self.classes if self.classes[name] == use) for use in titles}
        lines = [f"Classes {titles[use]}: {', '.join(names)}" for use, names in by_use.items() if names]
        return lines + [f"Left out {count(self.unwanted, 'scenario')} {why_unwanted}"] * bool(self.unwanted)


class Scenes(SceneSource, kw_only=True):
    """The scenes' own labels, or the autolabels of `model`. `agents` takes agent tracks even where there are boxes."""

    noun: ClassVar[str] = "scene"

    options: DgpOptions = msgspec.field(default_factory=DgpOptions)
    model: str = ""
    agents: bool = False

    def read_as(self, origin: str) -> Self:
        """With the labels that a value of `--from` asks for."""
        model = origin.partition("/")[2]
        selection = replace(self.selection, autolabels=(model,) if model else ())
        return msgspec.structs.replace(self, selection=selection, model=model, agents=origin == "agents")

    def scenarios(self, unit: FeedUnit, space: Workspace, notes: Notes, future: bool) -> Iterator[Item[Tracks]]:
        """Without `future`, only the scenarios' history need exist."""
        return self._items(unit, space, notes, "scenario", partial(scene_tracks, future=future, agents=self.agents))

    def frames(self, unit: FeedUnit, space: Workspace, notes: Notes, as_truth: bool) -> Iterator[Item[Frames]]:
        """Truth also has the people without joints, and a box for everyone."""

        def read(source: WaymoScene) -> Frames:
            return {(source.id, time): people for time, people in scene_people(source, as_truth=as_truth)}

        return self._items(unit, space, notes, "people", read)

    def _items(
        self, unit: FeedUnit, space: Workspace, notes: Notes, role: str, read: Callable[[WaymoScene], T]
    ) -> Iterator[Item[T]]:
        def load(source: WaymoScene, problems: list[Problem]) -> T:
            """Any bad file rejects its scene, since the rest would pass for the whole truth. All are reported."""
            try:
                loaded = read(source)
                notes.merge([Notes(dict.fromkeys(source.mappable_classes(), ""))])
            except DataError:
                _reject(problems, space)
                raise
            _reject(problems, space)
            notes.merge([Notes(source.classes)])
            return loaded

        for span in open_scenes(unit, space):
            problems: list[Problem] = []
            ref, scene = span.scene.ref, span.scene.reporting_to(problems.append)
            source = WaymoScene(scene, self.options, self.model)
            yield Item(source.id, _guard(space, ref.name, ref.url or ref.folder, role), partial(load, source, problems))


def _reject(problems: list[Problem], space: Workspace) -> None:
    """Raises the first of any problems, and reports the others."""
    for problem in problems[1:]:
        space.report(problem)
    if problems:
        raise_problem(problems[0])


class FileGroup(Input, frozen=True, kw_only=True):
    """Files that are read together, by their whole URLs. A listing tells all about them, so it is its own reference."""

    files: tuple[Entry, ...]


def _find_files(location: str, deep: bool) -> tuple[str, list[Entry]]:
    """The folder where a file, folder or glob starts, and its files that are not hidden, by whole URL."""
    storage.require_readable(location)
    if entry := storage.stat(location):
        return urls.parent(location), [entry._replace(path=location)]
    if any(listing := storage.children(location)):
        entries = storage.walk(location) if deep else listing.files
        shown = (entry for entry in entries if "/." not in f"/{entry.path}")
        return location, [entry._replace(path=urls.join(location, entry.path)) for entry in shown]
    if not storage.is_pattern(location):
        storage.require_bucket(location)
        raise UsageError(f"{location} does not exist, or is empty")
    root, matches = storage.glob(location)
    found = storage.concurrently(lambda url: _find_files(url, deep)[1], matches, root)
    return root, sorted({entry for entries in found for entry in entries})


class FileFeed(InputSource[FileGroup], kw_only=True):
    """`source` is a file, a folder or a glob. `limit` takes its first few inputs."""

    noun: ClassVar[str] = "file"
    expected: ClassVar[str]
    """What the source should hold, for the message if it holds none."""
    is_nested: ClassVar[bool] = False
    least_cost: ClassVar[int] = MB // 16
    """What a file costs, however small it is."""

    source: str
    limit: int | None = None

    def __post_init__(self) -> None:
        self.source = urls.given(self.source)

    @classmethod
    def instead_of(cls, scenes: Scenes) -> Self:
        """The same source, read as files."""
        location, limit = scenes.source.location, scenes.selection.limit
        if scenes != Scenes(source=Source(location), selection=Selection(limit=limit)):
            raise UsageError(f"options such as --split and --time-scale are for DGP, which {location} is not read as")
        return cls(source=location, limit=limit)

    @classmethod
    def found_in(cls, location: str) -> dict[str, list[Entry]]:
        """The groups that it would read there."""
        return cls(source=location).group(*_find_files(location, cls.is_nested))

    def group(self, root: str, files: list[Entry]) -> dict[str, list[Entry]]:
        """Of all the files in the source, those to read together, by the URL that names each group."""
        raise NotImplementedError

    def locations(self) -> list[str]:
        return [self.source]

    def find(self) -> list[FileGroup]:
        root, listed = _find_files(self.source, self.is_nested)
        if not (groups := self.group(root, listed)):
            raise UsageError(f"{self.source} holds no {self.expected}")
        origin = Origin(self.source, (self.source,), {"--limit": self.limit})
        return [
            FileGroup(
                name=name,
                files=tuple(files),
                origin=origin,
                splits=(UNSPLIT,),
                root=root,
                fingerprint=Fingerprint.of((file.path, file) for file in files),
                size=sum(file.size for file in files),
                cost=sum(max(file.size, self.least_cost) for file in files),
            )
            for name, files in sorted((urls.relative(url, root), groups[url]) for url in groups)[: self.limit]
        ]


def scenario_id_of(url: str) -> str:
    """The id that a file of arrays is named after."""
    return id_in(PurePosixPath(url).stem)


def _urls(unit: Unit[FileGroup]) -> list[tuple[str, str]]:
    """Each file of a unit, after the name of its input."""
    return [(item.name, file.path) for item in unit.inputs for file in item.files]


class OccupancyArrays(FileFeed, kw_only=True):
    """`<scenario_id>.npz` or `.npy`."""

    expected: ClassVar[str] = "<scenario_id>.npz or .npy files; for a DGP dataset or motion records, give --from"
    least_cost: ClassVar[int] = 8 * MB

    def group(self, root: str, files: list[Entry]) -> dict[str, list[Entry]]:
        return {file.path: [file] for file in files if urls.suffix(file.path) in (".npz", ".npy")}

    def outputs(self, unit: FeedUnit, space: Workspace, wanted: frozenset[str] | None) -> Iterator[Item[ModelOutput]]:
        def load(url: str) -> ModelOutput:
            require_valid_id(scenario_id_of(url))
            return (Npz if urls.suffix(url) == ".npz" else read_npy)(space.files.read(url), url)

        space.files.expect(url for _, url in _urls(unit) if wanted is None or scenario_id_of(url) in wanted)
        for name, url in _urls(unit):
            yield Item(scenario_id_of(url), _guard(space, name, url, "scenario"), partial(load, url))


class MotionRecords(FileFeed, kw_only=True):
    """TFRecord files of `tf.Example` or `Scenario`. In a folder, they are those with `tfrecord` in their names."""

    expected: ClassVar[str] = "motion records: files with `tfrecord` in their names, directly in the folder"

    def group(self, root: str, files: list[Entry]) -> dict[str, list[Entry]]:
        _refuse_training_records(root, files)
        named = [file for file in files if "tfrecord" in urls.name(file.path).lower()]
        if not named and root != self.source and files and _first_record(files[0].path):
            named = files
        return {file.path: [file] for file in named}

    def scenarios(self, unit: FeedUnit, space: Workspace, notes: Notes, future: bool) -> Iterator[Item[Tracks]]:
        return self.records(unit, space, MotionRecord.tracks)

    def records(self, unit: FeedUnit, space: Workspace, load: Callable[[MotionRecord], T]) -> Iterator[Item[T]]:
        for name, url in _urls(unit):
            with _guard(space, name, url, "records"), storage.open_file(url) as file:
                space.files.require(url)  # So that the receipt knows which version this is.
                space.files.count += 1
                for position, data in enumerate(read_records(file, url, _RECORD_BYTES)):
                    if position == 0:
                        _refuse_v1_frame(data, url)
                    space.files.size += len(data)
                    with _guard(space, name, url, "records"):
                        record = MotionRecord(data)
                        yield Item(record.scenario_id, _guard(space, name, url, "scenario"), partial(load, record))


def _refuse_training_records(folder: str, files: list[Entry]) -> None:
    """An output of `waymo grids`, or its folder of shards, holds the targets and so is easily taken for the truth."""
    has_manifest = any(urls.name(file.path) == MANIFEST for file in files)
    if has_manifest or urls.name(folder) == "grids":
        out = folder if has_manifest else urls.parent(folder)
        if (manifest := read_note(urls.join(out, MANIFEST), Manifest)) and manifest.job == "waymo grids":
            raise UsageError(
                f"{out} is an output of `scenebeam waymo grids`, whose records are only for training. The truth for "
                f"occupancy is Waymo's original motion TFRecords; these records were made from {manifest.source}"
            )


def _first_record(url: str) -> bytes:
    """Empty unless the file is a TFRecord file."""
    with storage.open_file(url) as file, suppress(DataError):
        return next(read_records(file, url, _RECORD_BYTES), b"")
    return b""


def _refuse_v1_frame(record: bytes, url: str) -> None:
    """Perception v1 comes as TFRecord files too, and so is easily given in place of what can be read."""
    try:
        fields = {(field.field_number, field.wire_type) for field in UnknownFieldSet(parse(Empty, record))}
    except DataError:
        return
    if fields >= _V1_FRAME_FIELDS:
        remedy = "For keypoints, run `scenebeam convert` on it first and give the result; occupancy needs the motion"
        raise DataError(f"holds frames of Waymo's Perception v1. {remedy} dataset's records", url, "structure")


class KeypointArrays(FileFeed, kw_only=True):
    """`<segment>/<microseconds>.npz`."""

    noun: ClassVar[str] = "segment"
    expected: ClassVar[str] = "<segment>/<microseconds>.npz files; for a DGP dataset or Parquet, give --from"
    is_nested: ClassVar[bool] = True

    def group(self, root: str, files: list[Entry]) -> dict[str, list[Entry]]:
        arrays = (file for file in files if urls.suffix(file.path) == ".npz")
        folders = map_reduce(arrays, lambda file: urls.parent(file.path))
        return {} if all(urls.relative(first.path, root).count("/") > 1 for first, *_ in folders.values()) else folders

    def frames(self, unit: FeedUnit, space: Workspace, notes: Notes, as_truth: bool) -> Iterator[Item[Frames]]:
        def load(name: str, url: str) -> Frames:
            data = space.files.read(url)
            if "/" in name:
                raise DataError("is not named <segment>/<microseconds>.npz", url, "structure")
            require_valid_id(segment := id_in(urls.name(urls.parent(url))))
            return {(segment, frame_time(segment, PurePosixPath(url).stem)): People.from_arrays(Npz(data, url))}

        space.files.expect(url for _, url in _urls(unit))
        return (Item(name, _guard(space, name, url, "people"), partial(load, name, url)) for name, url in _urls(unit))


class PerceptionTables(FileFeed, kw_only=True):
    """`lidar_hkp` Parquet files, each with the `lidar_box` file that is named and placed like it, if there is one."""

    expected: ClassVar[str] = "lidar_hkp Parquet files"
    is_nested: ClassVar[bool] = True
    least_cost: ClassVar[int] = 4 * MB

    def group(self, root: str, files: list[Entry]) -> dict[str, list[Entry]]:
        tables = {file.path: file for file in files if urls.suffix(file.path) == ".parquet"}
        chosen = [url for url in tables if _boxes_url(url) != url or url == self.source]

        def with_boxes(url: str) -> tuple[str, list[Entry]]:
            boxes_url = _boxes_url(url)
            boxes = (tables.get(boxes_url) or storage.stat(boxes_url)) if boxes_url != url else None
            return url, [tables[url], boxes._replace(path=boxes_url)] if boxes else [tables[url]]

        return dict(storage.concurrently(with_boxes, chosen, root))

    def frames(self, unit: FeedUnit, space: Workspace, notes: Notes, as_truth: bool) -> Iterator[Item[Frames]]:
        def load(keypoints: Entry, boxes: Entry | None = None) -> Frames:
            if as_truth and not boxes:
                raise MissingFileError("scoring needs lidar_box as well as lidar_hkp", _boxes_url(keypoints.path))
            return read_people(keypoints.path, boxes.path if boxes else None, as_truth, space.files.read)

        space.files.expect(url for _, url in _urls(unit))
        for pair in unit.inputs:
            yield Item(pair.name, _guard(space, pair.name, pair.files[0].path, "people"), partial(load, *pair.files))


def _boxes_url(url: str) -> str:
    """The component is named by a file's folder, by its own name, or by both."""
    above = urls.parent(urls.parent(url))
    return urls.join(above, urls.relative(url, above).replace("lidar_hkp", "lidar_box"))


ScenarioFeed = Scenes | MotionRecords
PeopleFeed = Scenes | KeypointArrays | PerceptionTables


def tidy_origin(challenge: Challenge, origin: str) -> str:
    """The one spelling of a value of `--from`."""
    kind, _, model = origin.strip().partition("/")
    if kind.lower() == "autolabels" and model and "/" not in model:
        return f"autolabels/{model.lower()}"
    for known in _ORIGINS[challenge]:
        if fold(origin) == fold(known):
            return known
    raise UsageError(f"--from is one of {', '.join(_ORIGINS[challenge])}; not {origin!r}")


def scenario_feed(origin: str, scenes: Scenes) -> ScenarioFeed:
    """Labels and forecasts come from motion records if the source holds any, and otherwise from DGP."""
    if origin in ("labels", "constant-velocity"):
        if MotionRecords.found_in(scenes.source.location):
            return MotionRecords.instead_of(scenes)
        _require_scenes(scenes.source, MotionRecords.expected)
    return scenes.read_as(origin)


def people_feed(origin: str, scenes: Scenes) -> PeopleFeed:
    """Labels come from Perception Parquet if the source holds any, and otherwise from DGP."""
    location = scenes.source.location
    if origin == "arrays":
        return KeypointArrays.instead_of(scenes)
    if origin in ("labels", "lidar_hkp"):
        holds_tables = not _looks_like_dgp(location) and PerceptionTables.found_in(location)
        if not holds_tables and (url := next(iter(MotionRecords.found_in(location)), None)):
            _refuse_v1_frame(_first_record(url), url)
        if holds_tables or origin == "lidar_hkp":
            return PerceptionTables.instead_of(scenes)
        _require_scenes(scenes.source, PerceptionTables.expected)
    return scenes.read_as(origin)


def _require_scenes(source: Source, alternative: str) -> None:
    try:
        find_scenes(source, report=lambda _: None)
    except UsageError as error:
        raise UsageError(f"{error}\nNor does it hold {alternative}.") from None


def _looks_like_dgp(folder: str) -> bool:
    """A folder with a JSON file at its top is not searched in depth, as a DGP dataset may hold millions of files."""
    listing = storage.children(folder)
    names = [*listing.folders, *(file.path for file in listing.files)]
    return any(urls.suffix(name) == ".json" for name in names) and not any("lidar_hkp" in name for name in names)
