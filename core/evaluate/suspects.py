"""Finds the labels that are probably wrong, from the confident predictions that disagree with them.

Each frame gives observations, one for each such prediction. Those of a scene are then grouped by object: by the
label's instance id, or for an object that has no label by following it from sample to sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from statistics import median
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np

from ..columns import FLOAT64, INT32, INT64, SAMPLE, SCENE, SENSOR, TEXT, Row, Table, column
from ..matching.matcher import Pairs, near_pairs
from ..matching.outcomes import Matching
from ..model.boxes import Boxes
from ..model.objects import NO_INSTANCE
from ..work.pending_commit import count
from .matches import BOX_COLUMNS, Example, Mark, box_values

Kind = Literal["missing", "wrong_class", "misplaced"]

MOST_IN_A_SCENE = 200
MOST_PICTURED = 12
_MOST_IN_A_FRAME = 100
_CONFIDENT = 0.3
_IN_PLACE_METRES, _IN_PLACE_SHARE = 1.0, 0.25  # A 3D label may be off by the greater: the share is of its length.
_IN_PLACE_IOU = 0.5
_COVERED = 0.7  # A 2D prediction of which a label covers this share is of a part of that object.

# An object may be half of its length from where it is expected in the next sample, and in 3D at least 1.5 m. It may be
# four times as far while its speed is not known.
_REACH_SHARE, _REACH_METRES, _FIRST_REACHES = 0.5, 1.5, 4
_LONGEST_GAP = 20  # Samples, for an object that moves. No track outlives a gap of twice its own length.
_RECENT, _SETTLED = 3, 10  # A speed over the last few observations follows turns, and one over more evens out noise.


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
    kinds = np.select([is_in_place & is_same, is_in_place, is_same], [0, 1, 2], 3)  # The likelier comes first.
    pairs = near._replace(cost=kinds).sorted_by(kinds, near.cost)
    pairs = pairs.take((pairs.cost < 3) & ~labels.crowds[pairs.right]).assign()

    is_unexplained = is_confident.copy()
    is_unexplained[pairs.left] = is_unexplained[near.left[_is_within(matching, near, is_same)]] = False
    missing = np.flatnonzero(is_unexplained)
    missing = missing[predictions.take(missing).ranks(predictions.frames[missing]) < _MOST_IN_A_FRAME]

    views = [""] * len(labels) if labels.is_3d else labels.sensors
    agreed = Counter(f"{views[at]}/{labels.instance_ids[at]}" for at in pairs.right[pairs.cost == 0].tolist())
    found = Evidence(samples.tolist(), list(_observe("missing", matching, missing, None, samples, names)), dict(agreed))
    for number, kind in enumerate(_OF_LABELS, 1):
        left, right, _ = pairs.take((pairs.cost == number) & ~labels.ignored[pairs.right])
        found.observations += _observe(kind, matching, left, right, samples, names)
    return found


_OF_LABELS: tuple[Kind, ...] = ("wrong_class", "misplaced")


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
    sides = np.minimum(guess[:, :2] + guess[:, 2:], truth[:, :2] + truth[:, 2:]) - np.maximum(
        guess[:, :2], truth[:, :2]
    )
    is_covered = sides.prod(axis=1) >= _COVERED * guess[:, 2:].prod(axis=1)
    return (near.cost <= -_IN_PLACE_IOU) | is_covered & is_same_class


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
    agreements = sum((Counter(part.agreements) for part in parts), Counter[str]())
    by_label: defaultdict[tuple[str, Kind], list[Observation]] = defaultdict(list)
    by_view: defaultdict[str, list[Observation]] = defaultdict(list)
    every = (each for part in parts for each in part.observations)
    for each in sorted(every, key=lambda each: (each.suspect.sample, each.suspect.kind)):
        if each.suspect.instance_id in (None, NO_INSTANCE):
            by_view[each.view].append(each)
        else:
            by_label[f"{each.view}/{each.suspect.instance_id}", each.suspect.kind].append(each)
    tracks = [(_Track(seen, []), len(seen) / (len(seen) + agreements[label])) for (label, _), seen in by_label.items()]
    tracks += [(track, 1.0) for observations in by_view.values() for track in _follow(observations, steps)]
    weighed = [(share * math.fsum(each.suspect.score for each in track.seen), track) for track, share in tracks]
    weighed.sort(key=lambda item: -item[0])
    ranked = Ranked([], [], len(weighed))
    for evidence, track in weighed[:MOST_IN_A_SCENE]:
        surest = max(track.typical(), key=lambda each: each.suspect.score)
        suspect = msgspec.structs.replace(
            surest.suspect,
            scene=scene,
            annotation=key,
            evidence=evidence,
            samples=len(track.seen),
            first_sample=track.seen[0].suspect.sample,
            last_sample=track.seen[-1].suspect.sample,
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


@dataclass(slots=True)
class _Track:
    """`steps` numbers the samples that it was `seen` in, among those that are scored. A label's track needs none."""

    seen: list[Observation]
    steps: list[int]

    def expected(self, step: int) -> list[tuple[float, float, float]]:
        """Where it may be now, and how far from there: on its way at either speed, or standing. Nowhere, once lost."""
        last, recent, gap = self.seen[-1], self.seen[-_SETTLED:], step - self.steps[-1]
        if gap > 2 * len(self.seen):
            return []
        if len(recent) == 1:
            return [(last.x, last.y, last.reach * _FIRST_REACHES)]
        places, middle = [], (median(each.x for each in recent), median(each.y for each in recent))
        if gap <= _LONGEST_GAP or math.dist(middle, (self.seen[0].x, self.seen[0].y)) <= last.reach:
            places.append((*middle, last.reach))
        for back in {min(len(recent), _RECENT), len(recent)} if gap <= _LONGEST_GAP else ():
            first, ahead = self.seen[-back], gap / (self.steps[-1] - self.steps[-back])
            reach = last.reach * min(1 + ahead / 4, 2)
            places.append((last.x + ahead * (last.x - first.x), last.y + ahead * (last.y - first.y), reach))
        return places

    def typical(self) -> list[Observation]:
        """The half of its observations that lie best between their neighbours. A stray one may have joined the rest."""
        if len(self.steps) < _RECENT:
            return self.seen
        points, steps = np.array([(each.x, each.y) for each in self.seen]), np.array(self.steps)[:, None]
        between = points[:-2] + (points[2:] - points[:-2]) * (steps[1:-1] - steps[:-2]) / (steps[2:] - steps[:-2])
        offsets = np.linalg.norm(points[1:-1] - between, axis=1).round(3)
        return list(compress(self.seen[1:-1], offsets <= np.median(offsets)))


def _follow(observations: list[Observation], steps: dict[int, int]) -> list[_Track]:
    """Links the observations of one view, which are in order. A track keeps its kind and its class."""
    tracks: list[_Track] = []
    live: list[_Track] = []
    groups: dict[tuple[str, str], int] = {}

    def group_of(each: Observation) -> int:
        return groups.setdefault((each.suspect.kind, each.suspect.class_name), len(groups))

    for step, found in groupby(observations, lambda each: steps[each.suspect.sample]):
        here = list(found)
        expected = [(track, places) for track in live if (places := track.expected(step))]
        live = [track for track, _ in expected]
        places = np.array([(*place, n) for n, (_, own) in enumerate(expected) for place in own]).reshape(-1, 4)
        new = np.array([(each.x, each.y, group_of(each)) for each in here])
        known = np.array([(group_of(track.seen[0]), min(len(track.seen), _SETTLED)) for track in live]).reshape(-1, 2)
        pairs = near_pairs(new, np.zeros(len(new)), places, np.zeros(len(places)), places[:, 2].max(initial=0))
        is_near, pairs = pairs.cost <= places[pairs.right, 2], pairs._replace(right=places[pairs.right, 3].astype(int))
        pairs = pairs.take(is_near & (new[pairs.left, 2] == known[pairs.right, 0]))
        linked = pairs.sorted_by(-known[pairs.right, 1], pairs.cost).assign()  # The longer track chooses first.
        for each, partner in zip(here, linked.partners(len(here)).tolist(), strict=True):
            if partner < 0:
                tracks.append(track := _Track([each], [step]))
                live.append(track)
            else:
                live[partner].seen.append(each)
                live[partner].steps.append(step)
    return tracks
