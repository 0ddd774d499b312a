"""Sensors, poses and labels along time."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from statistics import median
from typing import Literal

import numpy as np
from more_itertools import triplewise

from ...merging import grouped
from ...model.labels import BOXES_2D, BOXES_3D
from ..check import Hit, Hits, NotJudged, check
from ..summaries.frames import Objects
from ..summaries.images import changed_share
from ..views import FrameDigest, Moves, Observation, SceneView, Timeline, seconds_between
from .labels import in_metres

_SOON = 1.5  # Seconds. In a longer time, the objects in view may truly all have changed, or turned round.
_LEAST_OBJECTS = 3
_FROZEN_METRES, _FROZEN_QUATERNION = 1e-3, 1e-5
_MOVED = 0.15  # Metres in one step.
_LEAST_BOXES, _MOST_BOXES = 5, 200
_HARDEST_BRAKING = 15.0  # m/s², which is half as much again as tyres give.


def _rate_holes(absent: list[int], samples: int) -> set[int]:
    """The single samples that a sensor skips because it is a little slower than they are, and so at even intervals."""
    missing = set(absent)
    singles = [position for position in absent if not {position - 1, position + 1} & missing]
    if len(singles) < 2 or (usual := median(b - a for a, b in pairwise(singles))) > 6:
        return set()
    longest = max(b - a for a, b in pairwise([-1, *absent, samples]))
    return set(singles) if longest <= 1.5 * usual + 0.5 else set()


@check("missing-sensor", "warning", on="scene", needs="sequence")
def missing_sensor(view: SceneView, *, least_share: float = 0.6) -> Hits:
    """A sample lacks a sensor that at least `least_share` of its scene's samples have. A sensor that runs at a steady
    lower rate, such as two samples in three, is not reported.

    Synchronized loaders drop the sample, and their sequences skip over the gap. Restore the datum, or cut the scene.
    """
    for datums in view.sensors.values():
        if len(datums) >= least_share * len(view.samples):
            sensor, absent = datums[0].sensor, sorted(view.whole - {datum.sample for datum in datums})
            for position in set(absent) - _rate_holes(absent, len(view.samples)):
                message = f"The sample has no {sensor}, which {len(datums)} of {len(view.samples)} samples have"
                yield Hit(message, sample=position, sensor=sensor)


@check("sensor-stops", "warning", on="scene", unit="samples", needs="sequence")
def sensor_stops(view: SceneView) -> Hits:
    """A camera, lidar or radar stops before its scene ends. It is absent from the last samples for at least twice as
    long as between any two of its datums.

    The rest of the scene trains without it, or is dropped by synchronized loaders. Cut the scene where it stops.
    """
    for datums in view.sensors.values():
        steps, last = [b.sample - a.sample for a, b in pairwise(datums)], datums[-1]
        absent = sum(position > last.sample for position in view.whole)
        if steps and last.type != "file_datum" and absent >= 2 * max(steps):
            message = f"{last.sensor} stops after sample {last.sample}, and the scene goes on for {absent} more"
            yield Hit(message, absent, sample=last.sample + 1, sensor=last.sensor)


def _soon_after(moves: Moves) -> Iterator[tuple[Observation, Observation]]:
    """The moves of 3D boxes between samples that are close in time."""
    for before, after in moves:
        if after.annotation == BOXES_3D and abs(seconds_between(before, after)) <= _SOON:
            yield before, after


@check("heading-flip", "warning", on="moves", unit="degrees", needs="tracks_3d")
def heading_flip(moves: Moves, *, max_degrees: float = 120.0) -> Hits:
    """A 3D box turns by more than `max_degrees` from one sample to the next. Only boxes that are at least 1.5 m long,
    and longer than they are wide, are checked, since people and cones may face anywhere.

    The object's front and back were confused, which ruins the heading loss and velocities. Turn the box round.
    """
    least_change = math.sin(math.radians(min(max_degrees, 180)) / 2)  # Of a quaternion, for any turn by that much.
    for before, after in _soon_after(moves):
        was, now = before.quaternion, after.quaternion
        if math.dist(was, now) > least_change * math.hypot(*was) and after.length >= max(1.5, 1.2 * after.width):
            first, second = before.pose.heading, after.pose.heading
            if (degrees := math.degrees(2 * math.asin(min(math.dist(first, second) / 2, 1)))) > max_degrees:
                message = f"{after.name} turns by {degrees:.0f}° since sample {before.sample}"
                yield Hit(message, degrees, max_degrees, **after.place)


@check("size-jitter", "warning", on="moves", unit="share", needs="tracks_3d")
def size_jitter(moves: Moves, *, max_change: float = 0.1, min_metres: float = 0.15) -> Hits:
    """A side of a 3D box changes from one sample to the next by a share of more than `max_change`, and by more than
    `min_metres`. Only boxes that are at least 2 m long are checked.

    Vehicles are rigid, so the change is noise that the model must fit. Give the track one size.
    """
    for before, after in _soon_after(moves):
        was, now = before.size, after.size
        if was != now and max(before.length, after.length) >= 2 and min(*was, *now) > 0:
            sides = [sorted(pair) for pair in zip(was, now, strict=True)]
            change = max((high / low - 1 for low, high in sides if high - low > min_metres), default=0)
            if change > max_change:
                sizes = f"{in_metres(was)} in sample {before.sample} to {in_metres(now)}"
                message = f"{after.name} changes from {sizes}"
                yield Hit(message, change, max_change, **after.place)


_Labelled = tuple[FrameDigest, Objects]


def _label_files(timeline: Timeline) -> Iterator[tuple[str, list[_Labelled]]]:
    """Each sensor's files of one kind of box, in order."""
    for frames in timeline.sensors.values():
        for key in BOXES_2D, BOXES_3D:
            if files := [(frame, frame.summary.objects[key]) for frame in frames if key in frame.summary.objects]:
                yield key, files


def _is_soon(before: FrameDigest, after: FrameDigest) -> bool:
    return abs(seconds_between(before.summary, after.summary)) <= _SOON


def _shared(first: Objects, second: Objects) -> int:
    return len(set(first.instance_ids.tolist()).intersection(second.instance_ids.tolist()))


@check("unstable-ids", "warning", on="timeline", per_sensor=False, needs="boxes", rests_on="scene")
def unstable_ids(timeline: Timeline, *, least_share: float = 0.5) -> Hits:
    """In at least `least_share` of a sensor's frames, no box has an instance id from the frame before. Boxes without
    ids are not reported.

    Every track is one frame long, so tracking and forecasting learn nothing. Link the boxes, or set the ids to 0.
    """
    for key, files in _label_files(timeline):
        steps = [
            (a, b) for a, b in pairwise(files) if min(len(a[1].instance_ids), len(b[1].instance_ids)) >= _LEAST_OBJECTS
        ]
        close = [(a, b) for a, b in steps if _is_soon(a[0], b[0])]
        if steps and not close:
            yield NotJudged(f"a sensor's labelled frames are over {_SOON} s apart")
        broken = [(before, frame, boxes) for (before, earlier), (frame, boxes) in close if not _shared(earlier, boxes)]
        if len(broken) >= max(least_share * len(close), 2):
            for before, frame, boxes in broken:
                message = f"None of the {boxes.count} boxes has an instance id that sample {before.sample} has"
                yield Hit(message, cause=key, **frame.place(key))


@check("emptied-labels", "warning", on="timeline", pictured=True, unit="objects", needs="boxes", rests_on="scene")
def emptied_labels(timeline: Timeline, *, least_objects: int = 8) -> Hits:
    """A label file has no boxes, although the frames just before and after it show the same two objects, or each have
    `least_objects` or more. A road that gradually empties is not reported.

    Everything in the frame is trained as background. Restore the labels, or take the file out of the scene.
    """
    for key, files in _label_files(timeline):
        runs = [list(run) for _, run in groupby(files, lambda file: file[1].count > 0)]
        for earlier, run, later in triplewise([[], *runs, []]):
            beside = earlier[-1:] + later[:1]
            if run[0][1].count or not beside:
                continue
            fewest = min(boxes.count for _, boxes in beside)
            lasting = len(beside) == 2 and _shared(beside[0][1], beside[1][1]) >= 2
            is_brief = all(_is_soon(near, frame) for near, _ in beside for frame, _ in (run[0], run[-1]))
            if is_brief and (lasting or (fewest >= least_objects and len(run) == 1)):
                counts = " and ".join(f"sample {near.sample} has {boxes.count}" for near, boxes in beside)
                for frame, _ in run:
                    yield Hit(f"The file has no boxes, though {counts}", 0, fewest, cause=key, **frame.place(key))


def _is_frozen(before: FrameDigest, after: FrameDigest) -> bool:
    first, second = before.summary.pose, after.summary.pose
    if not (first and second):
        return False
    return math.dist(first[:3], second[:3]) < _FROZEN_METRES and math.dist(first[3:], second[3:]) < _FROZEN_QUATERNION


def _stops_dead(moving: tuple[FrameDigest, FrameDigest], frozen: tuple[FrameDigest, FrameDigest]) -> bool:
    """Whether no vehicle could brake, or pull away, between these two steps."""
    first, second = (frame.summary.pose for frame in moving)
    seconds = [seconds_between(a.summary, b.summary) for a, b in (moving, frozen)]
    if not (first and second) or min(seconds) <= 0:
        return False
    # One wrong pose is a jump, and localisation may well jump a little at rest.
    return max(_HARDEST_BRAKING * sum(seconds), 3) < math.dist(first[:3], second[:3]) / seconds[0] < 70


def _box_motion(before: FrameDigest, after: FrameDigest) -> Literal["at rest", "scenery", "traffic"] | None:
    """Seen from a vehicle that drives, what is parked moves backwards and keeps its distances. Traffic does not.

    It is `None` if there are too few boxes to tell.
    """
    first, second = (frame.summary.objects.get(BOXES_3D) for frame in (before, after))
    if not (first and second and first.centres and second.centres):
        return None
    _, here, there = np.intersect1d(first.instance_ids, second.instance_ids, return_indices=True)
    if len(here) < _LEAST_BOXES:
        return None
    was, now = first.places[here[:_MOST_BOXES]], second.places[there[:_MOST_BOXES]]
    if np.mean(np.linalg.norm(now - was, axis=1) > _MOVED) < 0.8:
        return "at rest"
    distances = [np.linalg.norm(places[:, None] - places, axis=2) for places in (was, now)]
    keeps_distance = np.abs(distances[0] - distances[1]) < _MOVED / 3
    together = keeps_distance[keeps_distance.sum(axis=1).argmax()]
    if together.sum() < max(_LEAST_BOXES - 1, 0.6 * len(was)):
        return "traffic"
    ahead, left, _ = (now - was)[together].mean(axis=0)
    return "scenery" if -ahead > abs(left) else "traffic"


def _view_moves(before: FrameDigest, after: FrameDigest) -> bool | None:
    """Traffic changes a part of a view, and driving changes most of it."""
    first, second = before.summary.thumbnail, after.summary.thumbnail
    return changed_share(first, second) >= 0.5 if first and second and before.file and after.file else None


@check("frozen-pose", "warning", on="timeline", per_sensor=False, needs=("poses", "sequence"), rests_on="scene")
def frozen_pose(timeline: Timeline) -> Hits:
    """A sensor's pose stays the same while the vehicle drives. The audit concludes that it drives if other sensors'
    poses move, if the stop is too sudden for any brakes, if most boxes move backwards together, or if most of each
    camera's view changes. A vehicle that stands in moving traffic is not reported.

    Accumulated clouds smear, and parked cars get velocities. Solve the poses again, or cut the scene there.
    """
    steps = {sensor: list(pairwise(frames)) for sensor, frames in timeline.sensors.items()}
    in_span = grouped(((a.sample, b.sample), (a, b)) for found in steps.values() for a, b in found)
    verdicts: dict[tuple[int, int], bool | None] = {}
    for found in steps.values():
        runs = [(frozen, list(run)) for frozen, run in groupby(found, lambda step: _is_frozen(*step))]
        for number, (frozen, run) in enumerate(runs):
            if not frozen:
                continue
            stops_dead = number > 0 and _stops_dead(runs[number - 1][1][-1], run[0])
            spans = [(before.sample, after.sample) for before, after in run]
            verdicts |= {span: _world_moves(in_span[span]) for span in spans if span not in verdicts}
            known = [moves for span in spans if (moves := verdicts[span]) is not None]
            if not known and not stops_dead:
                yield NotJudged("a pose does not change, and neither images nor boxes tell rest from a fault")
            # A bus that passes fills the view for a moment, and a pose that is stuck is stuck while the vehicle moves.
            for (before, after), span in zip(run, spans, strict=True):
                if verdicts[span] if known and sum(known) >= max(len(known) / 4, 1) else stops_dead and not known:
                    message = f"The pose is the same as in sample {before.sample}, though the vehicle is moving"
                    yield Hit(message, sample=after.sample, sensor=after.sensor)


def _world_moves(steps: list[tuple[FrameDigest, FrameDigest]]) -> bool | None:
    """Whether the vehicle drives, judged by every sensor's step between two samples. `None` if nothing tells."""
    poses = [(a.summary.pose, b.summary.pose) for a, b in steps]
    if any(first and second and math.dist(first[:3], second[:3]) > _MOVED for first, second in poses):
        return True
    by_boxes = {_box_motion(*step) for step in steps} - {None}
    by_views = [moves for step in steps if (moves := _view_moves(*step)) is not None]
    if "at rest" in by_boxes or (by_views and not any(by_views)):
        return False
    if "scenery" in by_boxes:
        return True
    if not by_views or (by_boxes and len(by_views) < 2):  # Traffic can fill the view of one camera.
        return None
    return 2 * sum(by_views) > len(by_views)
