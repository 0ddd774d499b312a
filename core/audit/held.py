"""Tells an occurrence that was mended from one that is only out of sight, because a file has become unreadable.

A gap that was already there when an occurrence was seen cannot be what hides it. So only a new gap holds one back, and
it does so for as long as it lasts.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from ..model.sample import SENSOR_TYPES
from .check import Check, checks_in
from .checks import fusion, peers
from .findings import Finding
from .marks import count_marks, frame_prefix, is_in_any, sample_prefix
from .views import Gap

# Figures over every file of a dataset, which any unreadable file may move.
_OF_ALL_FILES = {
    "class-absent",
    "stale-statistics",
    "class-drift",
    "box-size-drift",
    "pixel-drift",
    "training-id-drift",
    "place-leakage",
}
# Verdicts that rest on several sensors of a scene, or on all of its samples, and are shown at one of them.
_OF_A_WHOLE_SCENE = {check.id for module in (fusion, peers) for check in checks_in(module)} | {
    "unstable-ids",
    "emptied-labels",
    "frozen-pose",
    "near-duplicate-leakage",
}


class Held(msgspec.Struct):
    """The occurrences of a finding that could not be looked for, and the gaps that hide them."""

    finding: Finding
    behind: list[Gap]


class Vanished(NamedTuple):
    held: list[Held]
    mended: list[Finding]


class _Gaps:
    def __init__(self, gaps: Iterable[Gap]) -> None:
        self.by_scene: dict[str, list[Gap]] = {}
        for gap in sorted(gaps, key=repr):
            self.by_scene.setdefault(gap.scene, []).append(gap)

    def near(self, found: Finding, check: Check) -> list[Gap]:
        """Those in the finding's own scene and in the indexes, and in other scenes where it rests on their files."""
        scenes = {"", found.scene or ""}
        if found.scene is None and found.check in _OF_ALL_FILES:
            scenes |= self.by_scene.keys()
        elif "copies" in check.finders:
            originals = [str(item.value).split("/") for item in found.examples]
            scenes |= {"/".join(parts[:length]) for parts in originals for length in range(1, len(parts))}
        elif found.check == "log-leakage":
            scenes |= {item.object or "" for item in found.examples}
        scenes |= {twin.scene for item in found.examples for twin in item.twins}
        return [gap for scene in sorted(scenes) for gap in self.by_scene.get(scene, ())]


def _hides_all(gap: Gap, found: Finding, check: Check) -> bool:
    scopes = check.finders.keys()
    if not gap.scene:
        return found.scene is None or (gap.role == "dataset" and bool(scopes & {"dataset", "copies", "drift"}))
    if gap.scene != found.scene:
        return found.scene is None or gap.role in ("scene", *SENSOR_TYPES)
    if check.id in _OF_A_WHOLE_SCENE:
        return True
    if gap.sample is None:
        return gap.role == "scene" or "problem" not in scopes
    # These compare a frame with its neighbours, or sum up a scene.
    is_its_sensor = gap.sensor is None or not found.sensors or gap.sensor in found.sensors
    return is_its_sensor and ("moves" in scopes or ("timeline" in scopes and gap.role in ("datum", *SENSOR_TYPES)))


def _prefix_hidden(gap: Gap, found: Finding, check: Check) -> bytes | None:
    """The start of the marks in a gap's sample or frame, if the check needs what is there."""
    if gap.scene != found.scene or gap.sample is None:
        return None
    if gap.role == "datum":
        return None if found.check == "dangling-key" else sample_prefix(gap.sample)
    return frame_prefix(gap.sample, gap.sensor or "") if check.finders.keys() - {"problem", "scene"} else None


def _hidden(gone: Finding, check: Check, gaps: list[Gap]) -> Held | None:
    if behind := [gap for gap in gaps if _hides_all(gap, gone, check)]:
        return Held(gone, behind)
    prefixes = {gap: prefix for gap in gaps if (prefix := _prefix_hidden(gap, gone, check))}
    starts, marks = set(prefixes.values()), count_marks(gone.marks)
    part = gone.without(Counter({mark: n for mark, n in marks.items() if not is_in_any(mark, starts)}))
    return Held(part, list(prefixes)) if part and prefixes else None


def sort_vanished(
    earlier: Iterable[Held], now: Mapping[str, Finding], checks: Mapping[str, Check], gaps: set[Gap], old_gaps: set[Gap]
) -> Vanished:
    """Sorts what an earlier run knew and this one has not found. What that run saw itself is behind no gap."""
    new_gaps, vanished = _Gaps(gaps - old_gaps), Vanished([], [])
    for known in earlier:
        found, check = known.finding, checks[known.finding.check]
        gone = found.without(count_marks(now[found.id].marks)) if found.id in now else found
        if gone is None:
            continue
        if held := _hidden(gone, check, [*(gap for gap in known.behind if gap in gaps), *new_gaps.near(gone, check)]):
            vanished.held.append(held)
            gone = None if held.finding is gone else gone.without(count_marks(held.finding.marks))
        if gone:
            vanished.mended.append(gone)
    return vanished
