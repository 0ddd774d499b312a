"""Reads nuScenes' tables, which are JSON arrays that span all scenes and may be too large to hold."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from types import GenericAlias
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from ... import limits, storage
from ...errors import DataError, MissingFileError
from ...limits import require_content
from ...storage import urls
from ..outline import SourceFiles
from . import rows
from .rows import Row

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
        """An optional table that is absent has no rows. All of `scene` is needed, so its rows must be valid."""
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
            return SourceFiles(self.root, self.allow_roots).require(f"{self.folder}/{table}.json")
        except MissingFileError as error:
            raise MissingFileError("this table is missing", error.path) from None
