"""An audit's last step: it runs the checks across scenes, compares with an earlier run, and stages the documents."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import msgspec

from .. import storage
from ..dgp.kinds import KINDS
from ..dgp.selection import Selection
from ..merging import merge
from ..versions import newer_datasets
from ..work.lease import require_lease
from ..work.owned import differences
from ..work.pending_commit import PendingCommit, Verdict
from ..work.run import Run
from ..work.workspace import read_output, stage_bytes
from . import documents
from .compare import Comparison, renumbered
from .findings import Acceptance, Acceptances, Finding, Occurrence, merge_findings, read_occurrences, short_hash
from .history import History, State, TrendPoint, read_baseline, stage_history
from .index import Located, check_indexes, locate
from .job import Audited, AuditJob, stage_occurrences
from .runner import CheckRunner, coverage_of, inputs_of
from .views import DatasetView, Drift, Gap, Measures, usual_ontologies

TREND_RUNS = 120
_HIDING_OBJECTS = {"datum", "ontology", *KINDS}  # The roles of the files without which a scene seems to have fewer.
_LOCATIONS = {"source", "--dataset-root", "--autolabel-root"}


def finalize_audit(audited: Audited, job: AuditJob, run: Run, time: str) -> PendingCommit:
    """Stages every document. It ignores this run's own history, so it is safe to repeat, even after the commit."""
    history, selection, located = History(run), job.selection, locate(job.source, job.selection)
    runner = CheckRunner(job.config, located.dataset.scenes[0].root)
    whole = locate(job.source, Selection(only=selection.only)) if selection.splits or selection.limit else located
    splits = {ref.name: ref.splits for ref in whole.dataset.scenes}  # Of every scene, whatever is selected.
    read = audited.inputs.with_indexes(located.dataset)  # Versions are taken before the indexes are checked.
    dataset, gaps = _check_dataset(audited, located, splits, job, runner)
    measures = _measures_of(dataset, audited, splits)
    state = State(
        run=run.id,
        number=history.number + 1,
        time=time,
        binding=require_lease(run).binding,
        scenes={scene.name: short_hash((scene.content, scene.splits)) for scene in dataset.scenes},
        inputs=read,
        gaps=sorted(gaps, key=repr),
        measures=measures,
    )
    last, newest = (old if old and _is_same_dataset(old, state) else None for old in (history.last, history.newest))
    before = read_baseline(job.baseline, run) if job.baseline else last
    if before and _only_lost_scenes(audited, state, before):
        state.measures = msgspec.structs.replace(before.measures, splits=splits)
    drift = _drift(state, before, last, job, located.lost_index)
    if drift:
        runner.run("drift", drift)
    singles = runner.take()
    state.findings = merge_findings([*audited.findings, *singles])

    # A scene that cannot be read keeps its earlier keys, because its held occurrences keep their sample numbers.
    earlier_keys, catalogue = before.samples if before else {}, job.config.catalogue()
    state.samples = {scene: keys or earlier_keys.get(scene, b"") for scene, keys in sorted(audited.samples.items())}
    newest = None if newest is before else newest
    before, newest = (old and renumbered(old, state, catalogue) for old in (before, newest))
    # Drift is known only while it is measured from the same baseline.
    drift_stands = before and before.drift_stands and not job.baseline
    compared = {id_: check for id_, check in job.config.enabled().items() if drift_stands or not check.is_on("drift")}
    comparison = Comparison(state, before, compared)
    # OUT's own pins and dates win over those of `--baseline`.
    pins = {key: pin for old in (before, newest) if old for key, pin in old.acceptances.pins.items()}
    first_seen = {id_: date for old in (before, last) if old for id_, date in old.first_seen.items()}
    singles += _check_acceptances(state, comparison, pins, job, runner)
    entries = comparison.report(first_seen, partial(_occurrences_of, singles, audited, run))

    inputs = {*inputs_of(dataset), *(["drift"] if drift else []), *(["unused_acceptance"] if job.config.accept else [])}
    not_judged = merge([dataset.tally.get("not_judged", {}), runner.take_not_judged()])
    coverage = coverage_of(selection, job.config, inputs, {found.check for found in state.findings}, not_judged)
    result = documents.AuditResult(job, state, before, entries, coverage, audited.reread)
    point = TrendPoint(
        number=state.number,
        time=time,
        errors=result.standing("error"),
        warnings=result.standing("warning"),
        scenes=len(state.scenes),
        samples=dataset.statistics["all"]["samples"],
        objects=sum(sum(classes.values()) for classes in measures.classes.values()),
    )
    state.trend = [*(last.trend if last else ()), point][-TREND_RUNS:]
    pictures = documents.Pictures(result, located.dataset.scenes, dataset.scenes, last.pictures if last else {})
    state.pictures = pictures.kept
    files = documents.files(result, audited.total, pictures, singles, run.out)
    staged = [stage_bytes(run, path, data) for path, data in files.items()]
    staged += stage_history(state, msgspec.json.encode(documents.audit_json(result, with_examples=False)), run)
    return PendingCommit(
        files=[*staged, *history.files],
        small_files=[*audited.small_files, *stage_occurrences(singles, run)],
        summary=documents.terminal(result),
        verdicts=[Verdict.failure(documents.failure(result, run.url("report.html")))] if result.failing else [],
    )


def _is_same_dataset(old: State, state: State) -> bool:
    """A dataset in another location counts as moved if most of its scenes are unchanged."""
    changed = set(differences(old.binding, state.binding))
    unchanged = len(old.scenes.items() & state.scenes.items())
    return not changed or (changed <= _LOCATIONS and 2 * unchanged > len(old.scenes))


def _check_dataset(
    audited: Audited, located: Located, splits: dict[str, tuple[str, ...]], job: AuditJob, runner: CheckRunner
) -> tuple[DatasetView, set[Gap]]:
    """Runs the checks of the indexes and the dataset, and returns their view and all that could not be read."""
    (indexes, gaps), chosen = check_indexes(located, job.selection, runner), job.selection.splits
    view = audited.view()._replace(
        indexes=indexes,
        splits={scene: found for scene, found in splits.items() if chosen is None or set(found) & set(chosen)},
        newer=newer_datasets(located.dataset.location),
        only=job.selection.only,
        homes={ref.name: ref.roots[0] for ref in located.dataset.scenes if located.dataset.parts and ref.roots},
    )
    runner.run("dataset", view)
    gaps.update(Gap(scene.name, "scene") for scene in view.scenes if not scene.readable)
    return view, gaps.union(*(scene.gaps for scene in view.scenes))


def _measures_of(dataset: DatasetView, audited: Audited, splits: dict[str, tuple[str, ...]]) -> Measures:
    whole, rectangles = dataset.statistics["all"], dataset.tally.get("rectangles", {})
    sizes_2d = {name: (s["n"], [s["w"] / s["n"], s["h"] / s["n"]]) for name, s in sorted(rectangles.items())}
    sizes_3d = {name: (s["count"], s["mean"]) for name, s in whole["box_sizes"].items() if None not in s["mean"]}
    images = {name: sensor["images"] for name, sensor in whole["sensors"].items() if "images" in sensor}
    usual = usual_ontologies(dataset.scenes)
    return Measures(
        classes=whole["classes"],
        box_sizes={"bounding_box_2d": sizes_2d, "bounding_box_3d": sizes_3d},
        pixels={name: (found["mean"], found["stddev"]) for name, found in images.items()},
        training_ids={key: audited.training_ids[f"{key} {digest}"] for key, digest in usual.items()},
        splits=splits,
        objects={
            scene.name: {key: dict(+Counter(counts)) for key, counts in scene.summary.classes.items()}
            for scene in dataset.scenes
            if scene.readable and _HIDING_OBJECTS.isdisjoint(gap.role for gap in scene.gaps)
        },
    )


def _only_lost_scenes(audited: Audited, state: State, before: State) -> bool:
    """Whether unreadable scenes are all that has changed. They have findings of their own, and are not also drift."""
    lost = {scene.name for scene in audited.scenes if not scene.readable}
    others = {*state.scenes, *before.scenes} - lost
    return bool(lost) and all(state.scenes.get(name) == before.scenes.get(name) for name in others)


def _drift(state: State, before: State | None, last: State | None, job: AuditJob, lost_index: bool) -> Drift | None:
    """What the checks for drift are shown, if they can run. It also sets the baseline for the next run in `state`."""
    baseline = state.accepted_measures = last.accepted_measures if last else Measures()
    state.drift_stands = not job.baseline and (lost_index or not job.accept_drift)
    if lost_index:  # Without the dataset JSON, neither its scenes nor their splits are known.
        return None
    state.accepted_measures = state.measures if job.accept_drift else _extended(baseline, state.measures)
    return before and Drift(before.measures if job.baseline else baseline, state.measures, job.selection.splits)


def _extended(accepted: Measures, now: Measures) -> Measures:
    """The baseline never follows the data, or a slow drift would pass. It only gains the figures that it lacks.

    That is a new camera, class, kind of label or scene, and the split that is left to a scene which was in two.
    A scene's counts of objects only rise, so that a loss shows in a scene that was labelled after it had joined.
    """
    splits, objects = dict(accepted.splits), dict(accepted.objects)
    for scene, found in now.splits.items():
        if not splits.get(scene) or set(found) < set(splits[scene]):
            splits[scene] = found
    for scene, by_key in now.objects.items():
        was = objects.get(scene, {})
        objects[scene] = was | {key: n for key, n in by_key.items() if sum(n.values()) > sum(was.get(key, {}).values())}
    training_ids = {key: ids | accepted.training_ids.get(key, {}) for key, ids in now.training_ids.items()}
    return Measures(
        classes=now.classes | {key: counts for key, counts in accepted.classes.items() if any(counts.values())},
        box_sizes={key: sizes | accepted.box_sizes.get(key, {}) for key, sizes in now.box_sizes.items()},
        pixels=now.pixels | accepted.pixels,
        training_ids=accepted.training_ids | training_ids,
        splits=splits,
        objects=objects,
    )


def _check_acceptances(
    state: State, comparison: Comparison, pins: dict[str, bytes], job: AuditJob, runner: CheckRunner
) -> list[Finding]:
    """Pins this run's rules in `state`, unless earlier runs have `pins` for them.

    A rule that matches nothing is itself a finding. Those are added to `state`, and their occurrences are returned.
    """
    found = [*state.findings, *(held.finding for held in comparison.vanished()[0])]
    acceptances = Acceptances.pinned(job.config.accept, pins, merge_findings(found))
    for rule in acceptances.unused(found):
        if rule.check != "unused-acceptance":
            runner.run("unused_acceptance", rule)
    drifts = [id_ for id_, check in job.config.enabled().items() if job.accept_drift and check.is_on("drift")]
    rules = [*acceptances.rules, *(Acceptance(id_, "--accept-drift") for id_ in drifts)]
    state.acceptances, notes = Acceptances(rules, acceptances.pins), runner.take()
    state.findings += merge_findings(notes)
    return notes


def _occurrences_of(
    singles: list[Finding], audited: Audited, run: Run, findings: list[Finding]
) -> Iterator[tuple[str, Occurrence]]:
    """Gives the `singles` that this step found, and then the rows of the table for the scenes of these findings."""
    yield from ((single.id, single.examples[0]) for single in singles)
    scenes = {found.scene or "" for found in findings}
    files = [file for rows in audited.rows if scenes & rows.scenes for file in (*rows.small_files, *rows.shards)]
    yield from read_occurrences(storage.concurrently(lambda file: (run.out, read_output(run, file)), files, run.out))
