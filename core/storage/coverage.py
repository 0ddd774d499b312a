"""What a unit of work really read, wherever that may not be what its inputs' stamps describe."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from . import urls
from .backend import Entry
from .links import RealPaths, last_change
from .lookup import version_of

_NO_VERSION = "changed while it was read"


class _Folder(NamedTuple):
    """`is_listed`: a stamp has all its files. `is_settled`: no file has come into it or left since the survey."""

    is_listed: bool
    is_settled: bool


class Coverage:
    """A stamp is made before the work, so it cannot speak for a file that was away, or was swapped, for a while.

    It covers the files and folders in `covered`, but no linked folder below them, and the files in `named`. `settled`
    is the last change to those folders that the survey saw. With `covered` as `None`, nothing is noted.
    """

    def __init__(self, covered: Iterable[str] | None, paths: RealPaths) -> None:
        self.named: Collection[str] = ()
        self.settled = 0
        self._covered = None if covered is None else frozenset(covered)
        self._paths = paths
        self._folders: dict[str, _Folder] = {}
        self._changes: dict[str, int] = {}
        self._versions: dict[str, str] = {}

    def lacks(self, url: str) -> bool:
        """Whether this file needs a `note` before it is read."""
        if self._covered is None:
            return False
        home = url.rpartition("/")[0] if urls.is_local(url) else urls.parent(url)
        folder = self._folders.get(home) or self._folders.setdefault(home, self._examine(home, self._covered))
        return not (folder.is_settled and (folder.is_listed or url in self.named or url in self._covered))

    def note(self, url: str, entry: Entry | None) -> None:
        """Absence is noted for any file, and stands."""
        if self._covered is not None and (entry is None or url not in self._versions):
            self._versions[url] = version_of(entry)

    def versions(self) -> dict[str, str]:
        """What was noted. A folder whose files came or went during the work gets a version that nothing has."""
        moved = (folder for folder, change in self._changes.items() if last_change(folder) != change)
        return self._versions | dict.fromkeys(moved, _NO_VERSION)

    def _examine(self, folder: str, covered: frozenset[str]) -> _Folder:
        chain = [folder]
        while chain[-1] not in covered and (above := urls.parent(chain[-1])) != chain[-1]:
            chain.append(above)
        top = chain[-1]
        is_listed = top in covered and self._paths.folder(folder) == self._paths.folder(top) + folder[len(top) :]
        if not urls.is_local(folder):  # A bucket has no links, and gives an object that is put back a new version.
            return _Folder(top in covered, is_settled=True)
        if not self.settled:
            return _Folder(is_listed, is_settled=True)
        for url in chain if is_listed else [folder]:
            if url not in self._changes:
                self._changes[url] = last_change(url)
            if self._changes[url] > self.settled:
                return _Folder(is_listed, is_settled=False)
        return _Folder(is_listed, is_settled=True)
