"""A results file of nuScenes' detection benchmark: `{"meta": {...}, "results": {"<sample token>": [boxes]}}`.

The file is never held whole. Planning streams it once, to find where each sample's list is, and a worker then reads
only the lists of its own samples.
"""

import json
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
import numpy as np
from more_itertools import duplicates_everseen

from .. import limits, storage
from ..errors import DataError
from ..matching import BoxSet, numbered
from ..work.pending_commit import examples

_BLOCK = 8 * limits.MB
_OPENS, _CLOSES = re.compile(rb"\[\s*\{"), re.compile(rb"\}\s*\]")
_CLASS_NAME = re.compile(rb'"detection_name"\s*:\s*("[^"]*")')


class Place(msgspec.Struct, frozen=True):
    """The bytes of one sample's list, and the sample's position among the file's."""

    start: int
    end: int
    order: int = 0


class _Outline(msgspec.Struct):
    results: dict[str, Place | tuple[()]]


def index_results(url: str) -> dict[str, Place]:
    """By token. Each list of objects is replaced by its place, and the little that remains is parsed as JSON."""
    outline, depth, offset, start = bytearray(), 0, 0, 0
    for block in _blocks(url):
        copied = 0
        opens = [(match.start(), 1) for match in _OPENS.finditer(block)]
        closes = [(match.end(), -1) for match in _CLOSES.finditer(block)]
        for position, step in sorted(opens + closes):
            depth += step
            if (depth, step) == (1, 1):
                outline += block[copied:position]
                start = offset + position
            elif (depth, step) == (0, -1):
                outline += msgspec.json.encode(Place(start, offset + position))
                copied = position
        if depth <= 0:
            outline += block[copied:]
        limits.require_within(len(outline), limits.LABEL_JSON_BYTES, "or more bytes outside its lists of boxes", url)
        offset += len(block)
    try:
        listed = msgspec.convert(json.loads(outline, object_pairs_hook=_each_once), _Outline).results
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = "it is cut off" if depth > 0 else getattr(error, "msg", error)
        raise DataError(f"is not a nuScenes results file, with a list of boxes for each token: {cause}", url) from error
    return {token: Place(at.start, at.end, n) if at else Place(0, 0, n) for n, (token, at) in enumerate(listed.items())}


def _each_once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Of two lists under one token, a JSON parser would keep only the last."""
    if repeated := set(duplicates_everseen(key for key, value in pairs if isinstance(value, dict | list))):
        raise ValueError(f"it lists {examples(repeated)} more than once")
    return dict(pairs)


def predicted_classes(url: str) -> set[str]:
    """Streams the whole file. A name that is not valid JSON is reported when its sample is read."""
    names = set()
    for quoted in {name for block in _blocks(url) for name in _CLASS_NAME.findall(block)}:
        with suppress(ValueError):
            names.add(json.loads(quoted))
    return names


def _blocks(url: str) -> Iterator[bytes]:
    """Each ends at a comma, so that no pattern is cut in two."""
    with storage.open_file(url) as stream:
        limits.require_content(rest := stream.read(64), url)
        if not json.detect_encoding(rest).startswith("utf-8"):
            raise DataError("is not UTF-8; save it in that encoding", url)
        while more := stream.read(_BLOCK):
            cut = (block := rest + more).rfind(b",") + 1
            limits.require_within(len(rest := block[cut:]), limits.LABEL_JSON_BYTES, "or more bytes in one value", url)
            yield block[:cut]
        yield rest


class _Box(msgspec.Struct, gc=False):
    """In the world's frame. `size` is width, length and height. The devkit takes a velocity of NaN as not known."""

    translation: tuple[float, float, float]
    size: tuple[float, float, float]
    rotation: tuple[float, float, float, float]
    detection_name: str
    detection_score: float
    velocity: tuple[float, float] = (math.nan, math.nan)
    attribute_name: str = ""
    sample_token: str = ""
    num_pts: float = -1


_DECODER = msgspec.json.Decoder(list[_Box])


def read_detections(url: str, token: str, place: Place, class_of: Callable[[str], int], sensor: str) -> BoxSet:
    """One sample's boxes, in the world's frame. Those that are said to hold no points are ignored."""
    limits.require_within(place.end - place.start, limits.LABEL_JSON_BYTES, f"bytes for the sample {token}", url)
    data = storage.read_range(url, place.start, place.end) or b"[]"
    try:
        try:
            listed = _DECODER.decode(data)
        except msgspec.DecodeError:  # Python writes NaN, which is not JSON.
            listed = msgspec.convert(json.loads(data), list[_Box], strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise DataError(f"the boxes of the sample {token} are not valid: {error}", url) from error
    if others := {box.sample_token for box in listed} - {token, ""}:
        raise DataError(f"a box under the token {token} has the sample_token {min(others)}", url, "structure")
    numbers: list[float] = []
    for box in listed:
        numbers += box.translation + box.rotation + box.size + (box.detection_score, box.num_pts) + box.velocity
    values = np.ndarray((len(listed), 14), np.float64, struct.pack(f"{len(numbers)}d", *numbers))
    classes = numbered([box.detection_name for box in listed], class_of)
    boxes = BoxSet.plain(values.take([0, 1, 2, 3, 4, 5, 6, 8, 7, 9], axis=1), classes, sensor)
    boxes.scores, boxes.ignored = values[:, 10], values[:, 11] == 0
    boxes.velocities = np.where(np.isfinite(values[:, 12:]), values[:, 12:], np.nan)
    boxes.states = np.fromiter([box.attribute_name for box in listed], object)
    return boxes
