"""What is in folders on disk, with a version for each file."""

import os
import stat
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from .backend import ABSENT, Entry, Listing, storage_error
from .links import RealPaths


class Tree(NamedTuple):
    """Paths are from the folder."""

    files: list[Entry]
    linked_folders: list[str]


def _status(path: str, follow_symlinks: bool = True) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow_symlinks)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise storage_error(error, "read", path) from error


def _entry(path: str, status: os.stat_result, target: str) -> Entry:
    """`target` is where links lead, if the way to the file has any. An inode would not do: gcsfuse keeps none."""
    version = f"{status.st_ctime_ns}-{status.st_mtime_ns}"  # The change time cannot be set back.
    return Entry(path, status.st_size, f"{version}-{zlib.crc32(os.fsencode(target)):08x}" if target else version)


def _link_target(path: str) -> str:
    real = os.path.realpath(path)
    return "" if real == path else real


class _Child(msgspec.Struct, order=True, gc=False):
    name: str
    status: os.stat_result
    target: str
    is_link: bool

    def entry(self, prefix: str = "") -> Entry:
        return _entry(prefix + self.name, self.status, self.target)


def _items(folder: str) -> Iterator[os.DirEntry[str]]:
    """What is in a folder, in any order."""
    try:
        with os.scandir(folder) as items:
            yield from items
    except OSError as error:
        if error.errno not in ABSENT:
            raise storage_error(error, "list", folder) from error


def _examine(items: Iterable[os.DirEntry[str]], folder_target: str) -> Iterator[_Child]:
    for item in items:
        if status := _status(item.path):
            if item.is_symlink():
                yield _Child(item.name, status, _link_target(item.path), True)
            else:
                yield _Child(item.name, status, folder_target and f"{folder_target}/{item.name}", False)


def _scan(folder: str, folder_target: str) -> list[_Child]:
    return sorted(_examine(_items(folder), folder_target))


def file_at(url: str, paths: RealPaths | None = None) -> Entry | None:
    """With `paths`, which remembers where folders lead, a file that is no link costs one system call."""
    status = _status(url, follow_symlinks=False)
    folder, _, name = url.rpartition("/")
    if paths and status and stat.S_ISREG(status.st_mode):
        real = paths.folder(folder)
        return _entry(name, status, "" if real == folder else f"{real}/{name}")
    status = status and _status(url)
    return _entry(name, status, _link_target(url)) if status and stat.S_ISREG(status.st_mode) else None


def children(url: str) -> Listing:
    """A dataset's root may have 100,000 folders, which the listing alone tells from files."""
    folders, others = [], []
    for item in _items(url):
        (folders if item.is_dir(follow_symlinks=False) else others).append(item)
    found = sorted(_examine(others, _link_target(url)))
    files = [child.entry() for child in found if stat.S_ISREG(child.status.st_mode)]
    linked = [child for child in found if stat.S_ISDIR(child.status.st_mode)]
    return Listing(files, sorted(item.name for item in (*folders, *linked)))


def list_files(url: str, prefix: str) -> Iterator[Entry]:
    found = _examine((item for item in _items(url) if item.name.startswith(prefix)), _link_target(url))
    return (child.entry() for child in found if stat.S_ISREG(child.status.st_mode))


def walk(url: str) -> Iterator[Entry]:
    """Enters each real folder once, or links between folders would multiply. Its own name goes before a link's."""
    seen: set[tuple[int, int]] = set()
    linked = deque([("", top, _link_target(url))] if (top := _status(url)) else [])

    def descend(prefix: str, status: os.stat_result, target: str) -> Iterator[Entry]:
        if (status.st_dev, status.st_ino) in seen:
            return
        seen.add((status.st_dev, status.st_ino))
        for child in _scan(f"{url}/{prefix}".removesuffix("/"), target):
            below = f"{prefix}{child.name}/", child.status, child.target
            if stat.S_ISREG(child.status.st_mode):
                yield child.entry(prefix)
            elif stat.S_ISDIR(child.status.st_mode) and child.is_link:
                linked.append(below)
            elif stat.S_ISDIR(child.status.st_mode):
                yield from descend(*below)

    while linked:
        yield from descend(*linked.popleft())


def tree(folder: str, skipped: str, paths: RealPaths) -> Tree:
    """Enters no linked folder, nor the sub-folder `skipped`, which ends in a slash."""
    real = paths.folder(folder)
    files, linked = [], []
    waiting = [("", "" if real == folder.rstrip("/") else real)]
    while waiting:
        prefix, target = waiting.pop()
        for child in _scan(f"{folder}/{prefix}".rstrip("/") or "/", target):
            if stat.S_ISREG(child.status.st_mode):
                files.append(child.entry(prefix))
            elif stat.S_ISDIR(child.status.st_mode) and child.is_link:
                linked.append(prefix + child.name)
            elif stat.S_ISDIR(child.status.st_mode) and (below := f"{prefix}{child.name}/") != skipped:
                waiting.append((below, child.target))
    return Tree(files, linked)
