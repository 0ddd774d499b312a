"""A sample through its cameras and from above: as whole panels, as thumbnails, and as close-ups of near things."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, repeat
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
from anyascii import anyascii
from more_itertools import interleave_longest, map_reduce
from PIL import Image, ImageDraw

from ..errors import DataError
from ..model.camera import Camera
from ..model.images import ImageFile
from ..model.objects import Box3D
from ..model.pose import Pose
from ..model.sample import LOOKING_AHEAD, Frame, distinct_boxes
from . import canvas
from .canvas import ALERT, DEPTH, DIM, HEIGHT, PAGE, RADAR, Canvas, Lines, Pen, Size, Viewport, from_above
from .subject import Outline, Subject, tinted

_UNKNOWN_SIZE = 640, 400
_CLOSE = np.array([(-18, -22), (18, 14)])  # Metres to the right, and behind.
_LEAST_REACH, _MOST_REACH = 80, 300
_AHEAD = 70  # Degrees to either side.
_THIN, _THICK = 1, 2
_NEAR_SCALE = 20  # Pixels for a metre, from which lines are thick.
_CAPTION = 11  # The size of its letters.
_RING_GAP = 56
_RING = Pen((52, 63, 84), 1)
_CIRCLE = canvas.chain(np.array([(math.sin(a), math.cos(a)) for a in np.linspace(0, math.tau, 121)]))


class Located(NamedTuple):
    """N points that an image holds: their pixels, their depths, and their rows among the points that were tried."""

    pixels: np.ndarray
    depths: np.ndarray
    rows: np.ndarray


class CameraView:
    """`obstacle` says why nothing 3D can be drawn in it, and is empty if all can."""

    def __init__(self, subject: Subject, frame: Frame) -> None:
        self.subject, self.frame = subject, frame
        datum, file = frame.datum, frame.payload
        size = (file.width, file.height) if isinstance(file, ImageFile) else (datum.width, datum.height)
        self.size: Size = size if min(size) > 0 else _UNKNOWN_SIZE
        self._camera = subject.scene.calibration_of(datum).intrinsics or Camera()
        self._place = subject.place(datum)
        self.obstacle = ""
        if self._camera.unknown_model:
            self.obstacle = f"the camera model {self._camera.unknown_model} is not supported"
        elif not (self._camera.fx and self._camera.fy):
            self.obstacle = "it has no intrinsics"
        elif not self._place:
            self.obstacle = "it has no pose"

    def whole(self, size: Size) -> Viewport:
        return Viewport.around(np.array([(0, 0), self.size]), size)

    def see(self, lines: Lines) -> Lines:
        """Lines in the vehicle's frame, in the image's pixels."""
        if self.obstacle or not self._place:
            return np.empty((0, 2, 2))
        return canvas.project_lines(self._place.inverse().apply(lines), self._camera)

    def locate(self, places: np.ndarray) -> Located:
        """`places` are in the vehicle's frame. The farthest comes first."""
        if self.obstacle or not self._place:
            return Located(np.empty((0, 2)), np.empty(0), np.empty(0, int))
        points = self._place.inverse().apply(places)
        ahead = np.flatnonzero(points[:, 2] > 0)
        pixels = canvas.project_points(points[ahead], self._camera)
        seen = np.flatnonzero(self.whole(self.size).holds(pixels))
        seen = seen[np.argsort(-points[ahead[seen], 2])]
        return Located(pixels[seen], points[ahead[seen], 2], ahead[seen])

    @cached_property
    def points(self) -> Located:
        return self.locate(self.subject.lidar)

    def photograph(self) -> Image.Image | None:
        if isinstance(file := self.frame.payload, ImageFile):
            try:
                return Image.fromarray(file.rgb())
            except DataError as error:
                self.subject.note_file(error.reason, error.path)
        return None

    def draw(self, viewport: Viewport, photograph: Image.Image | None) -> Canvas:
        """The photograph, with its masks, the points and every label."""
        subject = self.subject
        drawing = Canvas(viewport, photograph and tinted(photograph, subject, self.frame))
        pixels, depths, _ = self.points
        drawing.dots(pixels, DEPTH.of(depths), _dot_width(len(pixels), viewport))
        _draw_outlines(drawing, subject.outlines_2d(self.frame), lambda lines: lines, repeat(_THIN))
        # Far things get thinner lines, or a row of cars would be one blot.
        distances = (math.hypot(*outline.lines[0, 0].tolist()) for outline in subject.outlines_3d)
        widths = (_THICK if self._camera.fx * viewport.scale > _NEAR_SCALE * metres else _THIN for metres in distances)
        _draw_outlines(drawing, subject.outlines_3d, self.see, widths)
        return drawing

    def _title(self, room: int) -> str:
        """A name that is too long loses the start and the end that all the cameras share, before its middle."""
        name, names = self.frame.datum.sensor, [frame.datum.sensor for frame in self.subject.frames_of("image")]
        if len(names) < 2 or canvas.font(14).getlength(anyascii(name)) <= room:
            return name
        shared = (commonprefix([text[::step] for text in names]) for step in (1, -1))  # noqa: RUF071
        start, end = (max(len(part) - 4, 0) for part in shared)
        return "..." * bool(start) + name[start : len(name) - end] + "..." * bool(end)

    def panel(self, size: Size) -> Image.Image:
        image, sensor = self.draw(self.whole(size), self.photograph()).finish(), self.frame.datum.sensor
        in_3d = [item._replace(lines=self.see(item.lines)) for item in self.subject.outlines_3d if item.caption]
        _write_captions(image, self.whole(size), self.subject.outlines_2d(self.frame) + in_3d)
        canvas.tag(image, (6, 6), self._title(size[0] - 20))
        if self.obstacle and (self.subject.outlines_3d or len(self.subject.lidar)):
            canvas.tag(image, (6, size[1] - 28), f"No 3D: {self.obstacle}", 13, ALERT)
            self.subject.note(f"nothing 3D is drawn, since {self.obstacle}", sensor)
        return image


def camera_rows(subject: Subject) -> tuple[list[CameraView], list[CameraView]]:
    """The cameras that look ahead, and those that look aside or back, each from the vehicle's left to its right."""
    seats = []
    for frame in subject.frames_of("image"):
        pose = subject.place(frame.datum) or LOOKING_AHEAD
        ahead, left, _ = pose.rotation[:, 2].tolist()
        bearing = round(math.degrees(math.atan2(left, ahead)), -1)  # Rounded, so that a stereo pair goes by position.
        is_rear = abs(bearing) > _AHEAD
        seats.append(((is_rear, bearing % 360 if is_rear else -bearing, -pose.y), CameraView(subject, frame)))
    seats.sort(key=lambda seat: seat[0])
    return [view for seat, view in seats if not seat[0]], [view for seat, view in seats if seat[0]]


def _dot_width(count: int, viewport: Viewport) -> float:
    """As wide as leaves most of the picture to be seen."""
    return min(max(math.sqrt(0.05 * math.prod(viewport.size) / max(count, 1)), 1), 2.5)


def _draw_outlines(
    drawing: Canvas, outlines: list[Outline], see: Callable[[Lines], Lines], widths: Iterable[float]
) -> None:
    """All of one pen at once, which is many times faster. Thick lines cover thin ones, and a model's cover both."""
    alike: dict[tuple[Pen, bool], list[Lines]] = {}
    for outline, width in zip(outlines, widths, strict=False):
        if outline.model:
            width = _THICK if outline.is_error else _THIN
        elif outline.is_error:
            drawing.lines(see(outline.lines), Pen(ALERT, width + 3))
        alike.setdefault((Pen(outline.colour, width, bool(outline.model)), outline.is_point), []).append(outline.lines)
    for pen, are_points in sorted(alike, key=lambda key: (key[0].dashed, key[1], key[0].width)):
        lines = see(np.concatenate(alike[pen, are_points]))
        if are_points:
            drawing.discs(lines[:, 0], pen.colour, 1.5)
        else:
            drawing.lines(lines, pen)


def _write_captions(image: Image.Image, viewport: Viewport, outlines: Iterable[Outline]) -> None:
    """Each goes above its outline. Those of errors come first, and one that would cover an earlier one is left out."""
    plates = np.empty((0, 4))
    for item in sorted((item for item in outlines if item.caption), key=lambda item: not item.is_error):
        if not len(places := viewport.pixels(viewport.visible(item.lines)).reshape(-1, 2)):
            continue
        text = canvas.shortened(item.caption, _CAPTION, 180)
        size = np.array([canvas.font(_CAPTION).getlength(text) + 14, _CAPTION + 8])
        corner = np.minimum(places.min(axis=0) - (0, size[1] + 1), image.size - size - 1).clip(0)
        if not ((plates[:, :2] < corner + size) & (corner < plates[:, 2:])).all(axis=1).any():
            canvas.tag(image, (corner[0], corner[1]), text, _CAPTION, item.colour if item.model else ALERT)
            plates = np.vstack([plates, [*corner, *(corner + size)]])


def draw_above(subject: Subject, viewport: Viewport, labelled: bool = True) -> Canvas:
    """The view from above: rings of distance, the points, the vehicle and, if `labelled`, the labels."""
    drawing = Canvas(viewport)
    for radius in _rings(viewport):
        drawing.lines(_CIRCLE * radius, _RING)
    points = subject.lidar[viewport.holds(from_above(subject.lidar))]
    if len(points):
        points = points[np.argsort(points[:, 2])]
        heights = points[:, 2] - points[len(points) // 10, 2]
        drawing.dots(from_above(points), HEIGHT.of(heights), min(_dot_width(len(points), viewport), 2))
    drawing.discs(from_above(subject.radar), RADAR, 2.5)
    drawing.arrow(np.zeros(2))
    if labelled:
        _draw_outlines(drawing, subject.outlines_3d, from_above, repeat(1.5 if viewport.scale > 5 else _THIN))
    return drawing


def _rings(viewport: Viewport) -> range:
    step = next((step for step in (10, 25, 50) if step * viewport.scale >= _RING_GAP), 100)
    return range(step, _MOST_REACH + 1, step)


def _reach(subject: Subject) -> int:
    """Metres past which labels are left out from above, or a few far ones would shrink all the others to specks."""
    distances = [np.abs(outline.lines[..., :2]).max() for outline in subject.outlines_3d]
    usual = float(np.quantile(distances, 0.75, method="lower")) if distances else 0
    return int(round(min(max(2 * usual, _LEAST_REACH), _MOST_REACH), -1))


def whole_above(subject: Subject, size: Size, with_labels: bool = True) -> Viewport:
    """Holds the vehicle, most of the points, and every label but those that are unusually far."""
    places = [_CLOSE]
    places += [from_above(outline.lines).reshape(-1, 2) for outline in subject.outlines_3d if with_labels]
    if len(subject.lidar):
        places.append(np.quantile(from_above(subject.lidar), (0.05, 0.95), axis=0))
    everything = np.concatenate(places)
    return Viewport.around(everything[np.abs(everything).max(axis=1) <= _reach(subject)], size, 1.1)


def _titled_above(subject: Subject, viewport: Viewport, title: str) -> Image.Image:
    image = draw_above(subject, viewport).finish()
    for radius in _rings(viewport):
        x, y = viewport.pixels(np.array([radius, 0])).tolist()
        if x < viewport.size[0]:
            ImageDraw.Draw(image).text((x - 3, y - 2), f"{radius} m", DIM, canvas.font(11), "rb")
    _write_captions(image, viewport, (item._replace(lines=from_above(item.lines)) for item in subject.outlines_3d))
    canvas.tag(image, (6, 6), title)
    return image


def close_panel(subject: Subject, size: Size) -> Image.Image:
    return _titled_above(subject, Viewport.around(_CLOSE, size), "From above, close")


def above_panel(subject: Subject, size: Size) -> Image.Image:
    viewport = whole_above(subject, size)
    if outside := sum(not viewport.holds(from_above(outline.lines)).any() for outline in subject.outlines_3d):
        subject.note(f"The view from above leaves out {outside:,} of the labels, over {_reach(subject)} m away")
    return _titled_above(subject, viewport, "From above, ahead is up")


THUMBNAIL_SIZE = 320, 200
# The first mark, and the others. Those are wider and behind it, so that two boxes in one place both show.
_FIRST, _OTHERS = Pen((255, 64, 96), 2), Pen((255, 214, 0), 4)
_AROUND = Pen((255, 255, 255), 0.5)
_THUMBNAIL_MARGIN = 1.8
_LEAST_METRES = 16


@np.errstate(all="ignore")
def mark_of(subject: Subject, frame: Frame, shape: Sequence[float]) -> Lines:
    """A 2D box's four numbers as lines in pixels, or a 3D box's ten as lines in the vehicle's frame.

    A 3D box of a sensor that cannot be placed has no lines.
    """
    if len(shape) == 4:
        x, y, width, height = map(round, shape)
        return canvas.rectangle(x, y, x + width, y + height)
    box = Box3D(pose=Pose(*shape[:7]), length=shape[7], width=shape[8], height=shape[9])
    return place.apply(canvas.wireframe(box)) if (place := subject.place(frame.datum)) else np.empty((0, 2, 3))


@np.errstate(all="ignore")
def thumbnail(subject: Subject, frame: Frame, marks: Sequence[Lines], labelled: bool) -> Image.Image | None:
    """The `marks` come from `mark_of`. 3D ones are shown in a camera that sees them, or from above.

    With no marks it is the whole frame: bare, or `labelled` as `show` draws it. Labels around marks are white.
    """
    wireframes = [lines for lines in marks if lines.shape[2] == 3 and len(lines)]
    if frame.datum.type == "image":
        view = CameraView(subject, frame)
        outlines = [view.see(lines) if lines.shape[2] == 3 else lines for lines in marks]
        if len(wireframes) < len(marks) or not wireframes or _share_in_view(view, outlines[0]):
            return _in_camera(view, outlines, labelled)
    elif wireframes:
        views = [CameraView(subject, camera) for camera in subject.frames_of("image")]
        best = max(views, key=lambda view: _share_in_view(view, view.see(wireframes[0])), default=None)
        seen = [best.see(lines) for lines in wireframes] if best else []
        is_seen = best and min(_share_in_view(best, lines) for lines in seen) > 0.5
        if best and is_seen and (image := _in_camera(best, seen, labelled)):
            return image
    elif frame.payload is None or frame.datum.type == "file_datum":
        return None
    return _above(subject, [from_above(lines) for lines in wireframes], labelled, frame.datum.type == "image")


def _share_in_view(view: CameraView, lines: Lines) -> float:
    return float(((lines >= 0) & (lines <= view.size)).all(axis=2).mean()) if len(lines) else 0.0


def _marked(drawing: Canvas, outlines: list[Lines], around: list[Lines]) -> Image.Image:
    drawing.lines(np.concatenate([np.empty((0, 2, 2)), *around]), _AROUND)
    for position, lines in reversed(list(enumerate(outlines))):
        drawing.lines(lines, _OTHERS if position else _FIRST)
    return drawing.finish()


def _in_camera(view: CameraView, outlines: list[Lines], labelled: bool) -> Image.Image | None:
    if (photograph := view.photograph()) is None:
        return None
    if not any(map(len, outlines)):
        viewport = view.whole(THUMBNAIL_SIZE)
        return (view.draw(viewport, photograph) if labelled else Canvas(viewport, photograph)).finish()
    size = np.array(view.size)
    places = np.concatenate(outlines).reshape(-1, 2).clip(-size / 3, size * 4 / 3)
    least = min(size[0], max(size[0] / 8, THUMBNAIL_SIZE[0] / 2.5))
    viewport = Viewport.around(places, THUMBNAIL_SIZE, _THUMBNAIL_MARGIN, least)
    if (places >= 0).all() and (places <= size).all() and (viewport.extent <= size).all():
        viewport = viewport._replace(corner=viewport.corner.clip(0, size - viewport.extent))
    around = [item.lines for item in view.subject.outlines_2d(view.frame) if labelled]
    around += [view.see(item.lines) for item in view.subject.outlines_3d if labelled]
    return _marked(Canvas(viewport, photograph), outlines, around)


def _above(subject: Subject, outlines: list[Lines], labelled: bool, with_vehicle: bool) -> Image.Image:
    if not outlines:
        return draw_above(subject, whole_above(subject, THUMBNAIL_SIZE, with_labels=False), labelled).finish()
    places = np.concatenate([*outlines, np.zeros((int(with_vehicle), 2, 2))]).reshape(-1, 2)
    viewport = Viewport.around(np.nan_to_num(places), THUMBNAIL_SIZE, _THUMBNAIL_MARGIN, _LEAST_METRES)
    around = [from_above(item.lines) for item in subject.outlines_3d if labelled]
    return _marked(draw_above(subject, viewport, labelled=False), outlines, around)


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
        has_points = len(points) >= _LEAST_POINTS or not len(seen.pixels)
        if has_points and len(edges := view.see(canvas.wireframe(box)[:12])):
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
    for thing in chain(_labelled(view), _unlabelled(view)):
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
    drawing, points = Canvas(viewport, photograph), thing.points
    if not thing.name:  # An edge is shown with the surface that it belongs to.
        points = view.points.pixels[np.abs(np.log(view.points.depths / thing.depth)) < math.log(_STEP) / 2]
    drawing.lines(thing.edges, _BOX)
    points = points[viewport.holds(points)]
    width = min(max(viewport.size[0] / 4 / math.sqrt(len(points) + 1), 1.5), 4)
    drawing.dots(points, np.tile(PAGE, (len(points), 1)), width + 1.5)
    drawing.dots(points, np.tile(_POINT, (len(points), 1)), width)
    return CloseUp(f"{thing.name or 'Points'} at {thing.depth:.0f} m", canvas.inline_jpeg(drawing.finish(), _QUALITY))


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
            whole = canvas.inline_jpeg(view.draw(view.whole(size), photograph).finish(), _QUALITY)
            sensor = view.frame.datum.sensor
            found.append(CameraPictures(sensor, subject.sample.position, row, view.obstacle, whole, close_ups))
    return found
