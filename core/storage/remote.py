"""Buckets and every other URL. This is the only module that touches fsspec."""

import asyncio
import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, BinaryIO, TypeVar

import fsspec
import fsspec.config
import tenacity
from fsspec.asyn import AsyncFileSystem

from ..errors import MissingFileError, ScenebeamError, UsageError
from . import urls
from .backend import Entry, Fetched, Listing, too_large
from .clouds import EXTRAS, client_options, describe_fault, http_status, is_absent, is_passing, speed_up_s3
from .disk import writing

T = TypeVar("T")

# The clients retry too, but s3fs gives up within a second. Go on for a minute, and give a slow request a second try.
_retrying = tenacity.Retrying(
    retry=tenacity.retry_if_exception(is_passing),
    stop=tenacity.stop_after_delay(60) & tenacity.stop_after_attempt(2),
    wait=tenacity.wait_random_exponential(multiplier=0.4, max=10),
    reraise=True,
)
_BUFFER_BYTES = 1 << 20
_VERSION_KEYS = ("generation", "ETag", "etag", "mtime", "LastModified", "updated", "created", "CRC")

_lock = threading.Lock()
_clients: dict[tuple[int, str], Any] = {}


def _new_client(scheme: str) -> Any:
    make: Any = fsspec.get_filesystem_class(scheme)
    if scheme == "gs" and "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT" not in os.environ:
        make = import_module("gcsfs.core").GCSFileSystem  # Unless asked for, not the experimental class.
    client = make(**client_options(scheme, fsspec.config.apply_config(make, {})))
    if scheme == "s3":
        speed_up_s3(client)
    return client


def _connect(url: str) -> tuple[Any, str]:
    """A file system and the path within it. Clients are made once in each process, as they do not survive a fork."""
    scheme = urls.scheme(url)
    try:
        if scheme not in EXTRAS:
            return fsspec.core.url_to_fs(url)
        with _lock:
            key = (os.getpid(), scheme)
            if key not in _clients:
                _clients[key] = _new_client(scheme)
        return _clients[key], url.partition("://")[2]
    except ImportError as error:
        remedy = f"install scenebeam with its [{EXTRAS[scheme]}] extra" if scheme in EXTRAS else str(error)
        raise UsageError(f"{scheme}:// is not available: {remedy}") from error
    except ValueError as error:
        if "Protocol not known" in str(error):
            raise UsageError(f"{url}: {scheme}:// is not a kind of storage that fsspec knows") from error
        raise


def _call(action: str, url: str, request: Callable[[Any, str], T]) -> T:
    """Makes one request, again after a passing fault, and sorts what remains into absent and failed."""
    try:
        return _retrying(lambda: request(*_connect(url)))
    except ScenebeamError:
        raise
    except Exception as error:
        if is_absent(error):
            raise MissingFileError(path=url) from error
        raise describe_fault(error, action, url) from error


def require_bucket(url: str) -> None:
    bucket = f"{urls.scheme(url)}://{url.split('/')[2]}"
    try:
        _call("list", bucket, lambda fs, path: fs.ls(path))
    except MissingFileError as error:
        raise describe_fault(FileNotFoundError("no such bucket"), "list", url) from error


def _entry(path: str, info: dict[str, Any]) -> Entry:
    return Entry(path, int(info["size"]), next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))


def _below(folder: str, info: dict[str, Any]) -> str:
    """A listed item's path from `folder`; empty for the folder itself."""
    prefix = f"{folder.strip('/')}/".lstrip("/")
    name = info["name"].lstrip("/")
    return name[len(prefix) :] if name.startswith(prefix) else ""


def _span(url: str, limit: int) -> dict[str, int]:
    """One request, which cannot bring much too much."""
    return {"start": 0, "end": limit + 1} if urls.scheme(url) in EXTRAS else {}


def start_read(url: str, limit: int, with_entry: bool) -> Future[Fetched | None] | None:
    """Makes one attempt in the client's event loop, since a thread for each request would cost half as much again.

    `None`, at once or as the result, leaves the file to `Remote.read`, which retries and explains.
    """

    async def attempt(fs: AsyncFileSystem, path: str) -> Fetched | None:
        try:
            entry = _entry(urls.name(url), await fs._info(path)) if with_entry else None
            data = await fs._cat_file(path, **_span(url, limit))
        except Exception as error:
            return Fetched(None, None) if is_absent(error) else None
        return Fetched(entry, data) if len(data) <= limit else None

    try:
        fs, path = _connect(url)
    except Exception:
        return None
    loop = fs.loop if isinstance(fs, AsyncFileSystem) else None
    return loop and asyncio.run_coroutine_threadsafe(attempt(fs, path), loop)


class _RangeReader(io.RawIOBase):
    """A seekable view of an object in which every read is a retried range request."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end:
            return 0
        data = _call("read", self._url, lambda fs, path: fs.cat_file(path, start=start, end=end))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Remote:
    """The `Backend` for URLs. No call here expands a glob, or publishes part of a file."""

    def read(self, url: str, limit: int) -> bytes:
        def request(fs: Any, path: str) -> bytes:
            try:
                return fs.cat_file(path, **_span(url, limit))
            except Exception as error:
                if http_status(error) == 416:  # An empty object has no such range.
                    return b""
                raise

        data = _call("read", url, request)
        if len(data) > limit:
            raise too_large(url, limit)
        return data

    @contextmanager
    def open(self, url: str) -> Iterator[BinaryIO]:
        entry = self.stat(url)
        if entry is None:
            raise MissingFileError(path=url)
        with io.BufferedReader(_RangeReader(url, entry.size), _BUFFER_BYTES) as file:
            yield file

    def stat(self, url: str) -> Entry | None:
        with suppress(MissingFileError):
            info = _call("read", url, lambda fs, path: fs.info(path))
            if info["type"] == "file":
                return _entry(urls.name(url), info)
        return None

    def children(self, url: str) -> Listing:
        def request(fs: Any, path: str) -> Listing:
            found = {_below(path, info).rstrip("/"): info for info in fs.ls(path, detail=True)}
            found.pop("", None)
            files = [_entry(name, info) for name, info in sorted(found.items()) if info["type"] == "file"]
            return Listing(files, sorted(name for name, info in found.items() if info["type"] != "file"))

        try:
            return _call("list", url, request)
        except MissingFileError:
            return Listing([], [])

    def walk(self, url: str) -> Iterator[Entry]:
        def request(fs: Any, path: str) -> list[Entry]:
            found = ((_below(path, info), info) for info in fs.find(path, detail=True).values())
            return sorted(_entry(name, info) for name, info in found if name and not name.endswith("/"))

        with suppress(MissingFileError):
            yield from _call("list", url, request)

    def draft(self, folder: str) -> BinaryIO:
        with writing(tempfile.gettempdir()):
            return tempfile.TemporaryFile()  # It has no name, so a killed worker leaves nothing on its disk.

    def publish(self, draft: BinaryIO, url: str) -> None:
        def request(fs: Any, path: str) -> None:
            draft.seek(0)
            fs.put_file(f"/dev/fd/{draft.fileno()}", path)

        with writing(tempfile.gettempdir()):
            draft.flush()
        try:
            _call("write", url, request)
        except MissingFileError as error:
            raise describe_fault(FileNotFoundError("no such bucket"), "write", url) from error
        draft.close()

    def discard(self, draft: BinaryIO) -> None:
        with suppress(OSError):
            draft.close()

    def promote(self, source: str, target: str) -> None:
        _call("copy", source, lambda fs, path: fs.cp_file(path, _connect(target)[1]))

    def delete(self, urls: Sequence[str]) -> None:
        def remove(url: str) -> None:
            with suppress(MissingFileError):
                _call("delete", url, lambda fs, path: fs.rm_file(path))

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(remove, urls))
