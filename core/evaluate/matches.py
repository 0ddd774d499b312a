"""The table `matches`, which has what became of each prediction and each missed label, and the worst errors."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from ..columns import FLOAT64, INT32, INT64, SAMPLE, SCENE, SENSOR, TEXT, Column, Table
from ..matching import BoxSet, Cause, Matching, Outcome, best_of_each, judge
from ..merging import Tally, branch

BOX_COLUMNS = (
    Column("x", FLOAT64, "A 3D box's centre in the sensor's frame, in metres; or a 2D box's left edge, in pixels."),
    Column("y", FLOAT64, "The same; or a 2D box's top edge."),
    Column("z", FLOAT64, "The same. Null for a 2D box."),
    *(Column(f"q{axis}", FLOAT64, "A 3D box's rotation quaternion.") for axis in "wxyz"),
    Column("length", FLOAT64, "A 3D box's, in metres."),
    Column("width", FLOAT64, "In metres or pixels."),
    Column("height", FLOAT64, "In metres or pixels."),
)
_COLUMNS = (
    SCENE,
    SAMPLE,
    SENSOR,
    Column("annotation", TEXT, "`bounding_box_2d` or `bounding_box_3d`."),
    Column("object", INT32, "Its position among the predictions, or for a miss in its label file."),
    Column("outcome", TEXT, "`match`, `false_positive`, `miss` or `ignored`, at 2 m or an IoU of 0.5."),
    Column("cause", TEXT, "Of an error: `wrong_class`, `misplaced`, `duplicate` or `background`."),
    Column("class_name", TEXT, "After the class map."),
    Column("score", FLOAT64, "Null for a miss."),
    Column("label_class", TEXT, "Of the label that was matched, missed or mistaken."),
    Column("label_instance_id", INT64, "Of that label."),
    Column("distance", FLOAT64, "Of a 3D box from the vehicle, in metres, seen from above."),
)
MATCHES = Table("matches", "A prediction, or a label that was missed.", _COLUMNS + BOX_COLUMNS)

_OUTCOMES = [each.name.lower() for each in Outcome]
_CAUSES = [each.name.lower() if each else None for each in Cause]
_MOST_ERRORS = 6  # Of each outcome and kind of box.


def box_columns(boxes: np.ndarray) -> dict[str, pa.Array]:
    """The `BOX_COLUMNS` of N x 4 or N x 10 numbers, with null for NaN."""
    columns = list(map(_floats, np.ascontiguousarray(boxes.T)))
    nulls = [pa.nulls(len(boxes), FLOAT64)] * (len(BOX_COLUMNS) - len(columns))
    return dict(zip((each.name for each in BOX_COLUMNS), [*columns[:2], *nulls, *columns[2:]], strict=True))


def _floats(values: np.ndarray) -> pa.Array:
    return pa.array(values, FLOAT64, mask=is_null if (is_null := np.isnan(values)).any() else None)


class Mark(msgspec.Struct, array_like=True, gc=False):
    """A box as a sensor's file has it."""

    sensor: str
    box: list[float]

    @classmethod
    def of(cls, boxes: BoxSet, positions: np.ndarray | list[int]) -> list[Self]:
        return list(map(cls, boxes.sensors[positions].tolist(), boxes.stored[positions].tolist()))


class Example(NamedTuple):
    """Something for the report to draw. The first of its `marks` is the box in question. The heaviest come first."""

    key: str
    kind: str
    title: str
    detail: str
    weight: float
    scene: str
    sample: int
    marks: list[Mark]


_REASONS = {
    Cause.WRONG_CLASS: ("the label there is {}", "the model took it for {}"),
    Cause.MISPLACED: ("its label is too far off", "the prediction is too far off"),
    Cause.DUPLICATE: ("its label is already matched", ""),
    Cause.BACKGROUND: ("nothing is labelled there", "nothing is predicted there"),
}


@dataclass
class Judged:
    """What became of the boxes of some frames. `samples` has the sample of each frame, and `names` the classes."""

    matching: Matching
    scene: str
    key: str
    samples: np.ndarray
    names: Sequence[str]

    def __post_init__(self) -> None:
        self._predicted, self._labelled = judge(self.matching)

    def rows(self) -> pa.RecordBatch:
        """Of `MATCHES`."""
        labels, labelled = self.matching.labels, self._labelled
        missed = np.flatnonzero(labelled.outcomes == Outcome.MISS)
        boxes = BoxSet.joined([self.matching.predictions, labels.take(missed)])
        order = np.argsort(boxes.frames, kind="stable")
        boxes, of_misses = boxes.take(order), (labelled.outcomes[missed], labelled.causes[missed], missed)
        outcomes, causes, partners = (np.append(*both)[order] for both in zip(self._predicted, of_misses, strict=True))
        label, class_names = pa.array(partners, mask=partners < 0), pa.array(self.names, TEXT)
        columns = {
            "scene": pa.repeat(self.scene, len(boxes)),
            "sample": pa.array(self.samples[boxes.frames], INT32),
            "sensor": pa.array(boxes.sensors, TEXT),
            "annotation": pa.repeat(self.key, len(boxes)),
            "object": pa.array(boxes.objects, INT32),
            "outcome": pa.array(_OUTCOMES).take(outcomes),
            "cause": pa.array(_CAUSES).take(causes),
            "class_name": class_names.take(boxes.classes),
            "score": _floats(boxes.scores),
            "label_class": class_names.take(labels.classes).take(label),
            "label_instance_id": pa.array(labels.instance_ids, INT64).take(label),
            "distance": _floats(boxes.distances),
        }
        return pa.record_batch(columns | box_columns(boxes.stored))

    def counts(self) -> Tally:
        """Of outcomes, causes and ignored classes. None of them is zero."""
        counts: Tally = {}
        for side, mistakes, boxes, (outcomes, causes, _) in [
            ("predictions", "false_positives", self.matching.predictions, self._predicted),
            ("labels", "misses", self.matching.labels, self._labelled),
        ]:
            for group, words, numbers in [
                (side, _OUTCOMES, outcomes),
                (f"causes_of_{mistakes}", _CAUSES, causes),
                (f"ignored_{side}", self.names, boxes.classes[outcomes == Outcome.IGNORED]),
            ]:
                for word, number in zip(words, np.bincount(numbers).tolist(), strict=False):
                    if word and number:
                        branch(counts, group)[word] = number
        return counts

    def errors(self) -> Iterator[Example]:
        """The most confident false positives, and the nearest misses or in 2D the largest: one a class and cause."""
        predictions, labels, names = self.matching.predictions, self.matching.labels, self.names
        nearest, largest = (-labels.distances, "It is {:.0f} m away"), (labels.areas, "It covers {:,.0f} pixels")
        for outcome, (outcomes, causes, partners), boxes, others, weights, measure in [
            (Outcome.FALSE_POSITIVE, self._predicted, predictions, labels, predictions.scores, "It scores {:.2f}"),
            (Outcome.MISS, self._labelled, labels, predictions, *(nearest if labels.is_3d else largest)),
        ]:
            wrong, is_miss = np.flatnonzero(outcomes == outcome), outcome == Outcome.MISS
            verdict = "Missed" if is_miss else "False"
            worst = wrong[best_of_each(boxes.classes[wrong] * len(Cause) + causes[wrong], -weights[wrong])]
            for at in worst[weights[worst] >= np.sort(weights[worst])[-_MOST_ERRORS:][:1]].tolist():
                cause, partner, weight = Cause(causes[at]), int(partners[at]), float(weights[at])
                reason = _REASONS[cause][is_miss].format(names[int(others.classes[partner])] if partner >= 0 else "")
                yield Example(
                    key=self.key,
                    kind=outcome.name,
                    title=f"{verdict} {names[int(boxes.classes[at])]} ({cause.name.lower().replace('_', ' ')})",
                    detail=f"{measure.format(abs(weight) if is_miss else weight)}, and {reason}.",
                    weight=weight,
                    scene=self.scene,
                    sample=int(self.samples[boxes.frames[at]]),
                    marks=Mark.of(boxes, [at]) + (Mark.of(others, [partner]) if partner >= 0 else []),
                )


def worst_errors(errors: Iterable[Example]) -> list[Example]:
    """The heaviest of each outcome and kind of box. A scene gives one with each title, or one track would fill them."""
    groups: dict[tuple[str, str], dict[tuple[str, str], Example]] = {}
    for each in sorted(errors, key=lambda each: (each.key, each.kind, -each.weight, each.sample, each.title)):
        if len(group := groups.setdefault((each.key, each.kind), {})) < _MOST_ERRORS:
            group.setdefault((each.scene, each.title), each)
    return [each for group in groups.values() for each in group.values()]
