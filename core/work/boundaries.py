"""Groups of similar weight, with boundaries that do not move when an item elsewhere comes or goes."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .job import digest

T = TypeVar("T")


def stable_groups(
    items: Iterable[T], target: int, weight_of: Callable[[T], int], name_of: Callable[[T], object]
) -> Iterator[list[T]]:
    """Runs of the items, each of half the target to one and a half, where the items allow.

    Once a group is half full, each item ends it with a chance that follows its weight. The dice are the hash of its
    name, so groups that a change has disturbed soon fall back into step.
    """
    group: list[T] = []
    total = 0
    for item in items:
        weight = weight_of(item)
        if group and total + weight > 1.5 * target:
            yield group
            group, total = [], 0
        group.append(item)
        total += weight
        if total >= target / 2 and int(digest(name_of(item))[:8], 16) / 2**32 < 2 * weight / target:
            yield group
            group, total = [], 0
    if group:
        yield group
