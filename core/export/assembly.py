"""Puts a time step together from frames that have been read. The dataset classes and the exports both use this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError
from ..model.camera import Calibration, SparseDepth
from ..model.cloud import XYZ, Cloud
from ..model.images import ImageFile
from ..model.pose import Pose
from ..model.sample import Frame, Payload
from .recipe import Recipe
from .sweeps import following_boxes, has, moved, stacked

# One sample's frames, by the lower-case name of their sensor.
Frames = Mapping[str, Frame]


@dataclass(slots=True)
class View:
    """A sensor at one time step. `payload` is the frame's, or its accumulated cloud.

    `offsets` then has each point's age in microseconds, which is negative for the future.
    """

    frame: Frame
    calibration: Calibration
    payload: Payload | None
    offsets: np.ndarray | None = None
    depth: SparseDepth | None = None


def by_sensor(frames: Sequence[Frame]) -> dict[str, Frame]:
    return {frame.datum.sensor.lower(): frame for frame in frames}


def reading(selection: Selection, recipe: Recipe) -> Selection:
    """What must be read for a selection: the source of depth too, even if it is not among the sensors."""
    return replace(selection, sensors=selection.sensors and (*selection.sensors, *recipe.depth_from))


def plain_view(scene: Scene, frame: Frame) -> View:
    return View(frame, scene.calibration_of(frame.datum), frame.payload)


def assemble(scene: Scene, recipe: Recipe, rows: Mapping[int, Frames], step: int, sensor: str) -> View:
    """A sensor's view at `rows[step]`. `rows` also has the sweeps around it that the recipe accumulates."""
    view = plain_view(scene, rows[step][sensor])
    datum = view.frame.datum
    if sensor in recipe.accumulate and view.payload is not None:
        back, ahead = recipe.accumulate[sensor]
        _accumulate(view, [rows[row][sensor] for row in range(step - back, step + ahead + 1)], recipe.follow_boxes)
    sources = [rows[step][name] for name in recipe.depth_from if name in rows[step] and rows[step][name].payload]
    if datum.type == "image" and sources:
        with scene.guard("depth", datum.sample, datum.sensor):
            view.depth = _depth(view, sources)
    return view


def _pose(frame: Frame, purpose: str) -> Pose:
    if frame.datum.pose is None:
        raise DataError(f"has no pose in its scene, which {purpose} needs", frame.url, "structure")
    return frame.datum.pose


def _cloud(frame: Frame, purpose: str) -> Cloud:
    if not isinstance(frame.payload, Cloud):
        raise DataError(f"is not a lidar or radar sweep, which {purpose} needs", frame.url, "structure")
    return frame.payload


def _accumulate(view: View, sweeps: list[Frame], follow_boxes: bool) -> None:
    now = view.frame
    to_sensor = _pose(now, "accumulation").inverse()
    clouds, ages = [], []
    for sweep in sweeps:
        cloud = _cloud(sweep, "accumulation")
        if sweep is not now:
            motion = to_sensor @ _pose(sweep, "accumulation")
            cloud = moved(cloud, motion)
            if follow_boxes:
                cloud = following_boxes(cloud, motion, sweep.boxes(), now.boxes())
        if now.datum.timestamp is None or sweep.datum.timestamp is None:
            url = now.url if now.datum.timestamp is None else sweep.url
            raise DataError("has no timestamp in its scene, which accumulation needs", url, "structure")
        clouds.append(cloud)
        ages.append(now.datum.timestamp - sweep.datum.timestamp)
    view.payload = stacked(clouds, now.url)
    view.offsets = np.repeat(np.array(ages, np.int64), [cloud.points for cloud in clouds])


def _depth(view: View, sources: list[Frame]) -> SparseDepth:
    frame, camera = view.frame, view.calibration.intrinsics
    size = view.payload if isinstance(view.payload, ImageFile) else frame.datum
    if camera is None or not (size.height and size.width):
        lacking = "intrinsics" if camera is None else "declared size"
        raise DataError(f"has no {lacking}, which generated depth needs", frame.url, "structure")
    camera.require_known_lens(frame.url)
    to_camera = _pose(frame, "generated depth").inverse()
    points = []
    for source in sources:
        if not has(cloud := _cloud(source, "generated depth"), XYZ):
            raise DataError("lacks X, Y or Z, which generated depth needs", source.url, "structure")
        points.append((to_camera @ _pose(source, "generated depth")).apply(cloud.stack()))
    return camera.depth(np.concatenate(points), size.height, size.width)
