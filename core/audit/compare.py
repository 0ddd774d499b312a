"""Tells new findings from known and accepted ones, and what has been resolved."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from ..stats.document import Json
from .acceptance import Acceptances
from .check import SEVERITIES
from .findings import Finding, Occurrence, merge_findings
from .marks import count_marks

Status = Literal["new", "known", "accepted", "held", "resolved"]
STATUSES: tuple[Status, ...] = ("new", "known", "accepted", "held", "resolved")


class ReportedFinding(NamedTuple):
    """A finding as it is reported. `shown` is the occurrence that stands for it: a new one, if that can be told."""

    finding: Finding
    status: Status
    shown: Occurrence
    first_seen: str
    previous_count: int | None = None
    reason: str | None = None

    @property
    def rank(self) -> tuple[Any, ...]:
        found = self.finding
        urgency = self.status == "accepted", SEVERITIES.index(found.severity), STATUSES.index(self.status)
        return *urgency, found.check, found.scene or "", self.shown.place, found.id

    def as_json(self) -> Json:
        found = self.finding
        return {
            "id": found.id,
            "check": found.check,
            "severity": found.severity,
            "status": self.status,
            "count": found.count,
            "scene": found.scene,
            **_as_json(self.shown),
            "first_seen": self.first_seen,
            "previous_count": self.previous_count,
            "reason": self.reason,
            "examples": [_as_json(item) for item in found.examples] if found.count > 1 else [],
        }


def _as_json(occurrence: Occurrence) -> Json:
    return {name: getattr(occurrence, name) for name in occurrence.__struct_fields__ if name not in ("boxes", "twins")}


def judge(found: Finding, before: Finding | None, acceptances: Acceptances, first_seen: str) -> ReportedFinding:
    """A known finding is new again when it turns up in another place, or gets a graver severity."""
    coverage, count = acceptances.coverage(found), before.count if before else None
    if (reason := coverage.reason()) is not None:
        return ReportedFinding(found, "accepted", found.examples[0], first_seen, count, reason)
    left = [item for item in found.examples if coverage.reason_for(item) is None]
    spread = count_marks(found.marks) - Counter(item.mark for item in found.examples if item not in left)
    if before:
        is_unchanged = (found.count, found.places) == (before.count, before.places)
        spread = Counter[bytes]() if is_unchanged else spread - count_marks(before.marks)
    is_new = before is None or bool(spread) or SEVERITIES.index(found.severity) < SEVERITIES.index(before.severity)
    fresh = [item for item in left if item.mark in spread]
    return ReportedFinding(found, "new" if is_new else "known", (fresh or left or found.examples)[0], first_seen, count)


def as_entries(parts: Iterable[Finding], status: Status, first_seen: dict[str, str]) -> list[ReportedFinding]:
    """For findings, or parts of them, that this run has not found."""
    entries = (
        ReportedFinding(found, status, found.examples[0], first_seen.get(found.id, ""))
        for found in merge_findings(parts)
    )
    return sorted(entries, key=lambda entry: entry.rank)


def abridge(entries: list[ReportedFinding], most: int) -> tuple[list[ReportedFinding], dict[str, int]]:
    """About `most` entries, shared fairly among the checks, and how many of each check's are left out."""
    by_check: dict[str, list[ReportedFinding]] = {}
    for entry in entries:
        by_check.setdefault(entry.finding.check, []).append(entry)
    kept, omitted = [], {}
    for position, (check, alike) in enumerate(sorted(by_check.items(), key=lambda item: (len(item[1]), item[0]))):
        share = max((most - len(kept)) // (len(by_check) - position), 1)
        kept += alike[:share]
        if alike[share:]:
            omitted[check] = len(alike) - share
    return sorted(kept, key=lambda entry: entry.rank), dict(sorted(omitted.items()))
