"""Lines, colours, and a canvas to draw them on, in the units of what it shows: an image's pixels, or metres.

`Lines` are N x 2 x D: the two ends of each straight piece.
"""

import base64
import io
import math
import zlib
from collections.abc import Iterable
from functools import cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageColor, ImageDraw, ImageFont

from ..model.camera import Camera
from ..model.objects import BOX_EDGES, Box3D

Lines = np.ndarray

NEAR = 0.01  # Metres in front of a camera's plane, where lines are cut.
_PIECE = math.radians(2)


def chain(vertices: np.ndarray, closed: bool = False) -> Lines:
    ends = np.roll(vertices, -1, axis=0)
    return np.stack([vertices, ends], axis=1)[: None if closed else -1]


def rectangle(left: float, top: float, right: float, bottom: float) -> Lines:
    return chain(np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float64), closed=True)


def wireframe(box: Box3D) -> Lines:
    """The twelve edges, and a line on the floor from the middle to the front, which shows the heading."""
    corners = box.corners
    heading = [corners[[2, 3, 6, 7]].mean(axis=0), corners[[2, 3]].mean(axis=0)]
    return np.concatenate([corners[BOX_EDGES], [heading]])


@np.errstate(all="ignore")
def clipped(lines: Lines, axis: int, low: float, high: float = math.inf) -> Lines:
    """The parts that lie between two bounds on one axis. Lines that are not finite are dropped."""
    along = lines[:, :, axis]
    lines = lines[np.isfinite(lines).all(axis=(1, 2)) & (along.max(axis=1) >= low) & (along.min(axis=1) <= high)]
    along, step = lines[:, :, axis], lines[:, 1:] - lines[:, :1]
    moved = np.nan_to_num((along.clip(low, high) - along) / step[:, :, axis])
    return lines + moved[:, :, None] * step


def _pieces(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For lines that are cut into so many pieces each: every piece's line, and its two ends, from 0 to 1."""
    owners = np.repeat(np.arange(len(counts)), counts)
    starts = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    return owners, np.column_stack([starts, starts + 1]) / counts[owners, None]


def project_points(points: np.ndarray, camera: Camera) -> np.ndarray:
    """Where a camera sees N x 3 points, from the image's corner. `project` counts from the first pixel's centre."""
    return camera.project(points) + 0.5


@np.errstate(all="ignore")
def project_lines(lines: Lines, camera: Camera) -> Lines:
    """Lines in a camera's frame, as it sees them: cut at its plane, and in pieces of equal angle, since lenses bend."""
    rays = clipped(lines, 2, NEAR)
    rays = rays / np.linalg.norm(rays, axis=2, keepdims=True)
    angles = np.nan_to_num(np.arccos((rays[:, 0] * rays[:, 1]).sum(axis=1).clip(-1, 1)))
    owners, shares = _pieces(np.ceil(angles / _PIECE).astype(int).clip(1))
    # Spherical interpolation. A ray's length does not matter, and `sinc` keeps it right for an angle of 0.
    before, after = (share * np.sinc(share * angles[owners, None] / math.pi) for share in (1 - shares, shares))
    points = before[..., None] * rays[owners, :1] + after[..., None] * rays[owners, 1:]
    pixels = project_points(points, camera).reshape(-1, 2, 2)
    return pixels[np.isfinite(pixels).all(axis=(1, 2))]


def from_above(places: np.ndarray) -> np.ndarray:
    """Points or lines in the vehicle's frame, as (right, down) on a picture in which ahead is up."""
    return -places[..., 1::-1]


def dashes(lines: Lines, period: float) -> Lines:
    steps = lines[:, 1] - lines[:, 0]
    owners, shares = _pieces(np.rint(np.linalg.norm(steps, axis=1) / period).astype(int).clip(1))
    shares = shares @ np.array([[0.8, 0.2], [0.2, 0.8]])
    return lines[owners, :1] + shares[..., None] * steps[owners, None]


Colour = tuple[int, int, int]
Size = tuple[int, int]

PAGE: Colour = 13, 17, 25
GROUND: Colour = 24, 30, 42
TEXT: Colour = 236, 240, 246
DIM: Colour = 150, 162, 182
ALERT: Colour = 255, 196, 84
FALSE_POSITIVE: Colour = 255, 70, 70

_FINE = 2  # Pillow's lines have hard edges, so they are drawn this much larger, and shrunk.
_DASH = 9


class Pen(NamedTuple):
    """`width` is in pixels of the finished picture."""

    colour: Colour
    width: float = 1.5
    dashed: bool = False


class Viewport(NamedTuple):
    """What a picture of `size` pixels shows: its top left `corner`, and its pixels for each unit."""

    size: Size
    corner: np.ndarray
    scale: float

    @classmethod
    def around(cls, places: np.ndarray, size: Size, margin: float = 1.0, least: float = 1e-3) -> Self:
        """The closest view of N x 2 places that is at least `least` units wide."""
        low, high = places.min(axis=0), places.max(axis=0)
        scale = size[0] / max(least, *((high - low) * margin * (1, size[0] / size[1])))
        return cls(size, (low + high) / 2 - np.array(size) / 2 / scale, scale)

    @property
    def extent(self) -> np.ndarray:
        return np.array(self.size) / self.scale

    def pixels(self, places: np.ndarray) -> np.ndarray:
        return (places - self.corner) * self.scale

    def holds(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(((places >= self.corner) & (places < self.corner + self.extent)).all(axis=-1))

    def visible(self, lines: Lines) -> Lines:
        for axis, (low, extent) in enumerate(zip(self.corner, self.extent, strict=True)):
            lines = clipped(lines, axis, low, low + extent)
        return lines


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def shortened(text: str, size: int, room: float) -> str:
    """One line that fits. The middle goes, since long names differ at their ends. The font has only ASCII."""
    text = whole = " ".join(anyascii(text).split())
    kept = min(len(whole), 400)
    while kept > 1 and (len(text) > kept + 3 or font(size).getlength(text) > room):
        kept = kept * 9 // 10
        text = f"{whole[: kept - kept // 2]}...{whole[len(whole) - kept // 2 :]}"
    return text


def tag(image: Image.Image, at: tuple[float, float], text: str, size: int = 14, colour: Colour = TEXT) -> None:
    """Writes on a dark plate, whose top left corner is `at`."""
    text, (x, y) = shortened(text, size, image.width - at[0] - 14), at
    pen = ImageDraw.Draw(image, "RGBA")
    pen.rounded_rectangle((x, y, x + font(size).getlength(text) + 12, y + size + 8), 4, (*PAGE, 205))
    pen.text((x + 6, y + 4 + size / 2), text, colour, font(size), "lm")


def inline_jpeg(image: Image.Image, quality: int = 78) -> str:
    """In base64, for a page. Colour is kept at full resolution, or thin lines would lose theirs."""
    image.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
    return base64.b64encode(file.getvalue()).decode()


class Canvas:
    """Starts as the part of `photograph` that the viewport shows, or else empty."""

    def __init__(self, viewport: Viewport, photograph: Image.Image | None = None) -> None:
        (width, height), corner, scale = viewport
        self._fine = Viewport((width * _FINE, height * _FINE), corner, scale * _FINE)
        self._image = Image.new("RGB", self._fine.size, GROUND)
        if photograph:
            edges = np.array([corner, corner + viewport.extent]).clip(0, photograph.size)
            left, top, right, bottom = np.rint(self._fine.pixels(edges)).astype(int).ravel().tolist()
            if right > left and bottom > top:
                part = photograph.resize((right - left, bottom - top), Image.Resampling.BILINEAR, (*edges.flat,), 1.0)
                self._image.paste(part, (left, top))

    def lines(self, lines: Lines, pen: Pen) -> None:
        lines = self._fine.pixels(self._fine.visible(lines))
        draw = ImageDraw.Draw(self._image)
        for line in (dashes(lines, _DASH * _FINE) if pen.dashed else lines).reshape(-1, 4).tolist():
            draw.line(line, pen.colour, round(pen.width * _FINE))

    def dots(self, places: np.ndarray, colours: np.ndarray, width: float) -> None:
        """Many small squares, each with its own colour. Later ones cover earlier ones."""
        side, inside = max(round(width * _FINE), 1), self._fine.holds(places)
        if not inside.any():
            return
        corners = (self._fine.pixels(places[inside]) - (side - 1) / 2).clip(0, np.array(self._fine.size) - side)
        (columns, rows), colours, pixels = corners.astype(int).T, colours[inside], np.array(self._image)
        for down, across in product(range(side), repeat=2):
            pixels[rows + down, columns + across] = colours
        self._image = Image.fromarray(pixels)

    def discs(self, places: np.ndarray, colour: Colour, radius: float) -> None:
        draw = ImageDraw.Draw(self._image)
        for centre in self._fine.pixels(places[self._fine.holds(places)]).tolist():
            draw.circle(centre, radius * _FINE, colour, PAGE)

    def arrow(self, place: np.ndarray) -> None:
        """The vehicle, heading up."""
        if self._fine.holds(place):
            outline = self._fine.pixels(place) + _FINE * np.array([(0, -8), (5.5, 6), (0, 3), (-5.5, 6)])
            ImageDraw.Draw(self._image).polygon(outline.ravel().tolist(), TEXT, PAGE)

    def finish(self) -> Image.Image:
        return self._image.reduce(_FINE)


def _colours(codes: str) -> list[Colour]:
    return [(red, green, blue) for red, green, blue, *_ in map(ImageColor.getrgb, codes.split())]


_OF_CLASSES = _colours(
    "#ff4fa3 #ffd83d #35e0ff #3ef08c #ff8f33 #b98bff #c6f542 #ff4d42 #7fa6ff #f56bff #ffc9a3 #19c2a8"
)
_MOST_DISTINCT = 7  # The first so many.
OF_MODELS = _colours("#ffffff #9ff5ff #fff3a8 #ffc2f2")
RADAR: Colour = 190, 140, 255
KEY_POINT: Colour = 255, 255, 255


def class_colours(names: Iterable[str]) -> dict[str, Colour]:
    """Give the commonest class first: it gets the colour that is least like any of the points'. Each other class has
    the same colour in every picture, unless a commoner one there has taken it.

    An ontology's own colours are made for masks: they are often too dark for a line, or all black.
    """
    chosen: dict[str, Colour] = {}
    free: list[Colour] = []
    for name in names:
        free = free or list(_OF_CLASSES)
        wanted = zlib.crc32(name.encode(errors="replace")) % _MOST_DISTINCT if chosen else 0
        chosen[name] = next(colour for colour in _OF_CLASSES[wanted:] + _OF_CLASSES if colour in free)
        free.remove(chosen[name])
    return chosen


class Ramp(NamedTuple):
    """Colours for metres. They are spread evenly over the `stops`, so that near ones can have more of them."""

    stops: tuple[float, ...]
    colours: list[Colour]

    def of(self, values: np.ndarray) -> np.ndarray:
        channels = [np.interp(np.nan_to_num(values), self.stops, channel) for channel in np.array(self.colours).T]
        return np.column_stack(channels).astype(np.uint8)


DEPTH = Ramp((2, 5, 10, 20, 40, 80), _colours("#f2452e #fca636 #d9ef3a #38e08b #2cb7f0 #6a63f2"))
HEIGHT = Ramp((0, 0.5, 2, 5), _colours("#44587c #6f93c4 #b4d4f5 #f2f8ff"))
