"""Reading the files that a dataset names: only where it may point, and ahead of need where storage is slow."""

import shlex
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Self

from .. import limits
from ..errors import DataError, MissingFileError
from . import children, read, start_read, stat, urls
from .backend import Entry, Fetched
from .clouds import CONNECTIONS

READ_AHEAD_BYTES = 64 * limits.MB
_FOLDERS_KEPT = 64
_FIRST_GUESS = {".json": limits.MB // 4}
_FIRST_GUESS_OTHERWISE = 4 * limits.MB


def resolve(folder: str, path: str, roots: Sequence[str] | None) -> str:
    """Where a path stored in a dataset leads. It is data, so it must stay under one of `roots`, if any are given."""
    if not path or "\0" in path:
        raise DataError(f"names a file {path!r}, which is not a file name", folder, "structure")
    url = urls.join(folder, path.replace("\\", "/"))
    if roots is None or (any(urls.is_within(url, root) for root in roots) and not urls.holds_secret(url)):
        return url
    if urls.holds_secret(url):
        raise DataError("names a URL with a password or a signature in it", folder, "outside")
    flag = f"--allow-root {shlex.quote(urls.parent(url))}"
    raise DataError(f"lies outside the dataset; if you trust it, add {flag}", url, "outside")


def version(url: str) -> str:
    """Changes whenever the file at `url` may have, or comes or goes."""
    return _version_of(stat(url))


def _version_of(entry: Entry | None) -> str:
    return f"{entry.size}:{entry.version}" if entry else ""


def _limit(url: str) -> int:
    return limits.JSON_BYTES if url[-5:].lower() == ".json" else limits.FILE_BYTES


class Files:
    """Reads files one by one. Remote files announced with `expect` are fetched ahead, within a byte budget.

    With `covered` given, the version of every file read outside those locations is noted in `elsewhere`.
    """

    def __init__(self, covered: Iterable[str] | None = None) -> None:
        self.count = 0
        self.size = 0
        self.elsewhere: dict[str, str] = {}
        self._covered = None if covered is None else frozenset(covered)
        self._last_cover = "\0"
        self._waiting: deque[str] = deque()
        self._expected: set[str] = set()
        self._started: dict[str, tuple[Future[Fetched | None], int]] = {}
        self._reserved = 0
        self._listed: dict[str, set[str]] = {}
        self._largest: dict[str, int] = {}

    def expect(self, upcoming: Iterable[str]) -> None:
        """Announces files that will be read, in this order, after those announced earlier."""
        for url in upcoming:
            if not urls.is_local(url) and url not in self._expected:
                self._expected.add(url)
                self._waiting.append(url)
        self._top_up()

    def read(self, url: str) -> bytes:
        future = self._take(url) if self._expected else None
        self._top_up()
        data = self._finish(url, future.result() if future else None)
        self.count += 1
        self.size += len(data)
        if self._expected:
            suffix = urls.suffix(url)
            self._largest[suffix] = max(self._largest.get(suffix, 0), len(data))
        return data

    def require(self, url: str) -> None:
        """Raises `MissingFileError` unless a file is there. Its folder is listed, once, and the file is not read."""
        self._note(url)
        folder = urls.parent(url)
        if folder not in self._listed:
            if len(self._listed) > _FOLDERS_KEPT:
                self._listed.clear()
            self._listed[folder] = {entry.path for entry in children(folder).files}
        if urls.name(url) not in self._listed[folder]:
            raise MissingFileError(path=url)

    def _finish(self, url: str, fetched: Fetched | None) -> bytes:
        if fetched is None:
            self._note(url)
            return read(url, _limit(url))
        if self._is_elsewhere(url):
            self.elsewhere.setdefault(url, _version_of(fetched.entry))
        if fetched.data is None:
            raise MissingFileError(path=url)
        return fetched.data

    def _note(self, url: str) -> None:
        if self._is_elsewhere(url):
            self.elsewhere.setdefault(url, version(url))

    def _is_elsewhere(self, url: str) -> bool:
        if self._covered is None or url.startswith(self._last_cover):
            return False
        while url not in self._covered:
            url, below = urls.parent(url), url
            if url == below:
                return True
        self._last_cover = url + "/"
        return False

    def _take(self, url: str) -> Future[Fetched | None] | None:
        self._expected.discard(url)
        future, reserved = self._started.pop(url, (None, 0))
        self._reserved -= reserved
        return future

    def _top_up(self) -> None:
        while self._waiting and self._reserved < READ_AHEAD_BYTES and len(self._started) < 4 * CONNECTIONS:
            url = self._waiting.popleft()
            if url not in self._expected or url in self._started:
                continue
            if future := start_read(url, _limit(url), self._is_elsewhere(url)):
                suffix = urls.suffix(url)
                guess = self._largest.get(suffix) or _FIRST_GUESS.get(suffix, _FIRST_GUESS_OTHERWISE)
                self._started[url] = future, guess
                self._reserved += guess

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for future, _reserved in self._started.values():
            future.cancel()
