"""The `report.html` of `evaluate`: its tables, its curves, and pictures of the worst errors and the first suspects."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from .. import storage
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef
from ..drawing.canvas import inline_jpeg
from ..drawing.panels import mark_of, thumbnail
from ..drawing.subject import NoSuchSampleError, Subject
from ..errors import DataError
from ..model.labels import BOXES_2D, BOXES_3D
from ..options import as_typed
from ..report import render
from ..report.figures import MOST_ROWS
from ..storage import urls
from .job import SceneScore
from .matches import Example, worst_errors
from .metrics import Json
from .suspects import MOST_PICTURED

HEADLINES = {BOXES_3D: {"mean_ap": "mAP", "nd_score": "NDS"}, BOXES_2D: {"ap": "AP", "ap50": "AP50", "ap75": "AP75"}}
_THRESHOLDS = {BOXES_3D: "3D boxes, within 2 m", BOXES_2D: "2D boxes, at an IoU of 0.5"}
_SIZES = ("small", "medium", "large")
_MOST_SCENES = 10


class _Table(NamedTuple):
    """`rows` have their figures by column, and the first `most` of them are shown."""

    title: str
    rows: dict[str, Json]
    most: int = MOST_ROWS


class _Kind(NamedTuple):
    """The figures of 2D or of 3D boxes. Each class in `by_class` has a curve."""

    lines: Sequence[str]
    tables: list[_Table]
    threshold: str
    by_class: Json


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
    errors = {
        "False positives": counts.get("causes_of_false_positives", {}),
        "Misses": counts.get("causes_of_misses", {}),
    }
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


def evaluation_page(
    metrics: Mapping[str, Json],
    lines: Mapping[str, Sequence[str]],
    scores: Sequence[SceneScore],
    refs: Mapping[str, SceneRef],
    configuration: Mapping[str, object],
) -> bytes:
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
    return render(
        "evaluation.html",
        model=configuration.get("--model") or urls.name(str(configuration["--results"])),
        source=configuration["source"],
        options=as_typed(configuration),
        totals=[*totals, ("Suspect labels", found)],
        kinds=[_Kind(lines[key], _tables(key, of), _THRESHOLDS[key], of["by_class"]) for key, of in metrics.items()],
        errors=pictures[: len(errors)],
        suspects=pictures[len(errors) :],
        found=found,
    )
