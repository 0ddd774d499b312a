"""The last step of `evaluate`: `metrics.json`, the table `suspects`, the lines of the summary, and `report.html`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import msgspec

from .. import storage
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef
from ..drawing.canvas import inline_jpeg
from ..drawing.panels import mark_of, thumbnail
from ..drawing.subject import NoSuchSampleError, Subject
from ..errors import DataError
from ..matching import MOST_IN_AN_IMAGE
from ..merging import grouped, merge
from ..model.labels import BOXES_2D, BOXES_3D
from ..options import as_typed
from ..report import MOST_ROWS, render
from ..storage import urls
from ..work.lease import require_lease
from ..work.manifest import FORMAT_VERSION, pretty_json
from ..work.pending_commit import PendingCommit, count
from ..work.receipts import Done
from ..work.run import Run, digest
from ..work.workspace import stage_rows
from .job import MOST_IN_A_SAMPLE, EvaluatedScene, EvaluateWork, Rules, SceneScore
from .matches import Example, worst_errors
from .metrics import Curves, Json, Metrics
from .suspects import MOST_IN_A_SCENE, MOST_PICTURED, SUSPECTS

_FRAMES = ("frames", "frames_without_predictions", "unlabelled_frames")
_ERRORS = {
    "trans_err": "position {:.3f} m",
    "scale_err": "size {:.3f} (1 - IoU)",
    "orient_err": "heading {:.3f} rad",
    "vel_err": "velocity {:.3f} m/s",
    "attr_err": "attribute {:.3f} (the share that is wrong)",
}


def write_evaluation(done: Sequence[Done[EvaluatedScene]], work: EvaluateWork, run: Run) -> PendingCommit:
    """Stages the job's documents. The results are decoded only here, since their objects would be slow to pass on."""
    refs = {item.name: item.ref for each in done for item in each.unit.inputs}
    rules = done[0].unit.inputs[0].rules
    scores = sorted((score for own in work.results_of(done) for score in own), key=attrgetter("name"))
    by_key = grouped((score.key, score) for score in scores)
    metrics = {key: _section(by_key[key], rules, key) for key in rules.classes if key in by_key}
    if not any(section["counts"]["frames"] for section in metrics.values()):
        return PendingCommit.refusal(DataError("no selected sample has labels to be scored by"))
    lines = {key: list(_describe(key, section, rules)) for key, section in metrics.items()}
    documents = {
        "metrics.json": pretty_json({"format_version": FORMAT_VERSION, **metrics}),
        "report.html": _page(metrics, lines, scores, refs, run),
    }
    pending = PendingCommit.staging(documents, [line for own in lines.values() for line in own], run)
    suspects = [(score.splits, suspect) for score in scores for suspect in score.suspects]
    suspects.sort(key=lambda item: -item[1].evidence)
    for rank, (_, suspect) in enumerate(suspects, 1):
        suspect.rank = rank
    by_splits = grouped(suspects)
    for splits, rows in by_splits.items():
        pending.small_files += stage_rows(SUSPECTS, rows, digest(splits)[:8], splits, run)
    kinds = Counter(row.kind for rows in by_splits.values() for row in rows)
    where = f", in the table suspects: {_listed(kinds)}" if kinds else ""
    pending.summary.append(count(len(suspects), "suspect label") + where)
    if weaker := sum(section["counts"].get("suspects", 0) for section in metrics.values()) - len(suspects):
        pending.summary[-1] += f". Left out {weaker:,} weaker ones, beyond the first {MOST_IN_A_SCENE} of a scene"
    return pending


def _section(scores: list[SceneScore], rules: Rules, key: str) -> Json:
    counts = dict.fromkeys(_FRAMES, 0) | msgspec.to_builtins(merge(score.counts for score in scores), order="sorted")
    curves = Curves.joined([score.curves for score in scores])
    metrics = Metrics(curves, rules.classes[key], key == BOXES_3D, rules.nuscenes)
    return metrics.whole(every_class=rules.official) | {
        "by_scene": {score.name: score.figures for score in scores if score.counts.get("frames")},
        "classes": {
            "paired": [name for name in rules.classes[key] if name not in rules.only_in_labels[key]],
            "only_in_labels": rules.only_in_labels[key],
            "only_in_model": rules.only_in_model[key],
        },
        "counts": counts,
    }


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in sorted(counts.items(), key=lambda item: -item[1]))


def _describe(key: str, section: Json, rules: Rules) -> Iterator[str]:
    counts, classes, by_class = section["counts"], section["classes"], section["by_class"]
    noun = "sample" if key == BOXES_3D else "image"
    figures = [f"{word} {section[name]:.4f}" for name, word in HEADLINES[key].items() if section[name] is not None]
    protocol = ", by the rules of the nuScenes benchmark" if rules.official and key == BOXES_3D else ""
    scored = f"{count(counts['frames'], noun)} and {count(len(by_class), 'class')}"
    if lacking := [name for name in classes["only_in_labels"] if name not in by_class]:
        scored += f", without {len(lacking):,} that the model lacks"
    yield f"{key}: {', '.join(figures) or 'no score'}, over {scored}{protocol}"
    yield "  AP by class: " + (", ".join(f"{name} {of['ap']:.3f}" for name, of in by_class.items()) or "none")
    if section.get("tp_errors"):
        errors = (_ERRORS[name].format(error) for name, error in section["tp_errors"].items())
        yield f"  Mean errors, where a class without matches counts as 1: {', '.join(errors)}"
    if without := counts["frames_without_predictions"]:
        yield f"  {count(without, f'labelled {noun}')} had no predictions, and counted as all missed"
    if unlabelled := counts["unlabelled_frames"]:
        yield f"  Not scored: {count(unlabelled, f'unlabelled {noun}')}"
    if crowded := counts.get("crowded_frames"):
        yield f"  {count(crowded, noun)} had over {MOST_IN_A_SAMPLE} predictions, which the nuScenes devkit refuses"
    labelled = [name for name, of in by_class.items() if of["labels"]]
    for reason, found in {
        "Scored 0, since they have no labels to score": [name for name in by_class if name not in labelled],
        "Scored 0, since the model predicts none": [name for name in labelled if not by_class[name]["predictions"]],
        "Not scored, since they have no labels to score": [name for name in classes["paired"] if name not in by_class],
        "Not scored, since the model lacks them": lacking,
        "Not scored, since the labels lack them (see --class-map)": classes["only_in_model"],
    }.items():
        if found:
            yield f"  {reason}: {', '.join(found)}"
    for side in ("labels", "predictions"):
        if ignored := counts.get(f"ignored_{side}"):
            yield f"  Ignored {side} ({_why_ignored(side, key, rules)}): {_listed(ignored)}"


def _why_ignored(side: str, key: str, rules: Rules) -> str:
    if key == BOXES_3D:
        filters = "out of range, without points or in a bicycle rack, " if rules.nuscenes else ""
    else:
        filters = "crowds, " if side == "labels" else f"on a crowd, past an image's first {MOST_IN_AN_IMAGE}, "
    return f"{filters}{'or ' if filters else ''}of a class that is not scored"


HEADLINES = {BOXES_3D: {"mean_ap": "mAP", "nd_score": "NDS"}, BOXES_2D: {"ap": "AP", "ap50": "AP50", "ap75": "AP75"}}
_THRESHOLDS = {BOXES_3D: "3D boxes, within 2 m", BOXES_2D: "2D boxes, at an IoU of 0.5"}
_SIZES = ("small", "medium", "large")
_MOST_SCENES = 10


class _Table(NamedTuple):
    """`rows` have their figures by column, and the first `most` of them are shown."""

    title: str
    rows: dict[str, Json]
    most: int = MOST_ROWS


def _tables(key: str, section: Json) -> list[_Table]:
    def headlines(figures: Json) -> Json:
        return {word: figures[name] for name, word in HEADLINES[key].items()} | figures.get("tp_errors", {})

    def of_class(name: str, figures: Json) -> Json:
        counts = {"Labels": figures["labels"], "Predictions": figures["predictions"]}
        if key == BOXES_2D:
            return counts | headlines(figures)
        by_distance = {f"AP {float(metres):g} m": ap for metres, ap in section["label_aps"][name].items()}
        return counts | {"AP": figures["ap"]} | by_distance | section["label_tp_errors"][name]

    counts, score = section["counts"], next(iter(HEADLINES[key]))
    sides = {"False positives": "causes_of_false_positives", "Misses": "causes_of_misses"}
    errors = {title: counts.get(group, {}) for title, group in sides.items()}
    causes = sorted({cause for own in errors.values() for cause in own})
    scenes = sorted(section["by_scene"].items(), key=lambda item: (item[1][score] is None, item[1][score]))
    areas = {size: {"AP": section.get(f"ap_{size}"), "AR": section.get(f"ar_{size}")} for size in _SIZES}
    return [
        _Table("Class", {name: of_class(name, figures) for name, figures in section["by_class"].items()}),
        _Table("Distance", {band: headlines(figures) for band, figures in section.get("by_distance", {}).items()}),
        _Table("Size", areas if key == BOXES_2D else {}),
        _Table("Cause of error", {cause: {side: of.get(cause, 0) for side, of in errors.items()} for cause in causes}),
        _Table("Scene, the worst first", {name: headlines(figures) for name, figures in scenes}, _MOST_SCENES),
    ]


def _draw(example: Example, opened: Callable[[str], Scene]) -> str:
    """A JPEG in base64, or nothing where there is no image to draw on."""
    with suppress(DataError, NoSuchSampleError, KeyError):  # The scene has changed since it was scored.
        scene, sensor = opened(example.scene), example.marks[0].sensor
        selection = replace(scene.ref.selection, annotations=(example.key,), autolabels=())
        if example.key == BOXES_2D:
            selection = replace(selection, sensors=(sensor,))
        subject = Subject(scene, example.sample, selection)
        frames = {frame.datum.sensor: frame for frame in subject.frames}
        marks = [mark_of(subject, frames[mark.sensor], mark.box) for mark in example.marks]
        if image := thumbnail(subject, frames[sensor], marks, labelled=True):
            return inline_jpeg(image)
    return ""


def _page(metrics: Json, lines: Json, scores: list[SceneScore], refs: dict[str, SceneRef], run: Run) -> bytes:
    """The `metrics` and the summary's `lines` are by annotation key, and the `refs` by scene."""
    errors = worst_errors(each for score in scores for each in score.errors)
    suspects = [each for score in scores for each in score.first_suspects]
    suspects = sorted(suspects, key=lambda each: -each.weight)[:MOST_PICTURED]
    suspects = [each._replace(title=f"{rank}. {each.title}") for rank, each in enumerate(suspects, 1)]
    draw = partial(_draw, opened=cache(lambda name: Scene(refs[name])))
    jpegs = storage.concurrently(draw, errors + suspects, next(iter(refs.values())).folder)
    pictures = list(zip(errors + suspects, jpegs, strict=True))
    counts, found = [section["counts"] for section in metrics.values()], sum(len(score.suspects) for score in scores)
    totals = [
        (word, f"{section[name]:.3f}")
        for key, section in metrics.items()
        for name, word in islice(HEADLINES[key].items(), 4 - len(metrics))
        if section[name] is not None
    ]
    totals += [
        (word, sum(own.get(side, {}).get(outcome, 0) for own in counts))
        for word, side, outcome in [("False positives", "predictions", "false_positive"), ("Misses", "labels", "miss")]
    ]
    kinds = [
        {"lines": lines[key], "tables": _tables(key, of), "threshold": _THRESHOLDS[key], "by_class": of["by_class"]}
        for key, of in metrics.items()
    ]
    configuration = require_lease(run).binding
    return render(
        "evaluation.html",
        model=configuration.get("--model") or urls.name(str(configuration["--results"])),
        source=configuration["source"],
        options=as_typed(configuration),
        totals=[*totals, ("Suspect labels", found)],
        kinds=kinds,
        errors=pictures[: len(errors)],
        suspects=pictures[len(errors) :],
        found=found,
    )
