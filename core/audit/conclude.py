"""An audit's last step: the checks across scenes, the comparison with an earlier run, and the documents."""

from collections import Counter

import msgspec

from ..report import render
from ..stats.document import statistics
from ..stats.tally import Tally
from ..work.claim import differences, require_claim
from ..work.ledger import Ledger
from ..work.manifest import pretty_json
from ..work.run import Run
from ..work.staging import stage_bytes
from . import formats
from .check import SEVERITIES
from .compare import STATUSES, Entry, abridge, judge, resolved
from .copies import stage_occurrences
from .findings import Finding, merge_findings, short_hash
from .history import FORMAT_VERSION, TREND_RUNS, Point, State, read_baseline, read_history, stage_history
from .index import Located, locate, read_indexes
from .job import Audited, AuditJob
from .panel import Panel
from .thumbnails import draw_thumbnails
from .views import DatasetView, Drift, Json, Measures

MOST_FINDINGS = 400
MOST_RESOLVED = 100
MOST_SCENES = 100
_PLACES = {"source", "--dataset-root", "--autolabel-root"}


def _measures(whole: Json, tally: Tally) -> Measures:
    flat = {
        name: (s["n"], [s["w"] / s["n"], s["h"] / s["n"]]) for name, s in sorted(tally.get("rectangles", {}).items())
    }
    solid = {name: (s["count"], s["mean"]) for name, s in whole["box_sizes"].items() if None not in s["mean"]}
    images = {name: sensor["images"] for name, sensor in whole["sensors"].items() if "images" in sensor}
    pixels = {name: (found["mean"], found["stddev"]) for name, found in images.items()}
    return Measures(whole["classes"], {"bounding_box_2d": flat, "bounding_box_3d": solid}, pixels)


def _look_at_all(audited: Audited, figures: Json, located: Located, job: AuditJob, panel: Panel) -> None:
    problems = list(located.problems)
    indexes = [] if located.lost_index else read_indexes(located.dataset.location, job.selection, problems.append)
    for problem in dict.fromkeys(problems):
        panel.show("problem", problem, url=problem.path)
    for _, file in indexes:
        panel.show("file", file, url=file.url)
    view = DatasetView(
        audited.scenes, [index for index, _ in indexes], figures, audited.total["all"], audited.ontologies
    )
    panel.show("dataset", view)


def _scene_changes(now: dict[str, str], before: State | None, reread: int) -> Json:
    was = before.scenes if before else now
    lists = {
        "added": sorted(now.keys() - was.keys()),
        "removed": sorted(was.keys() - now.keys()),
        "changed": sorted(name for name in now.keys() & was.keys() if now[name] != was[name]),
    }
    counts = {f"{key}_count": len(names) for key, names in lists.items()}
    return {"total": len(now), "reread": reread, **counts, **{key: names[:MOST_SCENES] for key, names in lists.items()}}


def _sort_out(before: State | None, audited: Audited, located: Located, job: AuditJob) -> tuple[list[Finding], ...]:
    """An earlier run's findings: those that this run has looked for again, and those that it could not look for.

    A finding in a scene that has become unreadable is neither resolved now, nor new when the scene is mended. Drift,
    and the findings of checks that are now off, are in neither list.
    """
    scopes = {check.id: check.finders.keys() for check, _ in job.config.enabled()}
    unreadable = {scene.name for scene in audited.scenes if not scene.readable}
    looked, hidden = [], []
    for found in before.findings if before else ():
        if "drift" not in (on := scopes.get(found.check, {"drift"})):
            needs_index = located.lost_index and (found.scene is None or bool({"dataset", "copies"} & on))
            (hidden if needs_index or found.scene in unreadable else looked).append(found)
    return looked, hidden


def _is_of_the_same(last: State, binding: Json, scenes: dict[str, str]) -> bool:
    """A dataset in another place has only been moved if most of its scenes are as they were."""
    changed = set(differences(last.binding, binding))
    unchanged = len(last.scenes.items() & scenes.items())
    return not changed or (changed <= _PLACES and 2 * unchanged > len(last.scenes))


def _only_lost_scenes(audited: Audited, scenes: dict[str, str], before: State) -> bool:
    """Whether unreadable scenes are all that has changed. They have findings of their own, and are not also drift."""
    lost = {scene.name for scene in audited.scenes if not scene.readable}
    return bool(lost) and all(scenes.get(name) == before.scenes.get(name) for name in {*scenes, *before.scenes} - lost)


def fails(entry: Entry, fail_on: str) -> bool:
    if fail_on == "never" or entry.status == "accepted" or (fail_on.startswith("new") and entry.status != "new"):
        return False
    level = "warning" if fail_on == "new" else fail_on.removeprefix("new-")
    return SEVERITIES.index(entry.finding.severity) <= SEVERITIES.index(level)


def conclude(audited: Audited, job: AuditJob, run: Run, time: str) -> Ledger:
    """Stages every document. It ignores this run's own history, so it is safe to repeat, even after the commit."""
    binding = require_claim(run).binding
    history = read_history(run.out, run)
    audited = Audited().absorb([audited])
    audited.scenes.sort(key=lambda scene: scene.name)
    figures, located = statistics(audited.total), locate(job.source, job.selection)
    scenes = {scene.name: short_hash((scene.content, scene.splits)) for scene in audited.scenes}
    last = history.last if history.last and _is_of_the_same(history.last, binding, scenes) else None
    before = read_baseline(job.baseline, run) if job.baseline else last
    measures = _measures(figures["all"], audited.total["all"])
    objects = sum(sum(classes.values()) for classes in measures.classes.values())
    if before and _only_lost_scenes(audited, scenes, before):
        measures = before.measures

    panel = Panel(job.config, located.dataset.scenes[0].root)
    _look_at_all(audited, figures, located, job, panel)
    if before:
        panel.show("drift", Drift(before.measures, measures))
    singles = panel.take()
    now = {found.id: found for found in merge_findings([*audited.findings, *singles])}

    looked, hidden = _sort_out(before, audited, located, job)
    known = {found.id: found for found in (*looked, *hidden)}
    seen = (before.first_seen if before else {}) | (last.first_seen if last else {})
    entries = sorted(
        (judge(f, known.get(f.id), job.config.accept, seen.get(f.id, time)) for f in now.values()),
        key=lambda entry: entry.rank,
    )
    mended = resolved(looked, now, seen)
    listed, omitted = abridge(entries, MOST_FINDINGS)
    failing = [entry for entry in entries if fails(entry, job.fail_on)]
    tallied = Counter((entry.finding.severity, entry.status) for entry in (*entries, *mended))
    counts = {severity: {status: tallied[severity, status] for status in STATUSES} for severity in SEVERITIES}
    errors, warnings = (counts[severity]["new"] + counts[severity]["known"] for severity in SEVERITIES[:2])

    standing = [*now.values(), *(found for found in hidden if found.id not in now)]
    point = Point(history.number + 1, time, errors, warnings, len(scenes), figures["all"]["samples"], objects)
    state = State(
        run=run.id,
        number=point.number,
        time=time,
        binding=binding,
        scenes=scenes,
        findings=standing,
        first_seen={found.id: seen.get(found.id, time) for found in standing},
        pictures=draw_thumbnails(listed, job.config, located.dataset.scenes, scenes, last.pictures if last else {}),
        measures=measures,
        trend=[*(last.trend if last else ()), point][-TREND_RUNS:],
    )
    document = {
        "format_version": FORMAT_VERSION,
        "run": {"id": run.id, "number": state.number, "time": time},
        "source": binding["source"],
        "compared_with": before
        and {"id": before.run, "number": before.number, "time": before.time, "baseline": job.baseline},
        "verdict": "errors" if errors else "warnings" if warnings else "clean",
        "fail_on": job.fail_on,
        "failing": len(failing),
        "counts": counts,
        "scenes": _scene_changes(scenes, before, audited.reread),
        "findings": [entry.as_json() for entry in listed],
        "omitted": omitted,
        "resolved": [entry.as_json() for entry in abridge(mended, MOST_RESOLVED)[0]],
    }
    checks = [check for check, _ in job.config.enabled()]
    page = {
        **document,
        "headline": formats.headline(document),
        "checks": {check.id: check for check in job.config.catalogue().values()},
        "checks_run": len(checks),
        "pictures": {id_: picture for id_, (_, picture) in state.pictures.items()},
        "trend": msgspec.to_builtins(state.trend),
    }
    documents = {
        "audit.json": pretty_json(document),
        "report.html": render(audited.total, page),
        "summary.md": formats.markdown(document),
        "junit.xml": formats.junit(document, checks, entries, failing),
    }
    return Ledger(
        files=[
            *(stage_bytes(run, path, data) for path, data in documents.items()),
            *audited.shards,
            *stage_occurrences(singles, ("0" * 8, ("all",)), run),
            *history.files,
            *stage_history(state, document, run),
        ],
        summary=formats.terminal(document),
        status=int(bool(failing)),
        message=formats.failure(document, failing, run.url("report.html")) if failing else "",
    )
