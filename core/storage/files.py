"""Reading the files that a dataset names: only where it may point, and ahead of need where storage is slow."""

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Self

from .. import limits
from ..errors import DataError, MissingFileError
from . import fetch, read, start_read, stat, urls
from .backend import CONNECTIONS, Entry, Fetched
from .disk import DISK
from .fingerprints import Dependencies, Lookup
from .links import Boundary, OutsideRootError, RealPaths

READ_AHEAD_BYTES = 64 * limits.MB
_FIRST_GUESS = {".json": limits.MB // 4}
_FIRST_GUESS_OTHERWISE = 4 * limits.MB


def resolve(folder: str, path: str, roots: Sequence[str] | None) -> str:
    """Where a path stored in a dataset leads. It is data, so it must stay under one of `roots`, if any are given."""
    if not path or "\0" in path:
        raise DataError(f"names a file {path!r}, which is not a file name", folder, "structure")
    url = urls.join(folder, path.replace("\\", "/"))
    if roots is None:
        return url
    if urls.holds_secret(url):
        raise DataError("names a URL with a password or a signature in it", folder, "outside")
    for root in roots:
        if urls.is_within(url, root):
            return url
    raise OutsideRootError("lies outside the dataset", url, urls.parent(url))


def _limit(url: str) -> int:
    return limits.JSON_BYTES if url[-5:].lower() == ".json" else limits.DATA_FILE_BYTES


class Files:
    """Reads files one by one. Remote files announced with `expect` are fetched ahead, within a byte budget.

    The version of each file that is read is recorded in `dependencies`, if those are given.
    """

    def __init__(self, dependencies: Dependencies | None = None) -> None:
        self.count = 0
        self.size = 0
        self.paths = RealPaths()
        self.dependencies = dependencies
        self._lookup = Lookup(self.paths)
        self._waiting: deque[str] = deque()
        self._expected: set[str] = set()
        self._started: dict[str, tuple[Future[Fetched | None], int]] = {}
        self._reserved = 0
        self._largest: dict[str, int] = {}

    def expect(self, upcoming: Iterable[str]) -> None:
        """Announces files that will be read, in this order, after those announced earlier."""
        for url in upcoming:
            if not urls.is_local(url) and url not in self._expected:
                self._expected.add(url)
                self._waiting.append(url)
        self._top_up()

    def read(self, url: str, boundary: Boundary | None = None) -> bytes:
        try:
            entry, data = self._fetch_local(url, boundary) if urls.is_local(url) else self._fetch_remote(url)
            if data is None:
                raise MissingFileError(path=url)
        except DataError as error:
            if error.fault == "missing":
                self._record(url, None)
            else:
                self.depend_on(url)
            raise
        self._record(url, entry)
        self.count += 1
        self.size += len(data)
        if self._expected:
            suffix = urls.suffix(url)
            self._largest[suffix] = max(self._largest.get(suffix, 0), len(data))
        return data

    def require(self, url: str) -> None:
        """Raises `MissingFileError` unless a file is there. The file is not read."""
        entry = self._lookup.entry(url)
        self._record(url, entry)
        if entry is None:
            raise MissingFileError(path=url)

    def depend_on(self, url: str) -> None:
        """Records the present version of a file that decides the result, although it is not read."""
        if self.dependencies:
            self._record(url, stat(url))

    def _record(self, url: str, entry: Entry | None) -> None:
        if self.dependencies:
            self.dependencies.record(url, entry)

    def _fetch_local(self, url: str, boundary: Boundary | None) -> Fetched:
        """Most files are no links, so the first attempt assumes that."""
        folder, _, name = url.rpartition("/")
        real_path = f"{self.paths.folder(folder)}/{name}"
        is_admitted = boundary is None or boundary.admits(real_path)
        if is_admitted and (fetched := DISK.fetch_unless_link(url, real_path, _limit(url))):
            return fetched
        if boundary and (refusal := boundary.refusal(url)):
            raise refusal
        return Fetched(self._lookup.entry(url), read(url, _limit(url)))

    def _fetch_remote(self, url: str) -> Fetched:
        self._expected.discard(url)
        future, reserved = self._started.pop(url, (None, 0))
        self._reserved -= reserved
        self._top_up()
        if future and (fetched := future.result()):
            return fetched
        return fetch(url, _limit(url)) if self.dependencies else Fetched(None, read(url, _limit(url)))

    def _top_up(self) -> None:
        while self._waiting and self._reserved < READ_AHEAD_BYTES and len(self._started) < 4 * CONNECTIONS:
            url = self._waiting.popleft()
            if url not in self._expected or url in self._started:
                continue
            if future := start_read(url, _limit(url), bool(self.dependencies)):
                suffix = urls.suffix(url)
                guess = self._largest.get(suffix) or _FIRST_GUESS.get(suffix, _FIRST_GUESS_OTHERWISE)
                self._started[url] = future, guess
                self._reserved += guess

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for future, _reserved in self._started.values():
            future.cancel()


class ConfinedFiles:
    """`Files` that refuse a link which leads out of a `Boundary`. With no boundary, links may lead anywhere."""

    def __init__(self, files: Files, boundary: Boundary | None) -> None:
        self.unconfined = files
        self.boundary = boundary

    def through(self, files: Files) -> "ConfinedFiles":
        """The same boundary around another reader."""
        return ConfinedFiles(files, self.boundary)

    def expect(self, upcoming: Iterable[str]) -> None:
        self.unconfined.expect(upcoming)

    def read(self, url: str) -> bytes:
        return self.unconfined.read(url, self.boundary)

    def require(self, url: str) -> None:
        self._require_inside(url)
        self.unconfined.require(url)

    def count_as_read(self, url: str, size: int) -> None:
        """For a file whose contents the caller has kept, so that the work is the same whichever process does it."""
        self._require_inside(url)
        self.unconfined.depend_on(url)
        self.unconfined.count += 1
        self.unconfined.size += size

    def _require_inside(self, url: str) -> None:
        if self.boundary and (refusal := self.boundary.refusal(url)):
            self.unconfined.depend_on(url)  # Once the link is replaced by a file, the work must be redone.
            raise refusal
