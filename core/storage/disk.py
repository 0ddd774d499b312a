"""Local files, through the operating system directly: fsspec's layer costs more than parsing a label file does."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..errors import DataError, MissingFileError, ScenebeamError, StorageError
from .backend import Entry, Listing, too_large

_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


def _storage_error(error: OSError, action: str, path: str) -> StorageError:
    reason = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or str(error)
    return StorageError(f"cannot {action} {path}: {reason}")


def _read_error(error: OSError, path: str) -> ScenebeamError:
    return MissingFileError(path=path) if error.errno in _ABSENT else _storage_error(error, "read", path)


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Reports a failed write to a local file as a `StorageError`."""
    try:
        yield
    except OSError as error:
        raise _storage_error(error, "write", path) from error


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise _storage_error(error, "read", path) from error


def _entry(path: str, status: os.stat_result) -> Entry:
    # The change time moves on every write and cannot be set back. The inode tells when a link has a new target.
    return Entry(path, status.st_size, f"{status.st_ctime_ns}-{status.st_mtime_ns}-{status.st_ino}")


def _scan(folder: str) -> list[tuple[str, os.stat_result]]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        if error.errno in _ABSENT:
            return []
        raise _storage_error(error, "list", folder) from error
    return [(name, status) for name in names if (status := _status(f"{folder}/{name}"))]


def _open_regular(path: str) -> tuple[int, int]:
    """A descriptor and the file's size. Opening does not block, so a named pipe cannot hang a job."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise DataError("is not a regular file", path, "missing")
    return descriptor, status.st_size


class Disk:
    """The `Backend` for absolute paths. Symbolic links are followed."""

    def read(self, url: str, limit: int) -> bytes:
        try:
            descriptor, size = _open_regular(url)
            with open(descriptor, "rb", buffering=0) as file:
                if size > limit:
                    raise too_large(url, limit)
                return file.readall()
        except OSError as error:
            raise _read_error(error, url) from error

    @contextmanager
    def open(self, url: str) -> Iterator[BinaryIO]:
        try:
            descriptor, _ = _open_regular(url)
        except OSError as error:
            raise _read_error(error, url) from error
        with open(descriptor, "rb") as file:
            yield file

    def stat(self, url: str) -> Entry | None:
        status = _status(url)
        return _entry(os.path.basename(url), status) if status and stat.S_ISREG(status.st_mode) else None

    def children(self, url: str) -> Listing:
        found = _scan(url)
        files = [_entry(name, status) for name, status in found if stat.S_ISREG(status.st_mode)]
        return Listing(files, [name for name, status in found if stat.S_ISDIR(status.st_mode)])

    def walk(self, url: str) -> Iterator[Entry]:
        def descend(prefix: str, above: frozenset[tuple[int, int]]) -> Iterator[Entry]:
            for name, status in _scan(f"{url}/{prefix}".removesuffix("/")):
                if stat.S_ISREG(status.st_mode):
                    yield _entry(prefix + name, status)
                elif stat.S_ISDIR(status.st_mode) and (identity := (status.st_dev, status.st_ino)) not in above:
                    yield from descend(f"{prefix}{name}/", above | {identity})

        if top := _status(url):
            yield from descend("", frozenset({(top.st_dev, top.st_ino)}))

    def draft(self, folder: str) -> BinaryIO:
        with writing(folder):
            os.makedirs(folder, exist_ok=True)
            return open(f"{folder}/.{uuid.uuid4().hex}.draft", "xb")

    def publish(self, draft: BinaryIO, url: str) -> None:
        with writing(url):
            draft.close()
            os.makedirs(os.path.dirname(url), exist_ok=True)
            os.replace(draft.name, url)

    def discard(self, draft: BinaryIO) -> None:
        with suppress(OSError):
            draft.close()
        with suppress(OSError):
            os.unlink(draft.name)

    def promote(self, source: str, target: str) -> None:
        with writing(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            try:
                os.replace(source, target)
            except FileNotFoundError:
                raise MissingFileError(path=source) from None

    def delete(self, urls: Sequence[str]) -> None:
        for url in urls:
            with writing(url), suppress(FileNotFoundError):
                os.unlink(url)
        for folder in {os.path.dirname(url) for url in urls}:
            with suppress(OSError):  # As in a bucket, a folder goes with its last file.
                os.rmdir(folder)
