"""Compares a run's findings with an earlier run's: which are new, known, accepted, held back or resolved.

An occurrence that has disappeared is not always fixed. It may only be hidden, because a file that shows it has become
unreadable. Such a file is a gap, and the occurrence is held back for as long as the gap lasts. A gap that was already
there when the occurrence was seen cannot be what hides it, so only new gaps hold anything back.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, get_args

import msgspec

from ..model.sample import SENSOR_TYPES
from .acceptance import Acceptances
from .check import SEVERITIES, Check, Severity
from .findings import Finding, Occurrence, merge_findings
from .marks import count_marks, frame_prefix, is_in_any, sample_prefix
from .views import Gap

Status = Literal["new", "known", "accepted", "held", "resolved"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Held(msgspec.Struct):
    """The occurrences of a finding that could not be looked for, and the gaps that hide them."""

    finding: Finding
    behind: list[Gap]


class Vanished(NamedTuple):
    """The occurrences that an earlier run knew and this run has not found."""

    held: list[Held]
    resolved: list[Finding]


class ReportedFinding(NamedTuple):
    """A finding with its status. Its first example stands for it."""

    finding: Finding
    status: Status
    first_seen: str
    previous_count: int | None = None
    reason: str | None = None

    @property
    def shown(self) -> Occurrence:
        return self.finding.examples[0]

    def fails(self, fail_on: str) -> bool:
        if fail_on == "never" or self.status == "accepted" or (fail_on.startswith("new") and self.status != "new"):
            return False
        level = "warning" if fail_on == "new" else fail_on.removeprefix("new-")
        return SEVERITIES.index(self.finding.severity) <= SEVERITIES.index(level)


def by_urgency(entries: Iterable[ReportedFinding]) -> list[ReportedFinding]:
    """Errors come before warnings, new findings before known ones, and accepted findings last."""

    def rank(entry: ReportedFinding) -> tuple[object, ...]:
        found = entry.finding
        urgency = entry.status == "accepted", SEVERITIES.index(found.severity), STATUSES.index(entry.status)
        return *urgency, found.check, found.scene or "", entry.shown.place, found.id

    return sorted(entries, key=rank)


class Comparison(NamedTuple):
    """`current` has the findings that this run made. Each list is in order of urgency."""

    current: list[ReportedFinding]
    held: list[ReportedFinding]
    resolved: list[ReportedFinding]

    @property
    def entries(self) -> list[ReportedFinding]:
        return [*self.current, *self.held, *self.resolved]

    def count(self, severity: Severity | None = None, *statuses: Status) -> int:
        """How many findings have one of the statuses, and the severity if one is given."""
        return sum(entry.status in statuses and severity in (None, entry.finding.severity) for entry in self.entries)

    def standing(self, severity: Severity) -> int:
        """How many findings of a severity count towards the verdict."""
        return self.count(severity, "new", "known")


def compare(
    found: Iterable[Finding],
    known: Iterable[Held],
    vanished: Vanished,
    acceptances: Acceptances,
    first_seen: Mapping[str, str],
    time: str,
) -> Comparison:
    """`known` is all that the earlier run knew, and `time` is this run's."""
    earlier = {item.id: item for item in merge_findings(item.finding for item in known)}

    def reported(parts: Iterable[Finding], status: Status) -> list[ReportedFinding]:
        return by_urgency(ReportedFinding(item, status, first_seen.get(item.id, "")) for item in merge_findings(parts))

    return Comparison(
        by_urgency(
            _with_status(item, earlier.get(item.id), acceptances, first_seen.get(item.id, time)) for item in found
        ),
        reported((item.finding for item in vanished.held), "held"),
        reported(vanished.resolved, "resolved"),
    )


def _with_status(found: Finding, before: Finding | None, acceptances: Acceptances, first_seen: str) -> ReportedFinding:
    """A known finding is new again when it spreads to another place, or becomes more severe."""
    coverage, previous_count = acceptances.coverage(found), before.count if before else None
    if (reason := coverage.reason()) is not None:
        return ReportedFinding(found, "accepted", first_seen, previous_count, reason)
    accepted = [item for item in found.examples if coverage.reason_for(item) is not None]
    spread = count_marks(found.marks) - Counter(item.mark for item in accepted)
    if before:
        is_unchanged = (found.count, found.places) == (before.count, before.places)
        spread = Counter[bytes]() if is_unchanged else spread - count_marks(before.marks)
    is_new = before is None or bool(spread) or SEVERITIES.index(found.severity) < SEVERITIES.index(before.severity)
    examples = sorted(found.examples, key=lambda item: (item in accepted, item.mark not in spread))
    found = msgspec.structs.replace(found, examples=examples)
    return ReportedFinding(found, "new" if is_new else "known", first_seen, previous_count)


class _Gaps:
    def __init__(self, gaps: Iterable[Gap]) -> None:
        self.by_scene: dict[str, list[Gap]] = {}
        for gap in sorted(gaps, key=repr):
            self.by_scene.setdefault(gap.scene, []).append(gap)

    def near(self, found: Finding, check: Check) -> list[Gap]:
        """The gaps in the finding's scene, in the indexes, and in other scenes on whose files it depends."""
        scenes = {"", found.scene or ""}
        if found.scene is None and check.rests_on == "dataset":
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
    if check.rests_on == "scene":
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


def find_vanished(
    earlier: Iterable[Held], now: Mapping[str, Finding], checks: Mapping[str, Check], gaps: set[Gap], old_gaps: set[Gap]
) -> Vanished:
    """Divides what has disappeared into held and resolved. What the earlier run saw itself is behind no gap."""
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
            vanished.resolved.append(gone)
    return vanished
