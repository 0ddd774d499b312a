"""The feeds of a model's arrays, motion records and Perception Parquet, and the choice of a source's feed."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import ClassVar, TypeVar

import msgspec

from ... import storage
from ...arrays import Npz, read_npy
from ...dgp.selection import UNSPLIT, Selection, Source
from ...dgp.source import find_scenes
from ...errors import DataError, MissingFileError, UsageError
from ...limits import MB
from ...schema.records import fold
from ...storage import Entry, patterns, urls
from ...storage.fingerprints import Fingerprint
from ...tfrecord import read_records
from ...work.run import Origin
from ...work.units import Input, Unit
from ...work.workspace import Workspace
from ..dgp_scene import DgpOptions
from ..messages import Challenge, frame_time, id_in, require_valid_id
from ..people import People, read_people, refuse_v1_frame
from ..task import ModelOutput
from ..tracks import MotionRecord, Tracks
from .feeds import Notes, Pending, PeopleByFrame, PeopleFeed, ScenarioFeed, Scenes, T, rejecting

_RECORD_BYTES = 256 * MB


class FileGroup(msgspec.Struct, frozen=True):
    """Files that are read together. Their paths are whole URLs."""

    name: str
    root: str
    files: tuple[Entry, ...]
    origin: Origin = Origin("")


class FilesInput(Input, frozen=True, kw_only=True):
    files: tuple[Entry, ...]


FilesUnit = Unit[FilesInput]


def find_files(location: str, deep: bool = False) -> tuple[str, list[Entry]]:
    """The folder where a file, folder or glob starts, and its files that are not hidden, by whole URL."""
    storage.require_readable(location)
    if entry := storage.stat(location):
        return urls.parent(location), [entry._replace(path=location)]
    if any(listing := storage.children(location)):
        entries = storage.walk(location) if deep else listing.files
        shown = (entry for entry in entries if "/." not in f"/{entry.path}")
        return location, [entry._replace(path=urls.join(location, entry.path)) for entry in shown]
    if not patterns.is_pattern(location):
        storage.require_bucket(location)
        raise UsageError(f"{location} does not exist, or is empty")
    root, matches = patterns.expand(location)
    found = storage.concurrently(lambda url: find_files(url, deep)[1], matches, root)
    return root, sorted({entry for entries in found for entry in entries})


class FileFeed(msgspec.Struct, kw_only=True):
    """`source` is a file, a folder or a glob. `limit` takes its first few inputs."""

    noun: ClassVar[str] = "file"
    absent: ClassVar[str]
    least_cost: ClassVar[int] = MB // 16
    """What a file costs, however small it is."""

    source: str
    limit: int | None = None

    def __post_init__(self) -> None:
        self.source = urls.given(self.source)

    def groups(self) -> list[FileGroup]:
        raise NotImplementedError

    def locations(self) -> list[str]:
        return [self.source]

    def find(self) -> list[FileGroup]:
        if not (groups := self.groups()):
            raise UsageError(f"{self.source} holds no {self.absent}")
        origin = Origin(self.source, (self.source,), {"--limit": self.limit})
        chosen = sorted(groups, key=lambda group: group.name)[: self.limit]
        return [msgspec.structs.replace(group, origin=origin) for group in chosen]

    def with_listings(self, refs: Sequence[FileGroup], out: str) -> Sequence[FileGroup]:
        """Their listing gave their sizes and versions."""
        return refs

    def check(self, refs: Sequence[FileGroup]) -> None:
        """Files offer no names to select by."""

    def as_input(self, ref: FileGroup) -> FilesInput:
        return FilesInput(
            name=ref.name,
            files=ref.files,
            splits=(UNSPLIT,),
            root=ref.root,
            fingerprint=Fingerprint.of((file.path, file) for file in ref.files),
            size=sum(file.size for file in ref.files),
            cost=sum(max(file.size, self.least_cost) for file in ref.files),
        )


def _singly(root: str, files: list[Entry]) -> list[FileGroup]:
    return [FileGroup(urls.relative(file.path, root), root, (file,)) for file in files]


def _stem(url: str) -> str:
    return posixpath.splitext(urls.name(url))[0]


def scenario_id_of(url: str) -> str:
    """The id that a file of arrays is named after."""
    return id_in(_stem(url))


def _urls(unit: FilesUnit) -> list[tuple[str, str]]:
    """Each file of a unit, after the name of its input."""
    return [(item.name, file.path) for item in unit.inputs for file in item.files]


class OccupancyArrays(FileFeed, kw_only=True):
    """`<scenario_id>.npz` or `.npy`."""

    absent: ClassVar[str] = "<scenario_id>.npz or .npy files; for a DGP dataset or motion records, give --from"
    least_cost: ClassVar[int] = 8 * MB

    def groups(self) -> list[FileGroup]:
        root, files = find_files(self.source)
        return _singly(root, [file for file in files if urls.suffix(file.path) in (".npz", ".npy")])

    def outputs(
        self, unit: FilesUnit, space: Workspace, wanted: frozenset[str] | None
    ) -> Iterator[Pending[ModelOutput]]:
        def load(url: str) -> ModelOutput:
            require_valid_id(scenario_id_of(url))
            return (Npz if urls.suffix(url) == ".npz" else read_npy)(space.files.read(url), url)

        space.files.expect(url for _, url in _urls(unit) if wanted is None or scenario_id_of(url) in wanted)
        return (Pending(scenario_id_of(url), name, url, partial(load, url)) for name, url in _urls(unit))


class MotionRecords(FileFeed, kw_only=True):
    """TFRecord files of `tf.Example` or `Scenario`. In a folder, they are those with `tfrecord` in their names."""

    absent: ClassVar[str] = "motion records: files with `tfrecord` in their names, directly in the folder"

    def groups(self) -> list[FileGroup]:
        root, files = find_files(self.source)
        named = [file for file in files if "tfrecord" in urls.name(file.path).lower()]
        if not named and root != self.source and files and first_record(files[0].path):
            named = files
        return _singly(root, named)

    def scenarios(self, unit: FilesUnit, space: Workspace, notes: Notes, future: bool) -> Iterator[Pending[Tracks]]:
        return self.records(unit, space, MotionRecord.tracks)

    def records(self, unit: FilesUnit, space: Workspace, load: Callable[[MotionRecord], T]) -> Iterator[Pending[T]]:
        for name, url in _urls(unit):
            with rejecting(space, name, url, "records"), storage.open_file(url) as file:
                space.files.require(url)  # So that the receipt knows which version this is.
                space.files.count += 1
                for position, data in enumerate(read_records(file, url, _RECORD_BYTES)):
                    if position == 0:
                        refuse_v1_frame(data, url)
                    space.files.size += len(data)
                    with rejecting(space, name, url, "records"):
                        record = MotionRecord(data)
                        yield Pending(record.scenario_id, name, url, partial(load, record))


def first_record(url: str) -> bytes:
    """Empty unless the file is a TFRecord file."""
    with storage.open_file(url) as file:
        try:
            return next(read_records(file, url, _RECORD_BYTES), b"")
        except DataError:
            return b""


class KeypointArrays(FileFeed, kw_only=True):
    """`<segment>/<microseconds>.npz`."""

    noun: ClassVar[str] = "segment"
    absent: ClassVar[str] = "<segment>/<microseconds>.npz files; for a DGP dataset or Parquet, give --from"

    def groups(self) -> list[FileGroup]:
        root, files = find_files(self.source, deep=True)
        arrays = [file for file in files if urls.suffix(file.path) == ".npz"]
        if all(urls.relative(file.path, root).count("/") > 1 for file in arrays):
            return []
        folders: dict[str, list[Entry]] = {}
        for file in arrays:
            folders.setdefault(urls.parent(file.path), []).append(file)
        return [FileGroup(urls.relative(folder, root), root, tuple(found)) for folder, found in folders.items()]

    def frames(
        self, unit: FilesUnit, space: Workspace, notes: Notes, as_truth: bool
    ) -> Iterator[Pending[PeopleByFrame]]:
        def load(name: str, url: str) -> PeopleByFrame:
            data = space.files.read(url)
            if "/" in name:
                raise DataError("is not named <segment>/<microseconds>.npz", url, "structure")
            require_valid_id(segment := id_in(urls.name(urls.parent(url))))
            return {(segment, frame_time(segment, _stem(url))): People.from_arrays(Npz(data, url))}

        space.files.expect(url for _, url in _urls(unit))
        return (Pending(name, name, url, partial(load, name, url)) for name, url in _urls(unit))


class PerceptionTables(FileFeed, kw_only=True):
    """`lidar_hkp` Parquet files, each with the `lidar_box` file that is named and placed like it, if there is one."""

    absent: ClassVar[str] = "lidar_hkp Parquet files"
    least_cost: ClassVar[int] = 4 * MB

    def groups(self) -> list[FileGroup]:
        root, files = find_files(self.source, deep=True)
        tables = {file.path: file for file in files if urls.suffix(file.path) == ".parquet"}
        chosen = [url for url in tables if _boxes_url(url) != url or url == self.source]

        def group(url: str) -> FileGroup:
            boxes_url = _boxes_url(url)
            boxes = (tables.get(boxes_url) or storage.stat(boxes_url)) if boxes_url != url else None
            pair = (tables[url], boxes._replace(path=boxes_url)) if boxes else (tables[url],)
            return FileGroup(urls.relative(url, root), root, pair)

        return storage.concurrently(group, chosen, root)

    def frames(
        self, unit: FilesUnit, space: Workspace, notes: Notes, as_truth: bool
    ) -> Iterator[Pending[PeopleByFrame]]:
        def load(keypoints: Entry, boxes: Entry | None = None) -> PeopleByFrame:
            if as_truth and not boxes:
                raise MissingFileError("scoring needs lidar_box as well as lidar_hkp", _boxes_url(keypoints.path))
            return {**read_people(keypoints.path, boxes.path if boxes else None, as_truth, space.files.read)}

        space.files.expect(url for _, url in _urls(unit))
        return (Pending(i.name, i.name, i.files[0].path, partial(load, *i.files)) for i in unit.inputs)


def _boxes_url(url: str) -> str:
    """The component is named by a file's folder, by its own name, or by both."""
    above = urls.parent(urls.parent(url))
    return urls.join(above, urls.relative(url, above).replace("lidar_hkp", "lidar_box"))


F = TypeVar("F", bound=FileFeed)

ORIGINS: dict[Challenge, tuple[str, ...]] = {
    "occupancy": ("arrays", "labels", "agents", "autolabels/MODEL", "constant-velocity"),
    "keypoints": ("arrays", "labels", "autolabels/MODEL", "lidar_hkp"),
}


def tidy_origin(challenge: Challenge, origin: str) -> str:
    """The one spelling of a value of `--from`."""
    kind, _, model = origin.strip().partition("/")
    if kind.lower() == "autolabels" and model and "/" not in model:
        return f"autolabels/{model.lower()}"
    for known in ORIGINS[challenge]:
        if fold(origin) == fold(known):
            return known
    raise UsageError(f"--from is one of {', '.join(ORIGINS[challenge])}; not {origin!r}")


def occupancy_feed(
    origin: str, source: Source, selection: Selection, options: DgpOptions
) -> OccupancyArrays | ScenarioFeed:
    if origin == "arrays":
        return _files(OccupancyArrays, source, selection, options)
    return scenario_feed(origin, source, selection, options)


def scenario_feed(origin: str, source: Source, selection: Selection, options: DgpOptions) -> ScenarioFeed:
    """Labels and forecasts come from motion records if the source holds any, and otherwise from DGP."""
    if origin in ("labels", "constant-velocity"):
        if _holds(MotionRecords(source=source.location)):
            return _files(MotionRecords, source, selection, options)
        _require_scenes(source, MotionRecords.absent)
    return _scenes(origin, source, selection, options)


def people_feed(origin: str, source: Source, selection: Selection, options: DgpOptions) -> PeopleFeed:
    """Labels come from Perception Parquet if the source holds any, and otherwise from DGP."""
    if origin == "arrays":
        return _files(KeypointArrays, source, selection, options)
    if origin in ("labels", "lidar_hkp"):
        holds_tables = _holds(PerceptionTables(source=source.location))
        if not holds_tables:
            for group in MotionRecords(source=source.location).groups()[:1]:
                refuse_v1_frame(first_record(group.files[0].path), group.files[0].path)
        if holds_tables or origin == "lidar_hkp":
            return _files(PerceptionTables, source, selection, options)
        _require_scenes(source, PerceptionTables.absent)
    return _scenes(origin, source, selection, options)


def _files(feed: type[F], source: Source, selection: Selection, options: DgpOptions) -> F:
    if (source, selection, options) != (Source(source.location), Selection(limit=selection.limit), DgpOptions()):
        raise UsageError(
            f"options such as --split and --time-scale are for DGP, which {source.location} is not read as"
        )
    return feed(source=source.location, limit=selection.limit)


def _scenes(origin: str, source: Source, selection: Selection, options: DgpOptions) -> Scenes:
    model = origin.partition("/")[2]
    return Scenes(source=source, selection=selection, options=options, model=model, agents=origin == "agents")


def _require_scenes(source: Source, alternative: str) -> None:
    try:
        find_scenes(source, report=lambda _: None)
    except UsageError as error:
        raise UsageError(f"{error}\nNor does it hold {alternative}.") from None


def _holds(files: FileFeed) -> bool:
    """A folder with a JSON file at its top is not searched in depth, as a DGP dataset may hold millions of files."""
    listing = storage.children(files.source)
    names = [*listing.folders, *(file.path for file in listing.files)]
    has_json = any(urls.suffix(name) == ".json" for name in names)
    if isinstance(files, PerceptionTables) and has_json and not any("lidar_hkp" in name for name in names):
        return False
    return bool(files.groups())
