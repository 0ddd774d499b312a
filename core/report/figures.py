"""From statistics to the page's charts and tables.

Positions and sizes in a chart are shares of it, from 0 to 1. Each table has a limit on its rows, so that the page stays
small, and counts the rows that are past it.
"""

import math
from itertools import groupby, pairwise
from typing import Generic, NamedTuple, TypeVar

from ..model.labels import is_autolabel
from ..stats.collect import SECTIONS
from ..stats.job import Json
from ..stats.tally import CELL, CELLS, Tally

_LEVELS = 6
_TICK_GAP = 0.13


class _Distribution(NamedTuple):
    """`counted` is what the bins hold, and `step` one unit of the axis."""

    key: str
    measure: str
    title: str
    axis: str
    counted: str
    step: str


_LOGARITHMIC = "doubling"
_3D, _2D = "bounding_box_3d", "bounding_box_2d"
_DISTRIBUTIONS = (
    _Distribution(_3D, "range", "Distance of 3D boxes", "metres from the sensor", "boxes", "metre"),
    _Distribution(_3D, "points_per_box", "Points in a 3D box", "points, as declared", "boxes", _LOGARITHMIC),
    _Distribution(_3D, "objects_per_frame", "3D boxes in a sample", "boxes", "samples", "value"),
    _Distribution(_3D, "length", "Length of 3D boxes", "metres", "boxes", "metre"),
    _Distribution(_3D, "height", "Height of 3D boxes", "metres", "boxes", "metre"),
    _Distribution(_3D, "track_length", "Length of 3D tracks", "samples", "tracks", "value"),
    _Distribution(_2D, "pixel_width", "Width of 2D boxes", "pixels", "boxes", _LOGARITHMIC),
    _Distribution(_2D, "pixel_height", "Height of 2D boxes", "pixels", "boxes", _LOGARITHMIC),
    _Distribution(_2D, "objects_per_frame", "2D boxes in an image", "boxes", "images", "value"),
)


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    text: str


class Tick(NamedTuple):
    at: float
    text: str


class Histogram(NamedTuple):
    """`peak` is the value at the top of the upright axis."""

    title: str
    across: str
    upright: str
    peak: float
    bars: list[Bar]
    ticks: list[Tick]


def _histogram(about: _Distribution, edges: list[float], counts: list[int]) -> Histogram:
    """Bins differ in width, so a bar is as wide as its bin and its area is its count. The empty ends are left out."""
    is_logarithmic = about.step == _LOGARITHMIC
    places = [math.log2(1 + edge) if is_logarithmic else edge for edge in edges]
    places.append(2 * places[-1] - places[-2])  # The last bin has no end.
    used = [position for position, size in enumerate(counts) if size]
    first, end = max(used[0] - 1, 0), min(used[-1] + 2, len(counts))
    densities = [size / (high - low) for size, (low, high) in zip(counts, pairwise(places), strict=True)]
    at = [(place - places[first]) / (places[end] - places[first]) for place in places]
    spans = [*(f"{low:g} to under {high:g}" for low, high in pairwise(edges)), f"{edges[-1]:g} or more"]
    peak = max(densities)
    bars = [
        Bar(at[n], at[n + 1] - at[n], densities[n] / peak, f"{spans[n]}: {counts[n]:,} {about.counted}") for n in used
    ]
    ticks: list[Tick] = []
    for n in reversed(range(first, min(end + 1, len(edges)))):
        if n == first or not ticks or min(ticks[-1].at - at[n], at[n]) >= _TICK_GAP:
            ticks.append(Tick(at[n], f"{edges[n]:g}{'+' if n == len(edges) - 1 else ''}"))
    across = about.axis + (", on a log scale" if is_logarithmic else "")
    return Histogram(about.title, across, f"{about.counted} per {about.step}", peak, bars, ticks[::-1])


def distributions(whole: Json) -> list[Histogram]:
    found = ((about, whole["histograms"].get(about.key, {}).get(about.measure)) for about in _DISTRIBUTIONS)
    return [_histogram(about, bins["edges"], bins["counts"]) for about, bins in found if bins and any(bins["counts"])]


class HeatMap(NamedTuple):
    """An SVG path for each level of a logarithmic scale, in metres with ahead as up.

    `beyond` counts the boxes that are in no cell: those over `limit` metres off, or at no finite place.
    """

    paths: list[str]
    peak: int
    reach: int
    rings: range
    drawn: int
    beyond: int
    cell: int = CELL
    limit: int = CELL * CELLS


def heat_map(cells: Tally, boxes: int) -> HeatMap | None:
    if not boxes:
        return None
    peak, paths = max(cells.values(), default=1), [""] * _LEVELS
    places = sorted(
        (min(int(_LEVELS * math.log(size) / math.log(peak + 1)), _LEVELS - 1), *map(int, cell.split(",")))
        for cell, size in cells.items()
    )
    # Neighbours in a row that have one level are one rectangle.
    for (level, ahead, _), run in groupby(enumerate(places), lambda item: (*item[1][:2], item[1][2] - item[0])):
        lefts = [left for _, (_, _, left) in run]
        width = CELL * len(lefts)
        paths[level] += f"M{-(lefts[-1] + 1) * CELL} {-(ahead + 1) * CELL}h{width}v{CELL}h-{width}z"
    farthest = CELL * max((max(abs(ahead + 0.5), abs(left + 0.5)) + 0.5 for _, ahead, left in places), default=1)
    step = 25 if farthest <= 100 else 50 if farthest <= 200 else 100
    reach, drawn = step * math.ceil(farthest / step), sum(cells.values())
    return HeatMap(paths, peak, reach, range(step, reach + 1, step), drawn, boxes - drawn)


class Trend(NamedTuple):
    """`line` is an SVG polyline in a 100 x 100 box that starts at zero."""

    key: str
    values: list[int]
    line: str


def trends(points: list[Json]) -> list[Trend]:
    if len(points) < 2:
        return []
    found = []
    for key in "errors", "warnings", "samples", "objects":
        values = [point[key] for point in points]
        places = [
            (100 * n / (len(values) - 1), 100 - 100 * value / (max(values) or 1)) for n, value in enumerate(values)
        ]
        found.append(Trend(key, values, " ".join(f"{x:.1f},{y:.1f}" for x, y in places)))
    return found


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
