"""The files that lie in a scene's folder itself."""

from typing import NamedTuple

from .. import storage
from ..storage import Entry, urls
from ..storage.links import is_link, last_change


class FolderListing(NamedTuple):
    """Paths are from the folder. `settled` is the last change to it or its sub-folders, on disk."""

    files: list[Entry]
    linked_folders: list[str]
    settled: int


def list_folder(folder: str, without: str = "") -> FolderListing:
    """Linked folders are not entered: they may lead to other scenes, or anywhere. Nor is the folder `without`."""
    skipped = f"{urls.relative(without, folder)}/"
    if not urls.is_local(folder):
        return FolderListing([entry for entry in storage.walk(folder) if not entry.path.startswith(skipped)], [], 0)
    files, linked, settled, waiting = [], [], 0, [""]
    while waiting:
        prefix = waiting.pop()
        here = f"{folder}/{prefix}".rstrip("/") or "/"
        settled = max(settled, last_change(here))
        listing = storage.children(here)
        files += [Entry(prefix + entry.path, entry.size, entry.version) for entry in listing.files]
        for name in listing.folders:
            if is_link(f"{here}/{name}"):
                linked.append(prefix + name)
            elif f"{prefix}{name}/" != skipped:
                waiting.append(f"{prefix}{name}/")
    return FolderListing(files, linked, settled)
