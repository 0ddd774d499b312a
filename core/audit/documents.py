"""An audit's result in each of its forms of text: `audit.json`, the terminal, Markdown and JUnit XML."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from xml.etree import ElementTree

import msgspec

from ..merging import grouped
from ..report import render
from ..stats.job import Json
from ..work.manifest import FORMAT_VERSION
from ..work.pending_commit import count
from .check import SEVERITIES, Check, Severity
from .compare import STATUSES, ReportedFinding, Status
from .findings import Occurrence, printable
from .history import State
from .job import AuditJob
from .runner import Coverage

MOST_FINDINGS = 400
MOST_RESOLVED = 100
MOST_SCENES = 100
_LINES = 10
_CLASSES = 4
_JUNIT_LINES = 20
_CHANGES: dict[Status, str] = {"new": "new", "resolved": "resolved", "held": "not rechecked", "accepted": "accepted"}
_FITNESS = {
    "error": "is not fit to train on until its errors are fixed, accepted or left out",
    "warning": "can be trained on, but what the warnings describe may make a model worse",
    None: "is fit to train on, as far as the checks that ran can tell",
}
_NOUNS = {"error": "error", "warning": "warning", "info": "note"}


def _abridge(entries: list[ReportedFinding], most: int = MOST_FINDINGS) -> list[ReportedFinding]:
    """About `most` of the entries, shared fairly among the checks, in their order."""
    by_check = grouped((entry.finding.check, entry) for entry in entries)
    kept: list[ReportedFinding] = []
    for position, (_, alike) in enumerate(sorted(by_check.items(), key=lambda item: (len(item[1]), item[0]))):
        kept += alike[: max((most - len(kept)) // (len(by_check) - position), 1)]
    ids = {entry.finding.id for entry in kept}
    return [entry for entry in entries if entry.finding.id in ids]


def _lines(entries: list[ReportedFinding], most: int) -> list[str]:
    return [*map(str, entries[:most])] + ([f"and {len(entries) - most:,} more"] if entries[most:] else [])


def _object_changes(before: Json, after: Json) -> Iterator[tuple[str, Json]]:
    """For each kind of label whose counts moved in a scene, both totals and each class's change, the largest first."""
    for key in sorted(before | after):
        was, now = Counter(before.get(key, {})), Counter(after.get(key, {}))
        moves = [(name, now[name] - was[name]) for name in sorted({*was, *now}) if now[name] != was[name]]
        if classes := dict(sorted(moves, key=lambda move: -abs(move[1]))):
            yield key, {"before": was.total(), "after": now.total(), "classes": classes}


def _object_words(key: str, change: Json) -> str:
    """Such as `bounding_box_3d 286 to 218 (Car -60, Person -8)`."""
    moves = [f"{name} {move:+,}" for name, move in change["classes"].items()]
    listed = ", ".join(moves[:_CLASSES]) + (", ..." if moves[_CLASSES:] else "")
    return f"{key} {change['before']:,} to {change['after']:,} ({listed})"


@dataclass
class AuditResult:
    """What the documents say. `before` is the run that this one was compared with, and `reread` counts scenes."""

    job: AuditJob
    state: State
    before: State | None
    entries: list[ReportedFinding]
    coverage: Coverage
    reread: int

    def __post_init__(self) -> None:
        self.checks = self.job.config.catalogue()
        self.current = self.having("new", "known", "accepted")
        self.listed = _abridge(self.current)
        """The findings that `audit.json` has room for."""
        self.failing = [entry for entry in self.current if entry.fails(self.job.fail_on)]
        self.found = Counter(entry.finding.check for entry in self.current)
        self.skipped = {c: why for c in self.checks if c not in self.found and (why := self.coverage.shortfall(c))}
        """The checks that have no findings and yet have not passed, each with the reason."""
        serious = [entry for entry in self.having("new", "known") if entry.finding.severity != "info"]
        self.worst = [entry for entry in serious if entry.finding.check == serious[0].finding.check]
        """The new and known findings of the check with the most urgent error or warning."""
        now, was = self.state.scenes, (self.before or self.state).scenes
        self.scene_changes = {
            "added": sorted(now.keys() - was.keys()),
            "removed": sorted(was.keys() - now.keys()),
            "changed": sorted(name for name in now.keys() & was.keys() if now[name] != was[name]),
        }

    def having(self, *statuses: Status, severity: Severity | None = None) -> list[ReportedFinding]:
        return [e for e in self.entries if e.status in statuses and severity in (None, e.finding.severity)]

    def standing(self, severity: Severity) -> int:
        """How many findings of a severity count towards the verdict."""
        return len(self.having("new", "known", severity=severity))

    @cached_property
    def object_changes(self) -> list[tuple[str, Json]]:
        """The counts that moved in each changed scene that both runs could count. Those that moved most come first."""
        now, was = self.state.measures.objects, (self.before or self.state).measures.objects
        scenes = (scene for scene in self.scene_changes["changed"] if scene in now and scene in was)
        found = [(scene, dict(_object_changes(was[scene], now[scene]))) for scene in scenes]
        return sorted(found, key=lambda item: -sum(abs(n) for own in item[1].values() for n in own["classes"].values()))

    @property
    def object_lines(self) -> list[str]:
        lines = []
        for scene, changes in self.object_changes:
            words = "; ".join(_object_words(key, change) for key, change in changes.items())
            lines.append(printable(f"{scene}: {words or 'no class gained or lost objects'}"))
        return lines[:_LINES] + ([f"and {count(len(lines) - _LINES, 'more changed scene')}"] if lines[_LINES:] else [])

    @property
    def headline(self) -> str:
        """Such as `2 errors and 1 warning`."""
        standing = [count(n, level) for level in SEVERITIES[:2] if (n := self.standing(level))]
        return " and ".join(standing) or "No errors or warnings"

    @property
    def verdict(self) -> str:
        """Such as `2 errors, 1 note (1 new, 3 resolved)`."""
        notes = f", {count(n, 'note')}" if (n := self.standing("info")) else ""
        changes = [f"{n:,} {words}" for status, words in _CHANGES.items() if (n := len(self.having(status)))]
        if self.before and not self.having("new"):
            changes.insert(0, "nothing new")
        return self.headline + notes + (f" ({', '.join(changes)})" if changes else "")

    @property
    def fitness(self) -> str:
        """Whether the data is fit to train on, and what that verdict does not count. Checks' ids are in backticks."""
        data = "The audited part of the data" if self.coverage.options else "The data"
        verdict = f"{data} {_FITNESS[self.worst[0].finding.severity if self.worst else None]}."
        uncounted = []
        if accepted := self.having("accepted"):
            uncounted.append(count(len(accepted), "accepted finding"))
        if held := self.having("held"):
            uncounted.append(f"{count(len(held), 'finding')} that unreadable files kept from being rechecked")
        if off := [f"`{id_}`" for id_, tuning in self.job.config.checks.items() if not tuning.enabled]:
            uncounted.append(f"{count(len(off), 'check')} switched off in the settings ({', '.join(off)})")
        return verdict + (f" This verdict does not count {' or '.join(uncounted)}." if uncounted else "")

    @property
    def scenes_reread(self) -> str:
        """Such as `1 of 3 scenes reread; 1 changed`."""
        changes = [f"{len(names):,} {change}" for change, names in self.scene_changes.items() if names]
        return "; ".join([f"{self.reread:,} of {count(len(self.state.scenes), 'scene')} reread", *changes])

    @property
    def checks_passed(self) -> str:
        """Such as `70 of 94 checks passed, 12 did not run, 3 could not judge everything`."""
        short = {"did not run": self.coverage.not_run, "could not judge everything": self.coverage.not_judged}
        others = [f"{len(checks)} {words}" for words, checks in short.items() if checks]
        passed = len(self.checks) - len(self.skipped) - len(self.found)
        return ", ".join([f"{passed} of {len(self.checks)} checks passed", *others])

    @property
    def limited_checks(self) -> list[str]:
        limited = {"Not run": self.coverage.not_run, "Run in part": self.coverage.partly_run}
        return [f"{title}: {', '.join(checks)}" for title, checks in limited.items() if checks]


def _occurrence_json(occurrence: Occurrence) -> Json:
    return {name: getattr(occurrence, name) for name in occurrence.__struct_fields__ if name not in ("boxes", "twins")}


def finding_json(entry: ReportedFinding, with_examples: bool) -> Json:
    found = entry.finding
    examples = [_occurrence_json(item) for item in found.examples if found.count > 1]
    return {
        "id": found.id,
        "check": found.check,
        "severity": found.severity,
        "status": entry.status,
        "count": found.count,
        "scene": found.scene,
        **_occurrence_json(entry.shown),
        "first_seen": entry.first_seen,
        "previous_count": entry.previous_count,
        "reason": entry.reason,
        **({"examples": examples} if with_examples else {}),
    }


def audit_json(result: AuditResult, with_examples: bool = True) -> Json:
    """`audit.json`. The records in `runs/` are without examples, so that a year of them stays small."""
    state, before, changes = result.state, result.before, result.scene_changes
    resolved, held = (_abridge(result.having(status), MOST_RESOLVED) for status in ("resolved", "held"))
    return {
        "format_version": FORMAT_VERSION,
        "run": {"id": state.run, "number": state.number, "time": state.time},
        "source": state.binding["source"],
        "selection": msgspec.to_builtins(result.coverage),
        "compared_with": before
        and {"id": before.run, "number": before.number, "time": before.time, "baseline": result.job.baseline},
        "verdict": f"{result.worst[0].finding.severity}s" if result.worst else "clean",
        "fail_on": result.job.fail_on,
        "failing": len(result.failing),
        "counts": {level: {s: len(result.having(s, severity=level)) for s in STATUSES} for level in SEVERITIES},
        "scenes": {
            "total": len(state.scenes),
            "reread": result.reread,
            **{f"{change}_count": len(names) for change, names in changes.items()},
            **{change: names[:MOST_SCENES] for change, names in changes.items()},
            "objects": dict(result.object_changes[:MOST_SCENES]),
        },
        "findings": [finding_json(entry, with_examples) for entry in result.listed],
        "omitted": dict(sorted((result.found - Counter(entry.finding.check for entry in result.listed)).items())),
        "resolved": [finding_json(entry, with_examples) for entry in resolved],
        "held": [finding_json(entry, with_examples) for entry in held],
    }


def terminal(result: AuditResult) -> list[str]:
    """Known findings are only counted, so a night on which nothing is new is quiet."""
    lines = [result.verdict, result.scenes_reread, *(f"  {line}" for line in result.object_lines)]
    if options := result.coverage.options:
        lines += [f"Audited only what is chosen by {printable(options)}", *result.limited_checks]
    if result.skipped or result.coverage.not_judged:
        lines.append(f"{result.checks_passed}; the report says why")
    return lines + [f"  {line}" for line in _lines(result.having("new"), _LINES)]


def failure(result: AuditResult, report_url: str) -> str:
    levels = [entry.finding.severity for entry in result.failing]
    new = "new " if result.job.fail_on.startswith("new") else ""
    found = ", ".join(count(n, new + _NOUNS[level]) for level in SEVERITIES if (n := levels.count(level)))
    return f"the audit has {found}; see {report_url}"


def code_span(text: str) -> str:
    """Names from the dataset stay text: nothing in a code span becomes a link, a mention or markup."""
    return "`" + printable(text).replace("`", "'").replace("|", "\N{BROKEN BAR}") + "`" if text else ""


def markdown(result: AuditResult) -> bytes:
    return render("summary.md", result=result, code=code_span, most=_LINES)


def junit(result: AuditResult) -> bytes:
    """A test for each check, which fails if its findings fail the audit. Its other findings are its output."""
    found = grouped(((entry.finding.check, entry.fails(result.job.fail_on)), entry) for entry in result.current)
    failures = {entry.finding.check for entry in result.failing}
    totals = {"tests": str(len(result.checks)), "failures": str(len(failures)), "errors": "0"}
    root, time = ElementTree.Element("testsuites", totals), result.state.time.removesuffix("Z")
    suite = ElementTree.SubElement(
        root, "testsuite", totals, name="scenebeam audit", skipped=str(len(result.skipped)), timestamp=time
    )
    for check in result.checks.values():
        case = ElementTree.SubElement(suite, "testcase", classname="audit", name=check.id)
        if check.id in result.skipped:
            ElementTree.SubElement(case, "skipped", message=result.skipped[check.id])
        if failing := found.get((check.id, True)):
            about = {"message": failing[0].shown.message, "type": failing[0].finding.severity}
            ElementTree.SubElement(case, "failure", about).text = _junit_text(check, failing)
        if others := found.get((check.id, False)):
            ElementTree.SubElement(case, "system-out").text = _junit_text(check, others)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


def _junit_text(check: Check, entries: list[ReportedFinding]) -> str:
    return "\n".join([*_lines(entries, _JUNIT_LINES), printable(check.advice)])
