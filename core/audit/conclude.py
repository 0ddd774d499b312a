"""An audit's last step: the checks across scenes, the comparison with an earlier run, and the documents."""

from collections import Counter
from typing import NamedTuple

import msgspec

from ..dgp.ref import UNSPLIT
from ..report import audit_page
from ..report.findings import AuditPage
from ..stats.document import Json, statistics
from ..versions import newer_datasets
from ..work.claim import differences, require_claim
from ..work.ledger import Ledger, Verdict
from ..work.manifest import FORMAT_VERSION, pretty_json
from ..work.run import Run
from ..work.staging import stage_bytes
from . import formats, page
from .acceptance import Acceptances
from .check import SEVERITIES
from .compare import STATUSES, ReportedFinding, abridge, as_entries, judge
from .copies import stage_occurrences
from .findings import Finding, merge_findings, short_hash
from .held import Held, Vanished, sort_vanished
from .history import TREND_RUNS, read_baseline, read_history, stage_history
from .index import Located, locate, read_indexes, splits_of_all
from .job import Audited, AuditJob
from .measures import extended, measures_of
from .reach import reach_of
from .runner import CheckRunner
from .settings import Acceptance
from .state import Point, State
from .thumbnails import Painter
from .views import DatasetView, Drift, Gap, Measures

MOST_FINDINGS = 400
MOST_RESOLVED = 100
MOST_SCENES = 100
_PLACES = {"source", "--dataset-root", "--autolabel-root"}


class _Figures(NamedTuple):
    """This run's own figures, those that its drift is held against, and those for the next run's."""

    now: Measures
    reference: Measures | None
    accepted: Measures


def _look_at_all(
    audited: Audited,
    figures: Json,
    located: Located,
    splits: dict[str, tuple[str, ...]],
    job: AuditJob,
    runner: CheckRunner,
) -> set[Gap]:
    """Runs the checks of the indexes and the dataset, and gives all that this run could not read."""
    problems = list(located.problems)
    indexes = [] if located.lost_index else read_indexes(located.dataset, job.selection, problems.append)
    for problem in dict.fromkeys(problems):
        runner.run("problem", problem, url=problem.path)
    for _, file in indexes:
        runner.run("file", file, url=file.url)
    chosen = job.selection.splits
    view = DatasetView(
        scenes=audited.scenes,
        indexes=[index for index, _ in indexes],
        statistics=figures,
        tally=audited.total["all"],
        ontologies=audited.ontologies,
        splits={scene: found for scene, found in splits.items() if chosen is None or set(found) & set(chosen)},
        newer=newer_datasets(located.dataset.location),
    )
    runner.run("dataset", view)
    return {
        *([Gap("", "dataset")] if located.lost_index else []),
        *(Gap("", problem.role) for problem in problems if problem.role != "dataset"),
        *(Gap(scene.name, "scene") for scene in audited.scenes if not scene.readable),
        *(gap for scene in audited.scenes for gap in scene.gaps),
    }


def _scene_changes(now: dict[str, str], before: State | None, reread: int) -> Json:
    was = before.scenes if before else now
    lists = {
        "added": sorted(now.keys() - was.keys()),
        "removed": sorted(was.keys() - now.keys()),
        "changed": sorted(name for name in now.keys() & was.keys() if now[name] != was[name]),
    }
    counts = {f"{key}_count": len(names) for key, names in lists.items()}
    return {"total": len(now), "reread": reread, **counts, **{key: names[:MOST_SCENES] for key, names in lists.items()}}


def _known(before: State | None, job: AuditJob) -> list[Held]:
    """All that an earlier run knew, but for the findings of checks that are now off, and drift that is over."""
    if before is None:
        return []
    drift_stands = before.drift_stands and not job.baseline
    on = {check.id for check, _ in job.config.enabled() if drift_stands or "drift" not in check.finders}
    known = [*(Held(found, []) for found in before.findings), *before.held]
    return [item for item in known if item.finding.check in on]


def _is_of_the_same(last: State, binding: Json, scenes: dict[str, str]) -> bool:
    """A dataset in another place has only been moved if most of its scenes are as they were."""
    changed = set(differences(last.binding, binding))
    unchanged = len(last.scenes.items() & scenes.items())
    return not changed or (changed <= _PLACES and 2 * unchanged > len(last.scenes))


def _only_lost_scenes(audited: Audited, scenes: dict[str, str], before: State) -> bool:
    """Whether unreadable scenes are all that has changed. They have findings of their own, and are not also drift."""
    lost = {scene.name for scene in audited.scenes if not scene.readable}
    return bool(lost) and all(scenes.get(name) == before.scenes.get(name) for name in {*scenes, *before.scenes} - lost)


def _figures(now: Measures, before: State | None, last: State | None, job: AuditJob, lost_index: bool) -> _Figures:
    """Without the dataset JSON, neither its scenes nor their splits are known, so there is no judging drift."""
    accepted = last.accepted_measures if last else Measures()
    if lost_index:
        return _Figures(now, None, accepted)
    reference = before and (before.measures if job.baseline else accepted)
    return _Figures(now, reference, now if job.accept_drift else extended(accepted, now))


def _acceptances(job: AuditJob, earlier: list[State | None], found: list[Finding], runner: CheckRunner) -> Acceptances:
    """Pins this run's rules, and notes those that match nothing. Of the `earlier` runs, the last has the say."""
    pins = {key: marks for state in earlier if state for key, marks in state.acceptances.pins.items()}
    acceptances = Acceptances.pinned(job.config.accept, pins, {item.id: item for item in merge_findings(found)})
    for rule in acceptances.unused(found):
        if rule.check != "unused-acceptance":
            runner.run("unused_acceptance", rule)
    drifts = [check.id for check, _ in job.config.enabled() if job.accept_drift and "drift" in check.finders]
    return Acceptances([*acceptances.rules, *(Acceptance(id_, "--accept-drift") for id_ in drifts)], acceptances.pins)


def _vanished(known: list[Held], found: list[Finding], before: State | None, gaps: set[Gap], job: AuditJob) -> Vanished:
    now = {item.id: item for item in found}
    return sort_vanished(known, now, job.config.catalogue(), gaps, set(before.gaps if before else ()))


def fails(entry: ReportedFinding, fail_on: str) -> bool:
    if fail_on == "never" or entry.status == "accepted" or (fail_on.startswith("new") and entry.status != "new"):
        return False
    level = "warning" if fail_on == "new" else fail_on.removeprefix("new-")
    return SEVERITIES.index(entry.finding.severity) <= SEVERITIES.index(level)


def conclude(audited: Audited, job: AuditJob, run: Run, time: str) -> Ledger:
    """Stages every document. It ignores this run's own history, so it is safe to repeat, even after the commit."""
    binding = require_claim(run).binding
    history = read_history(run)
    audited = Audited().absorb([audited])
    audited.scenes.sort(key=lambda scene: scene.name)
    figures, located = statistics(audited.total), locate(job.source, job.selection)
    scenes = {scene.name: short_hash((scene.content, scene.splits)) for scene in audited.scenes}
    last, newest = (
        state if state and _is_of_the_same(state, binding, scenes) else None for state in (history.last, history.newest)
    )
    before = read_baseline(job.baseline, run) if job.baseline else last

    splits = splits_of_all(located, job.source, job.selection)
    measures = measures_of(audited, figures["all"], splits)
    objects = sum(sum(classes.values()) for classes in measures.classes.values())
    if before and _only_lost_scenes(audited, scenes, before):
        measures = msgspec.structs.replace(before.measures, splits=splits)
    drift = _figures(measures, before, last, job, located.lost_index)

    runner = CheckRunner(job.config, located.dataset.scenes[0].root)
    gaps = _look_at_all(audited, figures, located, splits, job, runner)
    if drift.reference:
        runner.run("drift", Drift(drift.reference, drift.now, job.selection.splits))
    singles, known = runner.take(), _known(before, job)
    found = merge_findings([*audited.findings, *singles])
    unseen = [item.finding for item in _vanished(known, found, before, gaps, job).held]
    acceptances = _acceptances(job, [before, newest], [*found, *unseen], runner)
    notes = runner.take()
    singles, found = [*singles, *notes], [*found, *merge_findings(notes)]

    vanished = _vanished(known, found, before, gaps, job)
    earlier = {item.id: item for item in merge_findings(item.finding for item in known)}
    seen = (before.first_seen if before else {}) | (last.first_seen if last else {})
    entries = sorted(
        (judge(item, earlier.get(item.id), acceptances, seen.get(item.id, time)) for item in found),
        key=lambda entry: entry.rank,
    )
    mended = as_entries(vanished.mended, "resolved", seen)
    held = as_entries((item.finding for item in vanished.held), "held", seen)
    listed, omitted = abridge(entries, MOST_FINDINGS)
    failing = [entry for entry in entries if fails(entry, job.fail_on)]
    tallied = Counter((entry.finding.severity, entry.status) for entry in (*entries, *held, *mended))
    counts = {severity: {status: tallied[severity, status] for status in STATUSES} for severity in SEVERITIES}
    errors, warnings = (counts[severity]["new"] + counts[severity]["known"] for severity in SEVERITIES[:2])

    catalogue = job.config.catalogue()
    painter = Painter(located.dataset.scenes, job.selection, scenes, last.pictures if last else {})
    pictures = painter.draw(listed, entries, catalogue, audited.scenes)
    point = Point(history.number + 1, time, errors, warnings, len(scenes), figures["all"]["samples"], objects)
    state = State(
        run=run.id,
        number=point.number,
        time=time,
        binding=binding,
        scenes=scenes,
        stamps=dict(sorted(audited.stamps.items())),
        findings=found,
        held=vanished.held,
        gaps=sorted(gaps, key=repr),
        acceptances=acceptances,
        first_seen={entry.finding.id: entry.first_seen for entry in (*held, *entries)},
        pictures=pictures.kept,
        measures=drift.now,
        accepted_measures=drift.accepted,
        drift_stands=not job.baseline and (located.lost_index or not job.accept_drift),
        trend=[*(last.trend if last else ()), point][-TREND_RUNS:],
    )
    checks = [check for check, _ in job.config.enabled()]
    reach = reach_of(job.selection, checks, figures, audited.not_judged, runner.not_judged)
    document = {
        "format_version": FORMAT_VERSION,
        "run": {"id": run.id, "number": state.number, "time": time},
        "source": binding["source"],
        "selection": msgspec.to_builtins(reach),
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
        "held": [entry.as_json() for entry in abridge(held, MOST_RESOLVED)[0]],
    }
    has_splits = any(names != (UNSPLIT,) for names in splits.values())
    report = AuditPage(
        document=document,
        headline=formats.headline(document),
        checks_run=len(checks) - len(reach.not_run),
        advice=page.advice(catalogue.values(), located.dataset.location if has_splits else None),
        findings=page.indexed([*entries, *held, *mended], singles, {*scenes, *(before.scenes if before else ())}),
        scenes=list(scenes),
        thumbnails=pictures.thumbnails,
        undrawn=pictures.undrawn,
        commands=page.show_commands(listed, job.source),
        samples=pictures.samples,
        trend=msgspec.to_builtins(state.trend),
    )
    documents = {
        "audit.json": pretty_json(document),
        "report.html": audit_page(audited.total, report),
        "summary.md": formats.markdown(document),
        "junit.xml": formats.junit(document, checks, entries, failing),
    }
    return Ledger(
        files=[
            *(stage_bytes(run, path, data) for path, data in documents.items()),
            *history.files,
            *stage_history(state, document, run),
        ],
        fragments=[*audited.fragments, *stage_occurrences(singles, ("0" * 8, ("all",)), run)],
        summary=formats.terminal(document),
        verdicts=[Verdict.failure(formats.failure(document, failing, run.url("report.html")))] if failing else [],
    )
