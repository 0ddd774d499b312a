"""The rules of `[[accept]]`, and which occurrences they cover.

A rule that names a scene, sensor or path also accepts later findings there. A rule that names a finding's `id` is
pinned: it accepts only the occurrences that the finding had on the first run with that rule.
"""

from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Self

import msgspec

from .findings import Finding, Occurrence, short_hash
from .marks import Mark, count_marks

NonBlank = Annotated[str, msgspec.Meta(pattern=r"\S")]


def _is_within(path: str | None, folder: str | None) -> bool:
    return not folder or f"{path or ''}/".startswith(f"{folder}/")


class Acceptance(msgspec.Struct, frozen=True):
    """A rule of `[[accept]]`. `scene` may be a glob, and `path` is a file or a folder."""

    check: str
    reason: NonBlank
    id: NonBlank | None = None
    scene: NonBlank | None = None
    sample: int | None = None
    sensor: NonBlank | None = None
    path: NonBlank | None = None

    @property
    def key(self) -> str:
        """A rule stays the same rule when its reason is reworded."""
        return short_hash((self.check, self.id, self.scene, self.sample, self.sensor, self.path))

    def names(self, found: Finding) -> bool:
        if self.check != found.check or self.id not in (None, found.id):
            return False
        return self.scene in (None, found.scene) or fnmatchcase(found.scene or "", self.scene or "")

    def covers(self, sample: int | None, sensor: str | None, path: str | None) -> bool:
        is_its_sensor = self.sensor is None or self.sensor.lower() == (sensor or "").lower()
        return self.sample in (None, sample) and is_its_sensor and _is_within(path, self.path)

    def may_cover_some(self, found: Finding) -> bool:
        """Past its examples, only a finding's sensors and the path that its occurrences share are known."""
        if found.is_listed:
            return any(self.covers(item.sample, item.sensor, item.path) for item in found.examples)
        path = self.path if _is_within(self.path, found.under) else found.under
        return any(self.covers(self.sample, sensor, path) for sensor in found.sensors or [None])


class RuleCoverage(msgspec.Struct):
    """The rules that name one finding, each with the marks that have come since it was pinned."""

    found: Finding
    rules: list[tuple[Acceptance, Counter[Mark]]]

    def reason_for(self, item: Occurrence) -> str | None:
        """Why one occurrence is accepted, if it is."""
        for rule, later in self.rules:
            if rule.covers(item.sample, item.sensor, item.path) and not item.is_among(later):
                return rule.reason
        return None

    def reason(self) -> str | None:
        """Why the whole finding is accepted, if it is."""
        found = self.found
        for rule, later in self.rules:
            if not later and all(rule.covers(None, sensor, found.under) for sensor in found.sensors or [None]):
                return rule.reason
        reasons = [self.reason_for(item) for item in found.examples]
        return reasons[0] if found.is_listed and all(reasons) else None


class Acceptances(msgspec.Struct):
    """A run's rules. For each rule by `id`, `pins` has its finding's marks on the first run that had the rule."""

    rules: list[Acceptance] = []
    pins: dict[str, bytes] = {}

    @classmethod
    def pinned(cls, rules: list[Acceptance], earlier_pins: Mapping[str, bytes], findings: list[Finding]) -> Self:
        now = {found.id: found.marks for found in findings}
        return cls(rules, {rule.key: earlier_pins.get(rule.key, now.get(rule.id, b"")) for rule in rules if rule.id})

    def coverage(self, found: Finding) -> RuleCoverage:
        def later(rule: Acceptance) -> Counter[Mark]:
            return count_marks(found.marks) - count_marks(self.pins[rule.key]) if rule.id else Counter()

        return RuleCoverage(found, [(rule, later(rule)) for rule in self.rules if rule.names(found)])

    def unused(self, findings: list[Finding]) -> list[Acceptance]:
        """The rules that cover no occurrence."""
        used = set()
        for found in findings:
            rules = self.coverage(found).rules
            used.update(rule for rule, later in rules if rule.may_cover_some(found) and later.total() < found.count)
        return [rule for rule in self.rules if rule not in used]
