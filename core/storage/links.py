"""Keeps a dataset's paths and links inside the dataset, and says which roots would allow those that lead out."""

import os
import re
import shlex
from collections.abc import Iterable

from ..errors import DataError
from . import urls

_MOST_FLAGS = 5

# DVC, Git LFS and other caches spread their files over folders named for the first digits of a hash.
_HASH_FOLDERS = re.compile(r"(?<=[^/])(/[0-9a-f]{2}){1,2}(?=/[0-9a-f]{30,}[^/]*$)")


class OutsideRootError(DataError):
    """`path` may be read once `root` is allowed. `reason` gives no advice, so that whoever shows it can."""

    def __init__(self, reason: str, path: str, root: str) -> None:
        super().__init__(reason, path, "outside")
        self.args = reason, path, root
        self.root = root

    def __str__(self) -> str:
        return f"{super().__str__()}; {allow_root_advice([self.root], self.path)}"


def common_folder(folder: str, url: str) -> str:
    while not urls.is_within(url, folder) and folder != urls.parent(folder):
        folder = urls.parent(folder)
    return folder


def fewest_roots(roots: Iterable[str], dataset: str) -> list[str]:
    """Merges roots into the folders that they share, but never into one that holds the `dataset` too."""
    merged: list[str] = []
    for root in sorted(set(roots), key=lambda url: url.split("/")):
        shared = common_folder(merged[-1], root) if merged else root
        is_top = shared == urls.parent(shared)
        if merged and (shared == merged[-1] or not (is_top or urls.is_within(dataset, shared))):
            merged[-1] = shared
        else:
            merged.append(root)
    return merged


def allow_root_advice(roots: Iterable[str], dataset: str) -> str:
    """What to add to a command, once for any number of files."""
    fewest = fewest_roots(roots, dataset)
    flags = " ".join(f"--allow-root {shlex.quote(root)}" for root in fewest[:_MOST_FLAGS])
    more = f", and {len(fewest) - _MOST_FLAGS} more" if len(fewest) > _MOST_FLAGS else ""
    return f"if you trust the dataset to read there, add {flags}{more}"


class RealPaths:
    """`os.path.realpath` that remembers folders, so that a file costs one system call. A URL is its own real path."""

    def __init__(self) -> None:
        self._folders = {"": ""}

    def file(self, url: str) -> str:
        if not urls.is_local(url):
            return url
        folder, _, name = url.rpartition("/")
        path = f"{self.folder(folder)}/{name}"
        return os.path.realpath(path) if os.path.islink(path) else path

    def folder(self, url: str) -> str:
        if url not in self._folders:
            try:
                self._folders[url] = self.file(url).rstrip("/")
            except RecursionError:  # A path of hundreds of parts.
                self._folders[url] = os.path.realpath(url).rstrip("/")
        return self._folders[url]

    def links_in(self, folder: str) -> int:
        """How many of the parts of a folder's path are links."""
        if self.folder(folder) == folder.rstrip("/"):
            return 0
        return os.path.islink(folder) + self.links_in(urls.parent(folder))


def real_folder(url: str) -> str:
    """The folder that really holds a file."""
    return urls.parent(RealPaths().file(url))


class Boundary:
    """The real folders that links may lead into."""

    def __init__(self, roots: Iterable[str], paths: RealPaths | None = None) -> None:
        self._paths = paths or RealPaths()
        self._prefixes = tuple(f"{self._paths.folder(root)}/" for root in roots if urls.is_local(root))

    def admit_folder_of(self, url: str) -> None:
        """Adds the folder that really holds a file."""
        if urls.is_local(url):
            self._prefixes += (self._paths.file(url).rpartition("/")[0] + "/",)

    def admits(self, real_path: str) -> bool:
        return real_path.startswith(self._prefixes)

    def refusal(self, url: str) -> OutsideRootError | None:
        if not urls.is_local(url) or self.admits(target := self._paths.file(url)):
            return None
        cache = _HASH_FOLDERS.search(target)
        root = target[: cache.start()] if cache else urls.parent(target)
        return OutsideRootError(f"is linked to {urls.escaped(target)}, outside the dataset", url, urls.escaped(root))
