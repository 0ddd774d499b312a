"""The sizes and versions of files whose names are known, in few requests."""

import threading
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from . import children, concurrently, stat, urls
from .backend import Entry

_FILES_WORTH_A_LISTING = 4
_FOLDERS_KEPT = 256


def version_of(entry: Entry | None) -> str:
    """Changes whenever a file may have, or comes or goes: so every time, where storage gives it no version."""
    if entry is None:
        return ""
    return f"{entry.size}:{entry.version or (uuid.uuid4().hex if entry.size else '')}"


def version(url: str) -> str:
    return version_of(stat(url))


def _list(folder: str) -> dict[str, Entry]:
    return {entry.path: entry for entry in children(folder).files}


class Lookup:
    """`stat`, but a remote folder that is asked about often is listed instead, once. Threads may share it."""

    def __init__(self) -> None:
        self._asked: Counter[str] = Counter()
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._listing = lru_cache(_FOLDERS_KEPT)(_list)

    def entry(self, url: str, among: int = 1) -> Entry | None:
        """`among` is the number of files in its folder that the caller is going to ask about."""
        if urls.is_local(url):
            return stat(url)
        folder = urls.parent(url)
        self._asked[folder] += 1
        if max(self._asked[folder], among) >= _FILES_WORTH_A_LISTING:
            with self._locks[folder]:
                return self._listing(folder).get(urls.name(url))
        return stat(url)

    def entries(self, files: list[str]) -> list[Entry | None]:
        remote = [url for url in files if not urls.is_local(url)]
        if not remote:
            return [stat(url) for url in files]
        counts = Counter(map(urls.parent, remote))
        return concurrently(lambda url: self.entry(url, counts[urls.parent(url)]), files, remote[0])


def are_unchanged(versions: Mapping[str, str]) -> bool:
    """Whether each of these files still has this version."""
    return list(map(version_of, Lookup().entries(list(versions)))) == list(versions.values())


def changed_files(versions: Iterable[tuple[str, str]]) -> list[str]:
    """Those of the files, each given with a version, that no longer have it."""
    known = list(versions)
    entries = Lookup().entries([url for url, _ in known])
    return [url for (url, was), entry in zip(known, entries, strict=True) if version_of(entry) != was]
