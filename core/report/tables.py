"""From statistics to the page's tables. Each has a limit, so that the page stays small, and says what is past it."""

from typing import Generic, NamedTuple, TypeVar

from ..model.labels import is_autolabel
from ..stats.collect import SECTIONS
from ..stats.document import Json

T = TypeVar("T")

MOST_ROWS = 200
_FIRST_KINDS = ("bounding_box_3d", "bounding_box_2d")
_FIRST_SPLITS = ("train", "val", "test")


class LimitedRows(NamedTuple, Generic[T]):
    shown: list[T]
    more: int


def _limited(rows: list[T]) -> LimitedRows[T]:
    return LimitedRows(rows[:MOST_ROWS], len(rows[MOST_ROWS:]))


def _rank(name: str, first: tuple[str, ...]) -> tuple[int, bool, str]:
    return first.index(name) if name in first else len(first), is_autolabel(name), name


def splits(figures: Json) -> dict[str, Json]:
    """Each split's statistics, train first."""
    return dict(sorted(figures["splits"].items(), key=lambda item: _rank(item[0], _FIRST_SPLITS)))


class ClassRow(NamedTuple):
    """`width` is its size as a share of the largest class's."""

    name: str
    size: int
    share: float
    width: float
    by_split: list[int]


class Balance(NamedTuple):
    key: str
    unit: str
    total: int
    rows: LimitedRows[ClassRow]
    unused: LimitedRows[str]


def balances(figures: Json) -> list[Balance]:
    """For each kind of label, its classes by size, each with its count in every split."""
    found = []
    for section, unit in ("classes", "objects"), ("class_pixels", "pixels"), ("class_points", "points"):
        for key, counts in figures["all"].get(section, {}).items():
            ranked = sorted((item for item in counts.items() if item[1]), key=lambda item: (-item[1], item[0]))
            total = sum(counts.values())
            in_splits = [split.get(section, {}).get(key, {}) for split in splits(figures).values()]
            rows = [
                ClassRow(name, size, size / total, size / ranked[0][1], [split.get(name, 0) for split in in_splits])
                for name, size in ranked
            ]
            if rows:
                unused = [name for name, size in counts.items() if not size]
                found.append(Balance(key, unit, total, _limited(rows), _limited(unused)))
    return sorted(found, key=lambda balance: _rank(balance.key, _FIRST_KINDS))


class Channel(NamedTuple):
    name: str
    mean: float | None
    stddev: float | None


def _channels(moments: Json, names: list[str]) -> list[Channel]:
    return list(map(Channel, names, moments["mean"], moments["stddev"]))


class SensorRow(NamedTuple):
    """`labelled` counts its frames by kind of label, with a zero for each kind that only its peers have."""

    name: str
    section: str
    frames: int
    channels: list[Channel]
    labelled: dict[str, int]


def sensors(whole: Json) -> LimitedRows[SensorRow]:
    sections = {
        name: next((section for section in SECTIONS.values() if section in sensor), "")
        for name, sensor in whole["sensors"].items()
    }
    kinds: dict[str, set[str]] = {}
    for name, section in sections.items():
        kinds.setdefault(section, set()).update(whole["sensors"][name]["coverage"])
    rows = []
    for name, section in sections.items():
        sensor = whole["sensors"][name]
        moments = sensor.get(section, {})
        channels = _channels(moments, moments.get("channels", list("RGB"))) if "mean" in moments else []
        keys = sorted(kinds[section], key=lambda key: _rank(key, _FIRST_KINDS))
        labelled = {key: sensor["coverage"].get(key, {}).get("labelled", 0) for key in keys}
        rows.append(SensorRow(name, section, sensor["datums"], channels, labelled))
    return _limited(rows)


class SizeRow(NamedTuple):
    name: str
    boxes: int
    axes: list[Channel]


def box_sizes(whole: Json) -> LimitedRows[SizeRow]:
    """The commonest class first."""
    axes = ["length", "width", "height"]
    rows = [SizeRow(name, size["count"], _channels(size, axes)) for name, size in whole["box_sizes"].items()]
    return _limited(sorted(rows, key=lambda row: -row.boxes))
