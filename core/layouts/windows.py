"""The records that a range of a scene's samples gives. They are the same however the scene is cut into ranges."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from ..dgp.reader import read_samples, selected_labels
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..model.images import ImageFile
from ..model.sample import Datum, Frame, Sample
from .assembly import Frames, View, assemble, by_sensor, plain_view, reading
from .recipe import Recipe

T = TypeVar("T")


class LeftOut(NamedTuple):
    """A sample that makes no record, or with `sensor` a datum that makes none."""

    sample: int
    sensor: str | None
    reason: str


class Window(NamedTuple, Generic[T]):
    """`steps` has, for each time step counted from the sample's own, something for each sensor that is there."""

    sample: Sample
    steps: dict[int, dict[str, T]]


def _sound(scene: Scene, frames: list[Frame], recipe: Recipe) -> list[Frame]:
    """The frames whose sensor data was read and is whole, or is not needed."""
    kept = []
    for frame in frames:
        with scene.guard(frame.datum.type, frame.datum.sample, frame.datum.sensor):
            if isinstance(frame.payload, ImageFile):
                frame.payload.require_whole()
            if frame.payload is not None or (frame.url and not recipe.reads(frame.datum)):
                kept.append(frame)
    return kept


def _is_labelled(scene: Scene, frame: Frame, selection: Selection) -> bool:
    """A rejected label file does not count. A listed autolabel does, even without a file, as in the dataset classes."""
    is_guessed = any(model for model, _, _ in selected_labels(scene, frame.datum, selection))
    return selection.takes_sensor(frame.datum.sensor) and (bool(frame.labels) or is_guessed)


def frame_views(scene: Scene, own: range, selection: Selection, recipe: Recipe) -> Iterator[View | LeftOut]:
    def wants_payload(datum: Datum) -> bool:
        return recipe.reads(datum) and (not recipe.only_annotated or bool(selected_labels(scene, datum, selection)))

    for sample, frames in read_samples(scene, own, selection, wants_payload):
        for frame in frames:
            if recipe.only_annotated and not _is_labelled(scene, frame, selection):
                yield LeftOut(sample.position, frame.datum.sensor, "not annotated")
            elif _sound(scene, [frame], recipe):
                yield plain_view(scene, frame)


def _objections(
    scene: Scene, samples: list[Sample], required: set[str], selection: Selection, recipe: Recipe
) -> list[str]:
    """For each sample, why the scene file alone rules it out; empty if it does not."""

    def is_annotated(position: int) -> bool:
        datums = (datum for datum in samples[position].datums if selection.takes_sensor(datum.sensor))
        return any(selected_labels(scene, datum, selection) for datum in datums)

    lacking = [sorted(required - {datum.sensor.lower() for datum in sample.datums}) for sample in samples]
    reasons = [f"lacks {', '.join(names)}" if names else "" for names in lacking]
    rows = [position for position, reason in enumerate(reasons) if not reason]
    for row, position in enumerate(rows):
        reasons[position] = recipe.objection(rows, row, is_annotated, strict=True)
    return reasons


def _around(spread: Callable[[int], range], positions: Iterable[int]) -> set[int]:
    return {other for position in positions for other in spread(position)}


def sample_windows(
    scene: Scene, own: range, selection: Selection, recipe: Recipe, finish: Callable[[View], T]
) -> Iterator[Window[T] | LeftOut]:
    """Streams the samples, holding one window. `finish` is called once for each view, however many windows share it.

    Samples just outside `own` are read for context. Whatever of `own` any window of the scene needs is read and
    assembled here, even if that window is another range's, so that each problem is met by the range that reports it.
    """
    samples = [scene.sample(position) for position in range(len(scene))]
    required = {*(selection.sensors or ()), *recipe.accumulate}
    reasons = _objections(scene, samples, required, selection, recipe)
    kept = {position for position, reason in enumerate(reasons) if not reason}
    all_steps = _around(recipe.steps, kept)
    my_steps = all_steps.intersection(own) | _around(recipe.steps, kept.intersection(own))
    unread = sorted(_around(recipe.sweeps, all_steps).intersection(own) | _around(recipe.sweeps, my_steps))

    def wants_payload(datum: Datum) -> bool:
        return recipe.reads(datum) and (datum.sample in all_steps or datum.sensor.lower() in recipe.accumulate)

    stream = read_samples(scene, list(unread), reading(selection, recipe), wants_payload)
    rows: dict[int, Frames] = {}
    unlabelled: set[int] = set()
    steps: dict[int, dict[str, T] | None] = {}

    def assembled(step: int) -> dict[str, T] | None:
        found = {}
        for sensor in filter(selection.takes_sensor, rows[step]):
            back, ahead = recipe.accumulate.get(sensor, (0, 0))
            if all(sensor in rows[row] for row in range(step - back, step + ahead + 1)):
                with scene.guard("accumulation", step, rows[step][sensor].datum.sensor):
                    found[sensor] = finish(assemble(scene, recipe, rows, step, sensor))
        return found if found.keys() >= required else None

    for step in range(own.start - recipe.backward, own.stop + recipe.forward):
        while unread and unread[0] < recipe.sweeps(step).stop:
            row, frames = unread.pop(0), next(stream).frames
            rows[row] = by_sensor(_sound(scene, frames, recipe))
            if recipe.only_annotated and not any(_is_labelled(scene, frame, selection) for frame in frames):
                unlabelled.add(row)
        if step in my_steps:
            steps[step] = assembled(step)
        if (position := step - recipe.forward) in own:
            window = {other - position: steps.get(other) for other in recipe.steps(position)}
            whole = {offset: found for offset, found in window.items() if found is not None}
            if reasons[position] or len(whole) < len(window) or unlabelled.intersection(recipe.window(position)):
                yield LeftOut(position, None, reasons[position] or "a datum that it needs was rejected")
            else:
                yield Window(samples[position], whole)
        rows.pop(recipe.sweeps(step).start, None)
        steps.pop(position - recipe.backward, None)
