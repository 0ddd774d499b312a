"""Each camera of a sample, large and with close-ups of near things, so that a calibration can be judged by eye."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from more_itertools import interleave_longest, map_reduce
from PIL import Image

from ..model.sample import distinct_boxes
from .canvas import PAGE, Canvas, Lines, Pen, Viewport, inline_jpeg, wireframe
from .panels import CameraView, camera_rows
from .subject import Subject

MOST_CAMERAS = 12
_WIDTH, _MOST_SCALE = 880, 2  # Of a whole view: its longer side in pixels, and how far a small image is enlarged.
_CLOSE_UPS, _QUALITY = 3, 60
_LEAST_SIDE, _MOST_SIDE, _MARGIN = 0.135, 0.6, 1.5  # Times the image's longer side, its shorter, and the thing's.
_LEAST_POINTS = 4
_FARTHEST = 50
_CELLS = 64  # Across an image, for finding what stands out from its background.
_STEP = 1.4  # How many times as far the background is.
_POINT, _BOX = (0, 255, 255), Pen((255, 64, 160), 1.5)


class CloseUp(NamedTuple):
    caption: str
    jpeg: str


class CameraPictures(NamedTuple):
    """JPEGs are in base64. `row` is 0 for a camera that looks ahead, and 1 for one that looks aside or back."""

    sensor: str
    sample: int
    row: int
    obstacle: str
    jpeg: str
    close_ups: list[CloseUp]


class _Thing(NamedTuple):
    """Its points and its box's edges are in the image's pixels."""

    name: str
    depth: float
    points: np.ndarray
    edges: Lines


def _labelled(view: CameraView) -> Iterator[_Thing]:
    """The boxes in view that the lidar sees, or all of them without a lidar.

    The nearest of each class come first, since one of a row of barriers looks like the next.
    """
    subject, seen = view.subject, view.points
    listed = [
        (item.box.moved(place), item.labels.ontology.label(item.box.class_id))
        for item in distinct_boxes(subject.frames) or ()
        if item.box.is_finite and (place := subject.place(item.frame.datum))
    ]
    _, depths, rows = view.locate(np.reshape([box.pose.position for box, _ in listed], (-1, 3)))
    near = [(depth, *listed[row]) for depth, row in zip(depths.tolist(), rows, strict=True) if depth < _FARTHEST]
    by_class, places = map_reduce(reversed(near), lambda item: item[2]), subject.lidar[seen.rows]
    for depth, box, name in interleave_longest(*by_class.values()):
        points = seen.pixels[box.contains(places)]
        if (len(points) >= _LEAST_POINTS or not len(seen.pixels)) and len(edges := view.see(wireframe(box)[:12])):
            yield _Thing(name, depth, points, edges)


def _unlabelled(view: CameraView) -> Iterator[_Thing]:
    """Upright edges with something much farther beside them, as poles and corners have. The tallest comes first."""
    pixels, depths, _ = view.points
    columns, rows = (pixels * _CELLS / view.size[0]).astype(int).T
    farthest = np.zeros((rows.max(initial=0) + 1, _CELLS + 2))
    np.maximum.at(farthest, (rows, columns + 1), depths)
    beside = np.maximum(farthest[rows, columns], farthest[rows, columns + 2])
    is_edge = (beside > _STEP * depths) & (depths < _FARTHEST)
    strips = columns // 2 * 1000 + np.rint(np.log(depths.clip(1)) / math.log(_STEP)).astype(int)
    names, sizes = np.unique(strips[is_edge], return_counts=True)
    for name in names[np.argsort(-sizes, kind="stable")[: (sizes >= _LEAST_POINTS).sum()]]:
        members = is_edge & (strips == name)
        yield _Thing("", float(np.median(depths[members])), pixels[members], np.empty((0, 2, 2)))


def _close_ups(view: CameraView, photograph: Image.Image, side: int) -> list[CloseUp]:
    """Of different parts of the image, from left to right."""
    chosen: list[tuple[Viewport, _Thing]] = []
    size = np.array(view.size)
    for thing in itertools.chain(_labelled(view), _unlabelled(view)):
        places = np.concatenate([thing.points, thing.edges.reshape(-1, 2)]).clip(0, size)
        viewport = Viewport.around(places, (side, side), _MARGIN, _LEAST_SIDE * size.max())
        if viewport.extent[0] > _MOST_SIDE * size.min():
            viewport = Viewport.around(places.mean(axis=0)[None], (side, side), least=_MOST_SIDE * size.min())
        if not any(taken.holds(places.mean(axis=0)) for taken, _ in chosen):
            chosen.append((viewport._replace(corner=viewport.corner.clip(0, size - viewport.extent)), thing))
        if len(chosen) == _CLOSE_UPS:
            break
    return [_close_up(view, photograph, *item) for item in sorted(chosen, key=lambda item: item[0].corner[0])]


def _close_up(view: CameraView, photograph: Image.Image, viewport: Viewport, thing: _Thing) -> CloseUp:
    """Has the lidar's points of this thing only. Among all the others, nobody could tell where they should fall."""
    canvas, points = Canvas(viewport, photograph), thing.points
    if not thing.name:  # An edge is shown with the surface that it belongs to.
        points = view.points.pixels[np.abs(np.log(view.points.depths / thing.depth)) < math.log(_STEP) / 2]
    canvas.lines(thing.edges, _BOX)
    points = points[viewport.holds(points)]
    width = min(max(viewport.size[0] / 4 / math.sqrt(len(points) + 1), 1.5), 4)
    canvas.dots(points, np.tile(PAGE, (len(points), 1)), width + 1.5)
    canvas.dots(points, np.tile(_POINT, (len(points), 1)), width)
    return CloseUp(f"{thing.name or 'Points'} at {thing.depth:.0f} m", inline_jpeg(canvas.finish(), _QUALITY))


@np.errstate(all="ignore")
def camera_pictures(subject: Subject) -> list[CameraPictures]:
    """Of the cameras whose images can be read, as they sit on the vehicle. It is empty if nothing 3D is there."""
    if not (subject.outlines_3d or len(subject.lidar)):
        return []
    found = []
    for row, view in [(row, view) for row, views in enumerate(camera_rows(subject)) for view in views][:MOST_CAMERAS]:
        if photograph := view.photograph():
            scale = min(_WIDTH / max(view.size), _MOST_SCALE)
            size = math.ceil(view.size[0] * scale), math.ceil(view.size[1] * scale)
            close_ups = _close_ups(view, photograph, math.ceil(max(size) * 3 / 8))
            whole = inline_jpeg(view.draw(view.whole(size), photograph).finish(), _QUALITY)
            sensor = view.frame.datum.sensor
            found.append(CameraPictures(sensor, subject.sample.position, row, view.obstacle, whole, close_ups))
    return found
