"""An audit's last step.

It runs the checks across scenes, measures drift, compares with an earlier run, and stages the documents.
"""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import msgspec

from .. import storage
from ..dgp.kinds import KINDS
from ..stats.job import Json, statistics
from ..stats.tally import Tally, merge
from ..versions import newer_datasets
from ..work.lease import require_lease
from ..work.manifest import File, pretty_json
from ..work.owned import differences
from ..work.pending_commit import PendingCommit, Verdict
from ..work.run import Run
from ..work.staging import ShardName, SmallFile, read_output, stage_bytes
from . import documents
from .acceptance import Acceptance, Acceptances
from .compare import Comparison, Held, ReadOccurrences, Vanished, compare, find_vanished
from .findings import Finding, Occurrence, ShardRow, merge_findings, read_shard, short_hash, without_repeats
from .history import History, read_baseline, read_history, stage_history
from .index import Located, locate, read_indexes, splits_of_all
from .job import Audited, AuditJob, stage_occurrences
from .page import draw_pictures, report_html
from .runner import CheckRunner, coverage_of, inputs_of
from .state import State, TrendPoint, renumbered
from .views import DatasetView, Drift, Gap, Measures, usual_ontologies

TREND_RUNS = 120
_HIDING_OBJECTS = {"datum", "ontology", *KINDS}  # The roles of the files without which a scene seems to have fewer.
_LOCATIONS = {"source", "--dataset-root", "--autolabel-root"}

ClassCounts = dict[str, dict[str, int]]


def measures_of(audited: Audited, whole: Json, splits: dict[str, tuple[str, ...]]) -> Measures:
    """`whole` is the part `all` of `statistics.json`."""
    rectangles: Tally = audited.total["all"].get("rectangles", {})
    sizes_2d = {name: (s["n"], [s["w"] / s["n"], s["h"] / s["n"]]) for name, s in sorted(rectangles.items())}
    sizes_3d = {name: (s["count"], s["mean"]) for name, s in whole["box_sizes"].items() if None not in s["mean"]}
    images = {name: sensor["images"] for name, sensor in whole["sensors"].items() if "images" in sensor}
    return Measures(
        classes=whole["classes"],
        box_sizes={"bounding_box_2d": sizes_2d, "bounding_box_3d": sizes_3d},
        pixels={name: (found["mean"], found["stddev"]) for name, found in images.items()},
        training_ids={
            key: audited.training_ids[f"{key} {digest}"] for key, digest in usual_ontologies(audited.scenes).items()
        },
        splits=splits,
        objects={
            scene.name: {key: dict(+Counter(counts)) for key, counts in scene.summary.classes.items()}
            for scene in audited.scenes
            if scene.readable and _HIDING_OBJECTS.isdisjoint(gap.role for gap in scene.gaps)
        },
    )


def _with_most_objects(accepted: ClassCounts, now: ClassCounts) -> ClassCounts:
    return accepted | {key: own for key, own in now.items() if sum(own.values()) > sum(accepted.get(key, {}).values())}


def extended(accepted: Measures, now: Measures) -> Measures:
    """The baseline never follows the data, or a slow drift would pass. It only gains the figures that it lacks.

    That is a new camera, class, kind of label or scene, and the split that is left to a scene which was in two.
    A scene's counts of objects only rise, so that a loss shows in a scene that was labelled after it had joined.
    """
    splits = dict(accepted.splits)
    for scene, found in now.splits.items():
        if not splits.get(scene) or set(found) < set(splits[scene]):
            splits[scene] = found
    return Measures(
        classes=now.classes | {key: counts for key, counts in accepted.classes.items() if any(counts.values())},
        box_sizes={key: sizes | accepted.box_sizes.get(key, {}) for key, sizes in now.box_sizes.items()},
        pixels=now.pixels | accepted.pixels,
        training_ids=accepted.training_ids
        | {key: ids | accepted.training_ids.get(key, {}) for key, ids in now.training_ids.items()},
        splits=splits,
        objects=accepted.objects
        | {scene: _with_most_objects(accepted.objects.get(scene, {}), own) for scene, own in now.objects.items()},
    )


class _EarlierRuns(NamedTuple):
    """`before` is the run to compare with: the one in `--baseline`, or else `last`. The others are as in `History`."""

    before: State | None
    last: State | None
    newest: State | None


def finalize_audit(audited: Audited, job: AuditJob, run: Run, time: str) -> PendingCommit:
    """Stages every document. It ignores this run's own history, so it is safe to repeat, even after the commit."""
    audited = Audited().merge([audited])
    audited.scenes.sort(key=lambda scene: scene.name)
    history = read_history(run)
    state = State(
        run=run.id,
        number=history.number + 1,
        time=time,
        binding=require_lease(run).binding,
        scenes={scene.name: short_hash((scene.content, scene.splits)) for scene in audited.scenes},
    )
    earlier = _earlier_runs(history, state, job, run)

    figures, located = statistics(audited.total), locate(job.source, job.selection)
    state.inputs = audited.inputs.with_indexes(located.dataset)
    splits = splits_of_all(located, job.source, job.selection)
    runner = CheckRunner(job.config, located.dataset.scenes[0].root)
    dataset, gaps = _check_dataset(audited, figures, located, splits, job, runner)
    state.gaps = sorted(gaps, key=repr)
    state.measures = measures = measures_of(audited, figures["all"], splits)
    if earlier.before and _only_lost_scenes(audited, state, earlier.before):
        state.measures = msgspec.structs.replace(earlier.before.measures, splits=splits)
    _check_drift(state, earlier, job, runner, located.lost_index)
    singles = runner.take()
    state.findings = merge_findings([*audited.findings, *singles])

    state.samples = _sample_keys(audited, earlier.before)
    earlier = _renumbered(earlier, state, job)
    singles += _check_acceptances(state, earlier, job, runner)
    comparison = _compare(state, earlier, job, partial(_occurrences_of, singles, audited, run))

    point = TrendPoint(
        number=state.number,
        time=time,
        errors=comparison.standing("error"),
        warnings=comparison.standing("warning"),
        scenes=len(state.scenes),
        samples=figures["all"]["samples"],
        objects=sum(sum(classes.values()) for classes in measures.classes.values()),
    )
    state.trend = [*(earlier.last.trend if earlier.last else ()), point][-TREND_RUNS:]
    own_inputs = {"drift": earlier.before and not located.lost_index, "unused_acceptance": job.config.accept}
    coverage = coverage_of(
        job.selection,
        job.config,
        inputs={*inputs_of(dataset), *(name for name, is_there in own_inputs.items() if is_there)},
        found={found.check for found in state.findings},
        not_judged=merge([dataset.tally.get("not_judged", {}), runner.take_not_judged()]),
    )
    result = documents.AuditResult(job, state, earlier.before, comparison, coverage, audited.reread)
    refs = {ref.name: ref for ref in located.dataset.scenes}
    pictures = draw_pictures(result, refs, audited.scenes, earlier.last.pictures if earlier.last else {})
    state.pictures = pictures.kept
    report = report_html(result, audited.total, pictures, singles, run.out)
    return PendingCommit(
        files=[*_stage_documents(result, report, run), *history.files],
        small_files=[*audited.small_files, *stage_occurrences(singles, ("0" * 8, ("all",)), run)],
        summary=documents.terminal(result),
        verdicts=[Verdict.failure(documents.failure(result, run.url("report.html")))] if result.failing else [],
    )


def _stage_documents(result: documents.AuditResult, report: bytes, run: Run) -> list[File]:
    files = {
        "audit.json": pretty_json(documents.audit_json(result)),
        "report.html": report,
        "summary.md": documents.markdown(result),
        "junit.xml": documents.junit(result),
    }
    record = msgspec.json.encode(documents.audit_json(result, with_examples=False))
    return [*(stage_bytes(run, path, data) for path, data in files.items()), *stage_history(result.state, record, run)]


def _earlier_runs(history: History, state: State, job: AuditJob, run: Run) -> _EarlierRuns:
    last, newest = (old if old and _is_same_dataset(old, state) else None for old in (history.last, history.newest))
    return _EarlierRuns(read_baseline(job.baseline, run) if job.baseline else last, last, newest)


def _is_same_dataset(old: State, state: State) -> bool:
    """A dataset in another location counts as moved if most of its scenes are unchanged."""
    changed = set(differences(old.binding, state.binding))
    unchanged = len(old.scenes.items() & state.scenes.items())
    return not changed or (changed <= _LOCATIONS and 2 * unchanged > len(old.scenes))


def _check_dataset(
    audited: Audited,
    figures: Json,
    located: Located,
    splits: dict[str, tuple[str, ...]],
    job: AuditJob,
    runner: CheckRunner,
) -> tuple[DatasetView, set[Gap]]:
    """Runs the checks of the indexes and the dataset, and returns their view and all that could not be read."""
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
        only=job.selection.only,
        homes={ref.name: ref.roots[0] for ref in located.dataset.scenes if located.dataset.parts and ref.roots},
    )
    runner.run("dataset", view)
    return view, {
        *([Gap("", "dataset")] if located.lost_index else []),
        *(Gap("", problem.role) for problem in problems if problem.role != "dataset"),
        *(Gap(scene.name, "scene") for scene in audited.scenes if not scene.readable),
        *(gap for scene in audited.scenes for gap in scene.gaps),
    }


def _only_lost_scenes(audited: Audited, state: State, before: State) -> bool:
    """Whether unreadable scenes are all that has changed. They have findings of their own, and are not also drift."""
    lost = {scene.name for scene in audited.scenes if not scene.readable}
    others = {*state.scenes, *before.scenes} - lost
    return bool(lost) and all(state.scenes.get(name) == before.scenes.get(name) for name in others)


def _check_drift(state: State, earlier: _EarlierRuns, job: AuditJob, runner: CheckRunner, lost_index: bool) -> None:
    """Runs the checks for drift, and sets the baseline for the next run in `state`."""
    baseline = earlier.last.accepted_measures if earlier.last else Measures()
    state.drift_stands = not job.baseline and (lost_index or not job.accept_drift)
    if lost_index:  # Without the dataset JSON, neither its scenes nor their splits are known.
        state.accepted_measures = baseline
        return
    state.accepted_measures = state.measures if job.accept_drift else extended(baseline, state.measures)
    if earlier.before:
        reference = earlier.before.measures if job.baseline else baseline
        runner.run("drift", Drift(reference, state.measures, job.selection.splits))


def _sample_keys(audited: Audited, before: State | None) -> dict[str, bytes]:
    """A scene that cannot be read keeps its earlier keys, because its held occurrences keep their sample numbers."""
    earlier = before.samples if before else {}
    return {scene: keys or earlier.get(scene, b"") for scene, keys in sorted(audited.samples.items())}


def _renumbered(earlier: _EarlierRuns, state: State, job: AuditJob) -> _EarlierRuns:
    """Only the findings of `before` and the pins of `newest` are compared with this run's."""
    checks = job.config.catalogue()
    before = earlier.before and renumbered(earlier.before, state, checks)
    if earlier.newest is earlier.before:
        return _EarlierRuns(before, earlier.last, before)
    return _EarlierRuns(before, earlier.last, earlier.newest and renumbered(earlier.newest, state, checks))


def _occurrences_of(
    singles: list[Finding], audited: Audited, run: Run, findings: list[Finding]
) -> Iterator[tuple[str, Occurrence]]:
    """Every occurrence of some findings. `singles` are those that this step found, and the rest are read back."""
    ids, scenes = {found.id for found in findings}, {found.scene or "" for found in findings}

    def read(output: File | SmallFile) -> list[ShardRow]:
        return [row for row in read_shard(read_output(run, output), run.out) if row.finding in ids]

    yield from ((single.id, single.examples[0]) for single in singles if single.id in ids)
    units = [rows for rows in audited.rows if scenes.intersection(rows.scenes)]
    unit_ids = {rows.unit for rows in units}
    outputs = [output for rows in units for output in (*rows.small_files, *rows.shards)]
    outputs += [small for small in audited.small_files if ShardName.of(small.file).unit in unit_ids]
    for row in without_repeats(chain.from_iterable(storage.concurrently(read, outputs, run.out))):
        yield row.finding, row.occurrence


def _known(before: State | None, job: AuditJob) -> list[Held]:
    """What an earlier run knew, except the findings of checks that are now off, and drift that has been accepted."""
    if before is None:
        return []
    drift_stands = before.drift_stands and not job.baseline
    on = {check.id for check, _ in job.config.enabled() if drift_stands or "drift" not in check.finders}
    known = [*(Held(found, []) for found in before.findings), *before.held]
    return [item for item in known if item.finding.check in on]


def _vanished(state: State, before: State | None, job: AuditJob) -> Vanished:
    now, old_gaps = {found.id: found for found in state.findings}, set(before.gaps if before else ())
    return find_vanished(_known(before, job), now, job.config.catalogue(), set(state.gaps), old_gaps)


def _check_acceptances(state: State, earlier: _EarlierRuns, job: AuditJob, runner: CheckRunner) -> list[Finding]:
    """Pins this run's rules in `state`. OUT's own pins win over those of `--baseline`.

    A rule that matches nothing is itself a finding. Those are added to `state`, and their occurrences are returned.
    """
    found = [*state.findings, *(item.finding for item in _vanished(state, earlier.before, job).held)]
    pins = {key: pin for old in (earlier.before, earlier.newest) if old for key, pin in old.acceptances.pins.items()}
    acceptances = Acceptances.pinned(job.config.accept, pins, {item.id: item for item in merge_findings(found)})
    for rule in acceptances.unused(found):
        if rule.check != "unused-acceptance":
            runner.run("unused_acceptance", rule)
    drifts = [check.id for check, _ in job.config.enabled() if job.accept_drift and "drift" in check.finders]
    rules = [*acceptances.rules, *(Acceptance(id_, "--accept-drift") for id_ in drifts)]
    state.acceptances, notes = Acceptances(rules, acceptances.pins), runner.take()
    state.findings += merge_findings(notes)
    return notes


def _compare(state: State, earlier: _EarlierRuns, job: AuditJob, read: ReadOccurrences) -> Comparison:
    """Also records in `state` what is held back, and when each finding was first seen."""
    first_seen = {found.id: state.time for found in state.findings}
    for old in filter(None, (earlier.before, earlier.last)):
        first_seen |= old.first_seen
    known, vanished = _known(earlier.before, job), _vanished(state, earlier.before, job)
    comparison = compare(state.findings, known, vanished, state.acceptances, first_seen, read)
    state.held = vanished.held
    state.first_seen = {entry.finding.id: entry.first_seen for entry in (*comparison.held, *comparison.current)}
    return comparison
