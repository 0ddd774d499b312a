"""DGP names a scene file for its contents, so saving a scene again leaves two files of one scene in its folder."""

from collections import Counter
from contextlib import suppress

from .. import limits, storage
from ..errors import DataError, UsageError
from ..storage import urls
from .scene_file import datum_content, parse_scene

_Capture = tuple[str, int | None, str]


def _captures(url: str) -> set[_Capture]:
    """The sensor, time and file of each datum. A scene that cannot be read has none, and the work will say why."""
    with suppress(DataError):
        data = parse_scene(storage.read(url, limits.JSON_BYTES), url, []).data
        return {(datum.id.name, datum.id.timestamp, file.path) for datum in data if (file := datum_content(datum))}
    return set()


def require_distinct(scenes: list[str]) -> None:
    """Refuses two scene files in one folder if most of the datums of either are the other's too."""
    by_folder: dict[str, list[str]] = {}
    for url in scenes:
        by_folder.setdefault(urls.parent(url), []).append(url)
    for neighbours in (found for found in by_folder.values() if len(found) > 1):
        owners: dict[_Capture, str] = {}
        sizes: dict[str, int] = {}
        for url in neighbours:
            captures = _captures(url)
            sizes[url] = len(captures)
            for other, shared in Counter(owners[capture] for capture in captures if capture in owners).items():
                if 2 * shared > min(sizes[url], sizes[other]):
                    raise UsageError(
                        f"{urls.parent(url)} is ambiguous: it holds two versions of one scene. Name the one to read, "
                        f"or a dataset JSON that lists it, or move the other away:\n  {other}\n  {url}"
                    )
            owners |= dict.fromkeys(captures, url)
