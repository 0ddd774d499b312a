"""Compares a run's findings with an earlier run's: which are new, known, accepted, held back or resolved.

An occurrence that has disappeared is not always fixed. It may only be hidden, because a file that shows it has become
unreadable. Such a file is a gap, and the occurrence is held back for as long as the gap lasts. A gap that was already
there when the occurrence was seen cannot be what hides it, so only new gaps hold anything back.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from ..model.sample import SENSOR_TYPES
from ..stats.tally import grouped
from .acceptance import Acceptances
from .check import SEVERITIES, Check, Severity
from .findings import EXAMPLES, Finding, Occurrence, merge_findings
from .marks import Mark, count_marks
from .views import Gap

Status = Literal["new", "known", "accepted", "held", "resolved"]
STATUSES: tuple[Status, ...] = get_args(Status)
# A leak spoils every score. A relabelling spoils a whole class, and is the cause of other findings about its boxes.
_WORST_CHECKS = {"split-leakage", "near-duplicate-leakage", "class-drift", "training-id-drift"}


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
    """Errors come before warnings, new findings before known ones, and accepted findings last.

    Among equals, leaks and relabellings come first, and then the checks with the most occurrences.
    """
    entries, occurrences = list(entries), Counter[str]()
    for entry in entries:
        occurrences[entry.finding.check] += entry.finding.count if entry.status != "accepted" else 0

    def rank(entry: ReportedFinding) -> tuple[object, ...]:
        found = entry.finding
        urgency = entry.status == "accepted", SEVERITIES.index(found.severity), STATUSES.index(entry.status)
        harm = found.check not in _WORST_CHECKS, -occurrences[found.check]
        return *urgency, *harm, found.check, found.scene or "", entry.shown.place, found.id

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


ReadOccurrences = Callable[[list[Finding]], Iterable[tuple[str, Occurrence]]]
"""Gives every occurrence of some findings, each after its finding's id."""


def compare(
    found: list[Finding],
    known: Iterable[Held],
    vanished: Vanished,
    acceptances: Acceptances,
    first_seen: Mapping[str, str],
    read_occurrences: ReadOccurrences,
) -> Comparison:
    """`known` is all that the earlier run knew."""
    earlier = {item.id: item for item in merge_findings(item.finding for item in known)}
    current = (
        _with_status(item, earlier.get(item.id), acceptances, first_seen[item.id])
        for item in _with_added_occurrences(found, earlier, read_occurrences)
    )

    def gone(parts: Iterable[Finding], status: Status) -> list[ReportedFinding]:
        return by_urgency(ReportedFinding(item, status, first_seen.get(item.id, "")) for item in merge_findings(parts))

    held = gone((item.finding for item in vanished.held), "held")
    return Comparison(by_urgency(current), held, gone(vanished.resolved, "resolved"))


def _added(found: Finding, before: Finding | None) -> Counter[Mark]:
    """The marks of the places that a known finding has spread to."""
    return count_marks(found.marks) - count_marks(before.marks) if before and before.marks != found.marks else Counter()


def _with_added_occurrences(
    found: list[Finding], earlier: Mapping[str, Finding], read: ReadOccurrences
) -> list[Finding]:
    """Where a finding has spread past its examples, the new occurrences are read and added to them."""
    unlisted = {
        item.id: marks
        for item in found
        if (marks := _added(item, earlier.get(item.id)).keys() - {example.mark for example in item.examples})
    }
    examples = {item.id: list(item.examples) for item in found}
    for id_, occurrence in read([item for item in found if item.id in unlisted]):
        if occurrence.mark in unlisted[id_]:
            examples[id_].append(replace(occurrence, unit=examples[id_][0].unit))
    return [replace(item, examples=examples[item.id]) for item in found]


def _with_status(found: Finding, before: Finding | None, acceptances: Acceptances, first_seen: str) -> ReportedFinding:
    """A known finding is new again when it spreads to another place, or becomes more severe."""
    coverage = acceptances.coverage(found)
    accepted = Counter(item.mark for item in found.examples if coverage.reason_for(item) is not None)
    new = _added(found, before) - accepted
    is_new = before is None or new or SEVERITIES.index(found.severity) < SEVERITIES.index(before.severity)
    reason = coverage.reason()
    status = "accepted" if reason is not None else "new" if is_new else "known"
    examples = sorted(found.examples, key=lambda item: (item.mark not in new, item.mark in accepted, item.place))
    shown = replace(found, examples=examples[:EXAMPLES])
    return ReportedFinding(shown, status, first_seen, before.count if before else None, reason)


def _gaps_near(found: Finding, check: Check, by_scene: Mapping[str, list[Gap]]) -> list[Gap]:
    """The gaps in the finding's scene, in the indexes, and in other scenes on whose files it depends."""
    scenes = {"", found.scene or ""}
    if found.scene is None and check.rests_on == "dataset":
        scenes |= by_scene.keys()
    elif "copies" in check.finders:
        originals = [str(item.value).split("/") for item in found.examples]
        scenes |= {"/".join(parts[:length]) for parts in originals for length in range(1, len(parts))}
    elif found.check == "log-leakage":
        scenes |= {item.object or "" for item in found.examples}
    scenes |= {twin.scene for item in found.examples for twin in item.twins}
    return [gap for scene in sorted(scenes) for gap in by_scene.get(scene, ())]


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


def _hides_its_frame(gap: Gap, found: Finding, check: Check) -> bool:
    """Whether the check needs what is in the gap's frame. A gap of the role `datum` is a whole sample."""
    if gap.scene != found.scene or gap.sample is None:
        return False
    return found.check != "dangling-key" if gap.role == "datum" else bool(check.finders.keys() - {"problem", "scene"})


def _hidden(gone: Finding, check: Check, gaps: list[Gap]) -> Held | None:
    """The part of a finding that the gaps hide, if any."""
    if behind := [gap for gap in gaps if _hides_all(gap, gone, check)]:
        return Held(gone, behind)
    behind = list(dict.fromkeys(gap for gap in gaps if _hides_its_frame(gap, gone, check)))
    samples = {gap.sample for gap in behind if gap.role == "datum"}
    frames = {Mark.of(gap.sample or 0, gap.sensor or "").frame for gap in behind}
    visible = (
        mark for mark in count_marks(gone.marks).elements() if not (mark.sample in samples or mark.frame in frames)
    )
    part = gone.without(Counter(visible))
    return part and Held(part, behind)


def find_vanished(
    earlier: Iterable[Held], now: Mapping[str, Finding], checks: Mapping[str, Check], gaps: set[Gap], old_gaps: set[Gap]
) -> Vanished:
    """Divides what has disappeared into held and resolved. What the earlier run saw itself is behind no gap."""
    new_gaps, vanished = grouped((gap.scene, gap) for gap in sorted(gaps - old_gaps, key=repr)), Vanished([], [])
    for known in earlier:
        found, check = known.finding, checks[known.finding.check]
        gone = found.without(count_marks(now[found.id].marks)) if found.id in now else found
        if gone is None:
            continue
        behind = [*(gap for gap in known.behind if gap in gaps), *_gaps_near(gone, check, new_gaps)]
        if held := _hidden(gone, check, behind):
            vanished.held.append(held)
            gone = None if held.finding is gone else gone.without(count_marks(held.finding.marks))
        if gone:
            vanished.resolved.append(gone)
    return vanished
