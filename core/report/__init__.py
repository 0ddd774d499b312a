"""`report.html`: one page that needs no network, for `stats`, `audit` and `evaluate`. Also an audit's `summary.md`.

An audit's first findings are written out whole, and all of them are in a packed index that the page's script reads.
Positions and sizes in a chart are shares of it, from 0 to 1. The page shows the first `MOST_ROWS` of a table, so that
it stays small, and counts the rest.
"""

import base64
import gzip
import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from importlib.resources import files
from itertools import accumulate, groupby, pairwise, zip_longest
from typing import NamedTuple, TypeVar

import jinja2
import msgspec
from markupsafe import Markup

from ..dgp.kinds import KINDS
from ..merging import Tally
from ..model.labels import BOXES_2D, BOXES_3D, is_autolabel, split_label_name
from ..options import as_typed
from ..stats import CELL, SECTIONS, SIZES, Json, statistics
from ..work.pending_commit import count

T = TypeVar("T")

MOST_ROWS = 200
_FIRST_KINDS = (BOXES_3D, BOXES_2D)
_FIRST_SPLITS = ("train", "val", "test")
_LEVELS = 6
_TICK_GAP = 0.13
_IN_VIEW = 0.98  # The view from above reaches as far as this share of the boxes.
_DATE = re.compile(rb"<time>[0-9-]+</time>")


def number(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.4g}"
    return "" if value is None else str(value)


def percent(share: float) -> str:
    """To a tenth. Only none reads 0%, and only all reads 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def quantity(value: float, unit: str) -> str:
    return percent(value) if unit == "share" else f"{number(value)}{'' if unit == '%' else ' '}{unit}"


def when(time: str) -> str:
    return f"{time[:10]} {time[11:16]} UTC"


def packed(index: object) -> str:
    """Findings repeat their words, so thousands take little room."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(index), 6, mtime=0)).decode()


def polyline(values: Sequence[float], top: float = 1) -> str:
    """The points of an SVG polyline in a 100 x 100 box, for two or more evenly spaced values from 0 to `top`."""
    return " ".join(f"{100 * n / (len(values) - 1):.1f},{100 - 100 * (y / top):.1f}" for n, y in enumerate(values))


def _text(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FunctionLoader(_text),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(number=number, percent=percent, when=when, count_of=count)
_TEMPLATES.globals.update(packed=packed, polyline=polyline, most_rows=MOST_ROWS)


def render(template: str, script: str = "", **values: object) -> bytes:
    """An HTML `template` is escaped, and extends `page.html`, which has the style, the header and the links."""
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    values |= {"style": Markup(_text("report.css")), "script": Markup(script), "script_hash": script_hash}
    return _TEMPLATES.get_template(template).render(values).encode("utf-8", "replace")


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


class Histogram:
    """Bins differ in width, so a bar is as wide as its bin and its area is its share. The empty ends are left out.

    `series` has the same bins for each split, on the same scales. It has no bars for a split that has no values.
    `ticks` has the text at each marked position.
    """

    def __init__(self, about: _Distribution, whole: Json, parts: dict[str, Json]) -> None:
        self.title, self.counted = about.title, about.counted
        self.across = about.axis + (", on a log scale" if about.is_logarithmic else "")
        edges, totals = about.bins(whole)["edges"], about.bins(whole)["counts"]
        places = [about.place(edge) for edge in edges]
        places.append(2 * places[-1] - places[-2])  # The last bin has no end.
        by_split = {name: about.bins(part)["counts"] for name, part in parts.items()}
        # A list may divide a track between splits, so a split can have a length that the whole has not.
        used = sorted({n for counts in (totals, *by_split.values()) for n, size in enumerate(counts) if size})
        first, end = max(used[0] - 1, 0), min(used[-1] + 2, len(totals))
        length = places[end] - places[first]
        widths = [(high - low) / length for low, high in pairwise(places)]
        spans = [about.span(low, high) for low, high in zip_longest(edges, edges[1:])]
        peak = max((own[n] / sum(own) / widths[n] for own in by_split.values() if any(own) for n in used), default=1)

        def bar(n: int, counts: list[int]) -> Bar:
            left, share = (places[n] - places[first]) / length, counts[n] / sum(counts)
            return Bar(left, widths[n], round(share / widths[n] / peak, 9), spans[n], counts[n], share)

        self.series = {name: [bar(n, counts) for n in used if any(counts)] for name, counts in by_split.items()}
        self.ticks: dict[float, str] = {}
        for n in reversed(range(first, min(end + (not about.is_whole), len(edges)))):
            # A whole number takes up the axis as far as the next one, and is written in the middle of that.
            at = (about.place(edges[n] + about.is_whole / 2) - places[first]) / length
            if n == first or not self.ticks or min(min(self.ticks) - at, at) >= _TICK_GAP:
                self.ticks[at] = f"{edges[n]:g}{'+' if n == len(edges) - 1 else ''}"


def _distance(cell: str) -> float:
    """To a cell's far side, along the axis on which it is farther."""
    return CELL * max(abs(int(index) + 0.5) + 0.5 for index in cell.split(","))


class HeatMap:
    """`paths` has an SVG path for each level of a logarithmic scale, in metres with ahead as up.

    `beyond` counts the boxes left out: those over `reach` metres ahead, behind or aside, or at no finite place.
    """

    def __init__(self, cells: Tally, boxes: int) -> None:
        outwards, enough = sorted(cells, key=_distance), _IN_VIEW * sum(cells.values())
        held = zip(outwards, accumulate(cells[cell] for cell in outwards), strict=True)
        farthest = next((_distance(cell) for cell, size in held if size >= enough), CELL)
        step = 25 if farthest <= 100 else 50 if farthest <= 200 else 100
        self.reach = step * math.ceil(farthest / step)
        self.cell, self.rings = CELL, range(step, self.reach + 1, step)
        cells = {cell: size for cell, size in cells.items() if _distance(cell) <= self.reach}
        self.drawn, self.beyond = sum(cells.values()), boxes - sum(cells.values())
        self.peak, self.paths = max(cells.values(), default=1), [""] * _LEVELS
        places = sorted(
            (min(int(_LEVELS * math.log(size) / math.log(self.peak + 1)), _LEVELS - 1), *map(int, cell.split(",")))
            for cell, size in cells.items()
        )
        # Neighbours in a row that have one level are one rectangle.
        for (level, ahead, _), run in groupby(enumerate(places), lambda item: (*item[1][:2], item[1][2] - item[0])):
            lefts = [left for _, (_, _, left) in run]
            width = CELL * len(lefts)
            self.paths[level] += f"M{-(lefts[-1] + 1) * CELL} {-(ahead + 1) * CELL}h{width}v{CELL}h-{width}z"


def _rank(name: str, first: tuple[str, ...]) -> tuple[int, bool, str]:
    return first.index(name) if name in first else len(first), is_autolabel(name), name


class Balance:
    """The classes of one kind of label or autolabel. `names` are those that occur, the commonest first.

    `peak` is the largest share that any class has of its split.
    """

    def __init__(self, key: str, counts: dict[str, int], in_splits: list[dict[str, int]]) -> None:
        kind = KINDS[split_label_name(key)[1]]
        self.key, self.unit = key, kind.unit if kind.numbering == "semantic" else "objects"
        self.counts, self.total = counts, sum(counts.values())
        self.names = sorted(filter(counts.get, counts), key=lambda name: (-counts[name], name))
        self.unused = [name for name, size in counts.items() if not size]
        self._splits = [(split, sum(split.values()) or 1) for split in in_splits]
        self.peak = max(max(split.values(), default=0) / total for split, total in self._splits) or 1

    def by_split(self, name: str) -> list[tuple[int, float]]:
        """A class's count in each split, and its share of that split's own total."""
        return [(split.get(name, 0), split.get(name, 0) / total) for split, total in self._splits]


def _balances(whole: Json, parts: list[Json]) -> Iterator[Balance]:
    for section in "classes", "class_pixels", "class_points", "autolabels":
        for key, counts in whole.get(section, {}).items():
            if any(counts.values()):
                yield Balance(key, counts, [part.get(section, {}).get(key, {}) for part in parts])


def _overlap(first: Mapping[T, int], second: Mapping[T, int]) -> float | None:
    """The share that two distributions have in common: 1 if they are the same. `None` if either is empty."""
    one, other = sum(first.values()), sum(second.values())
    common = sum(min(size * other, second.get(key, 0) * one) for key, size in first.items())
    return common / (one * other) if one and other else None


def _overlaps(parts: list[Json]) -> dict[str, list[float | None]]:
    """For each distribution, how much of it every other split has in common with the first."""
    found = {}
    for key, title in (BOXES_3D, "Classes of 3D boxes"), (BOXES_2D, "Classes of 2D boxes"):
        found[title] = [part["classes"].get(key, {}) for part in parts]
    for about in _DISTRIBUTIONS:
        found[about.title] = [dict(enumerate(about.bins(part)["counts"])) for part in parts]
    shares = {title: [_overlap(first, other) for other in others] for title, (first, *others) in found.items()}
    return {title: row for title, row in shares.items() if any(share is not None for share in row)}


class SensorRow:
    """`labelled` counts its frames by kind of label, with a zero for each of the `kinds` that only its peers have.

    The mean and the stddev of each of the `channels` are measured over the frames that are `readable`.
    """

    def __init__(self, name: str, sensor: Json, section: str, kinds: set[str]) -> None:
        moments = sensor.get(section, {})
        self.name, self.section = name, section
        self.frames, self.readable = sensor["datums"], moments.get("count", 0)
        spreads = zip(moments.get("mean", ()), moments.get("stddev", ()), strict=True)
        self.channels = dict(zip(moments.get("channels", "RGB"), spreads, strict=False))
        keys = sorted(kinds, key=lambda key: _rank(key, _FIRST_KINDS))
        self.labelled = {key: sensor["coverage"].get(key, {}).get("labelled", 0) for key in keys}


def _sensor_rows(sensors: dict[str, Json]) -> list[SensorRow]:
    sections, kinds = {}, defaultdict[str, set[str]](set)
    for name, sensor in sensors.items():
        sections[name] = next((section for section in SECTIONS.values() if section in sensor), "")
        kinds[sections[name]].update(sensor["coverage"])
    return [SensorRow(name, sensors[name], section, kinds[section]) for name, section in sections.items()]


def _box_sizes(whole: Json, compared: dict[str, Json]) -> Iterator[tuple[str, dict[str, Json]]]:
    """Each class, the commonest first, with the moments of its length, width and height in each split that has it."""
    for name in sorted(whole["box_sizes"], key=lambda name: -whole["box_sizes"][name]["count"]):
        yield name, {split: part["box_sizes"][name] for split, part in compared.items() if name in part["box_sizes"]}


def render_page(total: Tally, **values: object) -> bytes:
    """The figures of merged tallies by split. `values` are what else the templates name.

    The parts that are `compared` side by side are the splits or, unless there are several, the whole under no name.
    """
    stats = statistics(total)
    whole, splits = stats["all"], dict(sorted(stats["splits"].items(), key=lambda item: _rank(item[0], _FIRST_SPLITS)))
    compared = splits if len(splits) > 1 else {"": whole}
    measured = (about for about in _DISTRIBUTIONS if any(about.bins(whole)["counts"]))
    boxes = sum(whole["classes"].get(BOXES_3D, {}).values())
    figures = {
        "whole": whole,
        "splits": splits,
        "skipped": stats.get("skipped"),
        "compared": compared,
        "overlaps": _overlaps([*compared.values()]),
        "balances": sorted(_balances(whole, [*compared.values()]), key=lambda each: _rank(each.key, _FIRST_KINDS)),
        "sensors": _sensor_rows(whole["sensors"]),
        "sizes": list(_box_sizes(whole, compared)),
        "distributions": [Histogram(about, whole, compared) for about in measured],
        "heat": HeatMap(total.get("all", {}).get("whole", {}).get("birds_eye", {}), boxes) if boxes else None,
    }
    return render("dataset.html", _text("report.js") if values["audit"] else "", **figures, **values)


def stats_page(total: Tally, configuration: Mapping[str, object], day: date, earlier: bytes = b"") -> bytes:
    """The page for merged tallies by split. `configuration` is OUT's: the source and the selection.

    An `earlier` page that differs only in its date stays as it is.
    """
    page = render_page(total, audit=None, source=configuration["source"], options=as_typed(configuration), day=day)
    return earlier if _DATE.sub(b"", earlier) == _DATE.sub(b"", page) else page
