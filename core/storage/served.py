"""Lends files to a library that reads streams or through fsspec, such as DuckDB, so that it needs no storage client."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from ..errors import ScenebeamError, StorageError

SCHEME = "scenebeam"


class ServedFiles(AbstractFileSystem):
    """Read-only files at `scenebeam://<name>`. `read` takes a name, and the start and the end of a range.

    A library passes on only text, so `failure` keeps our error.
    """

    protocol = SCHEME
    cachable = False

    def __init__(self, sizes: Mapping[str, int], read: Callable[[str, int, int], bytes]) -> None:
        super().__init__()
        self._sizes, self._read = sizes, read
        self.failure: ScenebeamError | None = None

    def info(self, path: str, **_: object) -> dict[str, object]:
        name = str(self._strip_protocol(path))
        if name not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": name, "size": self._sizes[name], "type": "file"}

    def modified(self, path: str) -> datetime:
        """They never change."""
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", *_: object, **__: object) -> AbstractBufferedFile:
        if mode != "rb":
            raise PermissionError(f"{path} is read-only")
        return RangeReader(self, path, cache_type="none")

    def read_range(self, path: str, start: int, end: int) -> bytes:
        try:
            return self._read(path, start, end)
        except ScenebeamError as error:
            self.failure = error
            raise


class RangeReader(AbstractBufferedFile):
    """A seekable view of a file, in which every read calls the `read_range` of its `fs`."""

    @property
    def name(self) -> str:
        """A tar archive's compression is told from it."""
        return self.path

    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        data = self.fs.read_range(self.path, start, end)
        if len(data) != end - start:
            raise StorageError(f"cannot read {self.path}: it has changed, or its server does not serve byte ranges")
        return data
