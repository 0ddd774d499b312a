"""What the operating system's errors mean."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import MissingFileError, ScenebeamError, StorageError

ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}


def storage_error(error: OSError, action: str, path: str) -> StorageError:
    reason = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error.strerror or str(error)
    return StorageError(f"cannot {action} {path}: {reason}")


def read_error(error: OSError, path: str) -> ScenebeamError:
    return MissingFileError(path=path) if error.errno in ABSENT else storage_error(error, "read", path)


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Reports a failed write to a local file as a `StorageError`."""
    try:
        yield
    except OSError as error:
        raise storage_error(error, "write", path) from error
