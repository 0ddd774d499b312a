"""The folder that is converted, and the reading of the files that its tables name."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..errors import DataError
from ..storage.files import ConfinedFiles, Files, resolve
from ..storage.links import Boundary


class SourceFiles:
    """Reads by the path from `root`. A path or a link may lead only under it, or under one of `allow_roots`."""

    def __init__(self, root: str, allow_roots: Sequence[str], files: Files) -> None:
        self._root, self._roots = root, (root, *allow_roots)
        self._files = ConfinedFiles(files, Boundary(self._roots, files.paths))

    def url(self, path: str) -> str:
        return resolve(self._root, path, self._roots)

    def urls(self, paths: Iterable[str]) -> list[str]:
        """Leaves out the paths that `read` will refuse."""
        found = []
        for path in paths:
            with suppress(DataError):
                found.append(self.url(path))
        return found

    def expect(self, paths: Iterable[str]) -> None:
        self._files.expect(self.urls(paths))

    def read(self, path: str) -> bytes:
        return self._files.read(self.url(path))

    def require(self, path: str) -> str:
        """The URL of a file that is there, and may be opened."""
        self._files.require(url := self.url(path))
        return url
