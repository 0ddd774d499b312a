"""What the colours and lines of a picture mean, and what it leaves out."""

import textwrap
from itertools import chain
from typing import NamedTuple

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw

from .canvas import ALERT, DIM, PAGE, TEXT, Colour, font, shortened
from .colours import DEPTH, KEY_POINT, RADAR
from .masks import semantic_colours
from .subject import SEMANTIC_MASK, Subject

_SIZE, _LINE, _INDENT, _SWATCH, _GAP = 14, 24, 84, 18, 18
_LONGEST_NAME = 320


class Key(NamedTuple):
    """A name, after a swatch of these colours from left to right."""

    name: str
    colours: list[Colour]


def _keys(subject: Subject) -> dict[str, list[Key]]:
    cameras = subject.frames_of("image")
    masks = [labels for frame in cameras if (labels := frame.find(SEMANTIC_MASK))]
    tints = {labels.ontology.label(raw): colour for labels in masks for raw, colour in semantic_colours(labels).items()}
    points = []
    if cameras and len(subject.lidar):
        ramp = DEPTH.of(np.geomspace(DEPTH.stops[0], DEPTH.stops[-1], 4 * _SWATCH)).tolist()
        points.append(Key(f"lidar, {DEPTH.stops[0]} to {DEPTH.stops[-1]} m deep", [(r, g, b) for r, g, b in ramp]))
    if len(subject.radar):
        points.append(Key("radar", [RADAR]))
    if any(item.is_point for item in chain(subject.solids, *map(subject.flats, cameras))):
        points.append(Key("key points", [KEY_POINT]))
    dashed = {model: subject.model_pen(model, 1).colour for model in subject.models}
    return {
        "Labels": [Key(name, [colour]) for name, colour in subject.colours.items()],
        "Models": [Key(f"{model} (dashed)", [colour, PAGE, colour]) for model, colour in dashed.items()],
        "Masks": [Key(name, [colour]) for name, colour in sorted(tints.items())],
        "Points": points,
        "Not drawn": [Key(", ".join(subject.undrawn_kinds), [])] if subject.undrawn_kinds else [],
    }


class _Placed(NamedTuple):
    x: float
    row: int
    key: Key
    colour: Colour


def _swatch_width(key: Key) -> int:
    return max(_SWATCH, len(key.colours)) + 6 if key.colours else 0


def legend(subject: Subject, width: int) -> Image.Image:
    """Draw it last: the panels add to the notes."""
    placed, row = [], 0
    for title, keys in _keys(subject).items():
        if not keys:
            continue
        placed.append(_Placed(0, row, Key(title, []), DIM))
        x = _INDENT
        for key in keys:
            key = key._replace(name=shortened(key.name, _SIZE, _LONGEST_NAME if key.colours else width - x))
            length = _swatch_width(key) + font(_SIZE).getlength(key.name)
            if x > _INDENT and x + length > width:
                x, row = _INDENT, row + 1
            placed.append(_Placed(x, row, key, TEXT if key.colours else DIM))
            x += length + _GAP
        row += 1
    for line in (line for note in subject.notes for line in textwrap.wrap(anyascii(note), width // 9)):
        placed.append(_Placed(0, row, Key(line, []), ALERT))
        row += 1
    image = Image.new("RGB", (width, row * _LINE), PAGE)
    for x, line, key, colour in placed:
        middle = line * _LINE + _LINE // 2
        if key.colours:
            swatch = Image.fromarray(np.array([key.colours]).clip(0, 255).astype(np.uint8))
            image.paste(swatch.resize((_swatch_width(key) - 6, 10), Image.Resampling.NEAREST), (round(x), middle - 5))
        ImageDraw.Draw(image).text((x + _swatch_width(key), middle), key.name, colour, font(_SIZE), "lm")
    return image
