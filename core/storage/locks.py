"""Locks on disk. The kernel frees one when its process dies, so none is ever stale."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..errors import StorageError
from .disk_errors import storage_error
from .durability import in_folder

_POLL_SECONDS = 0.005
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP}


@contextmanager
def locked(path: str, shared: bool = False, wait: float = 0) -> Iterator[bool]:
    """Takes the lock of this name, and says whether it could within `wait` seconds. Its last holder removes the file.

    Two holders exclude each other, even in one process, unless both are `shared`.
    """
    deadline = time.monotonic() + wait
    while (descriptor := _acquire(path, shared)) is None:
        if time.monotonic() >= deadline:
            yield False
            return
        time.sleep(_POLL_SECONDS)
    try:
        yield True
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_current(descriptor, path):
                os.unlink(path)
        os.close(descriptor)


def _is_current(descriptor: int, path: str) -> bool:
    """A lock on a file that its last holder has removed excludes nobody."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _acquire(path: str, shared: bool) -> int | None:
    """A descriptor that holds the lock; `None` if it is taken."""
    try:
        while True:
            # NFS locks only a file that is open for writing.
            descriptor = in_folder(os.path.dirname(path), lambda: os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
            with ExitStack() as unless_held:
                unless_held.callback(os.close, descriptor)
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                if _is_current(descriptor, path):
                    unless_held.pop_all()
                    return descriptor
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno in _NO_LOCKS:
            remedy = "mount it with locks (`flock` on Lustre), or write elsewhere"
            raise StorageError(
                f"cannot lock {path}: its file system has no locks to keep runs apart; {remedy}"
            ) from error
        raise storage_error(error, "lock", path) from error
