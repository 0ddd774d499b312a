"""The recipe that says which samples make an item, and how items are put together from frames that have been read.

The dataset classes and the exports both use this. An export's records are the same however a scene is cut into spans.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Annotated, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from .. import limits
from ..columns import TEXT, Row, Table, column
from ..dgp.changed import change_sample
from ..dgp.inputs import Span
from ..dgp.reader import read_samples, selected_labels
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError, UsageError
from ..model.camera import Camera, SparseDepth
from ..model.choice import Choice
from ..model.images import ImageFile
from ..model.labels import BOXES_3D
from ..model.sample import SENSOR_TYPES, XYZ, Datum, Frame, LoadedSample, Payload, Provenance, Sample
from ..options import Option, if_set
from ..tables import catalog
from ..tables.files import ObjectRows, Viewpoints, object_rows, payload_bytes
from .accumulation import Sweep, Tracks, accumulate, cloud_for, pose_for

# One sample's frames, by the lower-case name of their sensor.
Frames = Mapping[str, Frame]
T = TypeVar("T")

_JUMPS_A_SAMPLE = "its window would jump a sample that was left out"


def _count(value: object, what: str) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise UsageError(f"{what} must be a whole number from 0, not {value!r}")
    return int(value)


def _spans_text(spans: Mapping[str, tuple[int, int]]) -> list[str] | None:
    return [f"{sensor}:{back}:{ahead}" for sensor, (back, ahead) in spans.items()] or None


class Recipe(msgspec.Struct, kw_only=True):
    """`accumulate` gives a sensor's sweeps before and after each step. Depth is projected from `depth_from`.

    Datums of the types in `ignore_raw` come without their sensor data.
    """

    backward: Annotated[int, Option("--backward-context", if_set)] = 0
    forward: Annotated[int, Option("--forward-context", if_set)] = 0
    accumulate: Annotated[dict[str, tuple[int, int]], Option("--accumulation-context", _spans_text)] = {}
    follow_boxes: Annotated[bool, Option("--transform-accumulated-box-points", if_set)] = False
    depth_from: Annotated[tuple[str, ...], Option("--generate-depth-from-datum", if_set)] = ()
    only_annotated: Annotated[bool, Option("--only-annotated-datums", if_set)] = False
    ignore_raw: Annotated[tuple[str, ...], Option("--ignore-raw-datum", if_set)] = ()

    def __post_init__(self) -> None:
        self.backward = _count(self.backward, "the backward context")
        self.forward = _count(self.forward, "the forward context")
        self.depth_from = tuple(sensor.lower() for sensor in self.depth_from)
        self.ignore_raw = tuple(sorted({type_.strip().lower() for type_ in self.ignore_raw}))
        if unknown := [type_ for type_ in self.ignore_raw if type_ not in SENSOR_TYPES]:
            raise UsageError(f"no type of raw datum named {', '.join(unknown)}; there are: {', '.join(SENSOR_TYPES)}")
        spans = {}
        for sensor, span in self.accumulate.items():
            if not isinstance(span, Sequence) or len(span) != 2:
                raise UsageError(f"the accumulation of {sensor} must be (backward, forward), not {span!r}")
            back, ahead = (_count(sweeps, f"the accumulation of {sensor}") for sweeps in span)
            if spans.setdefault(sensor.lower(), (back, ahead)) != (back, ahead):
                raise UsageError(f"{sensor} is accumulated twice, in different ways")
        self.accumulate = {sensor: span for sensor, span in sorted(spans.items()) if any(span)}

    def reads(self, datum: Datum) -> bool:
        """Whether a datum's own file is needed."""
        return datum.type not in self.ignore_raw or datum.sensor.lower() in self.depth_from

    def steps(self, row: int) -> range:
        """The time steps of the item at a row."""
        return range(row - self.backward, row + self.forward + 1)

    def sweeps(self, step: int, sensor: str | None = None) -> range:
        """The rows that one time step draws on, for one sensor or for any."""
        spans = self.accumulate.values() if sensor is None else [self.accumulate.get(sensor, (0, 0))]
        back, ahead = map(max, zip((0, 0), *spans, strict=True))
        return range(step - back, step + ahead + 1)

    def window(self, row: int) -> range:
        """All the rows that an item draws on."""
        return range(self.sweeps(row - self.backward).start, self.sweeps(row + self.forward).stop)


def around(positions: Sequence[int], middle: int, back: int, ahead: int) -> Sequence[int]:
    """`middle` with this many of the sorted `positions` before and after it, or nothing if there are too few."""
    index = bisect_left(positions, middle)
    return positions[index - back : index + ahead + 1] if back <= index < len(positions) - ahead else ()


def has_gap(positions: Sequence[int]) -> bool:
    return positions[-1] - positions[0] >= len(positions)


@dataclass(slots=True)
class View:
    """A sensor at one time step. If it is accumulated, `frame` has the stacked cloud and per-point labels.

    `offsets` then has each point's age in microseconds, which is negative for the future. In an export, `objects` are
    those of the whole sample. It `lacks_boxes` if its points were to follow boxes, and a sweep has neither boxes of its
    own nor interpolated ones.
    """

    frame: Frame
    offsets: np.ndarray | None = None
    depth: SparseDepth | None = None
    objects: ObjectRows = field(default_factory=dict)
    lacks_boxes: bool = False

    @property
    def payload(self) -> Payload | None:
        return self.frame.payload


def frame_bytes(frame: Frame) -> int:
    """Roughly the bytes that a frame takes in a record."""
    return payload_bytes(frame.payload) + sum(len(labels.encoded) for labels in frame.labels)


def require_record_fits(size: int, scene: str, sample: int) -> None:
    if size > limits.FILE_BYTES:
        limit = f"over the limit of {limits.FILE_BYTES // limits.MB:,} MB"
        raise UsageError(f"the record for sample {sample} of {scene} is {limit}; take fewer sensors or less context")


def by_sensor(frames: Sequence[Frame]) -> dict[str, Frame]:
    return {frame.datum.sensor.lower(): frame for frame in frames}


def reading(selection: Selection, recipe: Recipe) -> Selection:
    """What must be read for a selection: the source of depth too, even if it is not among the sensors."""
    return replace(selection, sensors=selection.sensors and (*selection.sensors, *recipe.depth_from))


class Assembler:
    """Makes the views of one scene. Boxes are not interpolated from or across `barred` samples."""

    def __init__(self, scene: Scene, recipe: Recipe, selection: Selection, barred: Collection[int] = ()) -> None:
        self._scene, self._recipe = scene, recipe
        follows = recipe.follow_boxes and selection.takes_labels(BOXES_3D)
        self._tracks = Tracks(scene, barred) if follows else None
        self._latest_sweeps: dict[str, dict[int, Sweep]] = {}

    def view(self, frames: Frames, sensor: str, sweeps: Sequence[Frame] = ()) -> View:
        """A sensor's view at the sample of `frames`. `sweeps` are those that it accumulates, its own among them."""
        view = View(frames[sensor])
        datum = view.frame.datum
        if sweeps and sensor in self._recipe.accumulate and view.payload is not None:
            earlier = self._latest_sweeps.get(sensor, {})
            latest = {
                frame.datum.sample: earlier.get(frame.datum.sample) or self._sweep(frame, datum) for frame in sweeps
            }
            self._latest_sweeps[sensor] = latest
            view.frame, view.offsets = accumulate(list(latest.values()), latest[datum.sample])
            if self._tracks and len(latest) > 1:
                view.lacks_boxes = any(sweep.can_follow_boxes and sweep.boxes is None for sweep in latest.values())
        sources = [frames[name] for name in self._recipe.depth_from if name in frames and frames[name].payload]
        if datum.type == "image" and sources:
            with self._scene.guard("depth", datum.sample, datum.sensor):
                view.depth = _depth(view.frame, self._scene.stored_camera(datum), sources)
        return view

    def _sweep(self, frame: Frame, target: Datum) -> Sweep:
        sweep = Sweep(frame, Provenance.of(self._scene.info))
        if self._tracks and sweep.can_follow_boxes:
            sweep.boxes = self._tracks.boxes_at(frame, self._scene.guard(BOXES_3D, target.sample, target.sensor))
        return sweep


def _depth(frame: Frame, camera: Camera | None, sources: list[Frame]) -> SparseDepth:
    """It is projected at the image's stored size, so that after `--resize` it still agrees with stored depth."""
    size = frame.payload if isinstance(frame.payload, ImageFile) else frame.datum
    size = frame.resizing.stored if frame.resizing else size
    if camera is None or not (size.height and size.width):
        lacking = "intrinsics" if camera is None else "declared size"
        raise DataError(f"has no {lacking}, which generated depth needs", frame.url, "structure")
    camera.require_known_camera_model(frame.url)
    to_camera = pose_for("generated depth", frame).inverse()
    points = []
    for source in sources:
        if not (cloud := cloud_for("generated depth", source)).has(XYZ):
            raise DataError("lacks X, Y or Z, which generated depth needs", source.url, "structure")
        points.append((to_camera @ pose_for("generated depth", source)).apply(cloud.stack()))
    depth = camera.depth(np.concatenate(points), size.height, size.width)
    return frame.resizing.generated_depth(depth) if frame.resizing else depth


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
