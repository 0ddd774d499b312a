"""Globs, matched against listings so that they mean the same on every storage."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from . import children, urls, walk

_MAGIC = re.compile(r"[*?\[]")


def is_pattern(url: str) -> bool:
    return bool(_MAGIC.search(url))


def expand(pattern: str) -> tuple[str, list[str]]:
    """The folder where a glob starts, and the files and folders that it matches. `**` spans folders.

    A folder that really has brackets in its name is taken as it is spelt.
    """
    root, parts = pattern, []
    while urls.parent(root) != root and (not parts or (is_pattern(root) and not any(children(root)))):
        root, parts = urls.parent(root), [urls.name(root), *parts]
    return root, sorted(set(_match(root, parts)))


def _match(folder: str, parts: list[str]) -> Iterator[str]:
    part, rest = parts[0], parts[1:]
    if part == "**":
        below = {urls.parent(urls.join(folder, entry.path)) for entry in walk(folder)}
        for url in list(below):
            while url != folder:
                below.add(url := urls.parent(url))
        for url in below:
            yield from _match(url, rest or ["*"])
        return
    files, folders = children(folder)
    for name in folders if rest else [*folders, *(entry.path for entry in files)]:
        if name == part or (fnmatchcase(name, part) and not name.startswith(".")):
            yield from _match(urls.join(folder, name), rest) if rest else [urls.join(folder, name)]
