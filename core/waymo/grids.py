"""A motion scenario as the arrays that an occupancy-flow model is trained on, and those arrays as a stored record.

The agents are drawn by `render`, as Waymo draws them. Waymo's package has no raster of the map, so that one is ours.
"""

import math
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import deflate
import numpy as np
from isal import isal_zlib
from PIL import Image, ImageDraw

from ..columns import BYTES, TEXT, Column, Table
from ..errors import DataError
from ..export.records import Layout
from .occupancy import LARGEST, NOW, PAST_SHAPE, SIDE, MotionRecord, Tracks, cells_of, grid_shape, render, render_past

# Each channel of the two rasters, with the numbers that a tf.Example has for it.
_ROAD_TYPES = {
    "lane": (0, 1, 2),
    "bike_lane": (3,),
    "broken_line": (6, 9, 10, 13),
    "solid_line": (5, 7, 8, 11, 12),
    "road_edge": (14, 15, 16),
    "stop_sign": (17,),
    "crosswalk": (18,),
    "speed_bump": (19,),
    "driveway": (20,),
}
_LIGHT_STATES = {"stop": (1, 4, 7), "caution": (2, 5, 8), "go": (3, 6)}
_POLYGONS = ("crosswalk", "speed_bump", "driveway")
_FIRST_ROAD_LINE = 5  # A tf.Example adds this to the type that a line has in a Scenario.
_FARTHEST_CELL = 1 << 12  # Drawing takes time for each cell of a line, even off the grid.
_xy = attrgetter("x", "y")


class StoredArray(NamedTuple):
    """A record holds an array as a zlib stream of its bytes, as a submission does. That is about 2% of its size."""

    dtype: str
    shape: tuple[int, ...]
    doc: str

    def encode(self, array: np.ndarray) -> bytes:
        """On grids that are mostly zeros, ISA-L compresses ten times as fast as libdeflate, which inflates faster."""
        return isal_zlib.compress(np.ascontiguousarray(array, self.dtype).data.cast("B"), 1)

    def decode(self, data: bytes, path: str) -> np.ndarray:
        size = np.dtype(self.dtype).itemsize * math.prod(self.shape)
        try:
            return np.frombuffer(deflate.zlib_decompress(data, size), self.dtype).reshape(self.shape)
        except (deflate.DeflateError, ValueError):
            raise DataError(f"holds a grid that is not a zlib stream of {size:,} bytes", path) from None


ARRAYS = {
    "past_occupancy": StoredArray("u1", PAST_SHAPE, "Each type of agent, up to now."),
    "past_flow": StoredArray("<f4", (SIDE, SIDE, 2), "The vehicles' flow from now back to a second ago."),
    "road_graph": StoredArray("u1", (SIDE, SIDE, len(_ROAD_TYPES)), f"The channels are {', '.join(_ROAD_TYPES)}."),
    "traffic_lights": StoredArray(
        "u1", (SIDE, SIDE, len(_LIGHT_STATES)), f"The channels are {', '.join(_LIGHT_STATES)}."
    ),
    "observed_occupancy": StoredArray("u1", grid_shape(1), "Vehicles that have been seen by now."),
    "occluded_occupancy": StoredArray("u1", grid_shape(1), "Vehicles that have not."),
    "flow": StoredArray("<f4", grid_shape(2), "From each waypoint back to the one before it."),
    "flow_origin_occupancy": StoredArray("u1", grid_shape(1), "All vehicles, one waypoint earlier."),
}


class GridLayout(Layout):
    """Records that have these arrays, and no sensors."""

    def __init__(self) -> None:
        self.slots, self.datums = {}, {}
        columns = [Column(name, BYTES, array.doc, bulk=True) for name, array in ARRAYS.items()]
        self.table = Table("grids", "A motion scenario.", (Column("scenario_id", TEXT, "As in the source."), *columns))


def scenario_grids(record: bytes) -> dict[str, Any]:
    """The `scenario_id`, inputs and targets of a serialized `tf.Example` or `Scenario`, as `waymo grids` stores them.

    The targets are `None` if the record hides its future, as those of the test split do.
    """
    motion = MotionRecord(record)
    return {"scenario_id": motion.scenario_id, **dict.fromkeys(ARRAYS), **draw_grids(motion)}


def draw_grids(record: MotionRecord) -> dict[str, np.ndarray]:
    """Those of `ARRAYS` that the record gives."""
    tracks = record.tracks()
    past_occupancy, past_flow = render_past(tracks)
    roads, lights = _example_map(record) if record.scenario is None else _scenario_map(record.scenario)
    inputs = {
        "past_occupancy": past_occupancy,
        "past_flow": past_flow,
        "road_graph": _raster(roads, _ROAD_TYPES, tracks),
        "traffic_lights": _raster(lights, _LIGHT_STATES, tracks),
    }
    return inputs | vars(render(tracks)) if tracks.valid[:, NOW + 1 :].any() else inputs


class _Shape(NamedTuple):
    """A point, a line or a polygon of the map. `type` is numbered as in a tf.Example, and `points` is [N, 2]."""

    type: int
    points: np.ndarray


def _raster(shapes: list[_Shape], channels: dict[str, tuple[int, ...]], tracks: Tracks) -> np.ndarray:
    """Lines are one cell wide, and polygons are filled. A shape of an unknown type has no channel."""
    images = {name: Image.new("L", (SIDE, SIDE)) for name in channels}
    pens = {name: ImageDraw.Draw(image) for name, image in images.items()}
    names = {type_: name for name, types in channels.items() for type_ in types}
    points = np.concatenate([np.empty((0, 2)), *(shape.points for shape in shapes)])
    if not (np.abs(points) < LARGEST).all():
        raise DataError(f"scenario {tracks.scenario_id}: a point of the map is NaN, infinite or absurdly large")
    cells = cells_of(points.astype(np.float32), tracks).clip(-_FARTHEST_CELL, _FARTHEST_CELL)
    ends = np.cumsum([0, *(len(shape.points) for shape in shapes)])
    for shape, (start, end) in zip(shapes, pairwise(ends), strict=True):
        if (name := names.get(shape.type)) and start < end:
            draw, path = pens[name], cells[start:end].ravel().tolist()
            if end - start == 1:
                draw.point(path, 1)
            elif name in _POLYGONS:
                draw.polygon(path, 1)
            else:
                draw.line(path, 1)
    return np.stack([np.asarray(image) for image in images.values()], axis=-1)


def _example_map(record: MotionRecord) -> tuple[list[_Shape], list[_Shape]]:
    """The road graph, in which a run of points with one id is a shape, and the current traffic lights."""

    def valid_rows(group: str, **widths: int) -> list[np.ndarray]:
        """A group of features may be absent as a whole."""
        if not any(f"{group}/{name}" in record.features for name in ("valid", *widths)):
            return [np.empty((0, width)) for width in widths.values()]
        valid = record.values(f"{group}/valid") > 0
        return [record.values(f"{group}/{name}", len(valid), width)[valid] for name, width in widths.items()]

    xyz, types, ids = valid_rows("roadgraph_samples", xyz=3, type=1, id=1)
    starts = np.flatnonzero(np.diff(ids[:, 0], prepend=np.nan))
    roads = [_Shape(types[start, 0], xyz[start:end, :2]) for start, end in pairwise([*starts, len(ids)])]
    lights = np.hstack(valid_rows("traffic_light_state/current", state=1, x=1, y=1))
    return roads, [_Shape(light[0], light[None, 1:]) for light in lights]


def _scenario_map(scenario: Any) -> tuple[list[_Shape], list[_Shape]]:
    """The road graph and the current traffic lights."""

    def shape(type_: int, points: Any) -> _Shape:
        return _Shape(type_, np.array(list(map(_xy, points))).reshape(-1, 2))

    roads = []
    for feature in scenario.map_features:
        kind = feature.WhichOneof("feature_data")
        if kind == "lane":
            roads.append(shape(feature.lane.type, feature.lane.polyline))
        elif kind == "road_line":
            roads.append(shape(_FIRST_ROAD_LINE + feature.road_line.type, feature.road_line.polyline))
        elif kind == "road_edge":
            roads.append(shape(_ROAD_TYPES[kind][0], feature.road_edge.polyline))
        elif kind == "stop_sign":
            roads.append(shape(_ROAD_TYPES[kind][0], [feature.stop_sign.position]))
        elif kind in _POLYGONS:
            roads.append(shape(_ROAD_TYPES[kind][0], getattr(feature, kind).polygon))
    current = (light for step in scenario.dynamic_map_states[NOW : NOW + 1] for light in step.lane_states)
    return roads, [shape(light.state, [light.stop_point]) for light in current]
