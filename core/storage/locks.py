"""Locks on disk. The kernel frees one when its process dies, so none is ever stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..errors import StorageError
from .disk_errors import storage_error
from .durability import make_folder

_WAIT_SECONDS = 60
_POLL_SECONDS = 0.005


def _acquire(path: str) -> int | None:
    """A descriptor that holds the lock; `None` if another does."""
    while True:
        make_folder(os.path.dirname(path))
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)  # NFS locks only what is open for writing.
        held = False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(FileNotFoundError):  # The last holder may have removed the file that was opened.
                held = os.path.samestat(os.fstat(descriptor), os.stat(path))
        except BlockingIOError:
            return None
        finally:
            if not held:
                os.close(descriptor)
        if held:
            return descriptor


@contextmanager
def try_lock(path: str) -> Iterator[bool]:
    """Takes the lock of this name if it is free, and says whether it did. The file is there only while it is held."""
    try:
        descriptor = _acquire(path)
    except OSError as error:
        raise storage_error(error, "lock", path) from error
    if descriptor is None:
        yield False
        return
    try:
        yield True
    finally:
        with suppress(OSError):
            os.unlink(path)
        os.close(descriptor)


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Waits for a lock that others hold only for a moment."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with try_lock(path) as held:
            if held:
                yield
                return
        time.sleep(_POLL_SECONDS)
    raise StorageError(f"cannot lock {path}: another process has held it for {_WAIT_SECONDS} s")
