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

from ..merging import grouped
from .check import Check

NO_SAMPLE = -1
_MARK, _SAMPLE_KEY = struct.Struct(">i2s6s"), struct.Struct("4s4s4s")
_CONTENT, _PATH, _TIME = range(3)  # The parts of a sample's key.
_ANY_DETAIL, _UNKNOWN = bytes(6), bytes(4)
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
        """A placeholder for any one occurrence in the same sample and sensor. Migrations make these."""
        return self._replace(detail=_ANY_DETAIL)


ANYWHERE = Mark(NO_SAMPLE, bytes(2), _ANY_DETAIL)
"""A placeholder for one occurrence whose place is not known. Migrations make these."""


def join_marks(marks: Iterable[Mark]) -> bytes:
    return b"".join(sorted(_MARK.pack(*mark) for mark in marks))


def count_marks(joined: bytes) -> Counter[Mark]:
    """A place may have several occurrences."""
    return Counter(map(Mark._make, _MARK.iter_unpack(joined)))


def sample_key(file_hash: str = "", path: str = "", time: int | None = None) -> bytes:
    """Recognises a sample by the content, the path and the time of its first frame, as far as they are known."""
    return b"".join(_UNKNOWN if part in ("", None) else hashed(part, 4) for part in (file_hash, path, time))


def _unique_positions(keys: bytes, parts: tuple[int, ...]) -> dict[tuple[bytes, ...], int]:
    """The position of each sample that these parts of its key tell from all others."""
    values = [tuple(key[part] for part in parts) for key in _SAMPLE_KEY.iter_unpack(keys)]
    counts = Counter(values)
    return {value: position for position, value in enumerate(values) if counts[value] == 1 and _UNKNOWN not in value}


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

        for parts in [(_PATH, _TIME), (_CONTENT,), (_PATH,), (_TIME,)] if self._count else []:
            current = _unique_positions(now, parts)
            for value, old in _unique_positions(before, parts).items():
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


def follow_marks(earlier: bytes, current: bytes, samples: Renumbering, check: Check) -> bytes:
    """An earlier run's marks of a finding, as this run would make them. `current` are this run's marks."""
    if earlier == current and not samples.has_changed:
        return earlier
    now, marks, removed = count_marks(current), Counter[Mark](), []
    for old in count_marks(earlier).elements():
        if (sample := samples.position(old.sample)) == NO_SAMPLE != old.sample:
            removed.append(old)
        else:
            marks[old._replace(sample=sample)] += 1
    # A check that compares neighbouring samples may report a removed sample's defect at the next one.
    may_slide = check.is_on("scene", "timeline", "moves") and not check.is_on("problem")
    for old in removed:
        slid = old._replace(sample=samples.successor(old.sample))
        marks[slid if may_slide and marks[slid] < now[slid] else old._replace(sample=NO_SAMPLE)] += 1
    marks = _matched(marks, now, lambda mark: mark.frame, only_placeholders=True)
    marks = _matched(marks, now, lambda _: ANYWHERE, only_placeholders=True)
    # A verdict on a whole scene may be reported at any sample, and is not partly resolved when there are fewer.
    if check.rests_on == "scene" and samples.has_changed and now:
        marks = now & _matched(marks, now, lambda mark: mark._replace(sample=NO_SAMPLE))
    # A leak is reported at one of a scene's copies, and at another once that one is fixed.
    if check.id in ("split-leakage", "near-duplicate-leakage"):
        marks = _matched(marks, now, lambda mark: mark.detail)
    return join_marks(marks.elements())


def _matched(
    marks: Counter[Mark], now: Counter[Mark], key: Callable[[Mark], object], only_placeholders: bool = False
) -> Counter[Mark]:
    """Replaces each mark that is not there `now` by a new one with the same key. A placeholder is its own key."""
    new, matched = grouped((key(mark), mark) for mark in (now - marks).elements()), marks & now
    for mark in (marks - now).elements():
        alike = new.get(mark if only_placeholders else key(mark))
        matched[alike.pop() if alike else mark] += 1
    return matched


def with_members_of_leaks(old: bytes, now: bytes) -> bytes:
    """Until version 3, a leaked file was one occurrence. Now each of its copies is another one, in the same frame."""
    marks = count_marks(old)
    frames = {mark.frame for mark in marks if mark.sample != NO_SAMPLE}
    members = Counter(mark for mark in count_marks(now).elements() if mark.frame in frames)
    present = {mark.frame for mark in members}
    return join_marks([*members.elements(), *(mark for mark in marks.elements() if mark.frame not in present)])
