"""The rules of `[[accept]]`, and which occurrences they cover.

A rule that names a scene, sensor or path also accepts later findings there. A rule that names a finding's `id` is
pinned: it accepts only the occurrences that the finding had on the first run with that rule.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Self

import msgspec

from ..stats.tally import grouped
from .findings import Finding, Occurrence, short_hash
from .marks import Mark, count_marks

NonBlank = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Acceptance(msgspec.Struct, frozen=True):
    """A rule of `[[accept]]`. `scene` may be a glob, and `path` is a file or a folder."""

    check: str
    reason: NonBlank
    id: NonBlank | None = None
    scene: NonBlank | None = None
    sample: int | None = None
    sensor: NonBlank | None = None
    path: NonBlank | None = None


def _key(rule: Acceptance) -> str:
    """A rule stays the same rule when its reason is reworded."""
    return short_hash((rule.check, rule.id, rule.scene, rule.sample, rule.sensor, rule.path))


def _names(rule: Acceptance, found: Finding) -> bool:
    return (
        rule.check == found.check
        and rule.id in (None, found.id)
        and (rule.scene in (None, found.scene) or fnmatchcase(found.scene or "", rule.scene or ""))
    )


def _covers_sensor(rule: Acceptance, sensor: str | None) -> bool:
    return rule.sensor is None or rule.sensor.lower() == (sensor or "").lower()


def _is_within(path: str | None, folder: str | None) -> bool:
    return not folder or f"{path or ''}/".startswith(f"{folder}/")


def _covers(rule: Acceptance, item: Occurrence) -> bool:
    return rule.sample in (None, item.sample) and _covers_sensor(rule, item.sensor) and _is_within(item.path, rule.path)


def _covers_all(rule: Acceptance, found: Finding) -> bool:
    sensors = found.sensors or [None]
    return rule.sample is None and all(_covers_sensor(rule, s) for s in sensors) and _is_within(found.under, rule.path)


def _may_cover_some(rule: Acceptance, found: Finding) -> bool:
    """Past its examples, only a finding's sensors and the path that its occurrences share are known."""
    if found.is_listed:
        return any(_covers(rule, item) for item in found.examples)
    is_near = _is_within(found.under, rule.path) or _is_within(rule.path, found.under)
    return is_near and any(_covers_sensor(rule, sensor) for sensor in found.sensors or [None])


class RuleCoverage:
    """The rules that name one finding, each with the marks that have come since it was pinned."""

    def __init__(self, found: Finding, rules: list[tuple[Acceptance, Counter[Mark]]]) -> None:
        self._found, self._rules = found, rules

    def reason_for(self, item: Occurrence) -> str | None:
        """Why one occurrence is accepted, if it is."""
        covering = (rule for rule, later in self._rules if _covers(rule, item) and not item.is_among(later))
        return next((rule.reason for rule in covering), None)

    def reason(self) -> str | None:
        """Why the whole finding is accepted, if it is."""
        for rule, later in self._rules:
            if not later and _covers_all(rule, self._found):
                return rule.reason
        reasons = [self.reason_for(item) for item in self._found.examples]
        return reasons[0] if self._found.is_listed and all(reasons) else None


class Acceptances(msgspec.Struct):
    """A run's rules. For each rule by `id`, `pins` has its finding's marks on the first run that had the rule."""

    rules: list[Acceptance] = []
    pins: dict[str, bytes] = {}

    @classmethod
    def pinned(cls, rules: list[Acceptance], earlier_pins: Mapping[str, bytes], found: Mapping[str, Finding]) -> Self:
        pins = {}
        for rule in rules:
            if rule.id is not None:
                pins[_key(rule)] = earlier_pins.get(_key(rule), found[rule.id].marks if rule.id in found else b"")
        return cls(rules, pins)

    def with_pins(self, change: Callable[[str, bytes], bytes]) -> "Acceptances":
        """`change` takes a finding's id and the marks that are pinned for it, and returns the marks to pin."""
        return Acceptances(
            self.rules, {_key(rule): change(rule.id, self.pins[_key(rule)]) for rule in self.rules if rule.id}
        )

    def coverage(self, found: Finding) -> RuleCoverage:
        return RuleCoverage(found, [(rule, self._later(rule, found)) for rule in self.rules if _names(rule, found)])

    def _later(self, rule: Acceptance, found: Finding) -> Counter[Mark]:
        return Counter() if rule.id is None else count_marks(found.marks) - count_marks(self.pins[_key(rule)])

    def unused(self, findings: Iterable[Finding]) -> list[Acceptance]:
        """The rules that cover no occurrence."""
        by_check = grouped((found.check, found) for found in findings)

        def matches(rule: Acceptance, found: Finding) -> bool:
            return (
                _names(rule, found) and _may_cover_some(rule, found) and self._later(rule, found).total() < found.count
            )

        return [rule for rule in self.rules if not any(matches(rule, found) for found in by_check.get(rule.check, ()))]
