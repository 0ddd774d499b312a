"""`manifest.json`, which says what an output is and which files make it up, and the layout of an OUT around it."""

import hashlib
from typing import TypeVar

import msgspec

from .. import storage
from ..errors import DataError, MissingFileError, UsageError
from ..storage import urls

T = TypeVar("T")

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
INCOMPLETE = "_INCOMPLETE"
STATUS = "_status.json"
WORK = "_work"
LEASE = f"{WORK}/run.json"
RECEIPTS = f"{WORK}/receipts"
COMPACTION = f"{WORK}/packs"
STAGED = f"{WORK}/staged"


def is_inside(path: str) -> bool:
    """Whether a path that a stored file gives stays in the OUT that it is joined to."""
    enclosed = f"/{path}/"
    return "//" not in enclosed and "/./" not in enclosed and "/../" not in enclosed


class File(msgspec.Struct, frozen=True, order=True):
    """A file of an output. `path` is relative to OUT, and `rows` is 0 for one that is not a table's."""

    path: str
    rows: int
    bytes: int
    sha256: str

    def __post_init__(self) -> None:
        if not is_inside(self.path):
            raise ValueError(f"{self.path!r} is not a path inside the output")

    @property
    def staged(self) -> str:
        """Where it waits for the commit. No other contents ever get this name, and no table's glob matches it."""
        return f"{STAGED}/{hashlib.sha256(f'{self.path} {self.sha256}'.encode()).hexdigest()[:32]}"


class Manifest(msgspec.Struct, kw_only=True):
    """`binding` is what a later run must match, and `inputs` are the names of the scenes."""

    format_version: int = FORMAT_VERSION
    generator: str
    job: str
    source: str
    settings: dict[str, object]
    binding: dict[str, object]
    inputs: list[str]
    files: list[File]

    def shards(self, table: str, split: str | None = None) -> list[File]:
        return [file for file in self.files if file.path.startswith(f"{table}/{split + '-' if split else ''}")]


def pretty_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def parse_note(data: bytes, type_: type[T]) -> T | None:
    """One of our own bookkeeping files; `None` if it is not what we would have written."""
    try:
        return msgspec.json.decode(data, type=type_)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def read_note(url: str, type_: type[T]) -> T | None:
    """Like `parse_note`, and `None` too if the file is absent."""
    try:
        return parse_note(storage.read(url), type_)
    except DataError:
        return None


class _Header(msgspec.Struct):
    format_version: int
    generator: str


def read_manifest(out: str) -> Manifest:
    """Raises `MissingFileError` if there is none, and `DataError` if it is damaged or is another program's."""
    url = urls.join(out, MANIFEST)
    data = storage.read(url)
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.generator != "scenebeam":
            raise DataError("was not written by scenebeam", url)
        if header.format_version > FORMAT_VERSION:
            raise UsageError(f"{url} has format version {header.format_version}; upgrade scenebeam to use it")
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DataError(f"is not a scenebeam manifest: {error}", url) from error


def find_manifest(out: str) -> Manifest | None:
    try:
        return read_manifest(out)
    except DataError:
        return None


def read_listed(out: str, file: File) -> bytes:
    """A file that a manifest lists, checked against it: a later commit may have replaced or deleted it since."""
    url = urls.join(out, file.path)
    try:
        data = storage.read(url)
    except MissingFileError:
        raise listed_but_missing(url) from None
    if hashlib.sha256(data).hexdigest() != file.sha256:
        raise DataError("differs from the manifest; has a newer run replaced this output?", url)
    return data


def listed_but_missing(url: str) -> DataError:
    return DataError("is in the manifest but not there; has a newer run replaced this output?", url, "missing")
