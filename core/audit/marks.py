"""A mark stands for the place of one occurrence. A finding keeps all of its marks, so runs are compared exactly.

A mark is the sample, a hash of the sensor, and a hash of the whole place. So its start tells which frame it is in.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable

Place = tuple[int, str, str, str]
"""The sample or -1, the sensor, the path and the object."""

_SAMPLE_BYTES, _SENSOR_BYTES, _PLACE_BYTES = 4, 2, 6
_MARK_BYTES = _SAMPLE_BYTES + _SENSOR_BYTES + _PLACE_BYTES


def _hash(value: object, size: int) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()[:size]


def sample_prefix(sample: int) -> bytes:
    return (sample % 256**_SAMPLE_BYTES).to_bytes(_SAMPLE_BYTES)


def frame_prefix(sample: int, sensor: str) -> bytes:
    return sample_prefix(sample) + _hash(sensor, _SENSOR_BYTES)


def is_in_any(mark: bytes, prefixes: set[bytes]) -> bool:
    """Whether a mark is in one of these samples or frames."""
    return mark[:_SAMPLE_BYTES] in prefixes or mark[: _SAMPLE_BYTES + _SENSOR_BYTES] in prefixes


def place_hash(place: Place) -> int:
    return int.from_bytes(_hash(place, _PLACE_BYTES))


def mark_of(place: Place) -> bytes:
    return frame_prefix(*place[:2]) + _hash(place, _PLACE_BYTES)


def join_marks(marks: Iterable[bytes]) -> bytes:
    return b"".join(sorted(marks))


def count_marks(joined: bytes) -> Counter[bytes]:
    """A place may have several occurrences."""
    return Counter(joined[start : start + _MARK_BYTES] for start in range(0, len(joined), _MARK_BYTES))
