"""`zip://path::archive` and `tar://path::archive`. An archive is opened once, and again when it is replaced."""

import os
import posixpath
import tarfile
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from weakref import finalize

import fsspec

from ... import storage
from ...errors import DataError, UsageError
from .. import urls
from ..backend import Entry
from .base import Client, Page, Query

ARCHIVE_SCHEMES = ("zip", "tar")
_ARCHIVES_KEPT_OPEN = 8


def open_archive(url: str) -> tuple[Client, str]:
    scheme = urls.scheme(url)
    path, _, location = url.partition("://")[2].partition("::")
    if not location:
        raise UsageError(f"{url} names no archive; write {scheme}://FOLDER::ARCHIVE")
    location = urls.normalize(location)
    entry = storage.stat(location)
    if entry is None:
        raise FileNotFoundError(location)
    return _opened(scheme, location, entry, os.getpid()), path.strip("/")


@lru_cache(_ARCHIVES_KEPT_OPEN)
def _opened(scheme: str, location: str, entry: Entry, _process: int) -> "Archive":
    """A forked process opens its own, or the two would share a position in the file."""
    return Archive(scheme, location, entry.version)


class Archive(Client):
    """Its members are indexed by folder, since fsspec goes through all of them for each listing."""

    def __init__(self, scheme: str, location: str, version: str) -> None:
        self.scheme, self._location = scheme, location
        self._lock = threading.Lock()
        stack = ExitStack()
        finalize(self, stack.close)
        with self._reading():
            self._fs = fsspec.filesystem(scheme, fo=stack.enter_context(storage.open_file(location)))
            self._fs.ls("")  # Fills `dir_cache`.
        self._members: dict[str, str] = {}
        self._files: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
        self._folders: defaultdict[str, set[str]] = defaultdict(set)
        for member, info in self._fs.dir_cache.items():
            if info["type"] == "file":
                # A zip has a checksum of each member, so those that a new archive leaves unchanged keep their version.
                self._add(member, info["size"], f"{info['CRC']:08x}" if "CRC" in info else version)

    def _add(self, member: str, size: int, version: str) -> None:
        path = posixpath.normpath(member).lstrip("/")
        self._members[path] = member
        folder, name = posixpath.split(path)
        self._files[folder][name] = Entry(name, size, version)
        while folder:
            folder, name = posixpath.split(folder)
            self._folders[folder].add(name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
            raise DataError(f"cannot be read as a {self.scheme} archive: {error}", self._location) from error

    def read(self, path: str, start: int, end: int) -> bytes:
        entry = self.stat(path)
        if entry is None:
            raise FileNotFoundError(path)
        with self._reading():
            return self._fs.cat_file(self._members[path], start=start, end=min(end, entry.size))

    def stat(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        return self._files.get(folder, {}).get(name)

    def list_page(self, path: str, query: Query) -> Page:
        files = [entry for name, entry in self._files.get(path, {}).items() if name.startswith(query.prefix)]
        folders = [name for name in self._folders.get(path, ()) if name.startswith(query.prefix)]
        if not query.deep:
            return Page(files, folders)
        for name in folders:
            below = self.list_page(posixpath.join(path, name), Query(deep=True)).files
            files += (entry._replace(path=f"{name}/{entry.path}") for entry in below)
        return Page(files, [])
