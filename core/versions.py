"""Dataset JSONs whose names differ only in a version, such as `ddad_v1.0.json` and `ddad_v1.1.json`."""

import re

from .storage import children, urls

# A bare number, as in `part_1.json`, is not a version: it needs a `v` or a dot.
_VERSION = re.compile(r"(?:^|[_. -])(?:v(\d+(?:[._]\d+)*)|(\d{1,3}(?:\.\d{1,3})+))(?=[_. -])")


def _parse(url: str) -> tuple[str, tuple[int, ...]]:
    """The name without its version, and the version. A name that has none is older than all that have one."""
    name = urls.name(url).lower()
    if not (matches := list(_VERSION.finditer(name))):
        return name, ()
    last = matches[-1]
    return name[: last.start()] + name[last.end() :], tuple(map(int, re.findall(r"\d+", last[0])))


def same_dataset(one: str, other: str) -> bool:
    """Whether two sources are the same, or JSON files of one folder whose names differ only in their version."""
    are_neighbours = urls.parent(one) == urls.parent(other) and urls.suffix(one) == urls.suffix(other) == ".json"
    return one == other or (are_neighbours and _parse(one)[0] == _parse(other)[0])


def newer_datasets(url: str) -> list[str]:
    """The later versions that lie beside a dataset JSON, with the newest last. None for any other source."""
    if urls.suffix(url) != ".json":
        return []
    folder = urls.parent(url)
    beside = (urls.join(folder, file.path) for file in children(folder).files)
    newer = (other for other in beside if same_dataset(url, other) and _parse(other) > _parse(url))
    return sorted(newer, key=_parse)
