"""Makes changes on disk survive a power cut. A file's contents and its name in a folder are synced separately."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO, TypeVar

from .disk_errors import storage_error

T = TypeVar("T")

_FOLDER_ATTEMPTS = 10
# A folder that has gone, that may not be opened, or whose file system does not sync folders.
_NOTHING_TO_SYNC = {errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS}

_waiting: ContextVar[set[str] | None] = ContextVar("folders to sync", default=None)


def sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: str) -> None:
    if (waiting := _waiting.get()) is not None:
        waiting.add(folder)
    else:
        _sync_now(folder)


def _sync_now(folder: str) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _NOTHING_TO_SYNC:
            raise storage_error(error, "write", folder) from error


def in_folder(folder: str, create: Callable[[], T]) -> T:
    """Makes a folder and then a file in it; again, if another worker has removed the empty folder in between."""
    for _ in range(_FOLDER_ATTEMPTS - 1):
        with suppress(FileNotFoundError):
            _make_folder(folder)
            return create()
    _make_folder(folder)
    return create()


def _make_folder(folder: str) -> None:
    """Like `os.makedirs`, and syncs the name of each new folder."""
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(folder)
        sync_folder(parent)


@contextmanager
def batched_syncs() -> Iterator[None]:
    """Syncs each folder that changes in the block once, at its end. For changes whose order does not matter."""
    folders: set[str] = set()
    token = _waiting.set(folders)
    try:
        yield
    finally:
        _waiting.reset(token)
        for folder in sorted(folders):
            _sync_now(folder)
