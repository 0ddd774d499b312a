"""The last step of `evaluate`: `metrics.json`, `report.html`, the table `suspects`, and the lines of the summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import attrgetter

import msgspec

from ..errors import DataError
from ..matching.outcomes import MOST_IN_AN_IMAGE
from ..model.labels import BOXES_3D
from ..stats.tally import grouped, merge
from ..work.lease import require_lease
from ..work.manifest import FORMAT_VERSION, pretty_json
from ..work.pending_commit import PendingCommit, Verdict, count
from ..work.receipts import Done
from ..work.run import Run
from ..work.staging import stage_bytes
from ..work.units import digest
from ..work.workspace import stage_rows
from .frames import MOST_IN_A_SAMPLE
from .inputs import EvaluatedScene, Rules
from .job import EvaluateWork, SceneScore
from .metrics import Curves, Json, Metrics
from .page import HEADLINES, evaluation_page
from .suspects import MOST_IN_A_SCENE, SUSPECTS, Suspect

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
    scores = sorted((score for each in done for own in each.results(work) for score in own), key=attrgetter("name"))
    by_key = grouped((score.key, score) for score in scores)
    metrics = {key: _section(by_key[key], rules, key) for key in rules.classes if key in by_key}
    if not any(section["counts"]["frames"] for section in metrics.values()):
        return PendingCommit(verdicts=[Verdict.refusal(DataError("no selected sample has labels to be scored by"))])
    suspects = _ranked(scores)
    lines = {key: list(_describe(key, section, rules)) for key, section in metrics.items()}
    documents = {
        "metrics.json": pretty_json({"format_version": FORMAT_VERSION, **metrics}),
        "report.html": evaluation_page(metrics, lines, scores, refs, require_lease(run).binding),
    }
    pending = PendingCommit(
        files=[stage_bytes(run, path, data) for path, data in documents.items()],
        summary=[line for own in lines.values() for line in own],
    )
    for splits, rows in suspects.items():
        pending.small_files += stage_rows(SUSPECTS, rows, digest(splits)[:8], splits, run)
    kinds = Counter(row.kind for rows in suspects.values() for row in rows)
    pending.summary.append(
        f"{count(kinds.total(), 'suspect label')}{', in the table suspects: ' if kinds else ''}{_listed(kinds)}"
    )
    if weaker := sum(section["counts"].get("suspects", 0) for section in metrics.values()) - kinds.total():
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


def _ranked(scores: list[SceneScore]) -> dict[tuple[str, ...], list[Suspect]]:
    """The suspects of all scenes, with their ranks, by the splits that they are in."""
    listed = [(suspect, score.splits) for score in scores for suspect in score.suspects]
    ranked = enumerate(sorted(listed, key=lambda item: -item[0].evidence), 1)
    return grouped((splits, msgspec.structs.replace(suspect, rank=rank)) for rank, (suspect, splits) in ranked)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in sorted(counts.items(), key=lambda item: -item[1]))


def _describe(key: str, section: Json, rules: Rules) -> Iterator[str]:
    counts, by_class, noun = section["counts"], section["by_class"], "sample" if key == BOXES_3D else "image"
    figures = ", ".join(
        f"{word} {section[name]:.4f}" for name, word in HEADLINES[key].items() if section[name] is not None
    )
    protocol = ", by the rules of the nuScenes benchmark" if rules.official and key == BOXES_3D else ""
    yield f"{key}: {figures or 'no score'}, over {count(counts['frames'], noun)}{protocol}"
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
    classes = section["classes"]
    for reason, found in [
        ("Scored 0, since they have no labels to score", [name for name, of in by_class.items() if not of["labels"]]),
        (
            "Scored 0, since the model predicts none",
            [n for n, of in by_class.items() if of["labels"] and not of["predictions"]],
        ),
        (
            "Not scored, since they have no labels to score",
            [name for name in classes["paired"] if name not in by_class],
        ),
        (
            "Not scored, since the model lacks them",
            [name for name in classes["only_in_labels"] if name not in by_class],
        ),
        ("Not scored, since the labels lack them (see --class-map)", classes["only_in_model"]),
    ]:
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
