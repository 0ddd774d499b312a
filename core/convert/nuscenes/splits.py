"""The split of each scene, which the tables do not hold."""

import re
from collections.abc import Iterable, Sequence

from ...errors import DataError
from ...schema.records import load_json
from ..source import split_named
from . import rows
from .tables import Tables

SPLITS_FILE = "splits"

_OFFICIAL_LOG = re.compile(r"n0(08|15)-2018(-[0-9]{2}){5}[+-][0-9]{4}")  # The car, and when it set out.
# The official lists. nuScenes' other scenes are in train.
_NUMBERS = {
    "val": (
        "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 "
        "775 777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073 "
    ),
    "test": (
        "77-91 111-119 140 142-148 265-266 279-282 307-314 333-343 481-498 547-551 601-604 606-624 827-831 833-842 "
        "844-846 932-933 935-943 1026-1043 "
    ),
}
_IN_MINI_TRAIN = ("scene-0553", "scene-0796")  # The full dataset has them in val.


def _names(ranges: str) -> list[str]:
    ends = (text.split("-") for text in ranges.split())
    return [f"scene-{number:04d}" for pair in ends for number in range(int(pair[0]), int(pair[-1]) + 1)]


_SPLITS = {name: split for split, ranges in _NUMBERS.items() for name in _names(ranges)}


def official_split(scene: str, version: str) -> str:
    """For a scene of nuScenes itself. `version` is the name of the tables' folder."""
    return "train" if "mini" in version.lower() and scene in _IN_MINI_TRAIN else _SPLITS.get(scene, "train")


def scene_splits(scenes: Sequence[rows.Scene], tables: Tables) -> dict[str, str | None]:
    """By scene name: from splits.json, or else the official lists, or else the name of the tables' folder.

    Other datasets name their scenes as nuScenes does, so only a scene's log shows that the official lists are for it.
    """
    listed = _listed_splits(tables)
    own_logs = {log.token for log in tables.stream(rows.Log) if _OFFICIAL_LOG.fullmatch(log.logfile or "")}

    def usual(scene: rows.Scene) -> str | None:
        if scene.log_token in own_logs and re.fullmatch("scene-[0-9]{4}", scene.name):
            return official_split(scene.name, tables.folder)
        return split_named(tables.folder)

    return {scene.name: listed.get(scene.name) or usual(scene) for scene in scenes}


def unused_lists(tables: Tables) -> list[str]:
    """The names in splits.json that give no scene its split."""
    lists = _read_lists(tables)
    return sorted(lists.keys() - _used(lists).keys())


def _read_lists(tables: Tables) -> dict[str, list[str]]:
    """The devkit's file of custom splits: the names of scenes, by the name of a split."""
    if not tables.has(SPLITS_FILE):
        return {}
    return load_json(tables.read(SPLITS_FILE), tables.url(SPLITS_FILE), dict[str, list[str]])


def _used(names: Iterable[str]) -> dict[str, str]:
    """The split that each list stands for. A list such as `mini_val` counts only if none is called plain `val`."""
    splits = {name: split for name in names if (split := split_named(name))}
    plain = {split for name, split in splits.items() if name.lower() == split}
    return {name: split for name, split in splits.items() if name.lower() == split or split not in plain}


def _listed_splits(tables: Tables) -> dict[str, str]:
    lists, first_list = _read_lists(tables), {}
    used = _used(lists)
    for name, split in used.items():
        for scene in lists[name]:
            if used[other := first_list.setdefault(scene, name)] != split:
                reason = f"lists {scene} under both {other} and {name}; a scene can be in only one split"
                raise DataError(reason, tables.url(SPLITS_FILE), "structure")
    return {scene: used[name] for scene, name in first_list.items()}
