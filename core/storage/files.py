"""Reads the files that a dataset names, only where it may point and ahead of need, and tells whether they changed.

Before the work, each input's files are listed, and their versions are hashed into a `Fingerprint`. A rerun lists them
again, which shows any file that has come, gone or changed. During the work, `Dependencies` records every file that is
read in a version which no fingerprint has: one that lies elsewhere, was absent, or was swapped for a while. A result
is up to date if its fingerprints are the same and `changed_files` finds none of its dependencies changed.
"""

import hashlib
import threading
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from .. import limits
from ..errors import DataError, MissingFileError
from . import children, concurrently, fetch, read, start_read, stat, urls
from .backend import CONNECTIONS, Entry, Fetched
from .disk import DISK, file_at
from .links import Boundary, OutsideRootError, RealPaths

_HASH_BYTES = 5  # A plan holds one for each file. Among a scene's 10,000, another matches once in 100 million.
_FILES_WORTH_A_LISTING = 4
_FOLDERS_KEPT = 256


def version_of(entry: Entry | None) -> str:
    """A string that differs whenever the file may have changed. Where storage keeps no versions, it always differs."""
    if entry is None:
        return ""
    return f"{entry.size}:{entry.version or (uuid.uuid4().hex if entry.size else '')}"


def version(url: str) -> str:
    return version_of(stat(url))


def _line(url: str, entry: Entry | None) -> bytes:
    return f"{url}\0{version_of(entry)}\0".encode(errors="surrogatepass")


def _short_hash(line: bytes) -> bytes:
    return hashlib.blake2s(line).digest()[:_HASH_BYTES]


@dataclass(frozen=True)
class Fingerprint:
    """An input's files as they were listed. `digest` changes with any of them, and `hashes` has one for each."""

    digest: str = ""
    hashes: bytes = b""

    @classmethod
    def of(cls, files: Iterable[tuple[str, Entry | None]], also: str = "") -> Self:
        """Takes each file's URL and entry. `also` stands for whatever else the input is made from."""
        lines = sorted(_line(url, entry) for url, entry in files)
        digest = hashlib.sha256(b"".join([*lines, also.encode()])).hexdigest()[:32]
        return cls(digest, b"".join(map(_short_hash, lines)))


class Dependencies:
    """The `versions` of the files that a unit read, by URL, apart from those that its fingerprints have."""

    def __init__(self, fingerprints: Iterable[Fingerprint]) -> None:
        hashes = b"".join(fingerprint.hashes for fingerprint in fingerprints)
        self._listed = {hashes[start : start + _HASH_BYTES] for start in range(0, len(hashes), _HASH_BYTES)}
        self.versions: dict[str, str] = {}

    def record(self, url: str, entry: Entry | None) -> None:
        """Keeps the first version of a file that is read several times, unless the file was once absent."""
        is_recorded_already = entry is not None and url in self.versions
        if not is_recorded_already and _short_hash(_line(url, entry)) not in self._listed:
            self.versions[url] = version_of(entry)


def changed_files(versions: Iterable[tuple[str, str]]) -> list[str]:
    """Takes URLs with their recorded versions, and gives those that no longer have them."""
    recorded = list(versions)
    entries = Lookup().entries([url for url, _ in recorded])
    return [url for (url, was), entry in zip(recorded, entries, strict=True) if version_of(entry) != was]


def _list(folder: str) -> dict[str, Entry]:
    return {entry.path: entry for entry in children(folder).files}


class Lookup:
    """`stat`, but a remote folder that is asked about often is listed instead, once. Threads may share it."""

    def __init__(self, paths: RealPaths | None = None) -> None:
        self._paths = paths or RealPaths()
        self._asked: Counter[str] = Counter()
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._listing = lru_cache(_FOLDERS_KEPT)(_list)

    def entry(self, url: str, among: int = 1) -> Entry | None:
        """`among` is the number of files in its folder that the caller is going to ask about."""
        if urls.is_local(url):
            return file_at(url, self._paths)
        folder = urls.parent(url)
        self._asked[folder] += 1
        if max(self._asked[folder], among) >= _FILES_WORTH_A_LISTING:
            with self._locks[folder]:
                return self._listing(folder).get(urls.name(url))
        return stat(url)

    def entries(self, files: list[str]) -> list[Entry | None]:
        remote = [url for url in files if not urls.is_local(url)]
        if not remote:
            return [self.entry(url) for url in files]
        counts = Counter(map(urls.parent, remote))
        return concurrently(lambda url: self.entry(url, counts[urls.parent(url)]), files, remote[0])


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


class Files(AbstractContextManager["Files"]):
    """Reads files one by one. Remote files announced with `expect` are fetched ahead, within a byte budget.

    The version of each file that is read is recorded in `dependencies`, if those are given. A link that leads out of
    a `boundary` is refused. With none, links may lead anywhere.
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
        self.count_as_read(len(data))
        if self._expected:
            suffix = urls.suffix(url)
            self._largest[suffix] = max(self._largest.get(suffix, 0), len(data))
        return data

    def count_as_read(self, size: int) -> None:
        self.count += 1
        self.size += size

    def require_inside(self, url: str, boundary: Boundary | None) -> None:
        if boundary and (refusal := boundary.refusal(url)):
            self.depend_on(url)  # Once the link is replaced by a file, the work must be redone.
            raise refusal

    def require(self, url: str, boundary: Boundary | None = None) -> None:
        """Raises `MissingFileError` unless a file is there. The file is not read."""
        self.require_inside(url, boundary)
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
        self.require_inside(url, boundary)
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
            if (url := self._waiting.popleft()) in self._expected:
                self.fetch_now(url)

    def fetch_now(self, url: str) -> None:
        """Starts to fetch a remote file that is about to be read, even if those announced before it fill the budget."""
        if url not in self._started and (future := start_read(url, _limit(url), bool(self.dependencies))):
            suffix = urls.suffix(url)
            guess = self._largest.get(suffix) or _FIRST_GUESS.get(suffix, _FIRST_GUESS_OTHERWISE)
            self._started[url] = future, guess
            self._reserved += guess

    def __exit__(self, *_: object) -> None:
        for future, _reserved in self._started.values():
            future.cancel()
