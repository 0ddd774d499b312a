"""The colours of classes, models and points."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import ImageColor

from .canvas import Colour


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
