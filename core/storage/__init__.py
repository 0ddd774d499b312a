"""Files on disk, in S3, in GCS or at any other fsspec URL, named by the strings of `urls.normalize`.

Each function here calls the `Backend` of its URL: `disk.Disk`, `s3.S3`, `gcs.Gcs` or one in `other`. Those for URLs are
built on `remote`, which retries their requests.

A file that is not there is a `MissingFileError`, `None` or an empty listing. Any other failure is a `StorageError`.
What a call has written, moved or deleted survives a power cut once that call, or the `concurrently` around it, returns.
"""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import BinaryIO

from .. import limits
from ..errors import ScenebeamError, StorageError, UsageError
from . import backend, urls
from .backend import CONNECTIONS, EXTRAS, Backend, Entry, Fetched, Listing, Precondition, R, T, Versioned, in_threads
from .disk import DISK, batched_syncs

_connected: dict[tuple[int, str], Backend] = {}  # By process and scheme, since a client does not survive a fork.
_connecting = threading.Lock()


def _backend(url: str) -> Backend:
    if urls.is_local(url):
        return DISK
    scheme = urls.scheme(url)
    key = os.getpid(), scheme
    with _connecting:
        if key not in _connected:
            from .remote import retried

            _connected[key] = retried("reach")(_new_backend)(scheme, url)
        return _connected[key]


def _new_backend(scheme: str, _url: str) -> Backend:
    """A client library loads only when a URL needs it. It may be missing, or may look for credentials at once.

    `retried` names `_url` in its errors.
    """
    if scheme == "s3":
        from .s3 import S3

        return S3()
    if scheme == "gs":
        from .gcs import Gcs

        return Gcs()
    from .other import Archives, Generic, Http

    if scheme in ("zip", "tar"):
        return Archives(_backend)
    return Http() if scheme in ("http", "https") else Generic()


def read(url: str, limit: int = limits.FILE_BYTES) -> bytes:
    return _backend(url).read(url, limit)


def fetch(url: str, limit: int) -> Fetched:
    """`read`, with the version that was read. In a bucket it is still one request."""
    return _backend(url).fetch(url, limit)


def read_range(url: str, start: int, end: int) -> bytes:
    """One request. Fewer bytes where the file ends."""
    return _backend(url).read_range(url, start, end) if start < end else b""


def start_read(url: str, limit: int, with_entry: bool) -> Future[Fetched | None] | None:
    """Starts one attempt to fetch a remote file. `None`, at once or as the result, leaves it to `read`."""
    try:
        return _backend(url).start_read(url, limit, with_entry)
    except ScenebeamError:
        return None


def open_file(url: str) -> BinaryIO:
    """A seekable stream, for a file too large to hold."""
    return _backend(url).open(url)


def stat(url: str) -> Entry | None:
    """The file at `url`; `None` if there is nothing there, or a folder."""
    return _backend(url).stat(url)


def size(url: str) -> int | None:
    """The size that `stat` would give. On disk it costs less, since it needs no version."""
    return _backend(url).size(url)


def children(url: str) -> Listing:
    return _backend(url).children(url)


def list_files(folder: str, prefix: str = "") -> Iterator[Entry]:
    """The files directly in a folder whose names start with `prefix`, in any order. Only a page of them is held."""
    return _backend(folder).list_files(folder, prefix)


def walk(url: str) -> Iterator[Entry]:
    """Every file under a folder, with its path from there, in a fixed order. A bucket is listed page by page."""
    return _backend(url).walk(url)


def is_pattern(url: str) -> bool:
    return any(character in url for character in "*?[")


def glob(pattern: str) -> tuple[str, list[str]]:
    """The folder where a glob starts, and the files and folders that it matches. `**` spans folders.

    It is matched against listings, so that it means the same on every storage. A folder that really has brackets in
    its name is taken as it is spelt.
    """
    root, parts = pattern, []
    while urls.parent(root) != root and (not parts or (is_pattern(root) and not any(children(root)))):
        root, parts = urls.parent(root), [urls.name(root), *parts]
    return root, sorted(set(_match(root, parts)))


def _match(folder: str, parts: list[str]) -> Iterator[str]:
    part, rest = parts[0], parts[1:]
    if part == "**":
        below = {urls.parent(urls.join(folder, entry.path)) for entry in walk(folder)}
        for url in list(below):
            while url != folder:
                below.add(url := urls.parent(url))
        for url in below:
            yield from _match(url, rest or ["*"])
        return
    files, folders = children(folder)
    for name in folders if rest else [*folders, *(entry.path for entry in files)]:
        if name == part or (fnmatchcase(name, part) and not name.startswith(".")):
            yield from _match(urls.join(folder, name), rest) if rest else [urls.join(folder, name)]


def require_bucket(url: str) -> None:
    """Tells a missing bucket from an empty folder, which a listing does not."""
    _backend(url).require_bucket(url)


def require_readable(url: str) -> None:
    """Refuses a job's input on storage that cannot be listed, or that cannot tell when a file has changed."""
    if not urls.is_local(url) and urls.scheme(url) not in EXTRAS:
        entry = stat(url) or _any_file(url)
        if entry and not entry.version:
            raise UsageError(
                f"{url}: {urls.scheme(url)}:// gives files no version or time of change, so a rerun could not tell "
                "what has changed; copy the data to a disk or a bucket"
            )


def _any_file(folder: str) -> Entry | None:
    files, folders = children(folder)
    return files[0] if files else next(filter(None, (_any_file(urls.join(folder, name)) for name in folders)), None)


def require_writable(url: str) -> None:
    """Refuses a job's output on storage that lacks `promote` or `write_if`. It makes no request."""
    if not urls.is_local(url) and urls.scheme(url) not in EXTRAS:
        raise backend.unwritable(url)


def read_versioned(url: str) -> Versioned | None:
    return _backend(url).read_versioned(url)


def write_if(url: str, data: bytes, expected: str | None, scratch: str | None = None) -> bool:
    """Replaces a small file only if it has the version `expected`, or with `None` only if it is absent.

    Gives `False` if another writer came first. A file that already holds `data` counts as written, because a retry
    after a lost answer meets its own write. So `data` must say who wrote it.
    """
    if _backend(url).write_if(url, data, expected, scratch or urls.parent(url)):
        return True
    found = read_versioned(url)
    if found and found.data != data and found.version == expected:
        raise StorageError(f"cannot write {url}: the server refuses a conditional write whose condition holds")
    return found is not None and found.data == data


def write(url: str, data: bytes, scratch: str | None = None) -> None:
    """Replaces a file all at once. On disk it is first written in the folder `scratch`, by default its own."""
    _backend(url).write(url, data, scratch or urls.parent(url))


def write_all(files: Mapping[str, bytes], scratch: str) -> None:
    """`write` for each URL, in any order and at less cost. On disk, all of the files are open at once."""
    _backend(scratch).write_all(files, scratch)


def promote(source: str, target: str, precondition: Precondition | None = None) -> None:
    """Puts a file in its final place all at once: a rename on disk, a server-side copy in a bucket.

    A copy keeps its source, and gets the content type of its new name. The `precondition` is the source's.
    """
    _backend(source).promote(source, target, precondition)


def delete(
    files: Sequence[str], root: str | None = None, preconditions: Mapping[str, Precondition] | None = None
) -> None:
    """Deletes files of one storage. Those already gone are no error. Folders that this empties go too, up to `root`."""
    if files:
        _backend(files[0]).delete(files, root, preconditions or {})


def preconditions(files: Sequence[str]) -> list[Precondition]:
    """One for each of these objects of a bucket. A call whose precondition has failed raises `PreconditionError`."""
    return _backend(files[0]).preconditions(files)


def revoke(preconditions: Mapping[str, Precondition]) -> float:
    """Makes the requests with these preconditions fail. Where only time can do that, gives the seconds until it has."""
    return _backend(next(iter(preconditions))).revoke(preconditions) if preconditions else 0


def concurrently(request: Callable[[T], R], items: Iterable[T], near: str) -> list[R]:
    """Maps `request` over `items`: in a bucket at the same time, and on disk with each folder synced once."""
    if urls.is_local(near):
        with batched_syncs():
            return [request(item) for item in items]
    return in_threads(request, items, CONNECTIONS // 4)


class Draft(AbstractContextManager["Draft"]):
    """A file being written. It appears whole, under a name chosen at the end, or not at all."""

    closed = False  # pyarrow and tarfile ask.

    def __init__(self, folder: str) -> None:
        self._backend = _backend(folder)
        self._folder = folder
        self._file = self._backend.draft(folder)
        self._hash = hashlib.sha256()
        self.size = 0

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes | bytearray | memoryview) -> int:
        with backend.writing(self._folder):
            written = self._file.write(data)
        self._hash.update(data)
        self.size += written
        return written

    def tell(self) -> int:
        return self.size

    def flush(self) -> None:
        """Nothing can read a draft, so there is nothing to do."""

    def publish(self, url: str) -> None:
        self._backend.publish(self._file, url)

    def __exit__(self, *_: object) -> None:
        """Drops the draft, unless it has been published."""
        self._backend.discard(self._file)
