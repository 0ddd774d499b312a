"""Timestamps, poses, extrinsics and intrinsics."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from ...model.camera import Calibration
from ...model.objects import is_usable
from ...model.pose import Pose
from ...model.sample import EARLIEST_YEAR, LATEST_YEAR, Datum, Provenance, year_of
from ..check import Hit, Hits, NotJudged, check
from ..views import SECOND, LabelView, SceneView, seconds_between
from . import files
from .labels import at_box, is_car_or_truck

# How fast a vehicle is taken to move and to turn where its scene does not show it: m/s and degrees/s.
_UNKNOWN_MOTION = 40.0, 60.0
_NO_EXTRINSICS = NotJudged("its extrinsics are absent or all the identity, so none were given")
_NO_UP = NotJudged("it has no extrinsics, or they start from a camera, so they do not say which way is up")
_HIGHEST_ROAD = 10_000.0  # Metres. A greater z is from an Earth-centred frame, whose z axis does not point up.
_LOWEST_CAMERA = 0.3  # Metres above the origin of the vehicle's frame.


@check("impossible-date", "warning", on="scene", per_sensor=False)
def impossible_date(view: SceneView, *, earliest_year: int = EARLIEST_YEAR, latest_year: int = LATEST_YEAR) -> Hits:
    """A sample, a datum or an entry of an agent file is dated before `earliest_year` or after `latest_year`. A scene
    that was converted from a source without real dates is not reported.

    The timestamps probably have the wrong unit, which makes every speed wrong. Dates after 2262 also overflow in NumPy
    and pandas. Store microseconds since 1970.
    """
    if not Provenance.of(view.scene.info).real_dates:
        return
    dated = [(sample.timestamp, "sample", sample.position, None, None) for sample in view.samples]
    dated += [(d.timestamp, "datum", d.sample, d.sensor, None) for d in view.datums]
    for group in view.agents:
        dated += [(s.timestamp, "agent file's entry", n, None, group.url) for n, s in enumerate(group.slices)]
    for timestamp, what, sample, sensor, path in dated:
        if timestamp is not None and not earliest_year <= (year := year_of(timestamp)) <= latest_year:
            tenth = year_of(timestamp // 10)
            hint = f"; its timestamp divided by 10 is in {tenth}" if earliest_year <= tenth <= latest_year else ""
            limit = earliest_year if year < earliest_year else latest_year
            yield Hit(f"The {what} is dated {year}{hint}", year, limit, sample=sample, sensor=sensor, path=path)


@check("missing-timestamp", "warning", on="scene", per_sensor=False)
def missing_timestamp(view: SceneView) -> Hits:
    """A sample or a datum has no timestamp.

    Loaders read the time as 1970, so speeds and synchronisation are wrong. Store the timestamp.
    """
    for sample in view.samples:
        if sample.timestamp is None:
            yield Hit("The sample has no timestamp", sample=sample.position)
        for datum in sample.datums:
            if datum.timestamp is None:
                yield Hit("The datum has no timestamp", sample=sample.position, sensor=datum.sensor)


def _steps(view: SceneView) -> dict[int, int]:
    """The time since the sample before, by position."""
    pairs = pairwise(view.samples)
    return {
        b.position: b.timestamp - a.timestamp for a, b in pairs if a.timestamp is not None and b.timestamp is not None
    }


@check("time-order", "error", on="scene", per_sensor=False, unit="s", needs="sequence")
def time_order(view: SceneView) -> Hits:
    """A sample is not later than the one before it, or a datum is earlier than its sensor's previous one.

    Sequences and tracks run backwards in time. Sort the samples by time, and drop repeats.
    """
    late = {position: step for position, step in _steps(view).items() if step <= 0}
    for position, step in late.items():
        when = f"{-step / SECOND:g} s earlier than" if step else "at the same time as"
        yield Hit(f"The sample is {when} the one before it", step / SECOND, 0, sample=position)
    for datums in view.sensors.values():
        for before, after in pairwise(datum for datum in datums if datum.timestamp is not None):
            step = seconds_between(before, after)
            if step < 0 and after.sample not in late:
                message = f"The datum is {-step:g} s earlier than that of sample {before.sample}"
                yield Hit(message, step, 0, sample=after.sample, sensor=after.sensor)


@check("time-gap", "warning", on="scene", unit="s", needs="sequence")
def time_gap(view: SceneView, *, max_periods: float = 1.8) -> Hits:
    """The time between two samples is more than `max_periods` times the scene's usual time between samples.

    Samples were dropped, and models that assume a steady rate see a jump. Restore them, or cut the scene there.
    """
    steps = _steps(view)
    if view.period and min(steps.values(), default=0) > 0:
        usual = view.period / SECOND
        for position, step in steps.items():
            if step > max_periods * view.period:
                message = f"The sample comes {step / SECOND:g} s after the one before it; {usual:g} s is usual"
                yield Hit(message, step / SECOND, max_periods * usual, sample=position)


@check("sensor-out-of-step", "warning", on="scene", unit="s", needs="frame")
def sensor_out_of_step(view: SceneView, *, max_periods: float = 0.75) -> Hits:
    """A datum's time is more than `max_periods` periods away from its sample's time. The period is the usual time
    between the samples that have this sensor, or 1 s in a scene of one sample.

    The datum shows a different moment from the other sensors and their labels. Put it in the nearest sample.
    """
    for datums in view.sensors.values():
        every = median_low([b.sample - a.sample for a, b in pairwise(datums)] or [1])
        limit = max_periods * every * (view.period or SECOND) / SECOND
        for datum in datums:
            if abs(offset := seconds_between(view.samples[datum.sample], datum)) > limit:
                message = f"The datum is {abs(offset):g} s {'after' if offset > 0 else 'before'} its sample"
                yield Hit(message, abs(offset), limit, sample=datum.sample, sensor=datum.sensor)


def _mounts(view: SceneView, upright: bool = False) -> list[tuple[Datum, Calibration, Pose]]:
    """The calibrations with usable extrinsics. It is empty if all are the identity, which is a placeholder.

    With `upright` they must lead to a vehicle's frame, where z is up, and not to one of the cameras.
    """
    mounts = [(datum, c, c.extrinsics) for datum, c in view.calibrations if c.extrinsics and is_usable(c.extrinsics)]
    at_origin = [datum.type for datum, _, mount in mounts if mount.is_identity]
    return [] if len(at_origin) == len(mounts) or (upright and "image" in at_origin) else mounts


def _tilt(pose: Pose) -> float:
    """The degrees between its z axis and that of its parent frame."""
    _, x, y, _ = pose.unit_quaternion
    return math.degrees(2 * math.asin(min(math.hypot(x, y), 1)))


def _roll(camera: Pose) -> float:
    """The degrees by which a camera is turned about its line of sight. In an upright camera, y points down."""
    x_up, y_up, _ = camera.rotation[2]
    return abs(math.degrees(math.atan2(x_up, -y_up)))


def _seems_inverted(camera: Pose, max_roll: float) -> bool:
    """The inverse of any upright camera is a rolled one that looks to the right.

    A camera in portrait may truly do that. But then it is above the road, and its inverse is not.
    """
    inverse = camera.inverse()
    is_rolled = _roll(camera) > max_roll and 30 < _tilt(camera) < 150  # Straight up or down, roll means nothing.
    return is_rolled and _roll(inverse) < max_roll / 2 and not inverse.z < _LOWEST_CAMERA < camera.z


def _is_rigid(pose: Pose) -> bool:
    """Unlike a usable pose, it may be absurdly far away."""
    return pose.is_finite and is_usable(Pose(0, 0, 0, *pose[3:]))


def _apart(a: Pose, b: Pose) -> tuple[float, float]:
    """The distance between two poses in metres, and the angle between them in degrees."""
    cosine = abs(sum([p * q for p, q in zip(a[3:], b[3:], strict=True)])) / math.hypot(*a[3:]) / math.hypot(*b[3:])
    return math.dist(a[:3], b[:3]), math.degrees(2 * math.acos(min(cosine, 1)))


@files.non_finite.also("scene")
def _non_finite_poses(view: SceneView) -> Hits:
    for datum in view.datums:
        if datum.pose and not datum.pose.is_finite:
            yield Hit("The pose is NaN or infinite", sample=datum.sample, sensor=datum.sensor, cause="pose")
    for datum, found in view.calibrations:
        if found.extrinsics and not found.extrinsics.is_finite:
            yield Hit("The extrinsics are NaN or infinite", cause="extrinsics", **view.at_calibration(datum))


@check("bad-quaternion", "error", on="scene", needs="frame")
def bad_quaternion(view: SceneView, *, tolerance: float = 0.001) -> Hits:
    """The quaternion of a pose, of extrinsics or of a 3D box has a length that differs from 1 by over `tolerance`.

    DGP's own loader refuses it, and other loaders scale the points. Normalise it, and check the order qx, qy, qz, qw.
    """
    for datum in view.datums:
        if datum.pose and tolerance < abs((norm := math.hypot(*datum.pose[3:])) - 1) < math.inf:
            message = f"The pose's quaternion has length {norm:.6g}"
            yield Hit(message, norm, 1, sample=datum.sample, sensor=datum.sensor, cause="pose")
    for datum, found in view.calibrations:
        if found.extrinsics and tolerance < abs((norm := math.hypot(*found.extrinsics[3:])) - 1) < math.inf:
            message = f"The extrinsics' quaternion has length {norm:.6g}"
            yield Hit(message, norm, 1, cause="extrinsics", **view.at_calibration(datum))


@bad_quaternion.also("bounding_box_3d")
def _bad_box_quaternion(view: LabelView, *, tolerance: float = 0.001) -> Hits:
    for box in view.boxes:
        if tolerance < abs((norm := math.hypot(*box[3:7])) - 1) < math.inf:
            message = f"The quaternion of {view.name(box)} has length {norm:.6g}"
            yield Hit(message, norm, 1, **at_box(box))


@check("pose-jump", "warning", on="scene", per_sensor=False, needs=("poses", "sequence"))
def pose_jump(view: SceneView, *, max_speed: float = 70.0, max_turn_rate: float = 180.0) -> Hits:
    """A sensor's pose moves faster than `max_speed` m/s, or turns faster than `max_turn_rate` degrees a second.

    Localisation slipped, so accumulated clouds smear and tracks jump. Solve the poses again, or cut the scene there.
    """
    for datums in view.sensors.values():
        for before, after in pairwise(datum for datum in datums if datum.pose and _is_rigid(datum.pose)):
            if before.pose and after.pose and (seconds := seconds_between(before, after)) > 0:
                metres, degrees = _apart(before.pose, after.pose)
                for amount, how, limit, unit in (
                    (metres, "moves {:.4g} m", max_speed, "m/s"),
                    (degrees, "turns {:.0f}°", max_turn_rate, "degrees/s"),
                ):
                    if amount > limit * seconds:
                        message = f"The sensor {how.format(amount)} in the {seconds:g} s since sample {before.sample}"
                        yield Hit(message, amount / seconds, limit, sample=after.sample, sensor=after.sensor, unit=unit)
                        break


@check("implausible-intrinsics", "warning", on="scene", needs="image")
def implausible_intrinsics(
    view: SceneView,
    *,
    max_aspect: float = 1.5,
    max_off_centre: float = 0.35,
    min_fov: float = 5.0,
    max_fov: float = 170.0,
) -> Hits:
    """A camera's intrinsics cannot be right for its images. A focal length is not positive, or the two differ by more
    than `max_aspect` times, or the principal point is more than `max_off_centre` of the image away from the middle, or
    a pinhole camera's field of view is not between `min_fov` and `max_fov` degrees.

    The intrinsics belong to another resolution or camera, so projections miss. Rescale them, or calibrate again.
    """
    for datum, found in view.calibrations:
        camera, place = found.intrinsics, view.at_calibration(datum)
        if camera is None or datum.type != "image" or camera.unknown_model:
            continue
        if not (0 < camera.fx < math.inf and 0 < camera.fy < math.inf):
            yield Hit(f"The focal lengths are {camera.fx:g} and {camera.fy:g}", min(camera.fx, camera.fy), 0, **place)
        elif (aspect := max(camera.fx / camera.fy, camera.fy / camera.fx)) > max_aspect:
            yield Hit(f"fx is {camera.fx:g}, but fy is {camera.fy:g}", aspect, max_aspect, **place)
        elif (width := datum.width) > 0 and (height := datum.height) > 0:
            offsets = abs(camera.cx / width - 0.5), abs(camera.cy / height - 0.5)
            fov = math.degrees(2 * math.atan2(width / 2, camera.fx))
            if too_far := [offset for offset in offsets if not offset <= max_off_centre]:
                message = f"The principal point is ({camera.cx:g}, {camera.cy:g}) in an image of {width} x {height}"
                yield Hit(message, too_far[0], max_off_centre, **place)
            elif not min_fov <= fov <= max_fov and not camera.fisheye:
                message = f"fx is {camera.fx:g}, which gives a view of {fov:.3g}° across {width} pixels"
                yield Hit(message, fov, min_fov if fov < min_fov else max_fov, **place)


@check("unknown-lens", "info", on="scene", needs="image")
def unknown_lens(view: SceneView) -> Hits:
    """A camera's distortion model is not OpenCV's radial, tangential or fisheye model.

    scenebeam cannot project into this camera, so it cannot generate depth or check the intrinsics and the places of
    boxes. Calibrate the camera with one of those models, or undistort its images.
    """
    for datum, found in view.calibrations:
        if datum.type == "image" and found.intrinsics and (name := found.intrinsics.unknown_model):
            message = f"The camera model is {name}, which scenebeam does not support"
            yield Hit(message, name, **view.at_calibration(datum))


def _motion(datum: Datum, by_sample: dict[tuple[str, int], Datum]) -> tuple[float, float]:
    """The fastest that a sensor moves and turns on either side of a sample, with room for acceleration."""
    rates = []
    for step in -1, 1:
        other = by_sample.get((datum.sensor, datum.sample + step), datum)
        if (seconds := abs(seconds_between(datum, other))) and datum.pose and other.pose and is_usable(other.pose):
            rates.append([amount / seconds for amount in _apart(datum.pose, other.pose)])
    if not rates:
        return _UNKNOWN_MOTION
    return 1.5 * max(rate[0] for rate in rates), 1.5 * max(rate[1] for rate in rates)


@check("extrinsics-mismatch", "warning", on="scene", needs=("poses", "sensors"), compares="sensors")
def extrinsics_mismatch(view: SceneView, *, max_metres: float = 0.25, max_degrees: float = 2.0) -> Hits:
    """Each sensor's pose and extrinsics together say where the vehicle is. One sensor disagrees with the others by more
    than `max_metres` or `max_degrees`, after allowing for the vehicle's motion between their timestamps.

    Fusion by extrinsics and fusion by poses give different answers. Check that extrinsics map sensor to vehicle, and
    are those that the poses were made with.
    """
    inverses = {id(found): mount.inverse() for _, found, mount in _mounts(view)}
    if not inverses and len(view.sensors) > 1:
        yield _NO_EXTRINSICS
    by_sample = {(datum.sensor, datum.sample): datum for datum in view.datums}
    for sample in view.samples:
        vehicles = [
            (datum, datum.pose @ inverse)
            for datum in sorted(sample.datums, key=lambda datum: datum.type != "point_cloud")
            if datum.pose and _is_rigid(datum.pose) and (inverse := inverses.get(id(view.calibration(datum))))
        ]
        gaps = [_apart(vehicles[0][1], vehicle) for _, vehicle in vehicles[1:]]
        if all(metres <= max_metres and degrees <= max_degrees for metres, degrees in gaps):
            continue
        # The sensor that agrees best with the rest is trusted, and of two, the lidar.
        trusted, centre = min(vehicles, key=lambda v: round(sum(sum(_apart(v[1], w)) for _, w in vehicles), 3))
        speed, turn_rate = _motion(trusted, by_sample)
        for datum, vehicle in vehicles:
            metres, degrees = _apart(centre, vehicle)
            seconds = abs(seconds_between(trusted, datum))
            for value, limit, unit in (
                (metres, max_metres + speed * seconds, "m"),
                (degrees, max_degrees + turn_rate * seconds, "degrees"),
            ):
                if value > limit:
                    message = f"It puts the vehicle {metres:.3g} m and {degrees:.1f}° from where {trusted.sensor} does"
                    yield Hit(message, value, limit, sample=datum.sample, unit=unit, **view.at_calibration(datum))
                    break


@check("camera-direction", "warning", on="scene", unit="degrees", needs="image")
def camera_direction(view: SceneView, *, max_up: float = 45.0, max_down: float = 75.0, max_roll: float = 20.0) -> Hits:
    """A camera's extrinsics point it more than `max_up` degrees above the horizon, or more than `max_down` degrees
    below it, or they roll it by more than `max_roll` degrees while their inverse is an upright camera. A fisheye camera
    may look straight down, and a camera may be mounted in portrait. Inverted extrinsics do not show in a camera that
    faces right, because its inverse is upright too.

    Nothing projects into its images. Check that the extrinsics map camera to vehicle, that the camera's z is forward,
    and the order of the quaternion's parts.
    """
    mounts = _mounts(view, upright=True)
    if not mounts and any(datums[0].type == "image" for datums in view.sensors.values()):
        yield _NO_UP
    for datum, found, mount in (entry for entry in mounts if entry[0].type == "image"):
        elevation = 90 - _tilt(mount)
        may_look_down = found.intrinsics and (found.intrinsics.fisheye or found.intrinsics.unknown_model)
        if elevation > max_up or (elevation < -max_down and not may_look_down):
            what, side, limit = ("sky", "above", max_up) if elevation > 0 else ("ground", "below", max_down)
            message = f"The camera looks at the {what}, {abs(elevation):.0f}° {side} the horizon"
            yield Hit(message, abs(elevation), limit, **view.at_calibration(datum))
        elif _seems_inverted(mount, max_roll):
            cause = "Its extrinsics are probably inverted: they must map camera to vehicle"
            message = f"The camera is rolled by {_roll(mount):.0f}° and looks sideways. {cause}"
            yield Hit(message, _roll(mount), max_roll, **view.at_calibration(datum))


def _travel(poses: Sequence[Pose]) -> tuple[float, float]:
    """The metres that a vehicle moves along its x axis, and along its y axis. A steady turn adds nothing to those."""
    steps = [(before.inverse() @ after, after.inverse() @ before) for before, after in pairwise(poses)]
    return sum(abs(on.x - back.x) for on, back in steps) / 2, sum(abs(on.y - back.y) for on, back in steps) / 2


@check("inverted-poses", "warning", on="scene", per_sensor=False, unit="degrees", needs=("poses", "sequence"))
def inverted_poses(view: SceneView, *, max_degrees: float = 20.0, min_metres: float = 2.0) -> Hits:
    """The recording vehicle slides sideways by at least `min_metres`, at more than `max_degrees` to its heading, while
    with the inverse of each pose it would drive forwards or backwards. A straight drive along the world's x axis does
    not show this, because its inverse is a drive in reverse.

    Accumulated clouds smear, and velocities are wrong. Check that each pose maps the vehicle's frame to the world's.
    """
    mounts = _mounts(view, upright=True)
    if not mounts and any(datum.pose for datum in view.datums):
        yield _NO_UP
    for first, found, mount in mounts[:1]:
        own = (datum for datum in view.datums if datum.sensor == first.sensor and view.calibration(datum) is found)
        from_vehicle = mount.inverse()
        poses = [datum.pose @ from_vehicle for datum in own if datum.pose and is_usable(datum.pose)]
        along, across = _travel(poses)
        if across >= min_metres and (degrees := math.degrees(math.atan2(across, along))) > max_degrees:
            along_if_inverted, across_if_inverted = _travel([pose.inverse() for pose in poses])
            if math.degrees(math.atan2(across_if_inverted, along_if_inverted)) < max_degrees / 2:
                cause = "Its poses are probably inverted: they must map vehicle to world"
                yield Hit(f"The vehicle slides {across:,.1f} m sideways. {cause}", degrees, max_degrees)


@check("vehicle-on-its-side", "warning", on="scene", per_sensor=False, unit="degrees", needs="poses")
def vehicle_on_its_side(view: SceneView, *, max_degrees: float = 45.0) -> Hits:
    """The recording vehicle, or the 3D box of a car, truck or bus, leans by more than `max_degrees`.

    A quaternion was probably written as x, y, z, w and read as w, x, y, z, so headings are wrong too. Check the order,
    and that the world's z axis points up.
    """
    inverses = {id(found): mount.inverse() for _, found, mount in _mounts(view, upright=True)}
    if not inverses and any(datum.pose for datum in view.datums):
        yield _NO_UP
    for sample in view.samples if inverses else ():
        # One sensor with a wrong mount is `extrinsics-mismatch`, so every sensor must say that the vehicle leans.
        tilts = (
            _tilt(datum.pose @ inverse)
            for datum in sample.datums
            if datum.pose and is_usable(datum.pose) and (inverse := inverses.get(id(view.calibration(datum))))
            if abs(datum.pose.z) < _HIGHEST_ROAD
        )
        if (degrees := next(tilts, 0)) > max_degrees and all(other > max_degrees for other in tilts):
            message = f"The recording vehicle leans by {degrees:.0f}°"
            yield Hit(message, degrees, max_degrees, sample=sample.position, cause="pose")


@vehicle_on_its_side.also("bounding_box_3d")
def _box_on_its_side(view: LabelView, *, max_degrees: float = 45.0) -> Hits:
    """The box must lean both in the vehicle's frame and in the world's, or else it is a pose that is wrong."""
    datum = view.frame.datum
    frames = [view.frame.scene.calibration_of(datum).extrinsics, datum.pose]
    frames = [frame for frame in frames if frame and is_usable(frame) and not frame.is_identity]
    if datum.type != "image" and len(frames) < 2:
        frames.append(Pose())  # A lidar without a mount or a pose is taken to be upright.
    if not (frames and view.frame.has_the_boxes):
        return
    leeway = math.sin(math.radians(max(max_degrees - _tilt(frames[0]), 0)) / 2)  # Spares most boxes the arithmetic.
    for box in view.boxes:
        if math.hypot(box.qx, box.qy) >= leeway and is_usable(pose := box.pose):
            degrees = min(_tilt(frame @ pose) for frame in frames)
            if degrees > max_degrees and is_car_or_truck(view.class_names[box.class_id]):
                yield Hit(f"{view.name(box)} leans by {degrees:.0f}°", degrees, max_degrees, cause="box", **at_box(box))
