"""Has the input changed? This module has the one record of the files that a unit read, and the answer.

Before the work, each input's files are listed, and their versions are hashed into a `Fingerprint`. A rerun lists them
again, which shows any file that has come, gone or changed. During the work, `Dependencies` records every file that is
read in a version which no fingerprint has: one that lies elsewhere, was absent, or was swapped for a while. A result
is up to date if its fingerprints are the same and `changed_files` finds none of its dependencies changed.
"""

import hashlib
import threading
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from . import children, concurrently, stat, urls
from .backend import Entry
from .disk import file_at
from .links import RealPaths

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
