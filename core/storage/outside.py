"""A dataset's path or link that leads out of the dataset, and the roots that would let it."""

import shlex
from collections.abc import Iterable

from ..errors import DataError
from . import urls

_MOST_FLAGS = 5


class OutsideRootError(DataError):
    """`path` may be read once `root` is allowed. `reason` gives no advice, so that whoever shows it can."""

    def __init__(self, reason: str, path: str, root: str) -> None:
        super().__init__(reason, path, "outside")
        self.args = reason, path, root
        self.root = root

    def __str__(self) -> str:
        return f"{super().__str__()}; {allow_root_advice([self.root], self.path)}"


def fewest_roots(roots: Iterable[str], dataset: str) -> list[str]:
    """Merges roots into the folders that they share, but never into one that holds the `dataset` too."""
    merged: list[str] = []
    for root in sorted(set(roots), key=lambda url: url.split("/")):
        shared = merged[-1] if merged else root
        while not urls.is_within(root, shared) and shared != urls.parent(shared):
            shared = urls.parent(shared)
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
