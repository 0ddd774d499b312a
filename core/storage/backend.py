"""The one interface that every kind of storage implements, and the values that pass through it."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

from ..errors import DataError, MissingFileError, StorageError, UsageError
from ..limits import FILE_BYTES, MB
from . import urls

T = TypeVar("T")
R = TypeVar("R")

EXTRAS = {"s3": "s3", "gs": "gcp"}  # The schemes of buckets, and the extra that installs the client of each.
CONNECTIONS = 64
_NO_SUCH_VERSION = "1"


class Entry(NamedTuple):
    """A file in a listing. `version` changes whenever the contents may have."""

    path: str
    size: int
    version: str


class Listing(NamedTuple):
    """The direct children of a folder, by name."""

    files: list[Entry]
    folders: list[str]


class Fetched(NamedTuple):
    """`data` is `None` if there is no such file. `entry`, if asked for, is of that data, or from before it was read."""

    entry: Entry | None
    data: bytes | None


class Versioned(NamedTuple):
    """A small file, and the version that `write_if` takes to replace exactly these contents."""

    data: bytes
    version: str


class Precondition(NamedTuple):
    """What must hold when an object in a bucket is copied or deleted, so that a request that comes late fails.

    On GCS, the object must still have this `version`. The conditions of S3 compare only contents, which a file that is
    brought back has again. So on S3 the request must be signed by the `deadline`, in seconds since 1970.
    """

    version: str = ""
    deadline: int = 0


class PreconditionError(StorageError):
    """A copy or a deletion was not made, because its `Precondition` no longer holds."""

    @classmethod
    def at(cls, url: str) -> "PreconditionError":
        return cls(f"cannot copy or delete {url}: it keeps changing, or the server does not take the request in time")


class Backend(Protocol):
    """A kind of storage. The functions of this package call the methods of the same names, and describe them.

    Absence is `MissingFileError`, `None` or an empty listing. Every other failure is a `StorageError`.
    """

    def read(self, url: str, limit: int) -> bytes: ...

    def fetch(self, url: str, limit: int) -> Fetched:
        return Fetched(self.stat(url), self.read(url, limit))

    def start_read(self, url: str, limit: int, with_entry: bool) -> Future[Fetched | None] | None:
        return None

    def read_range(self, url: str, start: int, end: int) -> bytes: ...

    def open(self, url: str) -> BinaryIO: ...

    def stat(self, url: str) -> Entry | None: ...

    def size(self, url: str) -> int | None:
        return entry.size if (entry := self.stat(url)) else None

    def children(self, url: str) -> Listing: ...

    def list_files(self, url: str, prefix: str) -> Iterator[Entry]: ...

    def walk(self, url: str) -> Iterator[Entry]: ...

    def require_bucket(self, url: str) -> None:
        return None

    def draft(self, folder: str) -> BinaryIO:
        """A new file to write, which nobody else can see."""
        ...

    def publish(self, draft: BinaryIO, url: str) -> None:
        """Gives a draft its name, all at once."""
        ...

    def discard(self, draft: BinaryIO) -> None:
        with suppress(OSError):
            draft.close()

    def write(self, url: str, data: bytes, scratch: str) -> None:
        draft = self.draft(scratch)
        try:
            with writing(scratch):
                draft.write(data)
            self.publish(draft, url)
        finally:
            self.discard(draft)

    def write_all(self, files: Mapping[str, bytes], scratch: str) -> None:
        in_threads(lambda url: self.write(url, files[url], scratch), files, CONNECTIONS // 4)

    # Only storage that can hold a job's output needs the methods below, and it must define the first three.

    def promote(self, source: str, target: str, precondition: Precondition | None) -> None:
        raise unwritable(target)

    def delete(self, files: Sequence[str], root: str | None, preconditions: Mapping[str, Precondition]) -> None:
        raise unwritable(files[0])

    def write_if(self, url: str, data: bytes, expected: str | None, scratch: str) -> bool:
        raise unwritable(url)

    def read_versioned(self, url: str) -> Versioned | None:
        try:
            entry, data = self.fetch(url, FILE_BYTES)
        except MissingFileError:
            return None
        return Versioned(data or b"", entry.version) if entry else None

    def preconditions(self, files: Sequence[str]) -> list[Precondition]:
        """Unless a subclass says otherwise, a precondition is a version."""
        return [Precondition(entry.version if entry else _NO_SUCH_VERSION) for entry in in_threads(self.stat, files)]

    def revoke(self, preconditions: Mapping[str, Precondition]) -> float:
        def give_new_version(url: str) -> None:
            with suppress(MissingFileError, PreconditionError):
                self.promote(url, url, preconditions[url])

        in_threads(give_new_version, list(preconditions))
        return 0


def unwritable(url: str) -> UsageError:
    return UsageError(
        f"{urls.scheme(url)}:// cannot hold a job's output, which needs atomic copies and conditional writes; "
        "write to a disk, s3:// or gs://, and copy the result"
    )


def too_large(url: str, limit: int) -> DataError:
    return DataError(f"is over the limit of {limit // MB} MB for such a file", url, "too-large")


def storage_error(error: OSError, action: str, path: str) -> StorageError:
    reason = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or str(error)
    return StorageError(f"cannot {action} {path}: {reason}")


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Reports a failed write to a local file as a `StorageError`. A draft for a bucket is a local file too."""
    try:
        yield
    except OSError as error:
        raise storage_error(error, "write", path if urls.is_local(path) else "a temporary file") from error


def in_threads(call: Callable[[T], R], items: Iterable[T], threads: int = CONNECTIONS // 2) -> list[R]:
    """The results, in order. After a failure no more calls are started."""
    items = list(items)
    if min(threads, len(items)) < 2:
        return list(map(call, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(call, items))
