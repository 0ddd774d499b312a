"""An audit's result in each of its forms: `audit.json`, the terminal, Markdown, JUnit XML and `report.html`.

Each picture is drawn once while it stays the same: a run keeps them for the next, with a hash of what they show.
Whatever one of the report's commands takes from the user or the dataset is quoted here.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import NamedTuple
from xml.etree import ElementTree

import msgspec

from .. import storage
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection
from ..drawing.canvas import inline_jpeg
from ..drawing.panels import MOST_CAMERAS, CameraPictures, camera_pictures, mark_of, thumbnail
from ..drawing.sheet import draw_sample
from ..drawing.subject import NoSuchSampleError, Subject
from ..errors import DataError
from ..merging import Tally, grouped
from ..options import as_typed, given_options
from ..report import quantity, render, render_page, when
from ..stats import Json
from ..work.manifest import FORMAT_VERSION, pretty_json
from ..work.pending_commit import count
from .check import SEVERITIES, Check, Severity, Shape
from .compare import STATUSES, ReportedFinding, Status
from .findings import Finding, Occurrence, code_span, printable, short_hash
from .history import State
from .job import AuditJob
from .marks import NO_SAMPLE, count_marks
from .runner import Coverage
from .views import SceneFacts

MOST_FINDINGS = 400
MOST_RESOLVED = 100
MOST_SCENES = 100
MOST_THUMBNAILS = 24
MOST_OF_A_CHECK = 6
SAMPLES = 2
_SAMPLE_WIDTH = 1080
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

# By what a picture is for: a hash of what it shows, and a JPEG in base64 or the pictures of a sample's cameras.
# Either is empty if there was nothing to show.
_Drawn = str | list[CameraPictures]
Kept = dict[str, tuple[str, _Drawn]]

# A check that rests on a scene names one sample as an example, and any other names all at fault, except for these.
_NAMES_EVERY_SAMPLE = {"emptied-labels": True, "sensor-stops": False}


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
        not_judged = {id_: "; ".join(why) for id_, why in self.coverage.not_judged.items() if id_ not in self.found}
        self.skipped = self.coverage.not_run | not_judged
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


def _finding_json(entry: ReportedFinding, with_examples: bool) -> Json:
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
        "findings": [_finding_json(entry, with_examples) for entry in result.listed],
        "omitted": dict(sorted((result.found - Counter(entry.finding.check for entry in result.listed)).items())),
        "resolved": [_finding_json(entry, with_examples) for entry in resolved],
        "held": [_finding_json(entry, with_examples) for entry in held],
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


def _junit(result: AuditResult) -> bytes:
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
        for tag, fails in ("failure", True), ("system-out", False):
            if entries := found.get((check.id, fails)):
                about = {"message": entries[0].shown.message, "type": entries[0].finding.severity} if fails else {}
                lines = [*_lines(entries, _JUNIT_LINES), printable(check.advice)]
                ElementTree.SubElement(case, tag, about).text = "\n".join(lines)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"


class _Wanted(NamedTuple):
    """Without a `sample` and a `sensor`, it is the whole of one of the scene's samples. `path` is the file at fault."""

    key: str
    scene: str
    sample: int | None = None
    sensor: str = ""
    boxes: tuple[Shape, ...] = ()
    path: str | None = None


def _for_finding(entry: ReportedFinding, check: Check) -> list[_Wanted]:
    found, shown = entry.finding, entry.shown
    # An occurrence that was read back from the table has no boxes, so its frame is drawn with all its labels.
    is_pictured = check.pictured or any(item.boxes for item in found.examples)
    if not (found.scene and shown.sample is not None and shown.sensor and is_pictured):
        return []
    own = _Wanted(found.id, found.scene, shown.sample, shown.sensor, shown.boxes, None if shown.twins else shown.path)
    return [own, *(_Wanted(f"{found.id} twin", twin.scene, twin.sample, twin.sensor) for twin in shown.twins[:1])]


def _sample_scenes(scenes: Sequence[SceneFacts]) -> list[str]:
    """The first readable scene and, to be unlike it, the last of another split or else the last of all."""
    readable = [scene for scene in scenes if scene.readable]
    others = [scene for scene in readable if scene.splits != readable[0].splits]
    return list(dict.fromkeys(scene.name for scene in [*readable[:1], *reversed(others or readable)]))[:SAMPLES]


class Pictures:
    """Draws the report's pictures, except those that an `earlier` run has kept. Its attributes are for the templates.

    `thumbnails` are by finding, and `undrawn` counts the findings whose thumbnails are past the limit. `fileless` are
    the scenes that were chosen for `samples`, and have no picture. `cameras` are of the first of the `samples`.
    """

    def __init__(self, result: AuditResult, refs: list[SceneRef], scenes: list[SceneFacts], earlier: Kept) -> None:
        self._result, self._refs, self._earlier = result, {ref.name: ref for ref in refs}, earlier
        self.kept: Kept = {}
        pictured = {e.finding.id: _for_finding(e, result.checks[e.finding.check]) for e in result.current}
        by_finding, taken = dict[str, list[_Wanted]](), Counter[str]()
        for found in (entry.finding for entry in result.listed):
            wanted = [item for item in pictured[found.id] if item.scene in self._refs]
            if wanted and taken[found.check] < MOST_OF_A_CHECK and len(by_finding) < MOST_THUMBNAILS:
                taken[found.check] += 1
                by_finding[found.id] = wanted
        samples = [_Wanted(f"whole {name}", name) for name in _sample_scenes(scenes) if name in self._refs]
        by_scene = grouped((item.scene, item) for item in chain(samples, *by_finding.values()))
        for drawn in storage.concurrently(partial(self._draw, _jpeg), by_scene.values(), refs[0].folder):
            self.kept |= drawn
        self.thumbnails = {id_: self._jpegs(items) for id_, items in by_finding.items()}
        self.undrawn = sum(map(bool, pictured.values())) - len(by_finding)
        self.samples = self._jpegs(samples)
        self.fileless = [item.scene for item in samples if not self._jpegs([item])]
        if self.samples:
            self.kept |= self._draw(_cameras, [_Wanted("cameras", self.samples[0][0].scene)])
        self.cameras = self.kept["cameras"][1] if self.samples else []

    def _jpegs(self, items: list[_Wanted]) -> list[tuple[_Wanted, _Drawn]]:
        return [(item, jpeg) for item in items if (jpeg := self.kept[item.key][1])]

    def _draw(self, draw: Callable[[_Wanted, Scene, Selection], _Drawn], items: list[_Wanted]) -> Kept:
        """The items are of one scene. Opening it costs more than a thumbnail, so that is done at most once."""
        selection, opened, kept = self._result.job.selection, cache(lambda name: Scene(self._refs[name])), Kept()
        for item in items:
            content = short_hash((self._result.state.scenes.get(item.scene), item, selection))
            kept[item.key] = self._earlier.get(item.key, ("", ""))
            if kept[item.key][0] != content:
                kept[item.key] = content, ""
                with suppress(DataError, NoSuchSampleError):  # The audit has findings that say so.
                    kept[item.key] = content, draw(item, opened(item.scene), replace(selection, autolabels=()))
        return kept


def _with_files(scene: Scene, selection: Selection) -> Subject | None:
    """The scene's best sample or, if none of its sensors' files can be read, its first or its last."""
    subjects = (Subject(scene, position, selection) for position in (None, 0, len(scene) - 1))
    return next((subject for subject in subjects if any(frame.payload for frame in subject.frames)), None)


def _cameras(_: _Wanted, scene: Scene, selection: Selection) -> list[CameraPictures]:
    return camera_pictures(subject) if (subject := _with_files(scene, selection)) else []


def _jpeg(wanted: _Wanted, scene: Scene, selection: Selection) -> str:
    """A frame that is itself at fault is shown bare, and any other with its labels."""
    if wanted.sample is None:
        return inline_jpeg(draw_sample(whole, _SAMPLE_WIDTH)) if (whole := _with_files(scene, selection)) else ""
    if wanted.boxes or not wanted.path:
        selection = replace(selection, annotations=())
    subject = Subject(scene, wanted.sample, selection)
    for frame in subject.frames:
        if printable(frame.datum.sensor) == wanted.sensor:
            labelled = wanted.path not in (None, scene.path_from_root(frame.url))
            marks = [mark_of(subject, frame, shape) for shape in wanted.boxes if len(shape) in (4, 10)]
            return inline_jpeg(image) if (image := thumbnail(subject, frame, marks, labelled)) else ""
    return ""


def _index_of(result: AuditResult, singles: Iterable[Finding]) -> Json:
    """Every finding as in `audit.json`, with what the script needs to find it, list it and act on it.

    `singles` are the occurrences of the checks of the whole dataset, which may name scenes as their objects.
    """
    known = {*result.state.scenes, *(result.before.scenes if result.before else ())}
    objects = grouped((single.id, single.examples[0].object) for single in singles)
    pinned = {rule.id for rule in result.job.config.accept}

    def indexed(entry: ReportedFinding) -> Json:
        found, sample, check = entry.finding, entry.shown.sample, result.checks[entry.finding.check]
        scenes = {*found.twin_scenes, *([found.scene] if found.scene else [])}
        if not found.scene or found.check == "log-leakage":
            scenes |= known.intersection(objects.get(found.id) or (item.object for item in found.examples))
        return _finding_json(entry, with_examples=False) | {
            "first_seen": when(entry.first_seen),
            "scenes": sorted(scenes),
            "samples": sorted({mark.sample for mark in count_marks(found.marks)} - {NO_SAMPLE}),
            "figures": _figures(entry, check),
            "show": _typed({"--scene": found.scene, "--sample": sample}) if found.scene and sample is not None else "",
            "remedies": _remedies(entry, check, result.job, found.id in pinned),
        }

    advice = {id_: printable(check.advice or check.finds) for id_, check in result.checks.items()}
    return {"findings": [*map(indexed, result.entries)], "scenes": list(result.state.scenes), "advice": advice}


def _figures(entry: ReportedFinding, check: Check) -> dict[str, str]:
    """Drift is compared with an earlier figure, and all else with a threshold, as is the share of scenes removed."""
    shown, is_drift = entry.shown, check.is_on("drift") and check.id != "scenes-removed"
    pairs = zip(("now", "before") if is_drift else ("seen", "limit"), (shown.value, shown.limit), strict=True)
    return {label: quantity(n, shown.unit) for label, n in pairs if shown.unit and isinstance(n, int | float)}


def _remedies(entry: ReportedFinding, check: Check, job: AuditJob, is_pinned: bool) -> list[str]:
    """The parts of the template `actions` that show how to accept a finding, and how to export without it."""
    if entry.status not in ("new", "known"):
        return []
    is_drift = check.is_on("drift")
    accept = "drift" if is_drift and not job.baseline else "pinned" if is_pinned else "accept"
    if is_drift or not entry.finding.scene:
        return [accept, "unfixable"]
    if entry.finding.severity == "error":
        return [accept, "exclude"]
    names_every_sample = _NAMES_EVERY_SAMPLE.get(check.id, check.rests_on != "scene")
    return [accept, "samples" if names_every_sample and entry.shown.sample is not None else "scene"]


def _typed(options: Json, start: str = "") -> str:
    """Quoted for a shell. `=` keeps a value that starts with a hyphen from being taken for an option."""
    return f"{start} {as_typed(options, lambda flag, text: f'{flag}={shlex.quote(text)}')}".strip()


def _commands_of(job: AuditJob, out: str) -> dict[str, str]:
    """The start of each command, quoted for a POSIX shell. `config` is the path of the settings, which is not quoted.

    `audit` repeats this run, and `audit_with_config` also reads `config` if this run had no settings. `findings.html`
    completes each command with a finding's id or check, neither of which needs quoting.
    """
    source = _typed(given_options(job.source), start=shlex.quote(job.source.location))
    source += "".join(f" --allow-root={shlex.quote(root)}" for root in job.source.allow_roots)
    selected = _typed(given_options(job.selection), start=source)
    judging = {"--baseline": job.baseline, "--fail-on": None if job.fail_on == "error" else job.fail_on}
    audit = _typed(judging, start=f"scenebeam audit {selected} -o {shlex.quote(out)}")
    config = job.config_path or "audit.toml"
    with_config = f"{audit} --config={shlex.quote(config)}"
    return {
        "audit": with_config if job.config_path else audit,
        "audit_with_config": with_config,
        "config": config,
        "export": f"scenebeam export {selected} -o clean --format dgp --exclude={shlex.quote(out)}",
        "query": f"scenebeam query {shlex.quote(out)}",
        "show": f"scenebeam show {source}",
    }


def files(result: AuditResult, total: Tally, pictures: Pictures, singles: list[Finding], out: str) -> dict[str, bytes]:
    """The documents by their paths. `singles` are the occurrences of the checks of the whole dataset."""
    audit = audit_json(result)
    page = render_page(
        total,
        audit=audit,
        source=audit["source"],
        result=result,
        index=_index_of(result, singles),
        commands=_commands_of(result.job, out),
        pictures=pictures,
        most_cameras=MOST_CAMERAS,
    )
    summary = render("summary.md", result=result, code=code_span, most=_LINES)
    return {"audit.json": pretty_json(audit), "report.html": page, "summary.md": summary, "junit.xml": _junit(result)}
