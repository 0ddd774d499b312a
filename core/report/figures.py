"""From statistics to the page's charts and tables.

Positions and sizes in a chart are shares of it, from 0 to 1. The page shows the first `MOST_ROWS` of a table,
so that it stays small, and counts the rest.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, groupby, zip_longest
from typing import NamedTuple, TypeVar

from ..dgp.kinds import KINDS
from ..merging import Tally
from ..model.labels import BOXES_2D, BOXES_3D, is_autolabel, split_label_name
from ..stats.job import SECTIONS, Json
from ..stats.tally import CELL, SIZES

_LEVELS = 6
_TICK_GAP = 0.13
_IN_VIEW = 0.98  # The view from above reaches as far as this share of the boxes.


class _Distribution(NamedTuple):
    """`counted` is one of what the bins hold. Every measure that is not in metres is a whole number."""

    key: str
    measure: str
    title: str
    axis: str
    counted: str = "box"
    is_logarithmic: bool = False

    @property
    def is_whole(self) -> bool:
        return not self.axis.startswith("metres")

    def place(self, value: float) -> float:
        return math.log2(1 + value) if self.is_logarithmic else value

    def span(self, low: float, high: float | None) -> str:
        if high is None:
            return f"{low:g} or more"
        if not self.is_whole:
            return f"{low:g} to under {high:g}"
        return f"{low:g}" if high == low + 1 else f"{low:g} to {high - 1:g}"

    def bins(self, figures: Json) -> Json:
        return figures["histograms"].get(self.key, {}).get(self.measure, {"counts": []})


_DISTRIBUTIONS = (
    _Distribution(BOXES_3D, "range", "Distance of 3D boxes", "metres from the sensor"),
    _Distribution(BOXES_3D, "points_per_box", "Points in a 3D box", "points, as declared", is_logarithmic=True),
    _Distribution(BOXES_3D, "objects_per_frame", "3D boxes in a sample", "boxes", "sample"),
    *(_Distribution(BOXES_3D, side, f"{side.capitalize()} of 3D boxes", "metres") for side in SIZES),
    _Distribution(BOXES_3D, "track_length", "Length of 3D tracks", "samples", "track"),
    _Distribution(BOXES_2D, "pixel_width", "Width of 2D boxes", "pixels", is_logarithmic=True),
    _Distribution(BOXES_2D, "pixel_height", "Height of 2D boxes", "pixels", is_logarithmic=True),
    _Distribution(BOXES_2D, "objects_per_frame", "2D boxes in an image", "boxes", "image"),
)


class Bar(NamedTuple):
    """`size` is how many its bin holds, and `share` is that out of all in its series."""

    left: float
    width: float
    height: float
    span: str
    size: int
    share: float


class Histogram(NamedTuple):
    """`series` has the same bins for each split, on the same scales. It has no bars for a split that has no values.

    `ticks` has the text at each marked position.
    """

    title: str
    across: str
    counted: str
    series: dict[str, list[Bar]]
    ticks: dict[float, str]


def _histogram(about: _Distribution, whole: Json, parts: dict[str, Json]) -> Histogram:
    """Bins differ in width, so a bar is as wide as its bin and its area is its share. The empty ends are left out."""
    edges, totals = about.bins(whole)["edges"], about.bins(whole)["counts"]
    places = [about.place(edge) for edge in edges]
    places.append(2 * places[-1] - places[-2])  # The last bin has no end.
    by_split = {name: about.bins(part)["counts"] for name, part in parts.items()}
    # A list may divide a track between splits, so a split can have a length that the whole has not.
    used = sorted({n for counts in (totals, *by_split.values()) for n, size in enumerate(counts) if size})
    first, end = max(used[0] - 1, 0), min(used[-1] + 2, len(totals))
    length = places[end] - places[first]
    spans = [about.span(low, high) for low, high in zip_longest(edges, edges[1:])]

    def bar(n: int, counts: list[int]) -> Bar:
        share, width = counts[n] / sum(counts), (places[n + 1] - places[n]) / length
        return Bar((places[n] - places[first]) / length, width, share / width, spans[n], counts[n], share)

    series = {name: [bar(n, counts) for n in used if any(counts)] for name, counts in by_split.items()}
    peak = max((found.height for bars in series.values() for found in bars), default=1)
    series = {
        name: [found._replace(height=round(found.height / peak, 9)) for found in bars] for name, bars in series.items()
    }
    ticks: dict[float, str] = {}
    for n in reversed(range(first, min(end + (not about.is_whole), len(edges)))):
        # A whole number takes up the axis as far as the next one, and is written in the middle of that.
        at = (about.place(edges[n] + about.is_whole / 2) - places[first]) / length
        if n == first or not ticks or min(min(ticks) - at, at) >= _TICK_GAP:
            ticks[at] = f"{edges[n]:g}{'+' if n == len(edges) - 1 else ''}"
    across = about.axis + (", on a log scale" if about.is_logarithmic else "")
    return Histogram(about.title, across, about.counted, series, ticks)


def distributions(figures: Json) -> list[Histogram]:
    whole = figures["all"]
    return [_histogram(about, whole, compared(figures)) for about in _DISTRIBUTIONS if any(about.bins(whole)["counts"])]


class HeatMap(NamedTuple):
    """An SVG path for each level of a logarithmic scale, in metres with ahead as up.

    `beyond` counts the boxes left out: those over `reach` metres ahead, behind or aside, or at no finite place.
    """

    paths: list[str]
    peak: int
    reach: int
    rings: range
    drawn: int
    beyond: int
    cell: int = CELL


def _distance(cell: str) -> float:
    """To a cell's far side, along the axis on which it is farther."""
    return CELL * max(abs(int(index) + 0.5) + 0.5 for index in cell.split(","))


def heat_map(cells: Tally, boxes: int) -> HeatMap | None:
    if not boxes:
        return None
    outwards, enough = sorted(cells, key=_distance), _IN_VIEW * sum(cells.values())
    held = zip(outwards, accumulate(cells[cell] for cell in outwards), strict=True)
    farthest = next((_distance(cell) for cell, size in held if size >= enough), CELL)
    step = 25 if farthest <= 100 else 50 if farthest <= 200 else 100
    reach = step * math.ceil(farthest / step)
    cells = {cell: size for cell, size in cells.items() if _distance(cell) <= reach}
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
    drawn = sum(cells.values())
    return HeatMap(paths, peak, reach, range(step, reach + 1, step), drawn, boxes - drawn)


class Trend(NamedTuple):
    """`line` is an SVG polyline in a 100 x 100 box that starts at zero."""

    key: str
    values: list[int]
    line: str


def polyline(heights: Sequence[float]) -> str:
    """The points of an SVG polyline in a 100 x 100 box, for two or more evenly spaced heights from 0 to 1."""
    return " ".join(f"{100 * n / (len(heights) - 1):.1f},{100 - 100 * height:.1f}" for n, height in enumerate(heights))


def trends(points: list[Json]) -> list[Trend]:
    found = []
    for key in ("errors", "warnings", "samples", "objects") if len(points) > 1 else ():
        values = [point[key] for point in points]
        found.append(Trend(key, values, polyline([value / (max(values) or 1) for value in values])))
    return found


T = TypeVar("T")

MOST_ROWS = 200
_FIRST_KINDS = (BOXES_3D, BOXES_2D)
_FIRST_SPLITS = ("train", "val", "test")


def _rank(name: str, first: tuple[str, ...]) -> tuple[int, bool, str]:
    return first.index(name) if name in first else len(first), is_autolabel(name), name


def splits(figures: Json) -> dict[str, Json]:
    """Each split's statistics, train first."""
    return dict(sorted(figures["splits"].items(), key=lambda item: _rank(item[0], _FIRST_SPLITS)))


def compared(figures: Json) -> dict[str, Json]:
    """What is shown side by side: the splits or, unless there are several, the whole dataset under no name."""
    return splits(figures) if len(figures["splits"]) > 1 else {"": figures["all"]}


class ClassRow(NamedTuple):
    """`shares` are of each split's own total, and `widths` are those as shares of the table's largest."""

    name: str
    size: int
    share: float
    by_split: list[int]
    shares: list[float]
    widths: list[float]


class Balance(NamedTuple):
    key: str
    unit: str
    total: int
    rows: list[ClassRow]
    unused: list[str]


def _balance(key: str, unit: str, counts: dict[str, int], in_splits: list[dict[str, int]]) -> Balance:
    total, totals = sum(counts.values()), [sum(split.values()) or 1 for split in in_splits]
    peak = max(max(split.values(), default=0) / size for split, size in zip(in_splits, totals, strict=True)) or 1
    rows = []
    for name in sorted(filter(counts.get, counts), key=lambda name: (-counts[name], name)):
        sizes = [split.get(name, 0) for split in in_splits]
        shares = [size / of for size, of in zip(sizes, totals, strict=True)]
        rows.append(ClassRow(name, counts[name], counts[name] / total, sizes, shares, [part / peak for part in shares]))
    return Balance(key, unit, total, rows, [name for name, size in counts.items() if not size])


def balances(figures: Json) -> list[Balance]:
    """For each kind of label and of autolabel, its classes by size, each with its count in every split."""
    found = []
    for section in "classes", "class_pixels", "class_points", "autolabels":
        for key, counts in figures["all"].get(section, {}).items():
            kind = KINDS[split_label_name(key)[1]]
            in_splits = [split.get(section, {}).get(key, {}) for split in compared(figures).values()]
            if any(counts.values()):
                found.append(_balance(key, kind.unit if kind.numbering == "semantic" else "objects", counts, in_splits))
    return sorted(found, key=lambda balance: _rank(balance.key, _FIRST_KINDS))


def _overlap(first: Mapping[T, int], second: Mapping[T, int]) -> float | None:
    """The share that two distributions have in common: 1 if they are the same. `None` if either is empty."""
    one, other = sum(first.values()), sum(second.values())
    common = sum(min(size * other, second.get(key, 0) * one) for key, size in first.items())
    return common / (one * other) if one and other else None


def overlaps(figures: Json) -> dict[str, list[float | None]]:
    """For each distribution, how much of it every other split has in common with the first."""
    parts, found = list(compared(figures).values()), {}
    for key, title in (BOXES_3D, "Classes of 3D boxes"), (BOXES_2D, "Classes of 2D boxes"):
        found[title] = [part["classes"].get(key, {}) for part in parts]
    for about in _DISTRIBUTIONS:
        found[about.title] = [dict(enumerate(about.bins(part)["counts"])) for part in parts]
    shares = {title: [_overlap(first, other) for other in others] for title, (first, *others) in found.items()}
    return {title: row for title, row in shares.items() if any(share is not None for share in row)}


class SensorRow(NamedTuple):
    """`labelled` counts its frames by kind of label, with a zero for each kind that only its peers have.

    The mean and the stddev of each of the `channels` are measured over the frames that are `readable`.
    """

    name: str
    section: str
    frames: int
    readable: int
    channels: dict[str, tuple[float | None, float | None]]
    labelled: dict[str, int]


def sensors(whole: Json) -> list[SensorRow]:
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
        spreads = zip(moments.get("mean", ()), moments.get("stddev", ()), strict=True)
        channels = dict(zip(moments.get("channels", "RGB"), spreads, strict=False))
        keys = sorted(kinds[section], key=lambda key: _rank(key, _FIRST_KINDS))
        labelled = {key: sensor["coverage"].get(key, {}).get("labelled", 0) for key in keys}
        rows.append(SensorRow(name, section, sensor["datums"], moments.get("count", 0), channels, labelled))
    return rows


def box_sizes(figures: Json) -> list[tuple[str, dict[str, Json]]]:
    """Each class, the commonest first, with the moments of its length, width and height in each split that has it."""
    whole, parts = figures["all"]["box_sizes"], {name: part["box_sizes"] for name, part in compared(figures).items()}
    names = sorted(whole, key=lambda name: -whole[name]["count"])
    return [(name, {split: sizes[name] for split, sizes in parts.items() if name in sizes}) for name in names]
