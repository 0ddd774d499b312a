"""A picture to draw on, in the units of what it shows: an image's pixels, or metres."""

from functools import cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, ImageFont

from .lines import Lines, clipped, dashes

Colour = tuple[int, int, int]
Size = tuple[int, int]

PAGE: Colour = 13, 17, 25
GROUND: Colour = 24, 30, 42
TEXT: Colour = 236, 240, 246
DIM: Colour = 150, 162, 182
ALERT: Colour = 255, 196, 84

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


class Canvas:
    """Starts as the part of `photograph` that the viewport shows, or else empty."""

    def __init__(self, viewport: Viewport, photograph: Image.Image | None = None) -> None:
        self.viewport = viewport
        self._fine = Viewport(
            (viewport.size[0] * _FINE, viewport.size[1] * _FINE), viewport.corner, viewport.scale * _FINE
        )
        self._image = Image.new("RGB", self._fine.size, GROUND)
        if photograph:
            self._paste(photograph)

    def _paste(self, photograph: Image.Image) -> None:
        corner = self.viewport.corner
        low, high = corner.clip(0, photograph.size), (corner + self.viewport.extent).clip(0, photograph.size)
        (left, top), (right, bottom) = np.rint(self._fine.pixels(np.array([low, high]))).astype(int).tolist()
        if right > left and bottom > top:
            part = photograph.resize((right - left, bottom - top), Image.Resampling.BILINEAR, (*low, *high), 1.0)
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
        if self.viewport.holds(place):
            outline = self._fine.pixels(place) + _FINE * np.array([(0, -8), (5.5, 6), (0, 3), (-5.5, 6)])
            ImageDraw.Draw(self._image).polygon(outline.ravel().tolist(), TEXT, PAGE)

    def finish(self) -> Image.Image:
        return self._image.reduce(_FINE)
