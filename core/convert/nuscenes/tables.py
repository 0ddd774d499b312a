"""Reads nuScenes' tables, which are JSON arrays that span all scenes.

Each large table is streamed once, and its rows are dealt out to the scenes that need them.
"""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import GenericAlias
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from ... import limits, storage
from ...dgp.selection import Selection
from ...errors import DataError, MissingFileError
from ...limits import require_content
from ...storage import urls
from ...storage.files import Files
from ...work.pending_commit import compress, decompress
from ..outline import SourceFiles
from . import rows
from .rows import Row, SceneRows, Stray

T = TypeVar("T")
Salvage = Callable[[dict[str, Any], msgspec.ValidationError], T]

_BLOCK = 1 << 20
_BETWEEN_OBJECTS = re.compile(r"\}\s*,(?=\s*\{)")
_MOST_CUTS = 100

R = TypeVar("R", bound=Row)

ROW_TYPES: tuple[type[Row], ...] = (
    *(rows.Scene, rows.Log, rows.Sample, rows.SampleData, rows.EgoPose, rows.CalibratedSensor, rows.Sensor),
    *(rows.Annotation, rows.Instance, rows.Category, rows.Attribute, rows.Visibility, rows.Lidarseg),
)

# These only describe other rows. Where one is absent, the links to it are passed over.
DESCRIPTIVE: tuple[type[Row], ...] = (rows.Log, rows.Attribute, rows.Visibility)

_ROWS_HELD = 50_000


def stream_rows(url: str, row_type: type[T], salvage: Salvage[T] | None = None) -> Iterator[list[T]]:
    """The rows of a table, in order, a block at a time. `salvage` makes a row of an object that is not a valid one."""
    entry = storage.stat(url)
    limits.require_within(entry.size if entry else 0, limits.TABLE_BYTES, "bytes", url)
    parser, text = _Parser(url, row_type, salvage), ""
    for block in _blocks(url):
        rows, text = parser.whole_rows(text) if text else ([], "")
        limits.require_within(len(text), limits.TABLE_ROW_BYTES, "characters in one row", url)
        text += block
        yield rows
    if (rows := parser.parse(text)) is None:
        raise DataError("is cut off: its array does not end", url)
    yield rows


def _blocks(url: str) -> Iterator[str]:
    with storage.open_file(url) as stream:
        require_content(start := stream.read(64), url)
        stream.seek(0)
        try:
            yield from codecs.iterdecode(iter(lambda: stream.read(_BLOCK), b""), json.detect_encoding(start))
        except UnicodeError as error:
            raise DataError(f"is not UTF-8 or UTF-16 text ({error})", url) from error


class _Parser(Generic[T]):
    """msgspec does all the parsing. The array is cut where a row seems to end, and only a true end parses."""

    def __init__(self, url: str, row_type: type[T], salvage: Salvage[T] | None) -> None:
        self._url, self._row_type, self._salvage = url, row_type, salvage
        # Not strict, so that 250.0 is a count and "1.5" a number.
        self._decoder: msgspec.json.Decoder[list[T]] = msgspec.json.Decoder(GenericAlias(list, row_type), strict=False)
        self._count = 0

    def whole_rows(self, text: str) -> tuple[list[T], str]:
        """The rows that are whole in the start of an array, and the rest as the start of another."""
        for cut in islice(_cuts(text), _MOST_CUTS):
            if (rows := self.parse(text[: cut.start()] + "}]")) is not None:
                return rows, "[" + text[cut.end() :]
        return [], text

    def parse(self, text: str) -> list[T] | None:
        """`None` if the text is valid so far, and ends inside a value."""
        try:
            rows = self._decode(text)
        except RecursionError as error:
            raise DataError("is nested too deeply", self._url, "too-large") from error
        except msgspec.ValidationError as error:
            reason = re.sub(r"`\$\[(\d+)\]", lambda row: f"`$[{self._count + int(row[1])}]", str(error))
            raise DataError(f"is not the table that it should be: {reason}", self._url) from error
        except msgspec.DecodeError as error:
            if "truncated" in str(error):
                return None
            raise DataError(f"is not valid JSON: {_explain(text, error)}", self._url) from error
        self._count += len(rows)
        return rows

    def _decode(self, text: str) -> list[T]:
        try:
            return self._decoder.decode(text)
        except msgspec.ValidationError:
            if not (salvage := self._salvage):
                raise
        rows = []
        for stored in msgspec.json.decode(text, type=list[dict[str, Any]]):
            try:
                rows.append(msgspec.convert(stored, self._row_type, strict=False))
            except msgspec.ValidationError as error:
                rows.append(salvage(stored, error))
        return rows


def _cuts(text: str) -> Iterator[re.Match[str]]:
    """Where a row may end, from the last place to the first."""
    end = len(text)
    while (end := text.rfind("}", 0, end)) >= 0:
        if cut := _BETWEEN_OBJECTS.match(text, end):
            yield cut


def _explain(text: str, error: Exception) -> str:
    """An offset into a block would mislead, and what stands there shows the cause."""

    def quote(offset: re.Match[str]) -> str:
        start = int(offset[1])
        return f"at {text.encode()[start : start + 40].decode(errors='ignore')!r}"

    return re.sub(r"byte (\d+)", quote, str(error).removeprefix("JSON is malformed: "))


class Tables(NamedTuple):
    """`folder` has the tables, and is given from the dataset's `root`."""

    root: str
    folder: str
    allow_roots: tuple[str, ...] = ()

    def url(self, table: str) -> str:
        return urls.join(self.root, f"{self.folder}/{table}.json")

    def has(self, table: str) -> bool:
        return storage.stat(self.url(table)) is not None

    @property
    def has_box_tables(self) -> bool:
        """Lyft's test split has neither. One without the other is a missing table."""
        return self.has(rows.Annotation.table) or self.has(rows.Instance.table)

    def moved_folders(self) -> dict[str, str]:
        """Lyft's rows name `lidar/` and `images/`, but beside `train_data/` they are `train_lidar/` and so on."""
        if not self.folder.endswith("_data"):
            return {}
        prefix, beside = self.folder.removesuffix("data"), storage.children(self.root).folders
        return {name.removeprefix(prefix): name for name in sorted(beside) if name.startswith(prefix)}

    def require_all(self) -> None:
        for row_type in ROW_TYPES:
            if self._is_required(row_type):
                self._require(row_type.table)

    def read(self, table: str) -> bytes:
        return storage.read(self._require(table))

    def stream(self, row_type: type[R]) -> Iterator[R]:
        """A table that may be absent has no rows then. All of `scene` is needed, so none of its rows may be invalid."""
        if self.has(row_type.table) or self._is_required(row_type):
            salvage = None if row_type is rows.Scene else row_type.salvaged
            for block in stream_rows(self._require(row_type.table), row_type, salvage):
                yield from block

    def load(self, row_type: type[R]) -> list[R]:
        """A small table, whole."""
        loaded = list(islice(self.stream(row_type), limits.JSON_OBJECTS + 1))
        limits.require_within(len(loaded), limits.JSON_OBJECTS, "or more rows", self.url(row_type.table))
        return loaded

    def _is_required(self, row_type: type[Row]) -> bool:
        if row_type in (rows.Annotation, rows.Instance, rows.Category):
            return self.has_box_tables
        return row_type not in (rows.Lidarseg, *DESCRIPTIVE)

    def _require(self, table: str) -> str:
        try:
            return SourceFiles(self.root, self.allow_roots, Files()).require(f"{self.folder}/{table}.json")
        except MissingFileError as error:
            raise MissingFileError("this table is missing", error.path) from None


class Wanted(NamedTuple):
    """`scenes` are tokens. The first of them is told of the rows that belong to no scene."""

    scenes: tuple[str, ...]
    selection: Selection
    sweeps: bool


class Batch(NamedTuple):
    """Compressed `SceneRows`. A scene's batches are merged in the order of `number`, which keeps that of its rows."""

    scene: str
    number: int
    rows: bytes


def merge(batches: Iterable[Batch]) -> SceneRows:
    """The same whatever the other scenes hold, and so wherever the batches were cut."""
    merged = SceneRows()
    for batch in sorted(batches):
        merged.extend(decompress(batch.rows, SceneRows))
    return merged


class _Dealer:
    """Holds rows by scene until there are enough to be worth compressing."""

    def __init__(self, tables: Tables, wanted: Wanted) -> None:
        self.wanted = frozenset(wanted.scenes)
        self._tables, self._first = tables, wanted.scenes[0]
        self._held: defaultdict[str, SceneRows] = defaultdict(SceneRows)
        self._strays: dict[tuple[str, bool], Stray] = {}
        self._count = self._number = 0

    def rows_of(self, scene: str) -> SceneRows:
        return self._held[scene]

    def deal(self, dealt: Iterable[tuple[str, Row]]) -> Iterator[Batch]:
        for scene, row in dealt:
            getattr(self._held[scene], row.table).append(row)
            self._count += 1
            if self._count >= _ROWS_HELD:
                yield from self._flush()

    def deal_linked(self, linked: Iterable[Row], links: "_Links") -> Iterator[Batch]:
        """Gives each row to the scenes that link to it."""
        return self.deal((scene, row) for row in linked for scene in links.scenes.get(row.token, ()))

    def stray(self, row: Row, field: str) -> None:
        kind, target = (row.table, bool(row.invalid)), getattr(row, field) or ""
        first = self._strays.get(kind) or Stray(row.table, field, row.token, target, row.invalid, 0)
        self._strays[kind] = msgspec.structs.replace(first, count=first.count + 1)

    def finish(self) -> Iterator[Batch]:
        self._held[self._first].strays += self._strays.values()
        return self._flush()

    def _flush(self) -> Iterator[Batch]:
        held, self._held, self._count = self._held, defaultdict(SceneRows), 0
        self._number += 1
        return (Batch(scene, self._number, compress(some)) for scene, some in held.items())


class _Links:
    """The scenes that link to each token. There may be a million tokens, so equal tuples of scenes are shared."""

    def __init__(self) -> None:
        self.scenes: dict[str, tuple[str, ...]] = {}
        self._shared: dict[tuple[str, ...], tuple[str, ...]] = {}

    def add(self, token: str, scene: str) -> None:
        if scene not in (scenes := self.scenes.get(token, ())):
            scenes += (scene,)
            self.scenes[token] = self._shared.setdefault(scenes, scenes)


def deal_scenes(tables: Tables, wanted: Wanted) -> Iterator[Batch]:
    """Each scene's own row, its log and its samples, and the tables of names."""
    dealer, logs = _Dealer(tables, wanted), _Links()
    scenes = {row.token: row for row in tables.load(rows.Scene)}
    names = [
        row for table in (rows.Sensor, rows.Category, rows.Attribute, rows.Visibility) for row in tables.load(table)
    ]
    for token in wanted.scenes:
        logs.add(scenes[token].log_token or "", token)
        yield from dealer.deal((token, row) for row in (scenes[token], *names))
    yield from dealer.deal_linked(tables.stream(rows.Log), logs)
    for sample in tables.stream(rows.Sample):
        if sample.scene_token in dealer.wanted:
            yield from dealer.deal([(sample.scene_token, sample)])
        elif sample.scene_token not in scenes:
            dealer.stray(sample, "scene_token")
    yield from dealer.finish()


def deal_sensor_data(tables: Tables, wanted: Wanted) -> Iterator[Batch]:
    """Key frames, and lidar sweeps if they are wanted, with their poses, calibrations and lidarseg files."""
    dealer, poses, calibrations = _Dealer(tables, wanted), _Links(), _Links()
    scene_of, sensors = _scenes_by_sample(tables), {row.token: row for row in tables.load(rows.Sensor)}
    if len(scenes := set(scene_of.values())) == 1:  # T4's sweeps name no sample, and its tables hold one scene.
        scene_of[""] = scenes.pop()
    calibrated = {row.token: row for row in tables.load(rows.CalibratedSensor)}.values()  # Merged tables repeat rows.
    known = {row.token: sensors[row.sensor_token] for row in calibrated if row.sensor_token in sensors}
    takes = wanted.selection.takes_sensor
    unselected = {token for token, sensor in known.items() if sensor.is_unsupported or not takes(sensor.channel)}
    lidars = {token for token, sensor in known.items() if sensor.modality == "lidar"}
    scene_of_cloud: dict[str, str] = {}
    moved = tables.moved_folders()

    def chosen() -> Iterator[tuple[str, Row]]:
        for row in tables.stream(rows.SampleData):
            calibration = row.calibrated_sensor_token
            is_sweep_to_keep = wanted.sweeps and (calibration in lidars or calibration not in known)
            if not (row.is_key_frame or is_sweep_to_keep) or calibration in unselected or not row.is_valid:
                continue
            if (scene := scene_of.get(row.sample_token or "")) is None:
                dealer.stray(row, "sample_token")
            elif scene in dealer.wanted:
                poses.add(row.ego_pose_token, scene)
                calibrations.add(calibration, scene)
                if calibration in lidars:
                    scene_of_cloud[row.token] = scene
                if (top := row.filename.partition("/")[0]) in moved:
                    row.filename = moved[top] + row.filename.removeprefix(top)
                yield scene, row

    yield from dealer.deal(chosen())
    yield from dealer.deal_linked(calibrated, calibrations)
    yield from dealer.deal_linked(tables.stream(rows.EgoPose), poses)
    if scene_of_cloud:
        labelled = (row for row in tables.stream(rows.Lidarseg) if row.sample_data_token in scene_of_cloud)
        yield from dealer.deal((scene_of_cloud[row.sample_data_token], row) for row in labelled)
    yield from dealer.finish()


def deal_boxes(tables: Tables, wanted: Wanted) -> Iterator[Batch]:
    """Boxes, with their instances."""
    if not tables.has_box_tables:
        return
    dealer, instances, scene_of = _Dealer(tables, wanted), _Links(), _scenes_by_sample(tables)
    has_boxes = False

    def chosen() -> Iterator[tuple[str, Row]]:
        nonlocal has_boxes
        for row in tables.stream(rows.Annotation):
            if (scene := scene_of.get(row.sample_token)) is None:
                dealer.stray(row, "sample_token")
                continue
            has_boxes = True
            if scene in dealer.wanted:
                instances.add(row.instance_token, scene)
                yield scene, row

    yield from dealer.deal(chosen())
    yield from dealer.deal_linked(tables.stream(rows.Instance), instances)
    for scene in wanted.scenes:
        dealer.rows_of(scene).has_boxes = has_boxes
    yield from dealer.finish()


def _scenes_by_sample(tables: Tables) -> dict[str, str]:
    return {row.token: row.scene_token for row in tables.load(rows.Sample)}


# They share no table's rows, so they may run at once. The longest is first.
PASSES = (deal_sensor_data, deal_boxes, deal_scenes)
