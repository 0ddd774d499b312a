"""Tells new findings from known and accepted ones, and what has been resolved."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import msgspec

from .check import SEVERITIES
from .findings import Finding, Occurrence
from .settings import Acceptance
from .views import Json

Status = Literal["new", "known", "accepted", "resolved"]
STATUSES: tuple[Status, ...] = ("new", "known", "accepted", "resolved")


class Entry(NamedTuple):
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
    return {name: getattr(occurrence, name) for name in occurrence.__struct_fields__ if name != "boxes"}


def _covers(rule: Acceptance, found: Finding, item: Occurrence | None) -> bool:
    """Whether a rule accepts one occurrence of a finding, or with `None` every one."""
    sensors, path = ([item.sensor or ""], item.path or "") if item else (found.sensors or [""], found.under)
    return (
        rule.id in (None, found.id)
        and (rule.scene in (None, found.scene) or fnmatchcase(found.scene or "", rule.scene or ""))
        and (rule.sample is None or (item is not None and item.sample == rule.sample))
        and (rule.sensor is None or all(sensor.lower() == rule.sensor.lower() for sensor in sensors))
        and (rule.path is None or f"{path}/".startswith(f"{rule.path}/"))
    )


def _unaccepted(found: Finding, rules: list[Acceptance]) -> tuple[list[Occurrence], str | None]:
    """The examples that no rule covers, and the reason if the rules cover all of the finding."""
    rules = [rule for rule in rules if rule.check == found.check]
    for rule in rules:
        if _covers(rule, found, None):
            return [], rule.reason
    reasons = [next((rule.reason for rule in rules if _covers(rule, found, item)), None) for item in found.examples]
    left = [item for item, reason in zip(found.examples, reasons, strict=True) if reason is None]
    return left, reasons[0] if found.is_listed and not left else None


def _beyond(other: Finding, among: list[Occurrence]) -> list[Occurrence]:
    """Those occurrences that a finding surely lacks. Its examples are the first of its places."""
    places = {item.place for item in other.examples}
    return [item for item in among if item.place not in places and (other.is_listed or item.place < max(places))]


def judge(found: Finding, before: Finding | None, rules: list[Acceptance], first_seen: str) -> Entry:
    """A known finding is new again when it turns up in another place, or gets a graver severity."""
    left, reason = _unaccepted(found, rules)
    count = before.count if before else None
    if reason is not None:
        return Entry(found, "accepted", found.examples[0], first_seen, count, reason)
    fresh = _beyond(before, left) if before else left
    is_new = before is None or bool(fresh) or SEVERITIES.index(found.severity) < SEVERITIES.index(before.severity)
    if before and not (found.is_listed and before.is_listed):
        has_moved = found.count == before.count and found.places != before.places
        is_new |= found.count > before.count or has_moved or found.reaches_beyond(before)
    return Entry(found, "new" if is_new else "known", (fresh or left or found.examples)[0], first_seen, count)


def resolved(before: Iterable[Finding], now: dict[str, Finding], first_seen: dict[str, str]) -> list[Entry]:
    """Findings that are gone, and the mended part of those that have shrunk, where it can be named."""
    entries = []
    for found in before:
        if standing := now.get(found.id):
            if not (mended := _beyond(standing, found.examples)):
                continue
            found = msgspec.structs.replace(
                found, examples=mended, count=max(len(mended), found.count - standing.count)
            )
        entries.append(Entry(found, "resolved", found.examples[0], first_seen.get(found.id, "")))
    return sorted(entries, key=lambda entry: entry.rank)


def abridge(entries: list[Entry], most: int) -> tuple[list[Entry], dict[str, int]]:
    """About `most` entries, shared fairly among the checks, and how many of each check's are left out."""
    by_check: dict[str, list[Entry]] = {}
    for entry in entries:
        by_check.setdefault(entry.finding.check, []).append(entry)
    kept, omitted = [], {}
    for position, (check, alike) in enumerate(sorted(by_check.items(), key=lambda item: (len(item[1]), item[0]))):
        share = max((most - len(kept)) // (len(by_check) - position), 1)
        kept += alike[:share]
        if alike[share:]:
            omitted[check] = len(alike) - share
    return sorted(kept, key=lambda entry: entry.rank), dict(sorted(omitted.items()))
