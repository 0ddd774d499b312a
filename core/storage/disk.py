"""Files on disk, through the operating system directly: fsspec's layer costs more than parsing a label file does.

Every change survives a power cut, for which a file's contents and its name in a folder are synced separately. Locks are
the kernel's. It frees one when its process dies, so none is ever stale.
"""

import errno
import fcntl
import hashlib
import io
import os
import stat
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from operator import attrgetter
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from .. import limits
from ..errors import DataError, MissingFileError, StorageError
from .backend import Backend, Entry, Fetched, Listing, Precondition, T, Versioned, storage_error, too_large, writing
from .links import RealPaths

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}
_LOCK_SECONDS = 60
_POLL_SECONDS = 0.005
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP}
# A job does not read its large shards again. In the page cache, each would need fresh memory and evict the source.
_UNCACHED_BYTES = 32 * limits.MB
_FOLDER_ATTEMPTS = 10
# A folder that has gone, that may not be opened, or whose file system does not sync folders.
_NOTHING_TO_SYNC = {errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS}

_waiting: ContextVar[set[str] | None] = ContextVar("folders to sync", default=None)


class Tree(NamedTuple):
    """What is under a folder, with paths from there."""

    files: list[Entry]
    linked_folders: list[str]


def _status(path: str, follow_symlinks: bool = True) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow_symlinks)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise storage_error(error, "read", path) from error


def _entry(path: str, status: os.stat_result, target: str) -> Entry:
    """`target` is where links lead, if the way to the file has any. An inode would not do: gcsfuse keeps none."""
    version = f"{status.st_ctime_ns}-{status.st_mtime_ns}"  # The change time cannot be set back.
    return Entry(path, status.st_size, f"{version}-{zlib.crc32(os.fsencode(target)):08x}" if target else version)


def _link_target(path: str) -> str:
    real = os.path.realpath(path)
    return "" if real == path else real


def _items(folder: str) -> Iterator[os.DirEntry[str]]:
    """What is in a folder, in any order."""
    try:
        with os.scandir(folder or "/") as items:
            yield from items
    except OSError as error:
        if error.errno not in _ABSENT:
            raise storage_error(error, "list", folder) from error


def _file_entry(item: os.DirEntry[str], folder_target: str, prefix: str = "") -> Entry | None:
    """The entry of a regular file, or of a link to one."""
    status = _status(item.path)
    if status is None or not stat.S_ISREG(status.st_mode):
        return None
    target = _link_target(item.path) if item.is_symlink() else folder_target and f"{folder_target}/{item.name}"
    return _entry(prefix + item.name, status, target)


def _descend(folder: str, start: str, target: str, enters: Callable[[str], bool], linked: list[str]) -> Iterator[Entry]:
    """The files under `folder/start`, in a fixed order. Linked folders are not entered, but added to `linked`.

    Any other folder is entered if `enters` accepts its path, which like `start` is empty or ends in a slash.
    """
    waiting = [(start, target)]
    while waiting:
        prefix, target = waiting.pop()
        items = sorted(_items(f"{folder}/{prefix}".rstrip("/")), key=attrgetter("name")) if enters(prefix) else []
        below = []
        for item in items:
            if item.is_dir(follow_symlinks=False):
                below.append((f"{prefix}{item.name}/", target and f"{target}/{item.name}"))
            elif entry := _file_entry(item, target, prefix):
                yield entry
            elif os.path.isdir(item.path):
                linked.append(prefix + item.name)
        waiting += reversed(below)


def tree(folder: str, skipped: str, paths: RealPaths) -> Tree:
    """Enters no linked folder, nor the sub-folder `skipped`, which ends in a slash."""
    real, linked = paths.folder(folder), []
    files = _descend(folder, "", "" if real == folder.rstrip("/") else real, lambda prefix: prefix != skipped, linked)
    return Tree(list(files), linked)


def file_at(url: str, paths: RealPaths | None = None) -> Entry | None:
    """With `paths`, which remembers where folders lead, a file that is no link costs one system call."""
    status = _status(url, follow_symlinks=False)
    folder, _, name = url.rpartition("/")
    if paths and status and stat.S_ISREG(status.st_mode):
        real = paths.folder(folder)
        return _entry(name, status, "" if real == folder else f"{real}/{name}")
    status = status and _status(url)
    return _entry(name, status, _link_target(url)) if status and stat.S_ISREG(status.st_mode) else None


class Disk(Backend):
    """The storage of absolute paths. Symbolic links are followed."""

    def read(self, url: str, limit: int) -> bytes:
        with _reading(url):
            return _read(url, limit)[1]

    def fetch_unless_link(self, url: str, real_path: str, limit: int) -> Fetched | None:
        """Reads a file with no system call but those of reading. Gives `None` for a link, and after any failure."""
        try:
            status, data = _read(url, limit, os.O_NOFOLLOW)
        except (OSError, DataError):
            return None
        return Fetched(_entry(url.rpartition("/")[2], status, "" if real_path == url else real_path), data)

    def read_range(self, url: str, start: int, end: int) -> bytes:
        with _reading(url):
            descriptor, status = _open_regular(url)
            with open(descriptor, "rb") as file:
                file.seek(start)
                return file.read(max(min(end, status.st_size) - start, 0))

    def open(self, url: str) -> BinaryIO:
        with _reading(url):
            return open(url, "rb", opener=lambda *_: _open_regular(url)[0])

    def stat(self, url: str) -> Entry | None:
        return file_at(url)

    def size(self, url: str) -> int | None:
        status = _status(url)
        return status.st_size if status and stat.S_ISREG(status.st_mode) else None

    def children(self, url: str) -> Listing:
        """A dataset's root may have 100,000 folders, which the listing alone tells from files."""
        listing, target = Listing([], []), _link_target(url)
        for item in sorted(_items(url), key=attrgetter("name")):
            if item.is_dir(follow_symlinks=False) or (item.is_symlink() and os.path.isdir(item.path)):
                listing.folders.append(item.name)
            elif entry := _file_entry(item, target):
                listing.files.append(entry)
        return listing

    def list_files(self, url: str, prefix: str) -> Iterator[Entry]:
        target = _link_target(url)
        return filter(None, (_file_entry(item, target) for item in _items(url) if item.name.startswith(prefix)))

    def walk(self, url: str) -> Iterator[Entry]:
        """Enters each real folder once, or links between folders would multiply. Its own name goes before a link's."""
        seen: set[tuple[int, int]] = set()

        def is_new(prefix: str) -> bool:
            status = _status(f"{url}/{prefix}")
            if status is None or (status.st_dev, status.st_ino) in seen:
                return False
            seen.add((status.st_dev, status.st_ino))
            return True

        linked: list[str] = []
        yield from _descend(url, "", _link_target(url), is_new, linked)
        for path in linked:  # The list grows as more links are met.
            yield from _descend(url, f"{path}/", _link_target(f"{url}/{path}"), is_new, linked)

    def draft(self, folder: str) -> BinaryIO:
        with writing(folder):
            return _in_folder(folder, lambda: _DraftFile(io.FileIO(f"{folder}/.{uuid.uuid4().hex}.draft", "xb")))

    def publish(self, draft: BinaryIO, url: str) -> None:
        """The contents reach the disk before the name does, or a power cut could leave the name on an empty file."""
        with writing(url):
            draft.flush()
            os.fsync(draft.fileno())
            if draft.tell() >= _UNCACHED_BYTES:
                _uncache(draft)
            draft.close()
            _move(draft.name, url)

    def write_all(self, files: Mapping[str, bytes], scratch: str) -> None:
        """All are on their way to the disk before the first is synced, so that they share the file system's commit."""
        with batched_syncs(), ExitStack() as stack, writing(scratch):
            drafts = {}
            for url, data in files.items():
                draft = drafts[url] = self.draft(scratch)
                stack.callback(self.discard, draft)
                draft.write(data)
                draft.flush()
                _uncache(draft)
            for draft in drafts.values():
                os.fsync(draft.fileno())
                draft.close()
            for url, draft in drafts.items():
                _move(draft.name, url)
            stack.pop_all()

    def discard(self, draft: BinaryIO) -> None:
        super().discard(draft)
        with suppress(OSError):
            os.unlink(draft.name)

    def promote(self, source: str, target: str, precondition: Precondition | None) -> None:
        with writing(target):
            try:
                _move(source, target)
            except FileNotFoundError:
                raise MissingFileError(path=source) from None

    def delete(self, files: Sequence[str], root: str | None, preconditions: Mapping[str, Precondition]) -> None:
        for url in files:
            with writing(url), suppress(FileNotFoundError):
                os.unlink(url)
        for folder in {os.path.dirname(url) for url in files}:
            _sync_folder(folder)
            _remove_if_empty(folder, root)

    def read_versioned(self, url: str) -> Versioned | None:
        try:
            data = self.read(url, limits.FILE_BYTES)
        except MissingFileError:
            return None
        return Versioned(data, hashlib.sha256(data).hexdigest())

    def write_if(self, url: str, data: bytes, expected: str | None, scratch: str) -> bool:
        folder, name = os.path.split(url)
        refusal = StorageError(f"cannot write {url}: another process has locked it for {_LOCK_SECONDS} s")
        with locked(f"{folder}/.{name}.lock", refusal, wait=_LOCK_SECONDS):
            found = self.read_versioned(url)
            if expected != (found.version if found else None):
                return False
            self.write(url, data, scratch)
        return True


DISK = Disk()


def _open_regular(path: str, flags: int = 0) -> tuple[int, os.stat_result]:
    """A descriptor and the file's status. Opening does not block, so a named pipe cannot hang a job."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise DataError("is not a regular file", path, "missing")
    return descriptor, status


def _read(path: str, limit: int, flags: int = 0) -> tuple[os.stat_result, bytes]:
    descriptor, status = _open_regular(path, flags)
    try:
        if status.st_size > limit:
            raise too_large(path, limit)
        data = os.read(descriptor, status.st_size + 1)  # A file object would make twice the system calls.
        return status, data if len(data) == status.st_size else data + io.FileIO(descriptor, closefd=False).readall()
    finally:
        os.close(descriptor)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise (MissingFileError(path=path) if error.errno in _ABSENT else storage_error(error, "read", path)) from error


class _DraftFile(io.BufferedWriter):
    """A large one goes to the disk while the job works on, so that its sync has little left to wait for."""

    _unsent = 0

    def write(self, data: "ReadableBuffer") -> int:
        self._unsent += (written := super().write(data))
        if self._unsent >= _UNCACHED_BYTES:
            self._unsent = 0
            _uncache(self)
        return written


def _uncache(file: BinaryIO) -> None:
    """Drops the pages that are on the disk, and starts to write the others."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _move(source: str, target: str) -> None:
    folder = os.path.dirname(target)
    try:
        os.replace(source, target)
    except FileNotFoundError:
        os.lstat(source)  # Without a source, no folder is made for it.
        _in_folder(folder, lambda: os.replace(source, target))
    _sync_folder(folder)


def _remove_if_empty(folder: str, root: str | None) -> None:
    """As in a bucket, a folder goes with its last file. So do the folders between it and `root`."""
    with suppress(OSError):
        if root is None:
            os.rmdir(folder)
        while root is not None and folder.startswith(f"{root}/"):
            os.rmdir(folder)
            folder = os.path.dirname(folder)


def _sync_folder(folder: str) -> None:
    if (waiting := _waiting.get()) is not None:
        waiting.add(folder)
        return
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _NOTHING_TO_SYNC:
            raise storage_error(error, "write", folder) from error


def _in_folder(folder: str, create: Callable[[], T]) -> T:
    """Creates a file, and its folder if need be. Another worker may remove the empty folder in between."""
    for _ in range(_FOLDER_ATTEMPTS):
        with suppress(FileNotFoundError):
            return create()
        with suppress(FileNotFoundError):
            _make_folder(folder)
    return create()


def _make_folder(folder: str) -> None:
    """Like `os.makedirs`, and syncs the name of each new folder."""
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        _make_folder(parent)
        with suppress(FileExistsError):
            os.mkdir(folder)
        _sync_folder(parent)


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
            _sync_folder(folder)


@contextmanager
def locked(path: str, refusal: Exception, shared: bool = False, wait: float = 0) -> Iterator[None]:
    """Takes the lock of this name within `wait` seconds, or raises `refusal`. Its last holder removes the file.

    Two holders exclude each other, even in one process, unless both are `shared`.
    """
    deadline = time.monotonic() + wait
    while (descriptor := _acquire(path, shared)) is None:
        if time.monotonic() >= deadline:
            raise refusal
        time.sleep(_POLL_SECONDS)
    try:
        yield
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
            descriptor = _in_folder(os.path.dirname(path), lambda: os.open(path, os.O_RDWR | os.O_CREAT, 0o666))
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
