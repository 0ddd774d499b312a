"""How an occurrence is recognised from one run to the next.

A finding keeps a mark of 12 bytes for each of its occurrences, so runs are compared exactly. A mark must survive the
ordinary ways of fixing something else. Editing a file often renames it, so a file's name is part of a mark only where
nothing else identifies the occurrence. Removing a sample renumbers the later ones, so each run stores a key for every
sample, and an earlier run's marks are renumbered before they are compared.
"""

import hashlib
import posixpath
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

NO_SAMPLE = -1
_MARK, _SAMPLE_KEY = struct.Struct(">i2s6s"), struct.Struct("4s4s4s")
_ANY_DETAIL, _NO_KEY = bytes(6), bytes(4)
_HASH_IN_NAME = re.compile(r"_[0-9a-f]{40}(?=\.json$)")  # As in the names of scene files and agent files.


def hashed(value: object, size: int) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()[:size]


class Mark(NamedTuple):
    """`sensor` is a hash of the sensor's name, and `detail` a hash of the path and the object."""

    sample: int
    sensor: bytes
    detail: bytes

    @classmethod
    def of(cls, sample: int, sensor: str = "", path: str = "", name: str = "") -> Self:
        path = posixpath.dirname(path) if sensor or name else path
        return cls(sample, hashed(sensor, 2), hashed([_HASH_IN_NAME.sub("", part) for part in (path, name)], 6))

    @property
    def frame(self) -> "Mark":
        """A mark that stands for any one occurrence in the same sample and sensor. Migrations make these."""
        return self._replace(detail=_ANY_DETAIL)


ANYWHERE = Mark(NO_SAMPLE, bytes(2), _ANY_DETAIL)
"""Stands for one occurrence whose place is not known. Migrations make these."""


def join_marks(marks: Iterable[Mark]) -> bytes:
    return b"".join(sorted(_MARK.pack(*mark) for mark in marks))


def count_marks(joined: bytes) -> Counter[Mark]:
    """A place may have several occurrences."""
    return Counter(map(Mark._make, _MARK.iter_unpack(joined)))


class SampleKey(NamedTuple):
    """Hashes of the file's bytes, of the path and of the time of a sample's first frame. Each is zeros if unknown."""

    content: bytes = _NO_KEY
    path: bytes = _NO_KEY
    time: bytes = _NO_KEY

    @classmethod
    def of(cls, file_hash: str, path: str, time: int | None) -> Self:
        return cls(*(hashed(part, 4) if part not in ("", None) else _NO_KEY for part in (file_hash, path, time)))


def join_keys(keys: Iterable[SampleKey]) -> bytes:
    return b"".join(_SAMPLE_KEY.pack(*key) for key in keys)


def _unique_positions(keys: bytes, fields: tuple[str, ...]) -> dict[tuple[bytes, ...], int]:
    """The position of each sample that these fields of its key tell from all others."""
    values = [tuple(getattr(SampleKey._make(key), name) for name in fields) for key in _SAMPLE_KEY.iter_unpack(keys)]
    counts = Counter(values)
    return {value: position for position, value in enumerate(values) if counts[value] == 1 and _NO_KEY not in value}


class Renumbering:
    """Where the samples of a scene have gone since an earlier run. Without both runs' keys, none has moved."""

    def __init__(self, before: bytes, now: bytes) -> None:
        self._count = len(before) // _SAMPLE_KEY.size if now and before != now else 0
        self._positions: dict[int, int] = {}
        free = set(range(len(now) // _SAMPLE_KEY.size))

        def match(old: int, new: int | None) -> None:
            if old not in self._positions and new is not None and new in free:
                self._positions[old] = new
                free.remove(new)

        for fields in [("path", "time"), ("content",), ("path",), ("time",)] if self._count else []:
            current = _unique_positions(now, fields)
            for value, old in _unique_positions(before, fields).items():
                match(old, current.get(value))
        for old in range(self._count):  # A sample that was rewritten altogether still follows the one before it.
            match(old, self.successor(old))
        has_moved = any(self.position(old) != old for old in range(self._count))
        self.has_changed = has_moved or bool(self._count and free)
        """Whether any sample was removed, added or moved."""

    def position(self, old: int) -> int:
        """`NO_SAMPLE` if the sample was removed."""
        return self._positions.get(old, NO_SAMPLE) if 0 <= old < self._count else old

    def successor(self, old: int) -> int:
        """The position that follows the nearest earlier sample which is still there."""
        return next((self._positions[n] + 1 for n in reversed(range(old)) if n in self._positions), 0)


def follow_marks(earlier: bytes, current: bytes, samples: Renumbering, may_slide: bool, may_move: bool) -> bytes:
    """An earlier run's marks of a finding, as this run would make them. `current` are this run's marks.

    Some checks report a defect of several samples at one of them, and choose another when the samples change. With
    `may_slide`, an occurrence in a removed sample may turn up in the next one. With `may_move`, it may turn up in any,
    or not at all: such a finding is not partly resolved just because its scene has fewer samples.
    """
    if earlier == current and not samples.has_changed:
        return earlier
    now, marks = count_marks(current), Counter[Mark]()
    removed = []
    for old in count_marks(earlier).elements():
        if (sample := samples.position(old.sample)) == NO_SAMPLE != old.sample:
            removed.append(old)
        else:
            marks[old._replace(sample=sample)] += 1
    for old in removed:
        slid = old._replace(sample=samples.successor(old.sample))
        marks[slid if may_slide and marks[slid] < now[slid] else old._replace(sample=NO_SAMPLE)] += 1
    marks = _replace_missing(marks, now, lambda mark: mark.frame, only_placeholders=True)
    marks = _replace_missing(marks, now, lambda _: ANYWHERE, only_placeholders=True)
    if may_move and samples.has_changed and now:
        marks = now & _replace_missing(
            marks, now, lambda mark: mark._replace(sample=NO_SAMPLE), only_placeholders=False
        )
    return join_marks(marks.elements())


def follow_leak(earlier: bytes, current: bytes) -> bytes:
    """A leak is reported at one of a scene's copies, and at another once that one is fixed. Its marks go with it."""

    def anywhere(mark: Mark) -> Mark:
        return ANYWHERE._replace(detail=mark.detail)

    marks = _replace_missing(count_marks(earlier), count_marks(current), anywhere, only_placeholders=False)
    return join_marks(marks.elements())


def _replace_missing(
    marks: Counter[Mark], now: Counter[Mark], blur: Callable[[Mark], Mark], only_placeholders: bool
) -> Counter[Mark]:
    """Replaces each mark that is not there `now` by a new one that is the same once both are blurred.

    A placeholder is a mark that is already blurred.
    """
    new: dict[Mark, list[Mark]] = {}
    for mark in (now - marks).elements():
        new.setdefault(blur(mark), []).append(mark)
    replaced = marks & now
    for mark in (marks - now).elements():
        alike = new.get(mark if only_placeholders else blur(mark))
        replaced[alike.pop() if alike else mark] += 1
    return replaced
