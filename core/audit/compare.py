"""Compares a run's findings with an earlier run's: which are new, known, accepted, held back or resolved.

An occurrence that has disappeared is not always fixed. It may only be hidden, because a file that shows it has become
unreadable. Such a file is a gap, and the occurrence is held back for as long as the gap lasts. A gap that was already
there when the occurrence was seen cannot be what hides it, so only new gaps hold anything back.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from ..merging import grouped
from ..model.sample import SENSOR_TYPES
from .check import SEVERITIES, Check
from .findings import EXAMPLES, Finding, Occurrence, merge_findings, printable
from .history import Held, State
from .marks import NO_SAMPLE, Mark, Renumbering, count_marks, follow_marks, with_members_of_leaks
from .views import Gap

Status = Literal["new", "known", "accepted", "held", "resolved"]
STATUSES: tuple[Status, ...] = get_args(Status)
# A leak spoils every score. A relabelling spoils a whole class, and is the cause of other findings about its boxes.
_WORST_CHECKS = {"split-leakage", "near-duplicate-leakage", "class-drift", "training-id-drift"}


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

    @property
    def where(self) -> str:
        sample = None if self.shown.sample is None else f"sample {self.shown.sample}"
        return printable(", ".join(filter(None, [self.shown.path or self.finding.scene, sample, self.shown.sensor])))

    @property
    def what(self) -> str:
        return self.shown.message + (f" (and {more:,} more)" if (more := self.finding.count - 1) else "")

    def __str__(self) -> str:
        where = f" [{self.where}]" if self.where else ""
        return f"{self.status} {self.finding.severity} {self.finding.check}: {self.what}{where}"

    def fails(self, fail_on: str) -> bool:
        if fail_on == "never" or self.status == "accepted" or (fail_on.startswith("new") and self.status != "new"):
            return False
        level = "warning" if fail_on == "new" else fail_on.removeprefix("new-")
        return SEVERITIES.index(self.finding.severity) <= SEVERITIES.index(level)


def _by_urgency(entries: Iterable[ReportedFinding]) -> list[ReportedFinding]:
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


def renumbered(old: State, new: State, checks: Mapping[str, Check]) -> State:
    """An earlier state, in which the occurrences and gaps have the sample numbers and the marks of a new one."""
    now = {found.id: found.marks for found in new.findings}
    by_id = {held.finding.id: held.finding for held in (*old.known, *new.known)}
    samples_of = cache(lambda scene: Renumbering(old.samples.get(scene, b""), new.samples.get(scene, b"")))

    def position(scene: str | None, sample: int | None) -> int | None:
        return None if sample is None or (moved := samples_of(scene).position(sample)) == NO_SAMPLE else moved

    def follow(id_: str, marks: bytes) -> bytes:
        if id_ not in by_id or (check := checks.get(by_id[id_].check)) is None:
            return marks
        if old.format_version < 3 and check.id == "split-leakage":
            marks = with_members_of_leaks(marks, now.get(id_, b""))
        return follow_marks(marks, now.get(id_, b""), samples_of(by_id[id_].scene), check)

    def finding(found: Finding) -> Finding:
        return replace(found, examples=[replace(e, sample=position(found.scene, e.sample)) for e in found.examples])

    def gaps(listed: list[Gap]) -> list[Gap]:
        moved = ((gap, position(gap.scene, gap.sample)) for gap in listed)
        return [replace(gap, sample=sample) for gap, sample in moved if sample is not None or gap.sample is None]

    held = [Held(finding(held.finding), gaps(held.behind)) for held in old.held]
    return replace(old, findings=[*map(finding, old.findings)], held=held, gaps=gaps(old.gaps)).with_marks(follow)


class Comparison:
    """Compares `state` with an earlier state that has been renumbered, for the findings of `checks` only."""

    def __init__(self, state: State, before: State | None, checks: Mapping[str, Check]) -> None:
        self._state, self._checks = state, checks
        self._known = [known for known in before.known if known.finding.check in checks] if before else []
        self._old_gaps = set(before.gaps if before else ())

    def vanished(self) -> tuple[list[Held], list[Finding]]:
        """The occurrences that the earlier run knew and this one has not found: those held back, and the resolved."""
        now, gaps = {found.id: found for found in self._state.findings}, set(self._state.gaps)
        new_gaps = grouped((gap.scene, gap) for gap in sorted(gaps - self._old_gaps, key=repr))
        held, resolved = [], []
        for known in self._known:
            found, check = known.finding, self._checks[known.finding.check]
            if gone := found.without(count_marks(now[found.id].marks)) if found.id in now else found:
                behind = [*(gap for gap in known.behind if gap in gaps), *_gaps_near(gone, check, new_gaps)]
                if hidden := _hidden(gone, check, behind):
                    held.append(hidden)
                    gone = gone.without(count_marks(hidden.finding.marks))
            if gone:
                resolved.append(gone)
        return held, resolved

    def report(
        self, first_seen: Mapping[str, str], read: Callable[[list[Finding]], Iterable[tuple[str, Occurrence]]]
    ) -> list[ReportedFinding]:
        """This run's findings, then those held back, and then the resolved ones, each in order of urgency.

        It records in the state what is held back, and when each finding was first seen. `read` gives the occurrences
        of some findings, each after its finding's id, and is used where a finding has spread past its examples.
        """
        state, earlier = self._state, {item.id: item for item in merge_findings(k.finding for k in self._known)}
        # A finding that is new has not spread, so it is compared with itself.
        added = {found.id: found.added_since(earlier.get(found.id, found).marks) for found in state.findings}
        unlisted = {found.id: added[found.id].keys() - {e.mark for e in found.examples} for found in state.findings}
        rows = read([found for found in state.findings if unlisted[found.id]])
        more = grouped((id_, item) for id_, item in rows if unlisted.get(id_) and item.mark in unlisted[id_])

        def current(found: Finding) -> ReportedFinding:
            """A known finding is new again when it spreads to another place, or becomes more severe."""
            examples = found.examples + [replace(item, unit=found.examples[0].unit) for item in more.get(found.id, ())]
            before, coverage = earlier.get(found.id), state.acceptances.coverage(replace(found, examples=examples))
            accepted = Counter(item.mark for item in examples if coverage.reason_for(item) is not None)
            new, reason = added[found.id] - accepted, coverage.reason()
            is_new = before is None or new or SEVERITIES.index(found.severity) < SEVERITIES.index(before.severity)
            status = "accepted" if reason is not None else "new" if is_new else "known"
            examples.sort(key=lambda item: (item.mark not in new, item.mark in accepted, item.place))
            shown, since = replace(found, examples=examples[:EXAMPLES]), first_seen.get(found.id, state.time)
            return ReportedFinding(shown, status, since, before.count if before else None, reason)

        def gone(parts: Iterable[Finding], status: Status) -> list[ReportedFinding]:
            return _by_urgency(ReportedFinding(f, status, first_seen.get(f.id, "")) for f in merge_findings(parts))

        state.held, resolved = self.vanished()
        entries = _by_urgency(map(current, state.findings)) + gone((held.finding for held in state.held), "held")
        state.first_seen = {entry.finding.id: entry.first_seen for entry in entries}
        return entries + gone(resolved, "resolved")


def _gaps_near(found: Finding, check: Check, by_scene: Mapping[str, list[Gap]]) -> list[Gap]:
    """The gaps in the finding's scene, in the indexes, and in other scenes on whose files it depends."""
    scenes = {"", found.scene or ""}
    if found.scene is None and check.rests_on == "dataset":
        scenes |= by_scene.keys()
    elif check.is_on("copies"):
        originals = [str(item.value).split("/") for item in found.examples]
        scenes |= {"/".join(parts[:length]) for parts in originals for length in range(1, len(parts))}
    elif found.check == "log-leakage":
        scenes |= {item.object or "" for item in found.examples}
    scenes |= {twin.scene for item in found.examples for twin in item.twins}
    return [gap for scene in sorted(scenes) for gap in by_scene.get(scene, ())]


def _hides_all(gap: Gap, found: Finding, check: Check) -> bool:
    if not gap.scene:
        return found.scene is None or (gap.role == "dataset" and check.is_on("dataset", "copies", "drift"))
    if gap.scene != found.scene:
        return found.scene is None or gap.role in ("scene", *SENSOR_TYPES)
    if check.rests_on == "scene":
        return True
    if gap.sample is None:
        return gap.role == "scene" or not check.is_on("problem")
    # These compare a frame with its neighbours, or sum up a scene.
    is_its_sensor = gap.sensor is None or not found.sensors or gap.sensor in found.sensors
    return is_its_sensor and (
        check.is_on("moves") or (check.is_on("timeline") and gap.role in ("datum", *SENSOR_TYPES))
    )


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
    visible = {m: n for m, n in count_marks(gone.marks).items() if m.sample not in samples and m.frame not in frames}
    part = gone.without(Counter(visible))
    return part and Held(part, behind)
