"""Makes changes on disk survive a power cut. A file's contents and its name in a folder are synced separately."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO

from .disk_errors import storage_error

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


def make_folder(folder: str) -> None:
    """Like `os.makedirs`, and syncs the name of each new folder."""
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        make_folder(parent)
        os.makedirs(folder, exist_ok=True)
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
