"""From statistics to the numbers that the page draws. Each chart is capped, so the page stays small on any dataset."""

import math
from typing import Any

from ..stats.document import Json
from ..stats.histograms import CELL, CELLS
from ..stats.tally import Tally

MOST_CLASSES = 30
MOST_SENSORS = 40
_FIRST = ("bounding_box_3d", "bounding_box_2d")
_DISTRIBUTIONS = (
    ("bounding_box_3d", "range", "Distance of 3D boxes", "metres"),
    ("bounding_box_3d", "points_per_box", "Points in a 3D box", "as declared"),
    ("bounding_box_3d", "objects_per_frame", "3D boxes in a sample", "boxes"),
    ("bounding_box_3d", "length", "Length of 3D boxes", "metres"),
    ("bounding_box_3d", "height", "Height of 3D boxes", "metres"),
    ("bounding_box_3d", "track_length", "Length of 3D tracks", "samples"),
    ("bounding_box_2d", "pixel_width", "Width of 2D boxes", "pixels"),
    ("bounding_box_2d", "pixel_height", "Height of 2D boxes", "pixels"),
    ("bounding_box_2d", "objects_per_frame", "2D boxes in an image", "boxes"),
)
_LEVELS = 6


def number(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return "" if value is None else str(value)


def _boxes_first(key: str) -> tuple[int, str]:
    return _FIRST.index(key) if key in _FIRST else len(_FIRST), key


def balances(figures: Json) -> list[Json]:
    """For each kind of label, its classes by size, each with its count in every split."""
    found = []
    for section, unit in ("classes", "objects"), ("class_pixels", "pixels"), ("class_points", "points"):
        for key, counts in figures["all"].get(section, {}).items():
            ranked = sorted((item for item in counts.items() if item[1]), key=lambda item: (-item[1], item[0]))
            total = sum(counts.values())
            rows = [
                {
                    "name": name,
                    "count": size,
                    "share": size / total,
                    "width": size / ranked[0][1],
                    "splits": [s.get(section, {}).get(key, {}).get(name, 0) for s in figures["splits"].values()],
                }
                for name, size in ranked[:MOST_CLASSES]
            ]
            unused = [name for name, size in counts.items() if not size]
            if rows:
                more = len(ranked) - len(rows)
                found.append({"key": key, "unit": unit, "total": total, "rows": rows, "more": more, "unused": unused})
    return sorted(found, key=lambda balance: _boxes_first(balance["key"]))


def coverage(whole: Json) -> Json:
    """The sensors that have labels, and for each kind of label their coverage, or `None`."""
    sensors = {name: sensor["coverage"] for name, sensor in whole["sensors"].items() if sensor["coverage"]}
    shown = dict(list(sensors.items())[:MOST_SENSORS])
    keys = sorted(
        {key for covered in shown.values() for key in covered}, key=lambda key: ("/" in key, _boxes_first(key))
    )
    rows = {key: [covered.get(key) for covered in shown.values()] for key in keys[: 2 * MOST_SENSORS]}
    return {"sensors": list(shown), "rows": rows, "more": len(sensors) - len(shown)}


def distributions(whole: Json) -> list[Json]:
    """Histograms without their empty ends. Bins are drawn equally wide, and labelled by their lower edges."""
    found = []
    for key, measure, title, unit in _DISTRIBUTIONS:
        histogram = whole["histograms"].get(key, {}).get(measure)
        if histogram and any(counts := histogram["counts"]):
            edges, used = histogram["edges"], [position for position, size in enumerate(counts) if size]
            positions = range(max(used[0] - 1, 0), min(used[-1] + 2, len(counts)))
            every = math.ceil(len(positions) / 7)
            bins = [
                {
                    "edge": f"{edges[n]:g}" if (n - positions[0]) % every == 0 else "",
                    "span": f"{edges[n]:g} to under {edges[n + 1]:g}"
                    if n + 1 < len(edges)
                    else f"{edges[n]:g} or more",
                    "count": counts[n],
                    "height": counts[n] / max(counts),
                }
                for n in positions
            ]
            found.append({"title": title, "unit": unit, "bins": bins, "peak": max(counts)})
    return found


def heat_map(cells: Tally) -> Json | None:
    """An SVG path for each level of a logarithmic scale, in metres with ahead as up."""
    if not cells:
        return None
    peak, paths = max(cells.values()), [""] * _LEVELS
    places = sorted((*map(int, cell.split(",")), size) for cell, size in cells.items())
    for ahead, left, size in places:
        level = min(int(_LEVELS * math.log(size) / math.log(peak + 1)), _LEVELS - 1)
        paths[level] += f"M{-(left + 1) * CELL} {-(ahead + 1) * CELL}h{CELL}v{CELL}h-{CELL}z"
    farthest = CELL * max(max(abs(ahead + 0.5), abs(left + 0.5)) + 0.5 for ahead, left, _ in places)
    reach = min(25 * math.ceil(farthest / 25), CELL * CELLS)
    return {"paths": paths, "peak": peak, "reach": reach, "rings": list(range(25, reach + 1, 25)), "cell": CELL}


def trends(points: list[Json]) -> list[Json]:
    """A line for each figure, in a 100 x 100 box that starts at zero."""
    if len(points) < 2:
        return []
    found = []
    for key in "errors", "warnings", "samples", "objects":
        values = [point[key] for point in points]
        places = [
            (100 * n / (len(values) - 1), 100 - 100 * value / (max(values) or 1)) for n, value in enumerate(values)
        ]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        found.append(
            {"key": key, "now": values[-1], "change": values[-1] - values[-2], "peak": max(values), "line": line}
        )
    return found
