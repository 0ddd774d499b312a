"""Finds the labels that are probably wrong, from the confident predictions that disagree with them.

Each frame gives observations, one for each such prediction. Those of a scene are then grouped by object: by the
label's instance id, or for an object that has no label by following it from sample to sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from ..columns import FLOAT64, INT32, INT64, SAMPLE, SCENE, SENSOR, TEXT, Row, Table, column
from ..matching.boxes import BoxSet
from ..matching.matcher import Pairs, follow, near_pairs, overlapping_pairs
from ..matching.outcomes import Matching
from ..model.boxes import Boxes
from ..model.objects import NO_INSTANCE
from ..work.pending_commit import count
from .matches import BOX_COLUMNS, Example, Mark, box_values

Kind = Literal["missing", "wrong_class", "misplaced"]

_OF_LABELS: tuple[Kind, ...] = ("wrong_class", "misplaced")

MOST_IN_A_SCENE = 200
MOST_PICTURED = 12
_MOST_IN_A_FRAME = 100
_CONFIDENT = 0.3
_IN_PLACE_METRES, _IN_PLACE_SHARE = 1.0, 0.25  # A 3D label may be off by the greater: the share is of its length.
_IN_PLACE_IOU, _MISPLACED_IOU = 0.5, 0.25  # With less overlap, the label is a neighbour's.
_COVERED = 0.7  # A 2D prediction of which a label covers this share is of that object's visible part.

# An object may be half of its length from where it is expected in the next sample, and in 3D at least 1.5 m.
_REACH_SHARE, _REACH_METRES = 0.5, 1.5


class Suspect(Row, kw_only=True, array_like=True):
    """A label that is probably wrong: one row for each object or track, at a sample where the model is sure of it."""

    rank: Annotated[int, column(INT32, "From 1, by falling `evidence`.")] = 0
    kind: Annotated[Kind, column(TEXT, "`missing`, `wrong_class` or `misplaced`.")]
    scene: Annotated[str, SCENE] = ""
    sample: Annotated[int, SAMPLE]
    sensor: Annotated[str, SENSOR]
    annotation: Annotated[str, column(TEXT, "`bounding_box_2d` or `bounding_box_3d`.")] = ""
    class_name: Annotated[str, column(TEXT, "The label's class, or the prediction's if the label is missing.")]
    predicted_class: Annotated[str, column(TEXT, "What the model takes the object for.")]
    instance_id: Annotated[int | None, column(INT64, "The label's. Null if it is missing.")]
    score: Annotated[float, column(FLOAT64, "The prediction's.")]
    evidence: Annotated[
        float,
        column(FLOAT64, "The sum of the scores along the track, times the share of predictions there that disagree."),
    ] = 0.0
    samples: Annotated[int, column(INT32, "In how many samples the model disagrees.")] = 1
    first_sample: Annotated[int, column(INT32, "The first of those.")] = 0
    last_sample: Annotated[int, column(INT32, "The last of those.")] = 0
    box: Annotated[tuple[float | None, ...], BOX_COLUMNS]


SUSPECTS = Table.of("suspects", Suspect)


class Observation(msgspec.Struct, array_like=True, gc=False):
    """One frame's suspect. `view` is its camera, or empty for a 3D box. `x`, `y` and `reach` are for following it.

    `prediction` is the box that disagrees with the label, if there is a label.
    """

    suspect: Suspect
    view: str
    x: float
    y: float
    reach: float
    prediction: Mark | None


class Evidence(msgspec.Struct):
    """The samples and observations of some frames, and how often the model agrees with each `view/instance id`."""

    samples: list[int] = []
    observations: list[Observation] = []
    agreements: dict[str, int] = {}


def gather_evidence(matching: Matching, samples: np.ndarray, names: Sequence[str]) -> Evidence:
    """`samples` has the sample of each frame. A label that is not scored still shows that its object is known."""
    predictions, labels = matching.predictions, matching.labels
    is_confident = ~predictions.ignored & (predictions.scores >= _CONFIDENT)
    near = matching.near.take(is_confident[matching.near.left])
    is_same = predictions.classes[near.left] == labels.classes[near.right]
    is_in_place = _is_in_place(matching, near)
    is_off = is_same if labels.is_3d else is_same & ((near.cost <= -_MISPLACED_IOU) | _is_covered(matching, near))
    # 0 is an agreement, 1 and 2 are `_OF_LABELS`, and 3 is a pair of two objects. The likelier reading chooses first.
    kinds = np.select([is_in_place & is_same, is_in_place, is_off], [0, 1, 2], 3)
    pairs = near._replace(cost=kinds).sorted_by(kinds, near.cost)
    pairs = pairs.take((pairs.cost < 3) & ~labels.crowds[pairs.right]).assign()
    if not labels.is_3d:  # Labels often include an object's hidden parts, which a detector's boxes leave out.
        pairs.cost[(pairs.cost == 2) & _is_covered(matching, pairs)] = 0

    is_unexplained = is_confident.copy()
    is_unexplained[pairs.left] = is_unexplained[near.left[_is_within(matching, near, is_same)]] = False
    missing = np.flatnonzero(is_unexplained)
    missing = missing[predictions.take(missing).ranks(predictions.frames[missing]) < _MOST_IN_A_FRAME]
    missing = np.delete(missing, _second_guesses(predictions.take(missing)))

    views = [""] * len(labels) if labels.is_3d else labels.sensors
    agreed = Counter(f"{views[at]}/{labels.instance_ids[at]}" for at in pairs.right[pairs.cost == 0].tolist())
    found = Evidence(samples.tolist(), list(_observe("missing", matching, missing, None, samples, names)), dict(agreed))
    for number, kind in enumerate(_OF_LABELS, 1):
        left, right, _ = pairs.take((pairs.cost == number) & ~labels.ignored[pairs.right])
        found.observations += _observe(kind, matching, left, right, samples, names)
    return found


def _second_guesses(boxes: BoxSet) -> np.ndarray:
    """The positions of those that lie on a more confident box of another class: the same object, named again."""
    sides = boxes.geometry, boxes.frames, boxes.geometry, boxes.frames
    left, right, _ = near_pairs(*sides, _IN_PLACE_METRES) if boxes.is_3d else overlapping_pairs(*sides, _IN_PLACE_IOU)
    return left[(boxes.classes[left] != boxes.classes[right]) & (boxes.scores[left] < boxes.scores[right])]


def _is_in_place(matching: Matching, near: Pairs) -> np.ndarray:
    if not matching.labels.is_3d:
        return near.cost <= -_IN_PLACE_IOU
    return near.cost <= np.maximum(_IN_PLACE_METRES, _IN_PLACE_SHARE * matching.labels.geometry[near.right, 7])


def _is_within(matching: Matching, near: Pairs, is_same_class: np.ndarray) -> np.ndarray:
    """Whether a prediction is a second box on a labelled object. In 3D its centre is then inside, seen from above."""
    guess, truth = matching.predictions.geometry[near.left], matching.labels.geometry[near.right]
    if matching.labels.is_3d:
        rotations = Boxes(matching.labels.geometry).poses.rotation[:2, :2, near.right]
        offsets = np.einsum("ijn,ni->nj", rotations, guess[:, :2] - truth[:, :2])
        return (np.abs(offsets) <= truth[:, 7:9] / 2).all(axis=1)
    return (near.cost <= -_IN_PLACE_IOU) | _is_covered(matching, near) & is_same_class


def _is_covered(matching: Matching, pairs: Pairs) -> np.ndarray:
    """Whether a 2D prediction lies mostly inside its label."""
    guess, truth = matching.predictions.geometry[pairs.left], matching.labels.geometry[pairs.right]
    ends = np.minimum(guess[:, :2] + guess[:, 2:], truth[:, :2] + truth[:, 2:])
    return (ends - np.maximum(guess[:, :2], truth[:, :2])).prod(axis=1) >= _COVERED * guess[:, 2:].prod(axis=1)


def _observe(
    kind: Kind,
    matching: Matching,
    left: np.ndarray,
    right: np.ndarray | None,
    samples: np.ndarray,
    names: Sequence[str],
) -> Iterator[Observation]:
    """`left` are predictions, and `right` the labels that they disagree with, if there are any."""
    guesses = matching.predictions.take(left)
    boxes = guesses if right is None else matching.labels.take(right)
    centres, reaches = boxes.geometry[:, :2], np.maximum(_REACH_SHARE * boxes.geometry[:, -3], _REACH_METRES)
    if not boxes.is_3d:
        centres, reaches = centres + boxes.geometry[:, 2:] / 2, _REACH_SHARE * boxes.geometry[:, 2:].max(axis=1)
    classes = np.array(names, object)[boxes.classes], np.array(names, object)[guesses.classes]
    columns = samples[boxes.frames], boxes.sensors, *classes, boxes.instance_ids, guesses.scores
    values = [each.tolist() for each in (*columns, box_values(boxes), centres, reaches)]
    for at, row in enumerate(zip(*values, strict=True)):
        sample, sensor, class_name, predicted, instance_id, score, box, (x, y), reach = row
        suspect = Suspect(
            kind=kind,
            sample=sample,
            sensor=sensor,
            class_name=class_name,
            predicted_class=predicted,
            instance_id=None if right is None else instance_id,
            score=score,
            box=box,
        )
        yield Observation(
            suspect, "" if boxes.is_3d else sensor, x, y, reach, None if right is None else Mark.of(guesses, at)
        )


class Ranked(NamedTuple):
    """A scene's strongest `suspects`, of the `found` that it has, and the `first` few to draw."""

    suspects: list[Suspect]
    first: list[Example]
    found: int


def rank_suspects(parts: Sequence[Evidence], scene: str, key: str) -> Ranked:
    """From all the evidence of one scene and annotation key."""
    steps = {sample: step for step, sample in enumerate(sorted({sample for part in parts for sample in part.samples}))}
    agreements: Counter[str] = Counter()
    for part in parts:
        agreements.update(part.agreements)
    by_label: defaultdict[tuple[str, Kind], list[Observation]] = defaultdict(list)
    by_view: defaultdict[str, list[Observation]] = defaultdict(list)
    every = (each for part in parts for each in part.observations)
    for each in sorted(every, key=lambda each: (each.suspect.sample, each.suspect.kind)):
        if each.suspect.instance_id in (None, NO_INSTANCE):
            by_view[each.view].append(each)
        else:
            by_label[f"{each.view}/{each.suspect.instance_id}", each.suspect.kind].append(each)
    tracks = [(seen, len(seen) / (len(seen) + agreements[label])) for (label, _), seen in by_label.items()]
    tracks += [(track, 1.0) for observations in by_view.values() for track in _followed(observations, steps)]
    weighed = [(share * math.fsum(each.suspect.score for each in track), track) for track, share in tracks]
    weighed.sort(key=lambda item: -item[0])
    ranked = Ranked([], [], len(weighed))
    for evidence, track in weighed[:MOST_IN_A_SCENE]:
        surest = max(_typical(track), key=lambda each: each.suspect.score)
        suspect = msgspec.structs.replace(
            surest.suspect,
            scene=scene,
            annotation=key,
            evidence=evidence,
            samples=len(track),
            first_sample=track[0].suspect.sample,
            last_sample=track[-1].suspect.sample,
            box=tuple(None if value is None or math.isnan(value) else value for value in surest.suspect.box),
        )
        ranked.suspects.append(suspect)
        if len(ranked.first) < MOST_PICTURED:
            ranked.first.append(_example(suspect, surest.prediction))
    return ranked


_TITLES = {"missing": "Unlabelled {0}", "wrong_class": "{0} may be {1}", "misplaced": "Misplaced {0}"}


def _example(suspect: Suspect, prediction: Mark | None) -> Example:
    own = Mark(suspect.sensor, [value for value in suspect.box if value is not None])
    return Example(
        key=suspect.annotation,
        kind=suspect.kind,
        title=_TITLES[suspect.kind].format(suspect.class_name, suspect.predicted_class),
        detail=f"Score {suspect.score:.2f}. The model disagrees in {count(suspect.samples, 'sample')}.",
        weight=suspect.evidence,
        scene=suspect.scene,
        sample=suspect.sample,
        marks=[own, prediction] if prediction else [own],
    )


def _followed(observations: list[Observation], steps: dict[int, int]) -> list[list[Observation]]:
    """Links the observations of one view, which are in order. A track keeps its kind and its class."""
    groups: dict[tuple[str, str], int] = {}
    found = follow(
        points=np.array([[each.x for each in observations], [each.y for each in observations]]).T,
        steps=np.array([steps[each.suspect.sample] for each in observations]),
        reaches=np.array([each.reach for each in observations]),
        groups=np.array([groups.setdefault((o.suspect.kind, o.suspect.class_name), len(groups)) for o in observations]),
    )
    tracks: defaultdict[int, list[Observation]] = defaultdict(list)
    for track, each in zip(found.tolist(), observations, strict=True):
        tracks[track].append(each)
    return list(tracks.values())


def _typical(track: list[Observation]) -> list[Observation]:
    """The half of the observations that lie best between their neighbours. A stray one may have joined the track."""

    def offset(before: Observation, each: Observation, after: Observation) -> float:
        share = (each.suspect.sample - before.suspect.sample) / (after.suspect.sample - before.suspect.sample)
        between = before.x + share * (after.x - before.x), before.y + share * (after.y - before.y)
        return round(math.dist(between, (each.x, each.y)), 3)

    if track[0].suspect.kind != "missing" or len(track) < 3:
        return track
    middle = median(offsets := list(map(offset, track, track[1:], track[2:])))
    return [each for each, own in zip(track[1:-1], offsets, strict=True) if own <= middle]
