"""Storage that is neither a disk nor a bucket: any fsspec file system, HTTP, and zip and tar archives."""

import posixpath
import tarfile
import threading
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from typing import Any
from weakref import finalize

import fsspec
import fsspec.config
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.cached import CachingFileSystem

from ..errors import DataError, MissingFileError, ScenebeamError, StorageError, UsageError
from . import urls
from .backend import CONNECTIONS, Backend, Entry, Fetched, too_large
from .remote import CONNECT_SECONDS, SILENCE_SECONDS, Page, Query, Remote, http_status, retried

Info = Mapping[str, object]

_VERSION_KEYS = ("generation", "ETag", "etag", "sha", "blob_id", "hex", "mtime", "last_modified", "Last-Modified")
_VERSION_KEYS += ("LastModified", "modificationTime", "modify", "updated")
_ARCHIVES_KEPT_OPEN = 8


class Generic(Remote):
    """Any fsspec file system, through the calls that all of them have."""

    def __init__(self) -> None:
        self._readers = ThreadPoolExecutor(CONNECTIONS // 2)

    @retried("reach")
    def _locate(self, url: str) -> tuple[Any, str]:
        """The file system, and the path within it."""
        try:
            fs, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
        except ValueError as error:
            if "Protocol not known" in str(error):
                raise UsageError(f"{url}: {urls.scheme(url)}:// is not a kind of storage that fsspec knows") from error
            raise
        if isinstance(fs, CachingFileSystem):
            raise UsageError(
                f"{url}: a cache may give the old contents of a file that has changed; name the storage itself"
            )
        return fs, path

    def _entry(self, url: str, path: str, info: Info) -> Entry:
        if info.get("size") is None:
            raise UsageError(
                f"{urls.scheme(url)}:// does not give the size of {info['name']}; copy the data to a disk or a bucket"
            )
        version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
        version = version.timestamp() if isinstance(version, datetime) else version
        return Entry(path, int(str(info["size"])), str(version))

    @retried("read")
    def read(self, url: str, limit: int) -> bytes:
        fs, path = self._locate(url)
        if len(data := bytes(fs.cat_file(path))) > limit:
            raise too_large(url, limit)
        return data

    @retried("read")
    def read_range(self, url: str, start: int, end: int) -> bytes:
        fs, path = self._locate(url)
        if len(data := bytes(fs.cat_file(path, start=start, end=end))) > end - start:
            raise StorageError(f"cannot read {url}: its server does not serve byte ranges")
        return data

    def start_read(self, url: str, limit: int, with_entry: bool) -> Future[Fetched | None] | None:
        """Only an asynchronous file system is known to take requests from several threads."""

        def attempt() -> Fetched | None:
            with suppress(ScenebeamError):
                return self.fetch(url, limit) if with_entry else Fetched(None, self.read(url, limit))
            return None

        return self._readers.submit(attempt) if isinstance(self._locate(url)[0], AsyncFileSystem) else None

    @retried("read", absent_ok=True)
    def stat(self, url: str) -> Entry | None:
        fs, path = self._locate(url)
        info = fs.info(path)
        return self._entry(url, posixpath.basename(path), info) if info["type"] == "file" else None

    @retried("list")
    def list_page(self, url: str, query: Query) -> Page:
        fs, path = self._locate(url)
        listed = fs.find(path, detail=True) if query.deep else fs.ls(path, detail=True)
        folder = f"{path.strip('/')}/".lstrip("/")
        page = Page([], [])
        for info in listed.values() if isinstance(listed, dict) else listed:
            name = info["name"].strip("/")
            if not name.startswith(folder + query.prefix):
                continue
            if info["type"] == "file":
                page.files.append(self._entry(url, name[len(folder) :], info))
            elif info["type"] == "directory":
                page.folders.append(name[len(folder) :])
            else:
                raise UsageError(f"{urls.scheme(url)}:// does not follow links, and {name} is one; mount it as a disk")
        return page


class Http(Generic):
    """Single files. A folder's index is only a page, which may be missing or leave files out."""

    def __init__(self) -> None:
        super().__init__()
        make = fsspec.get_filesystem_class("http")
        from aiohttp import ClientTimeout

        configured = fsspec.config.apply_config(make, {}).get("client_kwargs", {})
        timeout = ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS)
        self._fs = make(client_kwargs={"timeout": timeout, **configured})

    def _locate(self, url: str) -> tuple[Any, str]:
        return self._fs, url

    @retried("read", absent_ok=True)
    def stat(self, url: str) -> Entry | None:
        try:
            info = self._fs.info(url)
        except FileNotFoundError as error:  # fsspec says this of every failure.
            if error.__cause__ is None or http_status(error) in (404, 410):
                return None
            raise error.__cause__ from None
        is_index = info.get("mimetype") == "text/html" and urls.suffix(url) != ".html"
        return None if is_index else self._entry(url, urls.name(url), info)

    def list_page(self, url: str, query: Query) -> Page:
        raise UsageError(
            f"{url}: {urls.scheme(url)}:// cannot list a folder, so files would be missed; "
            "copy the data to a disk or a bucket, or name it by s3:// or gs://"
        )


class Archives(Remote):
    """`zip://path::archive` and `tar://path::archive`. An archive is opened once, and again when it is replaced."""

    def __init__(self, backend_of: Callable[[str], Backend]) -> None:
        """`backend_of` gives the storage that holds an archive."""
        self._backend_of = backend_of
        self._opened = lru_cache(_ARCHIVES_KEPT_OPEN)(_Archive)  # Not global: a fork would share a file's position.

    def _locate(self, url: str) -> tuple["_Archive", str]:
        """The archive, and the path within it."""
        scheme = urls.scheme(url)
        path, _, location = url.partition("://")[2].partition("::")
        if not location:
            raise UsageError(f"{url} names no archive; write {scheme}://FOLDER::ARCHIVE")
        location = urls.normalize(location)
        backend = self._backend_of(location)
        entry = backend.stat(location)
        if entry is None:
            raise MissingFileError(path=url)
        return self._opened(scheme, backend, location, entry.version), path.strip("/")

    @retried("read")
    def read_range(self, url: str, start: int, end: int) -> bytes:
        archive, path = self._locate(url)
        return archive.read(path, start, end)

    @retried("read", absent_ok=True)
    def stat(self, url: str) -> Entry | None:
        archive, path = self._locate(url)
        return archive.entries.get(path)

    @retried("list")
    def list_page(self, url: str, query: Query) -> Page:
        archive, path = self._locate(url)
        return archive.list_page(path, query)


class _Archive:
    """Its members are indexed by folder, since fsspec goes through all of them for each listing."""

    def __init__(self, scheme: str, backend: Backend, location: str, version: str) -> None:
        self._scheme, self._location = scheme, location
        self._lock = threading.Lock()
        file = backend.open(location)
        finalize(self, file.close)
        with self._reading():
            self._fs = fsspec.filesystem(scheme, fo=file)
            self._fs.ls("")  # Fills `dir_cache`.
        self.entries: dict[str, Entry] = {}
        self._members: dict[str, str] = {}
        self._names_in: defaultdict[str, set[str]] = defaultdict(set)
        for member, info in self._fs.dir_cache.items():
            if info["type"] == "file":
                path = posixpath.normpath(member).lstrip("/")
                # A zip has a checksum of each member, so those that a new archive leaves unchanged keep their version.
                own_version = f"{info['CRC']:08x}" if "CRC" in info else version
                self.entries[path] = Entry(posixpath.basename(path), info["size"], own_version)
                self._members[path] = member
                while path:
                    path, name = posixpath.split(path)
                    self._names_in[path].add(name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, ValueError) as error:
            raise DataError(f"cannot be read as a {self._scheme} archive: {error}", self._location) from error

    def read(self, path: str, start: int, end: int) -> bytes:
        if path not in self.entries:
            raise FileNotFoundError(path)
        with self._reading():
            return self._fs.cat_file(self._members[path], start=start, end=min(end, self.entries[path].size))

    def list_page(self, path: str, query: Query) -> Page:
        names = [name for name in self._names_in.get(path, ()) if name.startswith(query.prefix)]
        files = [entry for name in names if (entry := self.entries.get(posixpath.join(path, name)))]
        folders = [name for name in names if posixpath.join(path, name) in self._names_in]
        if not query.deep:
            return Page(files, folders)
        for name in folders:
            below = self.list_page(posixpath.join(path, name), Query(deep=True)).files
            files += (entry._replace(path=f"{name}/{entry.path}") for entry in below)
        return Page(files, [])
