"""An audit's `report.html`: its pictures, the index that its script reads, and the commands that it offers.

Each picture is drawn once while it stays the same: a run keeps them for the next, with a hash of what they show.
Whatever a command takes from the user or the dataset is quoted here.
"""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from .. import storage
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection
from ..drawing.canvas import inline_jpeg
from ..drawing.panels import MOST_CAMERAS, CameraPictures, camera_pictures, mark_of, thumbnail
from ..drawing.sheet import draw_sample
from ..drawing.subject import NoSuchSampleError, Subject
from ..errors import DataError
from ..merging import Tally, grouped
from ..options import given_options
from ..report import quantity, render_page, when
from ..stats.job import Json
from .check import Check, Shape
from .compare import ReportedFinding
from .documents import AuditResult, audit_json, finding_json
from .findings import Finding, printable, short_hash
from .job import AuditJob
from .marks import NO_SAMPLE, count_marks
from .views import SceneFacts

MOST = 24
MOST_OF_A_CHECK = 6
SAMPLES = 2
_SAMPLE_WIDTH = 1080

# By what a picture is for: a hash of what it shows, and a JPEG in base64 or the pictures of a sample's cameras.
# Either is empty if there was nothing to show.
_Drawn = str | list[CameraPictures]
Kept = dict[str, tuple[str, _Drawn]]

# A check that rests on a scene names one sample as an example, and any other names all at fault, except for these.
_NAMES_EVERY_SAMPLE = {"emptied-labels": True, "sensor-stops": False}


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
            if wanted and taken[found.check] < MOST_OF_A_CHECK and len(by_finding) < MOST:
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
    if wanted.sensor and (wanted.boxes or not wanted.path):
        selection = replace(selection, annotations=())
    if wanted.sample is None:
        return inline_jpeg(draw_sample(whole, _SAMPLE_WIDTH)) if (whole := _with_files(scene, selection)) else ""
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
        return finding_json(entry, with_examples=False) | {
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


def _typed(options: Json, after: str = "") -> str:
    """The options that are set. `=` keeps a value that starts with a hyphen from being taken for an option."""
    words = [after] if after else []
    for flag, value in options.items():
        if value is not None:
            text = (",".join(value) or "none") if isinstance(value, list | tuple) else str(value)
            words.append(f"{flag}={shlex.quote(text)}")
    return " ".join(words)


def _commands_of(job: AuditJob, out: str) -> dict[str, str]:
    """The start of each command, quoted for a POSIX shell. `config` is the path of the settings, which is not quoted.

    `audit` repeats this run, and `audit_with_config` also reads `config` if this run had no settings. `findings.html`
    completes each command with a finding's id or check, neither of which needs quoting.
    """
    source = _typed(given_options(job.source), after=shlex.quote(job.source.location))
    source += "".join(f" --allow-root={shlex.quote(root)}" for root in job.source.allow_roots)
    selected = _typed(given_options(job.selection), after=source)
    judging = {"--baseline": job.baseline, "--fail-on": None if job.fail_on == "error" else job.fail_on}
    audit = _typed(judging, after=f"scenebeam audit {selected} -o {shlex.quote(out)}")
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


def report_html(result: AuditResult, total: Tally, pictures: Pictures, singles: list[Finding], out: str) -> bytes:
    """`singles` are the occurrences of the checks of the whole dataset."""
    return render_page(
        total,
        audit=audit_json(result),
        source=result.state.binding["source"],
        result=result,
        index=_index_of(result, singles),
        commands=_commands_of(result.job, out),
        pictures=pictures,
        most_cameras=MOST_CAMERAS,
    )
