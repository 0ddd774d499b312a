"""The records that a range of a scene's samples gives. They are the same however the scene is cut into ranges."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import msgspec

from ..dgp.reader import selected_labels
from ..dgp.scan import Consumer, Span
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..model.choice import Choice
from ..model.images import ImageFile
from ..model.sample import Datum, Frame, LoadedSample, Sample
from ..tables.labels import Viewpoints
from .assembly import JUMPS_A_SAMPLE, Assembler, Frames, Recipe, UsableSamples, View, by_sensor, reading
from .records import frame_bytes, require_record_fits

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


def _valid(scene: Scene, frames: list[Frame], recipe: Recipe) -> list[Frame]:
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


class FrameViews(Consumer[None]):
    """Gives `emit` each datum's sample, and its view or why it makes no record."""

    def __init__(self, span: Span, recipe: Recipe, emit: Callable[[Sample, View | LeftOut], None]) -> None:
        super().__init__(span)
        self._scene, self._recipe, self._emit = span.scene, recipe, emit
        self._viewpoints = Viewpoints(span.scene)

    def wants_payload(self, datum: Datum) -> bool:
        is_wanted = not self._recipe.only_annotated or bool(selected_labels(self._scene, datum, self.selection))
        return is_wanted and self._recipe.reads(datum)

    def add(self, loaded: LoadedSample) -> None:
        sample, viewpoints = loaded.sample, self._viewpoints.of(*loaded)
        for frame in loaded.frames:
            if self._recipe.only_annotated and not _is_labelled(self._scene, frame, self.selection):
                self._emit(sample, LeftOut(sample.position, frame.datum.sensor, "not annotated"))
            elif _valid(self._scene, [frame], self._recipe):
                self._emit(sample, View(frame, self._scene.calibration_of(frame.datum), viewpoints=viewpoints))

    def finish(self) -> None:
        """Nothing is held back."""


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

    lacking = {position: required - _sensors_of(sample) for position, sample in samples.items()}
    rows = [position for position in samples if not lacking[position]]
    usable = UsableSamples(
        rows, {}, {position for position in rows if recipe.only_annotated and not is_annotated(position)}
    )
    context = msgspec.structs.replace(recipe, accumulate={})
    reasons = {position: f"lacks {', '.join(sorted(names))}" for position, names in lacking.items() if names}
    for row, position in enumerate(rows):
        reasons[position] = context.why_left_out(usable, row, strict=True)
        is_swept = all(has_sweeps(step, sensor) for step in recipe.steps(position) for sensor in recipe.accumulate)
        if not reasons[position] and not is_swept:
            reasons[position] = JUMPS_A_SAMPLE
    return reasons


def _in_scene(positions: range, scene: Scene) -> range:
    return range(max(positions.start, 0), min(positions.stop, len(scene)))


def _around(spread: Callable[[int], range], positions: Iterable[int]) -> set[int]:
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


class SampleWindows(Consumer[None], Generic[T]):
    """Gives `emit` the window of each chosen sample, or why it has none, and holds only one window's samples.

    `convert` is called once for each view, however many windows share it. Samples just outside the span are read for
    context. Whatever of the span any window of the scene needs is read and assembled here, even if that window is
    another span's, so that each problem is met by the span that reports it.
    """

    def __init__(
        self, span: Span, recipe: Recipe, convert: Callable[[View], T], emit: Callable[[Window[T] | LeftOut], None]
    ) -> None:
        super().__init__(span)
        self._scene, self._recipe, self._convert, self._emit = span.scene, recipe, convert, emit
        own, choice = span.positions, span.scene.ref.choice
        self._required = {*(span.selection.sensors or ()), *recipe.accumulate}
        barred = _context_of_other_splits(choice, recipe)
        self._samples = _samples_near(span, self._required, recipe, barred)
        self._reasons = _reasons_to_leave_out(span, self._samples, self._required, recipe)
        kept = {position for position in choice.taken(self._samples) if not self._reasons[position]}
        self._all_steps = _around(recipe.steps, kept)
        self._my_steps = self._all_steps.intersection(own) | _around(recipe.steps, kept.intersection(own))

        for_others = _around(recipe.sweeps, self._all_steps).intersection(own)
        for_me = _around(lambda step: _in_scene(recipe.sweeps(step), span.scene), self._my_steps)
        self.positions = sorted(for_others | for_me)
        self.selection = reading(span.selection, recipe)

        self._assembler = Assembler(span.scene, recipe, span.selection, barred)
        self._viewpoints = Viewpoints(span.scene)
        self._kept = sorted(kept)
        self._sizes: dict[int, dict[str, int]] = {}
        self._unread = deque(self.positions)
        self._to_do = deque(range(own.start - recipe.backward, own.stop + recipe.forward))
        self._rows: dict[int, Frames] = {}
        self._unlabelled: set[int] = set()
        self._steps: dict[int, dict[str, T] | None] = {}

    def wants_payload(self, datum: Datum) -> bool:
        is_needed = datum.sample in self._all_steps or datum.sensor.lower() in self._recipe.accumulate
        return is_needed and self._recipe.reads(datum)

    def add(self, loaded: LoadedSample) -> None:
        row, scene = self._unread.popleft(), self._scene
        self._rows[row] = by_sensor(_valid(scene, loaded.frames, self._recipe))
        self._sizes[row] = {name: frame_bytes(frame) for name, frame in self._rows[row].items()}
        labelled = (_is_labelled(scene, frame, self.span.selection) for frame in loaded.frames)
        if self._recipe.only_annotated and self._required <= _sensors_of(loaded.sample) and not any(labelled):
            self._unlabelled.add(row)
        self._advance()

    def finish(self) -> None:
        self._advance()

    def _advance(self) -> None:
        """Does each time step whose sweeps have all been read, and each window that this completes."""
        recipe = self._recipe
        while self._to_do:
            self._require_room(self._to_do[0])
            if self._unread and self._unread[0] < recipe.sweeps(self._to_do[0]).stop:
                return
            step = self._to_do.popleft()
            if step in self._my_steps:
                self._steps[step] = self._assembled(step)
            position = step - recipe.forward
            if position in self.span.positions and self._scene.ref.choice.takes(position):
                self._emit(self._window(position))
            self._rows.pop(recipe.sweeps(step).start, None)
            self._steps.pop(position - recipe.backward, None)
            self._sizes.pop(recipe.window(position).start, None)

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
                if row in recipe.sweeps(each, sensor) and self.span.selection.takes_sensor(sensor)
            )
            require_record_fits(size, self._scene.ref.name, position)

    def _assembled(self, step: int) -> dict[str, T] | None:
        rows, found = self._rows, {}
        frames = {sensor: frame for sensor, frame in rows[step].items() if self.span.selection.takes_sensor(sensor)}
        viewpoints = self._viewpoints.of(self._samples[step], list(frames.values()))
        for sensor in frames:
            swept = _in_scene(self._recipe.sweeps(step, sensor), self._scene)
            if all(sensor in rows[row] for row in swept):
                with self._scene.guard("accumulation", step, rows[step][sensor].datum.sensor):
                    view = self._assembler.view(rows[step], sensor, [rows[row][sensor] for row in swept])
                    view.viewpoints = viewpoints
                    found[sensor] = self._convert(view)
        return found if found.keys() >= self._required else None

    def _window(self, position: int) -> Window[T] | LeftOut:
        if reason := self._reasons[position]:
            return LeftOut(position, None, reason)
        window = {other - position: self._steps.get(other) for other in self._recipe.steps(position)}
        whole = {offset: found for offset, found in window.items() if found is not None}
        if len(whole) < len(window) or self._unlabelled.intersection(self._recipe.steps(position)):
            return LeftOut(position, None, "a datum that it needs was rejected")
        return Window(self._samples[position], whole)
