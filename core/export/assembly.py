"""Puts a time step together from frames that have been read. The dataset classes and the exports both use this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError
from ..model.camera import Calibration, Camera, SparseDepth
from ..model.cloud import XYZ
from ..model.images import ImageFile
from ..model.labels import BOXES_3D
from ..model.provenance import Provenance
from ..model.sample import Datum, Frame, Payload
from .accumulation import Sweep, accumulate, cloud_for, pose_for
from .following import Tracks
from .recipe import Recipe

# One sample's frames, by the lower-case name of their sensor.
Frames = Mapping[str, Frame]


@dataclass(slots=True)
class View:
    """A sensor at one time step. If it is accumulated, `frame` has the stacked cloud and per-point labels.

    `offsets` then has each point's age in microseconds, which is negative for the future.
    """

    frame: Frame
    calibration: Calibration
    offsets: np.ndarray | None = None
    depth: SparseDepth | None = None

    @property
    def payload(self) -> Payload | None:
        return self.frame.payload


def by_sensor(frames: Sequence[Frame]) -> dict[str, Frame]:
    return {frame.datum.sensor.lower(): frame for frame in frames}


def reading(selection: Selection, recipe: Recipe) -> Selection:
    """What must be read for a selection: the source of depth too, even if it is not among the sensors."""
    return replace(selection, sensors=selection.sensors and (*selection.sensors, *recipe.depth_from))


def plain_view(scene: Scene, frame: Frame) -> View:
    return View(frame, scene.calibration_of(frame.datum))


class Assembler:
    """Makes the views of one scene."""

    def __init__(self, scene: Scene, recipe: Recipe, selection: Selection) -> None:
        self._scene, self._recipe = scene, recipe
        follows = recipe.follow_boxes and selection.takes_labels(BOXES_3D)
        self._tracks = Tracks(scene) if follows else None
        self._latest_sweeps: dict[str, dict[int, Sweep]] = {}

    def view(self, frames: Frames, sensor: str, sweeps: Sequence[Frame] = ()) -> View:
        """A sensor's view at the sample of `frames`. `sweeps` are those that it accumulates, its own among them."""
        view = plain_view(self._scene, frames[sensor])
        datum = view.frame.datum
        if len(sweeps) > 1 and view.payload is not None:
            earlier = self._latest_sweeps.get(sensor, {})
            latest = {
                frame.datum.sample: earlier.get(frame.datum.sample) or self._sweep(frame, datum) for frame in sweeps
            }
            self._latest_sweeps[sensor] = latest
            view.frame, view.offsets = accumulate(list(latest.values()), latest[datum.sample])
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
    camera.require_known_lens(frame.url)
    to_camera = pose_for("generated depth", frame).inverse()
    points = []
    for source in sources:
        if not (cloud := cloud_for("generated depth", source)).has(XYZ):
            raise DataError("lacks X, Y or Z, which generated depth needs", source.url, "structure")
        points.append((to_camera @ pose_for("generated depth", source)).apply(cloud.stack()))
    depth = camera.depth(np.concatenate(points), size.height, size.width)
    return frame.resizing.generated_depth(depth) if frame.resizing else depth
