"""Finds the labels that are probably wrong, from the confident predictions that disagree with them.

Each frame gives observations, one for each such prediction. Those of a scene are then grouped by object: by the
label's instance id, or for an object that has no label by following it from sample to sample.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from statistics import median
from typing import Annotated, Literal

import msgspec
import numpy as np

from ..columns import FLOAT64, INT32, INT64, SAMPLE, SCENE, SENSOR, TEXT, Row, Table, column
from ..matching import BoxSet, Pairs, near_pairs, overlapping_pairs
from ..merging import Mergeable, grouped
from ..model.objects import NO_INSTANCE, Boxes
from ..work.pending_commit import count
from .matches import BOX_COLUMNS, Example, Judged, Mark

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
_RECENT, _SETTLED = 3, 10  # A speed over a track's last few points follows turns, and one over more evens out noise.
_FIRST_REACHES = 4  # While its speed is not known, an object may be this many times as far away.
_LONGEST_GAP = 20  # Steps, for an object that moves. No track outlives a gap of twice its own length.


class Suspect(Row, kw_only=True, array_like=True):
    """A label that is probably wrong: one row for each object or track, at a sample where the model is sure of it."""

    rank: Annotated[int, column(INT32, "From 1, by falling `evidence`.")] = 0
    kind: Annotated[Kind, column(TEXT, "`missing`, `wrong_class` or `misplaced`.")]
    scene: Annotated[str, SCENE]
    sample: Annotated[int, SAMPLE]
    sensor: Annotated[str, SENSOR]
    annotation: Annotated[str, column(TEXT, "`bounding_box_2d` or `bounding_box_3d`.")]
    class_name: Annotated[str, column(TEXT, "The label's class, or the prediction's if the label is missing.")]
    predicted_class: Annotated[str, column(TEXT, "What the model takes the object for.")]
    instance_id: Annotated[int | None, column(INT64, "The label's. Null if it is missing.")]
    score: Annotated[float, column(FLOAT64, "The prediction's.")]
    evidence: Annotated[
        float,
        column(FLOAT64, "The sum of the scores along the track, times the share of predictions there that disagree."),
    ]
    samples: Annotated[int, column(INT32, "In how many samples the model disagrees.")]
    first_sample: Annotated[int, column(INT32, "The first of those.")]
    last_sample: Annotated[int, column(INT32, "The last of those.")]
    box: Annotated[tuple[float | None, ...], BOX_COLUMNS]


SUSPECTS = Table.of("suspects", Suspect)


class Observation(msgspec.Struct, array_like=True, gc=False):
    """One frame's suspect. `view` is its camera, or empty for a 3D box. `x`, `y` and `reach` are for following it.

    `mark` is the label, or the prediction if the label is missing. `prediction` is the box that disagrees with a label.
    """

    kind: Kind
    sample: int
    view: str
    class_name: str
    predicted_class: str
    score: float
    x: float
    y: float
    reach: float
    mark: Mark
    instance_id: int | None = None
    prediction: Mark | None = None


class Evidence(Mergeable):
    """The samples and observations of some frames, and how often the model agrees with each `view/instance id`."""

    samples: list[int] = []
    observations: list[Observation] = []
    agreements: dict[str, int] = {}

    tallies = ("agreements",)


def gather_evidence(judged: Judged) -> Evidence:
    """A label that is not scored still shows that its object is known."""
    predictions, labels, near = judged.matching.predictions, judged.matching.labels, judged.matching.near
    is_confident = ~predictions.ignored & (predictions.scores >= _CONFIDENT)
    near = near.take(is_confident[near.left])
    guess, truth = predictions.geometry[near.left], labels.geometry[near.right]
    is_same = predictions.classes[near.left] == labels.classes[near.right]
    if labels.is_3d:
        is_in_place = near.cost <= np.maximum(_IN_PLACE_METRES, _IN_PLACE_SHARE * truth[:, 7])
        is_off, is_visible_part = is_same, False
        rotations = Boxes(labels.geometry).poses.rotation[:2, :2, near.right]
        offsets = np.einsum("ijn,ni->nj", rotations, guess[:, :2] - truth[:, :2])
        is_on_object = (np.abs(offsets) <= truth[:, 7:9] / 2).all(axis=1)  # Its centre is inside, seen from above.
    else:  # Labels often include an object's hidden parts, which a detector's boxes leave out.
        ends = np.minimum(guess[:, :2] + guess[:, 2:], truth[:, :2] + truth[:, 2:])
        common = (ends - np.maximum(guess[:, :2], truth[:, :2])).prod(axis=1)
        is_visible_part = is_same & (common >= _COVERED * guess[:, 2:].prod(axis=1))
        is_in_place = near.cost <= -_IN_PLACE_IOU
        is_off, is_on_object = is_visible_part | is_same & (near.cost <= -_MISPLACED_IOU), is_in_place | is_visible_part

    # 0 is an agreement, 1 and 2 are `_OF_LABELS`, and 3 is a pair of two objects. The likelier reading chooses first.
    kinds = np.select([is_in_place & is_same, is_in_place, is_off], [0, 1, 2], 3)
    is_one = (kinds < 3) & ~labels.crowds[near.right]
    pairs = near._replace(cost=np.where(is_visible_part, 0, kinds)).take(is_one)
    pairs = pairs.sorted_by(kinds[is_one], near.cost[is_one], pairs.left).assign()

    is_unexplained = is_confident.copy()  # A second box on a labelled object is no sign of a missing label.
    is_unexplained[pairs.left] = is_unexplained[near.left[is_on_object]] = False
    missing = np.flatnonzero(is_unexplained)
    missing = missing[predictions.take(missing).ranks(predictions.frames[missing]) < _MOST_IN_A_FRAME]
    missing = np.delete(missing, _second_guesses(predictions.take(missing)))

    views = [""] * len(labels) if labels.is_3d else labels.sensors
    agreed = Counter(f"{views[at]}/{labels.instance_ids[at]}" for at in pairs.right[pairs.cost == 0].tolist())
    observations = list(_observe("missing", judged, missing))
    for number, kind in enumerate(_OF_LABELS, 1):
        left, right, _ = pairs.take((pairs.cost == number) & ~labels.ignored[pairs.right])
        observations += _observe(kind, judged, left, right)
    return Evidence(judged.samples.tolist(), observations, dict(agreed))


def _second_guesses(boxes: BoxSet) -> np.ndarray:
    """The positions of those that lie on a more confident box of another class: the same object, named again."""
    sides = boxes.geometry, boxes.frames, boxes.geometry, boxes.frames
    left, right, _ = near_pairs(*sides, _IN_PLACE_METRES) if boxes.is_3d else overlapping_pairs(*sides, _IN_PLACE_IOU)
    return left[(boxes.classes[left] != boxes.classes[right]) & (boxes.scores[left] < boxes.scores[right])]


def _observe(kind: Kind, judged: Judged, left: np.ndarray, right: np.ndarray | None = None) -> Iterator[Observation]:
    """`left` are predictions, and `right` the labels that they disagree with, if there are any."""
    guesses, names = judged.matching.predictions, np.array(judged.names, object)
    boxes, own = (guesses, left) if right is None else (judged.matching.labels, right)
    geometry = boxes.geometry[own]
    if boxes.is_3d:
        views, centres = np.full(len(own), ""), geometry[:, :2]
        reaches = np.maximum(_REACH_SHARE * geometry[:, 7], _REACH_METRES)
    else:
        views, centres = boxes.sensors[own], geometry[:, :2] + geometry[:, 2:] / 2
        reaches = _REACH_SHARE * geometry[:, 2:].max(axis=1)
    classes = names[boxes.classes[own]], names[guesses.classes[left]]
    columns = judged.samples[boxes.frames[own]], views, *classes, guesses.scores[left], *centres.T, reaches
    of_labels = [] if right is None else [boxes.instance_ids[own].tolist(), Mark.of(guesses, left)]
    return map(Observation, [kind] * len(own), *(each.tolist() for each in columns), Mark.of(boxes, own), *of_labels)


Track = tuple[float, list[Observation]]
"""The observations of one object, after their weight as evidence."""


def find_tracks(scenes: Sequence[Evidence]) -> list[list[Track]]:
    """For each scene's evidence under one annotation key, its tracks. The strongest comes first."""
    tracks: list[list[Track]] = [[] for _ in scenes]
    by_view: defaultdict[tuple[int, str], list[Observation]] = defaultdict(list)
    for scene, evidence in enumerate(scenes):
        by_label: defaultdict[tuple[str, Kind], list[Observation]] = defaultdict(list)
        for each in sorted(evidence.observations, key=attrgetter("sample", "kind")):
            if each.instance_id in (None, NO_INSTANCE):
                by_view[scene, each.view].append(each)
            else:
                by_label[f"{each.view}/{each.instance_id}", each.kind].append(each)
        tracks[scene] += [_weighed(seen, evidence.agreements.get(label, 0)) for (label, _), seen in by_label.items()]
    for scene, seen in _followed(by_view, [np.unique(evidence.samples) for evidence in scenes]) if by_view else ():
        tracks[scene].append(_weighed(seen))
    return [sorted(own, key=lambda track: -track[0]) for own in tracks]


def _weighed(seen: list[Observation], agreements: int = 0) -> Track:
    return len(seen) / (len(seen) + agreements) * math.fsum([each.score for each in seen]), seen


def _followed(
    by_view: dict[tuple[int, str], list[Observation]], samples: list[np.ndarray]
) -> Iterator[tuple[int, list[Observation]]]:
    """Links the observations of each scene and view, and gives each track's scene. It keeps its kind and its class."""
    every = [each for seen in by_view.values() for each in seen]
    views = np.repeat(np.arange(len(by_view)), [len(seen) for seen in by_view.values()])
    steps = [samples[scene].searchsorted([each.sample for each in seen]) for (scene, _), seen in by_view.items()]
    numbers: dict[tuple[str, str], int] = {}
    groups = np.array([numbers.setdefault((each.kind, each.class_name), len(numbers)) for each in every])
    points = np.array([[each.x for each in every], [each.y for each in every]]).T
    found = follow(points, np.concatenate(steps), np.array([each.reach for each in every]), groups, views)
    tracks = grouped(zip(found.tolist(), every, strict=True))
    scenes = np.array([scene for scene, _ in by_view])[views[list(tracks)]]
    return zip(scenes.tolist(), tracks.values(), strict=True)


def follow(
    points: np.ndarray, steps: np.ndarray, reaches: np.ndarray, groups: np.ndarray, views: np.ndarray
) -> np.ndarray:
    """Links N x 2 points into tracks, and gives for each point the position of its track's first point.

    A point continues a track of its own view and group if it is within reach of where the object should be: standing,
    or on its way at either speed. The longer track chooses first. `views` must ascend. All views take each step
    together, which is many times faster than following one after another.
    """
    tracks, lengths = np.arange(len(points)), np.ones(len(points), int)
    history = tracks[:, None].repeat(_SETTLED, axis=1)  # Of each track: its last points, padded with its first.
    live, in_time = tracks[:0], np.argsort(steps, kind="stable")
    for here in np.split(in_time, np.flatnonzero(np.diff(steps[in_time])) + 1) if len(points) else ():
        gaps = steps[here[0]] - steps[history[live, -1]]
        is_live = gaps <= 2 * lengths[live]
        live, gaps = live[is_live], gaps[is_live]
        recent = history[live]
        last, earlier = recent[:, -1], recent[:, [-_RECENT, 0]].T
        middle = np.sort(points.T.take(recent, axis=1))[..., _SETTLED // 2].T
        spans = steps[last] - steps[earlier]
        ahead = gaps / np.maximum(spans, 1)
        places = np.concatenate([middle, *(points[last] + ahead[..., None] * (points[last] - points[earlier]))])
        is_parked, has_stopped = (np.hypot(*(middle - points[end]).T) <= reaches[last] for end in (live, last))
        is_fresh = gaps <= _LONGEST_GAP
        leeway = np.where(spans > 0, np.minimum(1 + ahead / 4, 2), _FIRST_REACHES) * is_fresh
        within = (np.vstack([is_parked | is_fresh & has_stopped, leeway]) * reaches[last]).ravel()

        by_view = np.argsort(np.tile(views[live], 3), kind="stable")
        owners, within = np.tile(live, 3)[by_view], within[by_view]
        near = near_pairs(points[here], views[here], places[by_view], views[owners], within)
        pairs = Pairs(here[near.left], owners[near.right], near.cost)
        pairs = pairs.take((near.cost < within[near.right]) & (groups[pairs.left] == groups[pairs.right]))
        added, continued, _ = pairs.sorted_by(-np.minimum(lengths[pairs.right], _SETTLED), pairs.cost).assign()
        tracks[added], history[continued] = continued, np.column_stack([history[continued, 1:], added])
        lengths[continued] += 1
        live = np.concatenate([live, here[tracks[here] == here]])
    return tracks


_TITLES = {"missing": "Unlabelled {0}", "wrong_class": "{0} may be {1}", "misplaced": "Misplaced {0}"}


def describe_tracks(tracks: Sequence[Track], scene: str, key: str) -> tuple[list[Suspect], list[Example]]:
    """A row for each of a scene's strongest tracks, and the first few of them to draw."""
    suspects, examples = [], []
    for evidence, track in tracks[:MOST_IN_A_SCENE]:
        surest = max(_typical(track), key=attrgetter("score"))
        box = surest.mark.box
        suspect = Suspect(
            kind=surest.kind,
            scene=scene,
            sample=surest.sample,
            sensor=surest.mark.sensor,
            annotation=key,
            class_name=surest.class_name,
            predicted_class=surest.predicted_class,
            instance_id=surest.instance_id,
            score=surest.score,
            evidence=evidence,
            samples=len(track),
            first_sample=track[0].sample,
            last_sample=track[-1].sample,
            box=(*box[:2], *[None] * (len(BOX_COLUMNS) - len(box)), *box[2:]),
        )
        suspects.append(suspect)
        if len(examples) < MOST_PICTURED:
            title = _TITLES[surest.kind].format(surest.class_name, surest.predicted_class)
            detail = f"Score {surest.score:.2f}. The model disagrees in {count(len(track), 'sample')}."
            marks = [surest.mark, surest.prediction] if surest.prediction else [surest.mark]
            examples.append(Example(key, surest.kind, title, detail, evidence, scene, surest.sample, marks))
    return suspects, examples


def _typical(track: list[Observation]) -> list[Observation]:
    """The half of the observations that lie best between their neighbours. A stray one may have joined the track."""

    def offset(before: Observation, each: Observation, after: Observation) -> float:
        share = (each.sample - before.sample) / (after.sample - before.sample)
        between = before.x + share * (after.x - before.x), before.y + share * (after.y - before.y)
        return round(math.dist(between, (each.x, each.y)), 3)

    if track[0].kind != "missing" or len(track) < 3:
        return track
    middle = median(offsets := list(map(offset, track, track[1:], track[2:])))
    return [each for each, own in zip(track[1:-1], offsets, strict=True) if own <= middle]
