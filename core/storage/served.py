"""Lends files to a library that reads through fsspec, such as DuckDB, so that it needs no storage client of its own."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from ..errors import ScenebeamError

SCHEME = "scenebeam"


class ServedFile(NamedTuple):
    """`read` takes the start and the end of a range."""

    size: int
    read: Callable[[int, int], bytes]


class ServedFiles(AbstractFileSystem):
    """Read-only files at `scenebeam://<name>`. A library passes on only text, so `failure` keeps our error."""

    protocol = SCHEME
    cachable = False

    def __init__(self, files: Mapping[str, ServedFile]) -> None:
        super().__init__()
        self.files = files
        self.failure: ScenebeamError | None = None

    def info(self, path: str, **_: object) -> dict[str, object]:
        name = str(self._strip_protocol(path))
        if name not in self.files:
            raise FileNotFoundError(path)
        return {"name": name, "size": self.files[name].size, "type": "file"}

    def modified(self, path: str) -> datetime:
        """They never change."""
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", *_: object, **__: object) -> AbstractBufferedFile:
        if mode != "rb":
            raise PermissionError(f"{path} is read-only")
        return _Stream(self, path, cache_type="none")


class _Stream(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        try:
            return self.fs.files[self.path].read(start, end)
        except ScenebeamError as error:
            self.fs.failure = error
            raise
