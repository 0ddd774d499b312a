"""The recipe that says which samples make an item, and how a time step is put together from frames that have been read.

The dataset classes and the exports both use this.
"""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Annotated

import msgspec
import numpy as np

from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError, UsageError
from ..model.camera import Camera, SparseDepth
from ..model.images import ImageFile
from ..model.labels import BOXES_3D
from ..model.sample import SENSOR_TYPES, XYZ, Datum, Frame, Payload, Provenance
from ..options import Option, if_set
from ..tables.files import ObjectRows
from .accumulation import Sweep, Tracks, accumulate, cloud_for, pose_for

# One sample's frames, by the lower-case name of their sensor.
Frames = Mapping[str, Frame]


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
