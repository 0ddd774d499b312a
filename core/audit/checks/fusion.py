"""Sensors against each other, and boxes against what the sensors saw."""

import math
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any, get_args

from ...model.labels import BOXES_2D, BOXES_3D
from ...model.objects import known_id
from ...model.sample import SensorType
from ..check import Hit, Hits, NotJudged, check
from ..summaries.fusion import VEHICLE, WORLD, CameraCorrection, Clearance, Side, SweepFit, Votes, fit_correction
from ..views import FrameDigest, Timeline, object_name

_LEAST_OBJECTS = 3
_LEAST_ERROR = math.radians(0.25)
_VEHICLE_LENGTH = 3.0
_OFF_THE_GROUND, _OUT_OF_STEP = 0.35, 0.25

_timeline_check = partial(check, severity="warning", on="timeline", rests_on="scene")
_BOTH_BOXES, _CLOUD_AND_BOXES = (BOXES_2D, BOXES_3D), ("point_cloud", BOXES_3D)


def _sensors(timeline: Timeline, type_: SensorType) -> Iterator[list[FrameDigest]]:
    return (frames for frames in timeline.sensors.values() if frames[0].summary.type == type_)


def _boxes_are_off(timeline: Timeline) -> bool:
    """Whether a lidar's boxes are off the ground or out of step in most of the sweeps that were tried."""
    for frames in _sensors(timeline, "point_cloud"):
        fits = {frame.sample: frame.summary.fit for frame in frames if frame.summary.fit}
        off = {sample for sample, fit in fits.items() if abs(_usual_clearance(fit) or 0) > _OFF_THE_GROUND}
        off |= {hit.sample for side in get_args(Side) for hit in _out_of_step(frames, side, _OUT_OF_STEP)}
        if 2 * len(off) > len(fits):
            return True
    return False


def _cameras(timeline: Timeline) -> tuple[list[tuple[CameraCorrection, dict[str, Any]]], list[NotJudged]]:
    """Each camera's correction, with the place of an object that shows the need for it, and why others have none."""
    corrections, reasons, boxes_are_off = [], [], _boxes_are_off(timeline)
    for frames in _sensors(timeline, "image"):
        seen = [(frame, match) for frame in frames for match in frame.summary.matches]
        if all(frame.summary.shares_ids is None for frame in frames):
            reasons.append("a camera has no 2D boxes, or no 3D boxes can be projected onto them")
        elif boxes_are_off:
            reasons.append("the 3D boxes do not fit their own sweeps, so they cannot test a camera")
        elif len({known_id(match.instance_id) or match.rectangle for _, match in seen}) < _LEAST_OBJECTS:
            reasons.append(f"a camera has under {_LEAST_OBJECTS} objects wholly in view with both a 2D and a 3D box")
        elif (fit := fit_correction([match for _, match in seen], _LEAST_ERROR)).after > 8 * _LEAST_ERROR:
            reasons.append("a camera's 2D and 3D boxes disagree in a way that no turn or focal length explains")
        else:
            seen.sort(key=lambda item: math.dist(item[1].projected, item[1].drawn))
            frame, match = seen[len(seen) * 2 // 3]
            corrections.append((fit, frame.place(BOXES_2D) | {"boxes": (match.box, match.rectangle)}))
    return corrections, list(map(NotJudged, reasons))


@_timeline_check("camera-misaligned", unit="degrees", needs=_BOTH_BOXES)
def camera_misaligned(timeline: Timeline, *, max_degrees: float = 1.0) -> Hits:
    """The audit projects the 3D boxes into each camera. They would match the camera's 2D boxes only if it were rotated
    by more than `max_degrees`.

    Points and 3D labels land beside their objects in the image, even if poses and extrinsics agree with each other.
    Calibrate the camera's rotation and its principal point again.
    """
    corrections, not_judged = _cameras(timeline)
    yield from not_judged
    for fit, place in corrections:
        turns = {name: abs(math.degrees(getattr(fit, name))) for name in ("yaw", "pitch", "roll")}
        if (degrees := math.hypot(*turns.values())) > max_degrees:
            turn = f"{degrees:.1f}°, mostly in {max(turns, key=turns.__getitem__)}"
            message = f"Projected 3D boxes miss their 2D boxes as if the camera were turned by {turn}"
            yield Hit(message, degrees, max_degrees, **place)


@_timeline_check("wrong-focal-length", unit="share", needs=_BOTH_BOXES)
def wrong_focal_length(timeline: Timeline, *, max_error: float = 0.03) -> Hits:
    """The audit projects the 3D boxes into each camera. They would match the camera's 2D boxes only if its focal length
    changed by a share of more than `max_error`.

    Projections miss more towards the edges, and depth estimated from size is biased. Use the intrinsics of this camera
    at this resolution.
    """
    corrections, not_judged = _cameras(timeline)
    yield from not_judged
    for fit, place in corrections:
        if abs(fit.zoom) > max_error:
            message = f"Projected 3D boxes would fall on their 2D boxes with {1 + fit.zoom:.2f} times the focal length"
            yield Hit(message, abs(fit.zoom), max_error, **place)


@_timeline_check("class-mismatch", needs=_BOTH_BOXES)
def class_mismatch(timeline: Timeline) -> Hits:
    """A 2D box and a 3D box have the same instance id and cover the same object, but have different classes.

    A model that learns from both is taught two answers. Correct one, or check how the class ids were mapped.
    """
    for frames in timeline.sensors.values():
        if {frame.summary.shares_ids for frame in frames} - {None} == {False}:
            yield NotJudged("a camera's 2D boxes share no instance id with the 3D boxes")
        for frame in frames:
            for mismatch in frame.summary.class_mismatches:
                message = f"Instance {mismatch.instance_id} is {mismatch.class_2d} in 2D and {mismatch.class_3d} in 3D"
                values, boxes = (mismatch.class_2d, mismatch.class_3d), (mismatch.rectangle, mismatch.box)
                yield Hit(message, *values, object=mismatch.instance_id, boxes=boxes, **frame.place(BOXES_2D))


def _is_labelled(frames: list[FrameDigest]) -> bool:
    return any((boxes := frame.summary.objects.get(BOXES_3D)) and boxes.count for frame in frames)


def _wins(votes: Votes, share: float) -> bool:
    return votes.better >= max(_LEAST_OBJECTS, share * votes.boxes, 4 * votes.worse)


def _usual_clearance(fit: SweepFit) -> float | None:
    """The boxes' median height above the ground. For two boxes it is the smaller, or 0 if their signs differ."""
    metres = [item.metres for item in fit.clearances]
    return median([*metres, 0.0] if len(metres) == 2 else metres) if len(metres) >= 2 else None


def _true_frame(frame: FrameDigest) -> str:
    """The coordinate frame that the cloud is really in, or nothing if that is its sensor's."""
    if frame.summary.in_world:
        return WORLD
    if not (fit := frame.summary.fit):
        return ""
    winners = {
        name: (votes.is_as_declared, votes.better)
        for name, votes in fit.frames.items()
        if votes.is_as_declared or _wins(votes, 0.6)
    }
    # Boxes that are merely sunk gain by being lifted too, but they are not sunk by just the lidar's height.
    if (clearance := _usual_clearance(fit)) is not None and abs(clearance + fit.mounted_at) > 0.4:
        winners.pop(VEHICLE, None)
    return max(winners, key=winners.__getitem__, default="")


@_timeline_check("cloud-in-wrong-frame", pictured=True, needs="point_cloud")
def cloud_in_wrong_frame(timeline: Timeline) -> Hits:
    """A lidar sweep is stored in the world's or the vehicle's coordinate frame, or with rotated or mirrored axes. The
    audit tries each of these, and reports one that puts more points into most boxes or makes their `num_points` right.
    It also reports a cloud that lies around the sensor's position in the world.

    DGP expects points in the sensor's frame, so boxes are empty and projections miss. Transform the points back.
    """
    for frames in _sensors(timeline, "point_cloud"):
        if not any(frame.summary.fit for frame in frames):
            yield NotJudged("a lidar has no readable sweep with 3D boxes, so only the world's frame would show")
        for frame in frames:
            if true_frame := _true_frame(frame):
                message = f"The points are in {true_frame}, and not in the sensor's frame"
                yield Hit(message, true_frame, **frame.place())


def _is_proof(votes: Votes, share: float) -> bool:
    """Whether the vote passes a sign test. Where nothing moves, noise makes a few boxes vote either way."""
    cast = votes.better + votes.worse
    return _wins(votes, share) and 50 * sum(math.comb(cast, n) for n in range(votes.worse + 1)) <= 2**cast


def _out_of_step(frames: list[FrameDigest], side: Side, share: float) -> Iterator[Hit]:
    """In slow traffic no single sweep has enough votes, so the votes of all sweeps are also added up."""
    fits = [(frame, frame.summary.fit) for frame in frames if frame.summary.fit and not _true_frame(frame)]
    polls = [(frame, fit.neighbours[side]) for frame, fit in fits if side in fit.neighbours]
    cast = [votes for _, votes in polls[:200]]
    pooled = Votes(sum(v.boxes for v in cast), sum(v.better for v in cast), sum(v.worse for v in cast))
    throughout = _is_proof(pooled, share / 2.5)
    as_declared = {frame.sample for frame, votes in polls if votes.is_as_declared and votes.better >= votes.worse}
    for frame, votes in polls:
        if _is_proof(votes, share) or (throughout and votes.better > votes.worse):
            message = f"{votes.better} of {votes.boxes} boxes fit the {side} sweep better than their own"
            yield Hit(message, votes.better / votes.boxes, share, **frame.place(BOXES_3D))
        elif frame.sample in as_declared and len(as_declared) > max(len(polls) / 2, 1):
            yield Hit(f"The boxes' num_points match the {side} sweep, and not their own", **frame.place(BOXES_3D))


@_timeline_check("labels-out-of-step", pictured=True, unit="share", needs=_CLOUD_AND_BOXES)
def labels_out_of_step(timeline: Timeline, *, least_share: float = _OUT_OF_STEP) -> Hits:
    """A lidar's boxes belong to the next or the previous sweep: at least `least_share` of them fit its points clearly
    better than their own, and hardly any fit worse. A smaller share is enough if that holds throughout the scene, or if
    in most sweeps the boxes' `num_points` match only the neighbouring sweep.

    Labels and sweeps are off by one, so boxes trail or lead their objects. Pair the files by timestamp.
    """
    for frames in filter(_is_labelled, _sensors(timeline, "point_cloud")):
        polls = [votes for frame in frames if frame.summary.fit for votes in frame.summary.fit.neighbours.values()]
        hits = [hit for side in get_args(Side) for hit in _out_of_step(frames, side, least_share)]
        if not hits and sum(votes.better + votes.worse for votes in polls) < 12:
            yield NotJudged("a lidar has no readable neighbouring sweeps, or too few boxes move between them")
        yield from {hit.sample: hit for hit in sorted(hits, key=lambda hit: hit.value or 0)}.values()


def _off_the_ground(timeline: Timeline, sign: int, max_metres: float, max_alone: float) -> Hits:
    """`sign` is 1 for above the ground, and -1 for below."""
    where = "above" if sign > 0 else "below"
    for frames in filter(_is_labelled, _sensors(timeline, "point_cloud")):
        fits = [(frame, fit) for frame in frames if (fit := frame.summary.fit) and not _true_frame(frame)]
        if all(_usual_clearance(fit) is None for _, fit in fits):
            yield NotJudged("no readable sweep of a lidar shows the ground around several of its boxes")
        for frame, fit in fits:
            if (usual := _usual_clearance(fit)) is None:
                continue
            place = frame.place(BOXES_3D)
            if sign * usual > max_metres:
                message = f"The boxes' bottoms are typically {abs(usual):.2f} m {where} the ground"
                if abs(abs(usual) - median(item.box[9] for item in fit.clearances) / 2) < 0.15:
                    message += ": half their height, though a box's pose is its centre"
                yield Hit(message, abs(usual), max_metres, boxes=tuple(c.box for c in fit.clearances[:4]), **place)
            elif abs(usual) <= max_metres:
                for item in (item for item in fit.clearances if _is_sure(item, fit) and sign * item.metres > max_alone):
                    name = object_name(item.class_name, item.instance_id)
                    message = f"The bottom of {name} is {abs(item.metres):.2f} m {where} the ground"
                    object_ = known_id(item.instance_id)
                    yield Hit(message, abs(item.metres), max_alone, object=object_, boxes=(item.box,), **place)


def _is_sure(item: Clearance, fit: SweepFit) -> bool:
    """People stand on steps and balconies. A level unlike the other boxes' ground may be a wall, or a road below."""
    level = median(other.ground for other in fit.clearances)
    return item.box[7] >= _VEHICLE_LENGTH and abs(item.ground - level) < 0.4


@_timeline_check("floating-boxes", unit="m", needs=_CLOUD_AND_BOXES)
def floating_boxes(timeline: Timeline, *, max_metres: float = _OFF_THE_GROUND, max_alone: float = 0.9) -> Hits:
    """The audit finds the ground around the boxes near a lidar. Their median height above it is more than `max_metres`,
    or one vehicle is more than `max_alone` above it. Signs and lights are not counted.

    Heights are learnt wrong, and boxes lose their points. Check that a box's pose is its centre, in the sensor's frame.
    """
    return _off_the_ground(timeline, 1, max_metres, max_alone)


@_timeline_check("sunken-boxes", unit="m", needs=_CLOUD_AND_BOXES)
def sunken_boxes(timeline: Timeline, *, max_metres: float = _OFF_THE_GROUND, max_alone: float = 0.9) -> Hits:
    """The audit finds the ground around the boxes near a lidar. Their median depth below it is more than `max_metres`,
    or one vehicle reaches more than `max_alone` below it.

    Heights are learnt wrong, and boxes fill with road. Check that a box's pose is its centre, and not its bottom.
    """
    return _off_the_ground(timeline, -1, max_metres, max_alone)
