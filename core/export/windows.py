"""The records that a range of a scene's samples gives. They are the same however the scene is cut into ranges."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Generic, NamedTuple, TypeVar

from ..columns import TEXT, Row, Table, column
from ..dgp.changed import change_sample
from ..dgp.inputs import Span
from ..dgp.reader import read_samples, selected_labels
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..model.choice import Choice
from ..model.images import ImageFile
from ..model.sample import Datum, Frame, LoadedSample, Sample
from ..tables import catalog
from ..tables.files import Viewpoints, object_rows
from .assembly import Assembler, Frames, Recipe, View, around, by_sensor, has_gap, reading
from .records import frame_bytes, require_record_fits

T = TypeVar("T")

_JUMPS_A_SAMPLE = "its window would jump a sample that was left out"


class LeftOut(Row):
    """A sample that `--layout samples` made no record of, or a datum that `--layout frames` made none of."""

    scene: catalog.SceneName
    sample: catalog.SampleNumber
    sensor: catalog.Sensor
    reason: Annotated[str, column(TEXT, "Why, in words.")]


LEFT_OUT = Table.of("left_out", LeftOut)


class Window(NamedTuple, Generic[T]):
    """`steps` has, for each time step counted from the sample's own, something for each sensor that is there."""

    sample: Sample
    steps: dict[int, dict[str, T]]


def is_whole(scene: Scene, frame: Frame) -> bool:
    """Whether its sensor data was read and is not damaged. Damage is reported."""
    with scene.guard(frame.datum.type, frame.datum.sample, frame.datum.sensor):
        if isinstance(frame.payload, ImageFile):
            frame.payload.require_whole()
        return frame.payload is not None
    return False


def _is_valid(scene: Scene, frame: Frame, recipe: Recipe) -> bool:
    return is_whole(scene, frame) if recipe.reads(frame.datum) else bool(frame.url)


def _is_labelled(scene: Scene, frame: Frame, selection: Selection) -> bool:
    """A rejected label file does not count. A listed autolabel does, even without a file, as in the dataset classes."""
    is_guessed = any(model for model, _, _ in selected_labels(scene, frame.datum, selection))
    return selection.takes_sensor(frame.datum.sensor) and (bool(frame.labels) or is_guessed)


def frame_views(span: Span, recipe: Recipe) -> Iterator[tuple[Sample, View] | LeftOut]:
    """Each datum's sample and view, or why it makes no record."""
    scene, selection, viewpoints = span.scene, span.selection, Viewpoints(span.scene)

    def wants_payload(datum: Datum) -> bool:
        return recipe.reads(datum) and (not recipe.only_annotated or bool(selected_labels(scene, datum, selection)))

    for loaded in read_samples(scene, span.chosen, selection, wants_payload):
        sample, frames = change_sample(scene, loaded)
        objects = object_rows(sample, frames, viewpoints)
        for frame in frames:
            if recipe.only_annotated and not _is_labelled(scene, frame, selection):
                yield LeftOut(scene.ref.name, sample.position, frame.datum.sensor, "not annotated")
            elif _is_valid(scene, frame, recipe):
                yield sample, View(frame, objects=objects)


def _sensors_of(sample: Sample) -> set[str]:
    return {datum.sensor.lower() for datum in sample.datums}


def _reasons_to_leave_out(span: Span, samples: dict[int, Sample], required: set[str], recipe: Recipe) -> dict[int, str]:
    """For each of the samples, why the scene file alone rules it out; empty if it does not.

    Unlike the dataset classes, an export needs no labels on accumulated sweeps, and no sweeps beyond a scene's ends.
    """

    def is_annotated(position: int) -> bool:
        datums = (datum for datum in samples[position].datums if span.selection.takes_sensor(datum.sensor))
        return any(selected_labels(span.scene, datum, span.selection) for datum in datums)

    def has_sweeps(step: int, sensor: str) -> bool:
        swept = _in_scene(recipe.sweeps(step, sensor), span.scene)
        return all(position in lacking and sensor not in lacking[position] for position in swept)

    def reason(position: int) -> str:
        if lacking[position]:
            return f"lacks {', '.join(sorted(lacking[position]))}"
        if not (steps := around(rows, position, recipe.backward, recipe.forward)):
            return "too few samples before or after it"
        if has_gap(steps):
            return _JUMPS_A_SAMPLE
        if not unlabelled.isdisjoint(steps):
            return "not annotated" if position in unlabelled else "a sample in its window is not annotated"
        is_swept = all(has_sweeps(step, sensor) for step in steps for sensor in recipe.accumulate)
        return "" if is_swept else _JUMPS_A_SAMPLE

    lacking = {position: required - _sensors_of(sample) for position, sample in samples.items()}
    rows = [position for position in samples if not lacking[position]]
    unlabelled = {position for position in rows if recipe.only_annotated and not is_annotated(position)}
    return {position: reason(position) for position in samples}


def _in_scene(positions: range, scene: Scene) -> range:
    return range(max(positions.start, 0), min(positions.stop, len(scene)))


def _drawn_on(spread: Callable[[int], range], positions: Iterable[int]) -> set[int]:
    return {other for position in positions for other in spread(position)}


def _context_of_other_splits(choice: Choice, recipe: Recipe) -> set[int]:
    """The unlisted samples that only another split may draw on, where a list divides the scene between splits.

    Of the listed samples whose windows reach an unlisted one, the nearest gets it, or of two the earlier. Every part
    of the scene comes to the same answer.
    """
    if not choice.is_part or choice.listed is None:
        return set()
    listed = {*choice.listed, *choice.elsewhere}
    nearest: dict[int, int] = {}
    for position in sorted(listed):
        if position % choice.every == 0 and position not in choice.excluded:
            for other in set(recipe.window(position)) - listed:
                if other not in nearest or abs(position - other) < abs(nearest[other] - other):
                    nearest[other] = position
    return {other for other, position in nearest.items() if position in choice.elsewhere}


def _samples_near(span: Span, required: set[str], recipe: Recipe, barred: set[int]) -> dict[int, Sample]:
    """The samples that may be drawn on, in order: the span's own, and enough on each side to settle its work.

    The span reads up to a window's length beyond its ends. Those samples may be steps of windows that lie as far again,
    and whether such a window is whole depends on a third length. Samples that lack a sensor do not count towards that.
    """
    scene, own, choice = span.scene, span.positions, span.scene.ref.choice

    def usable(positions: Iterable[int]) -> Iterator[Sample]:
        for position in positions:
            if not (choice.bars(position) or position in barred):
                yield scene.sample(position) if choice.takes(position) else scene.peek(position)

    samples = {sample.position: sample for sample in usable(own)}
    for side in (reversed(range(own.start)), range(own.stop, len(scene))):
        wanted, beyond = 3 * (len(recipe.window(0)) - 1), usable(side)
        while wanted and (sample := next(beyond, None)):
            samples[sample.position] = sample
            wanted -= required <= _sensors_of(sample)
    return dict(sorted(samples.items()))


class SampleWindows(Generic[T]):
    """Iterating gives the window of each chosen sample, or why it has none. Only one window's samples are held.

    `convert` is called once for each view, however many windows share it. Samples just outside the span are read for
    context. Whatever of the span any window of the scene needs is read and assembled here, even if that window is
    another span's, so that each problem is met by the span that reports it.
    """

    def __init__(self, span: Span, recipe: Recipe, convert: Callable[[View], T]) -> None:
        self._span, self._scene, self._recipe, self._convert = span, span.scene, recipe, convert
        self._required = {*(span.selection.sensors or ()), *recipe.accumulate}
        choice = span.scene.ref.choice
        barred = _context_of_other_splits(choice, recipe)
        self._samples = _samples_near(span, self._required, recipe, barred)
        self._reasons = _reasons_to_leave_out(span, self._samples, self._required, recipe)
        self._kept = [position for position in choice.taken(self._samples) if not self._reasons[position]]
        self._assembler = Assembler(span.scene, recipe, span.selection, barred)
        self._viewpoints = Viewpoints(span.scene)
        self._rows: dict[int, Frames] = {}
        self._sizes: dict[int, dict[str, int]] = {}
        self._unlabelled: set[int] = set()
        self._steps: dict[int, dict[str, T] | None] = {}

    def __iter__(self) -> Iterator[Window[T] | LeftOut]:
        scene, recipe, own = self._scene, self._recipe, self._span.positions
        all_steps = _drawn_on(recipe.steps, self._kept)
        my_steps = all_steps.intersection(own) | _drawn_on(recipe.steps, set(self._kept).intersection(own))
        for_others = _drawn_on(recipe.sweeps, all_steps).intersection(own)
        for_me = _drawn_on(lambda step: _in_scene(recipe.sweeps(step), scene), my_steps)

        def wants_payload(datum: Datum) -> bool:
            return recipe.reads(datum) and (datum.sample in all_steps or datum.sensor.lower() in recipe.accumulate)

        unread = deque(sorted(for_others | for_me))
        stored = read_samples(scene, list(unread), reading(self._span.selection, recipe), wants_payload)
        for step in range(own.start - recipe.backward, own.stop + recipe.forward):
            self._require_room(step)
            while unread and unread[0] < recipe.sweeps(step).stop:
                self._hold(unread.popleft(), change_sample(scene, next(stored)))
                self._require_room(step)
            if step in my_steps:
                self._steps[step] = self._assembled(step)
            position = step - recipe.forward
            if position in own and scene.ref.choice.takes(position):
                yield self._window(position)
            self._rows.pop(recipe.sweeps(step).start, None)
            self._steps.pop(position - recipe.backward, None)
            self._sizes.pop(recipe.window(position).start, None)

    def _hold(self, row: int, loaded: LoadedSample) -> None:
        scene, recipe = self._scene, self._recipe
        self._rows[row] = by_sensor([frame for frame in loaded.frames if _is_valid(scene, frame, recipe)])
        self._sizes[row] = {name: frame_bytes(frame) for name, frame in self._rows[row].items()}
        labelled = (_is_labelled(scene, frame, self._span.selection) for frame in loaded.frames)
        if recipe.only_annotated and self._required <= _sensors_of(loaded.sample) and not any(labelled):
            self._unlabelled.add(row)

    def _require_room(self, step: int) -> None:
        """Refuses the next record to be finished as soon as what has been read for it is too large."""
        recipe = self._recipe
        upcoming = bisect_left(self._kept, step - recipe.forward)
        for position in self._kept[upcoming : upcoming + 1]:
            size = sum(
                size
                for each in recipe.steps(position)
                for row in recipe.sweeps(each)
                for sensor, size in self._sizes.get(row, {}).items()
                if row in recipe.sweeps(each, sensor) and self._span.selection.takes_sensor(sensor)
            )
            require_record_fits(size, self._scene.ref.name, position)

    def _assembled(self, step: int) -> dict[str, T] | None:
        rows, found = self._rows, {}
        frames = {sensor: frame for sensor, frame in rows[step].items() if self._span.selection.takes_sensor(sensor)}
        objects = object_rows(self._samples[step], list(frames.values()), self._viewpoints)
        for sensor in frames:
            swept = _in_scene(self._recipe.sweeps(step, sensor), self._scene)
            if all(sensor in rows[row] for row in swept):
                with self._scene.guard("accumulation", step, rows[step][sensor].datum.sensor):
                    view = self._assembler.view(rows[step], sensor, [rows[row][sensor] for row in swept])
                    view.objects = objects
                    found[sensor] = self._convert(view)
        return found if found.keys() >= self._required else None

    def _window(self, position: int) -> Window[T] | LeftOut:
        if reason := self._reasons[position]:
            return LeftOut(self._scene.ref.name, position, None, reason)
        window = {other - position: self._steps.get(other) for other in self._recipe.steps(position)}
        whole = {offset: found for offset, found in window.items() if found is not None}
        if len(whole) < len(window) or self._unlabelled.intersection(self._recipe.steps(position)):
            return LeftOut(self._scene.ref.name, position, None, "a datum that it needs was rejected")
        return Window(self._samples[position], whole)
