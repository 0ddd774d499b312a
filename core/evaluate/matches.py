"""The table `matches`, which has what became of each prediction and each missed label, and the worst errors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, NamedTuple, Self, cast

import numpy as np
import pyarrow as pa

from ..columns import FLOAT64, INT32, INT64, SAMPLE, SCENE, SENSOR, TEXT, Block, Column, Row, Table, Values, column
from ..matching.boxes import BoxSet
from ..matching.outcomes import Cause, Matching, Outcome, Outcomes

BOX_COLUMNS = (
    Column("x", FLOAT64, "A 3D box's centre in the sensor's frame, in metres; or a 2D box's left edge, in pixels."),
    Column("y", FLOAT64, "The same; or a 2D box's top edge."),
    Column("z", FLOAT64, "The same. Null for a 2D box."),
    *(Column(f"q{axis}", FLOAT64, "A 3D box's rotation quaternion.") for axis in "wxyz"),
    Column("length", FLOAT64, "A 3D box's, in metres."),
    Column("width", FLOAT64, "In metres or pixels."),
    Column("height", FLOAT64, "In metres or pixels."),
)
OUTCOMES = [each.name.lower() for each in Outcome]
CAUSES = [each.name.lower() if each else None for each in Cause]
_OF_A_RECTANGLE = [0, 1, 8, 9]
_BYTES_IN_A_ROW = 200
_MOST_ERRORS = 6  # Of each outcome and kind of box.


def box_values(boxes: BoxSet) -> np.ndarray:
    """N x `BOX_COLUMNS`, with NaN for null."""
    values = np.full((len(boxes), len(BOX_COLUMNS)), np.nan)
    values[:, slice(None) if boxes.is_3d else _OF_A_RECTANGLE] = boxes.stored
    return values


class _Columns(Block):
    scene: Annotated[Values, SCENE]
    sample: Annotated[Values, SAMPLE]
    sensor: Annotated[Values, SENSOR]
    annotation: Annotated[Values, column(TEXT, "`bounding_box_2d` or `bounding_box_3d`.")]
    object: Annotated[Values, column(INT32, "Its position among the predictions, or for a miss in its label file.")]
    outcome: Annotated[Values, column(TEXT, "`match`, `false_positive`, `miss` or `ignored`, at 2 m or an IoU of 0.5.")]
    cause: Annotated[Values, column(TEXT, "Of an error: `wrong_class`, `misplaced`, `duplicate` or `background`.")]
    class_name: Annotated[Values, column(TEXT, "After the class map.")]
    score: Annotated[Values, column(FLOAT64, "Null for a miss.")]
    label_class: Annotated[Values, column(TEXT, "Of the label that was matched, missed or mistaken.")]
    label_instance_id: Annotated[Values, column(INT64, "Of that label.")]
    distance: Annotated[Values, column(FLOAT64, "Of a 3D box from the vehicle, in metres, seen from above.")]
    box: Annotated[Sequence[Values], BOX_COLUMNS]


MATCHES = Table("matches", "A prediction, or a label that was missed.", _Columns.columns())


class MatchRows(Row):
    """Stands for the rows of some frames."""

    block: _Columns

    @classmethod
    def transposed(cls, rows: Sequence[Row | None]) -> Iterator[Values]:
        blocks = (row.block.values() for row in cast(Sequence[Self], rows))
        return map(pa.concat_arrays, zip(*blocks, strict=True))

    @property
    def size(self) -> int:
        return len(self.block.scene) * _BYTES_IN_A_ROW

    @classmethod
    def of(
        cls,
        matching: Matching,
        judged: tuple[Outcomes, Outcomes],
        scene: str,
        key: str,
        samples: np.ndarray,
        names: Sequence[str],
    ) -> Self:
        """`samples` has the sample of each frame."""
        labels, (predicted, labelled) = matching.labels, judged
        missed = np.flatnonzero(labelled.outcomes == Outcome.MISS)
        boxes = BoxSet.joined([matching.predictions, labels.take(missed)])
        order = np.argsort(boxes.frames, kind="stable")
        boxes, of_misses = boxes.take(order), (labelled.outcomes[missed], labelled.causes[missed], missed)
        outcomes, causes, partners = (np.concatenate(both)[order] for both in zip(predicted, of_misses, strict=True))
        label, class_names = pa.array(partners, mask=partners < 0), pa.array(names, TEXT)
        columns = _Columns(
            scene=pa.repeat(scene, len(boxes)),
            sample=pa.array(samples[boxes.frames], INT32),
            sensor=pa.array(boxes.sensors, TEXT),
            annotation=pa.repeat(key, len(boxes)),
            object=pa.array(boxes.objects, INT32),
            outcome=pa.array(OUTCOMES).take(outcomes),
            cause=pa.array(CAUSES).take(causes),
            class_name=class_names.take(boxes.classes),
            score=_floats(boxes.scores),
            label_class=class_names.take(labels.classes).take(label),
            label_instance_id=pa.array(labels.instance_ids, INT64).take(label),
            distance=_floats(boxes.distances),
            box=[_floats(values) for values in np.ascontiguousarray(box_values(boxes).T)],
        )
        return cls(columns)


def _floats(values: np.ndarray) -> pa.Array:
    return pa.array(values, FLOAT64, mask=np.isnan(values))


class Mark(NamedTuple):
    """A box as a sensor's file has it."""

    sensor: str
    box: list[float]

    @classmethod
    def of(cls, boxes: BoxSet, position: int) -> Self:
        return cls(boxes.sensors[position], boxes.stored[position].tolist())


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


def errors_of(
    matching: Matching,
    judged: tuple[Outcomes, Outcomes],
    scene: str,
    key: str,
    samples: np.ndarray,
    names: Sequence[str],
) -> Iterator[Example]:
    """For each class and cause, the most confident false positive, and the nearest miss or in 2D the largest."""
    predictions, labels = matching.predictions, matching.labels
    sides = [
        (Outcome.FALSE_POSITIVE, predictions, labels, predictions.scores, "It scores {:.2f}"),
        (Outcome.MISS, labels, predictions, -labels.distances, "It is {:.0f} m away")
        if labels.is_3d
        else (Outcome.MISS, labels, predictions, labels.areas, "It covers {:,.0f} pixels"),
    ]
    for (outcome, boxes, others, weights, measure), (outcomes, causes, partners) in zip(sides, judged, strict=True):
        wrong, is_miss = np.flatnonzero(outcomes == outcome), outcome == Outcome.MISS
        verdict = "Missed" if is_miss else "False"
        wrong = wrong[np.argsort(-weights[wrong], kind="stable")]
        _, firsts = np.unique(boxes.classes[wrong] * len(Cause) + causes[wrong], return_index=True)
        for at in wrong[firsts].tolist():
            cause, partner, weight = Cause(causes[at]), int(partners[at]), float(weights[at])
            reason = _REASONS[cause][is_miss].format(names[int(others.classes[partner])] if partner >= 0 else "")
            yield Example(
                key=key,
                kind=outcome.name,
                title=f"{verdict} {names[int(boxes.classes[at])]} ({cause.name.lower().replace('_', ' ')})",
                detail=f"{measure.format(abs(weight) if is_miss else weight)}, and {reason}.",
                weight=weight,
                scene=scene,
                sample=int(samples[boxes.frames[at]]),
                marks=[Mark.of(boxes, at), *([Mark.of(others, partner)] if partner >= 0 else [])],
            )


def worst_errors(errors: Iterable[Example]) -> list[Example]:
    """The heaviest of each outcome and kind of box. A scene gives one with each title, or one track would fill them."""
    groups: dict[tuple[str, str], dict[tuple[str, str], Example]] = {}
    for each in sorted(errors, key=lambda each: (each.key, each.kind, -each.weight, each.sample, each.title)):
        if len(group := groups.setdefault((each.key, each.kind), {})) < _MOST_ERRORS:
            group.setdefault((each.scene, each.title), each)
    return [each for group in groups.values() for each in group.values()]
