"""Classes, boxes, tracks, how far the labels reach, and the lidar points that are really inside boxes."""

import math
from collections import Counter
from functools import lru_cache
from itertools import accumulate, pairwise
from statistics import median
from typing import Any, TypeVar

from ...merging import Tally, grouped
from ...model.images import ImageFile
from ...model.labels import VOID
from ...model.objects import known_id
from ...model.spatial import Nearby
from ...schema.records import fold
from ..check import Hit, Hits, check
from ..views import Box2DView, Box3DView, DatasetView, LabelView, Moves, SceneView, Timeline, seconds_between

_BOXES = ("bounding_box_2d", "bounding_box_3d")
_OTHER_CLASSES = "for the dataset"  # Stored histories have this cause for every class without a plain name.
AnyBox = TypeVar("AnyBox", Box3DView, Box2DView)
Ranges = tuple[tuple[float, float], ...]

STEPS_PER_DOUBLING = 4  # Of the bins in which the diagonals of boxes are counted.

_CAR = (1.0, 10), (0.7, 4), (0.6, 4.5)
_PERSON = (0.1, 3), (0.1, 3), (0.3, 3)
_CYCLE = (0.3, 5), (0.1, 3), (0.3, 3.5)
_TRUCK = (1.5, 35), (1.0, 6), (1.0, 7)

_PLAIN_NAMES: dict[str, Ranges] = {
    **dict.fromkeys(("car", "van", "suv"), _CAR),
    **dict.fromkeys(("pedestrian", "person"), _PERSON),
    **dict.fromkeys(("bicycle", "cyclist", "bicyclist", "motorcycle", "motorcyclist"), _CYCLE),
    **dict.fromkeys(("truck", "bus", "bus/rv/caravan"), _TRUCK),
}
"""The least and the greatest length, width and height in metres. They are wide: only nonsense should fall outside."""

# With the names that nuScenes, Argoverse 2, KITTI and Waymo have for these classes, as `fold` spells them.
_RANGES = _PLAIN_NAMES | {
    "regularvehicle": _CAR,
    **dict.fromkeys(("officialsignaler", "wheeledrider", "personsitting", "typepedestrian"), _PERSON),
    "typecyclist": _CYCLE,
    **dict.fromkeys(("ambulance", "boxtruck", "largevehicle", "schoolbus", "articulatedbus"), _TRUCK),
}


@lru_cache(maxsize=1024)
def ranges_of(class_name: str) -> Ranges | None:
    """In a name such as `vehicle.bus.rigid`, the last part that is known decides."""
    return next(filter(None, map(_RANGES.get, reversed(fold(class_name).split(".")))), None)


def is_car_or_truck(class_name: str) -> bool:
    """Vans and buses count."""
    return ranges_of(class_name) in (_CAR, _TRUCK)


def _is_within(size: tuple[float, float, float], ranges: Ranges) -> bool:
    (shortest, longest), (narrowest, widest), (lowest, highest) = ranges
    return shortest <= size[0] <= longest and narrowest <= size[1] <= widest and lowest <= size[2] <= highest


def _usual_diagonal(bins: Tally) -> float:
    """The median, to a tenth, from a class's part of the tally `diagonals`."""
    steps = sorted(map(int, bins))
    totals = list(accumulate(bins[str(step)] for step in steps))
    middle = next(step for step, total in zip(steps, totals, strict=True) if 2 * total >= totals[-1])
    return 2 ** (middle / STEPS_PER_DOUBLING)


def at_box(box: Box3DView | Box2DView) -> dict[str, Any]:
    """The fields of a `Hit` that name a box and draw it."""
    return {"object": known_id(box.instance_id), "boxes": (box.shape,)}


def in_metres(size: tuple[float, ...]) -> str:
    return " x ".join(f"{side:.3g}" for side in size) + " m"


@check("unknown-class", "error", on="labels", pictured=True, needs="classes")
def unknown_class(view: LabelView) -> Hits:
    """An object, an agent, or a mask's pixels or points have a class id that is not in the ontology.

    Loaders crash on the id, or silently treat it as void. Remap the id, or add the class.
    """
    labels = view.labels
    known, key = labels.ontology.classes, labels.kind.key
    if not known:
        return
    cause = labels.name if labels.model else f"/{key}"  # The ids in stored histories were made with the slash.
    if labels.dense:
        for raw, size in labels.dense.class_sizes.items():
            if raw not in known and raw != VOID:
                extent = f"{size:,} {labels.kind.unit}" if size > 1 else f"one of the {labels.kind.unit}"
                message = f"The ontology of {key} has no class {raw}, which is on {extent}"
                yield Hit(message, raw, object=f"class {raw}", cause=cause)
        return
    for position, class_id in enumerate(labels.class_ids):
        if class_id not in known:
            boxes = tuple(box.shape for box in (view.boxes or view.rectangles)[position : position + 1])
            message = f"The ontology of {key} has no class {class_id}"
            name = known_id(labels.instance_ids[position]) if labels.kind.tracked else None
            message += "" if labels.kind.tracked else f", which object {position} has"
            yield Hit(message, class_id, object=name, cause=cause, boxes=boxes)


@unknown_class.also("scene")
def _unknown_agent_class(view: SceneView) -> Hits:
    for group in view.agents:
        known = {raw for ontology in group.ontologies for raw in ontology.classes}
        for track in group.tracks:
            if known and track.class_id not in known:
                message = f"The ontology of the agents has no class {track.class_id}"
                yield Hit(message, track.class_id, path=group.url, object=known_id(track.instance_id), cause="agents")


@check("degenerate-box", "error", on=_BOXES)
def degenerate_box(view: LabelView) -> Hits:
    """A box has a side whose length is zero or negative.

    Losses that take the box's logarithm or IoU become NaN. Delete the box, or label it again.
    """
    for rectangle in view.rectangles:
        if not (rectangle.w and rectangle.h):
            message = f"{view.name(rectangle)} is {rectangle.w} x {rectangle.h} pixels"
            yield Hit(message, 0, 0, cause="2d", **at_box(rectangle))
    for box in view.boxes:
        if box.length <= 0 or box.width <= 0 or box.height <= 0:
            message = f"{view.name(box)} is {in_metres(box.size)}"
            yield Hit(message, min(box.size), 0, cause="3d", **at_box(box))


@check("box-outside-image", "warning", on="bounding_box_2d", unit="px")
def box_outside_image(view: LabelView, *, max_pixels: float = 2) -> Hits:
    """A 2D box reaches more than `max_pixels` beyond the edge of its image.

    Crops and augmentations fail on the box, and it may be meant for another resolution. Clip or rescale the labels.
    """
    image, declared = view.frame.payload, view.frame.datum
    width, height = declared.width, declared.height
    if isinstance(image, ImageFile):
        width, height = width or image.width, height or image.height
    for box in view.rectangles if declared.type == "image" and width > 0 and height > 0 else ():
        if (beyond := max(-box.x, -box.y, box.x + box.w - width, box.y + box.h - height)) > max_pixels:
            message = f"{view.name(box)} reaches {beyond:,} pixels beyond the {width} x {height} image"
            yield Hit(message, beyond, max_pixels, **at_box(box))


@check("box-behind-camera", "info", on="bounding_box_3d", unit="m", needs="image")
def box_behind_camera(view: LabelView) -> Hits:
    """A camera has a 3D box that lies wholly behind it.

    The box is projected, mirrored, onto an image that cannot show it. Filter such boxes by depth.
    """
    camera = view.frame.scene.calibration_of(view.frame.datum).intrinsics
    if view.frame.datum.type != "image" or (camera and camera.unknown_model):
        return  # A camera of an unknown model may see all round.
    for box in view.boxes:
        if box.z < 0 and box.z < -math.hypot(*box.size) / 2:
            message = f"{view.name(box)} is {-box.z:.3g} m behind the camera"
            yield Hit(message, box.z, 0, **at_box(box))


@check("box-size", "warning", on="bounding_box_3d", per_sensor=False, unit="m", needs="bounding_box_3d")
def box_size(view: LabelView, *, slack: float = 1.0) -> Hits:
    """A 3D box is far too large or too small for its class. Cars, people, cycles, trucks and buses have fixed ranges of
    size, also under their names in nuScenes, Argoverse 2, KITTI and Waymo, and `slack` widens the ranges. For other
    classes, a scene's largest and smallest box may differ from the dataset's median by `max_ratio` times.

    The unit or the class is wrong, which skews anchors and regression. Label the box again, or convert it to metres.
    """
    for box in view.boxes:
        sides = ranges_of(view.class_names[box.class_id])
        if not sides or (slack >= 1 and _is_within(box.size, sides)) or min(box.size) <= 0:
            continue
        cause = "" if view.class_names[box.class_id].lower() in _PLAIN_NAMES else _OTHER_CLASSES
        if cause and not view.frame.has_the_boxes:
            continue
        for name, side, (low, high) in zip(("length", "width", "height"), box.size, sides, strict=True):
            if side * slack < low or high * slack < side < math.inf:
                limit = low / (slack or 1) if side * slack < low else high * slack
                message = f"{view.name(box)} is {in_metres(box.size)}; its {name} should be {low:g} to {high:g} m"
                yield Hit(message, side, limit, cause=cause, **at_box(box))
                break


@box_size.also("dataset")
def _unusual_box_size(dataset: DatasetView, *, max_ratio: float = 5.0) -> Hits:
    usual = {name: _usual_diagonal(bins) for name, bins in dataset.tally.get("diagonals", {}).items()}
    for scene in dataset.scenes:
        for box in scene.extremes:
            diagonal, median = box.diagonal, usual[box.class_name]
            if (ratio := max(diagonal / median, median / diagonal)) > max_ratio:
                size = f"{in_metres(box.size)}, where about {median:.2g} m from corner to corner is usual"
                message = f"{box.name} is {size}"
                yield Hit(message, ratio, max_ratio, scene.name, cause=_OTHER_CLASSES, unit="times", **box.place)


@check("wider-than-long", "warning", on="bounding_box_3d", per_sensor=False, unit="times")
def wider_than_long(view: LabelView, *, max_ratio: float = 1.25, min_width: float = 3.0) -> Hits:
    """A car, truck or bus is more than `min_width` metres wide, and more than `max_ratio` times as wide as it is long.

    Its length and width are swapped, as when nuScenes' order (width, length, height) is read as DGP's. Swap them back.
    """
    for box in view.boxes if view.frame.has_the_boxes else ():
        is_wide = min_width < box.width < math.inf and box.width > max_ratio * box.length > 0
        if is_wide and is_car_or_truck(view.class_names[box.class_id]):
            message = f"{view.name(box)} is {box.width:.3g} m wide and only {box.length:.3g} m long"
            yield Hit(message, box.width / box.length, max_ratio, **at_box(box))


def _overlap(a: Box2DView, b: Box2DView) -> float:
    across, down = min(a.x + a.w, b.x + b.w) - max(a.x, b.x), min(a.y + a.h, b.y + b.h) - max(a.y, b.y)
    return across * down / (a.w * a.h + b.w * b.h - across * down) if across > 0 and down > 0 else 0


def _by_class(boxes: list[AnyBox]) -> list[list[AnyBox]]:
    """Each class of which there are several, in order along x."""
    by_class = grouped((box.class_id, box) for box in sorted(boxes))
    return [alike for alike in by_class.values() if len(alike) > 1]


def _doubled_boxes(view: LabelView, max_offset: float) -> Hits:
    for alike in _by_class([box for box in view.boxes if box.is_finite]):
        nearby = Nearby([box[:3] for box in alike])
        for position, (box, next_along_x) in enumerate(pairwise(alike)):
            limit = max_offset * min(box.length, box.width, box.height)
            for later in nearby.after(position, (limit,) * 3) if next_along_x.x - box.x < limit else ():
                other = alike[later]
                if (metres := math.dist(box[:3], other[:3])) < limit:
                    first, second = sorted((box, other), key=lambda box: box.instance_id)
                    message = f"{view.name(first)} and {view.name(second)} are {100 * metres:.1f} cm apart"
                    shapes, name = (box.shape, other.shape), known_id(second.instance_id)
                    yield Hit(message, metres, limit, object=name, cause="3d", boxes=shapes, unit="m")
                    break


def _doubled_rectangles(view: LabelView, min_iou: float) -> Hits:
    slack = (1 - min_iou) / max(min_iou, 0.001)  # The most that an edge or a side can differ, as a share of the side.
    for alike in _by_class([rectangle for rectangle in view.rectangles if min(rectangle.w, rectangle.h) >= 20]):
        nearby = Nearby([rectangle.shape for rectangle in alike])
        for position, (rectangle, next_along_x) in enumerate(pairwise(alike)):
            reach = slack * rectangle.w, slack * rectangle.h
            for later in nearby.after(position, reach * 2) if next_along_x.x <= rectangle.x + reach[0] else ():
                twin = alike[later]
                if (iou := _overlap(rectangle, twin)) >= min_iou:
                    message = f"{view.name(rectangle)} and {view.name(twin)} overlap by {iou:.0%}"
                    shapes, name = (rectangle.shape, twin.shape), known_id(twin.instance_id)
                    yield Hit(message, iou, min_iou, object=name, cause="2d", boxes=shapes, unit="share")
                    break


@check("duplicate-object", "warning", on=_BOXES)
def duplicate_object(view: LabelView, *, max_offset: float = 0.2, min_iou: float = 0.97) -> Hits:
    """One object is labelled twice. Two 3D boxes of one class count if their centres are closer than `max_offset` times
    the shortest side. Two 2D boxes of one class, of at least 20 x 20 pixels, count if their IoU reaches `min_iou`.

    A correct detection is scored as a miss of the second box. Delete one box, and join the two tracks.
    """
    if view.frame.has_the_boxes:
        yield from _doubled_boxes(view, max_offset)
    yield from _doubled_rectangles(view, min_iou)


@check("repeated-instance", "warning", on=_BOXES, unit="boxes")
def repeated_instance(view: LabelView) -> Hits:
    """Two boxes in one file have the same instance id. The id 0 means that a box has no id, and may repeat.

    Trackers and their metrics merge the two objects. Give each its own id.
    """
    boxes = view.boxes or view.rectangles
    if len({box.instance_id for box in boxes}) < len(boxes):
        for instance, alike in grouped((box.instance_id, box.shape) for box in boxes).items():
            if known_id(instance) and len(alike) > 1:
                message = f"{len(alike)} boxes have the instance id {instance}"
                yield Hit(message, len(alike), 1, object=instance, cause=view.labels.kind.key, boxes=tuple(alike[:4]))


@check("track-class-change", "warning", on="moves")
def track_class_change(moves: Moves) -> Hits:
    """A tracked object has a different class from the one in its previous box.

    One of the labels is wrong, or an id was used again. Correct the class, or split the track.
    """
    for before, after in moves:
        if before.class_name != after.class_name:
            change = f"{before.class_name} in sample {before.sample} to {after.class_name}"
            message = f"Instance {after.instance_id} changes from {change}"
            yield Hit(message, after.class_name, before.class_name, cause=after.annotation, **after.place)


@check("track-teleport", "warning", on="moves", unit="m/s", needs=("tracks_3d", "poses"))
def track_teleport(moves: Moves, *, max_speed: float = 70.0, min_metres: float = 3.0) -> Hits:
    """Between two samples, a 3D box moves more than `min_metres` in the world, and faster than `max_speed` m/s.

    Two objects have swapped ids, which ruins velocities and forecasts. Split the track there.
    """
    for before, after in moves:
        if before.world and after.world and (metres := math.dist(before.world, after.world)) > min_metres:
            seconds = seconds_between(before, after)
            if seconds > 0 and (speed := metres / seconds) > max_speed:
                move = f"moves {metres:.4g} m in the {seconds:g} s since sample {before.sample}"
                yield Hit(f"{after.name} {move}", speed, max_speed, **after.place)


@check("label-coverage", "warning", on="timeline", pictured=True, needs="labels")
def label_coverage(timeline: Timeline, *, least_share: float = 0.75) -> Hits:
    """A frame lacks a kind of label that at least `least_share` of its sensor's frames in the scene have.

    Loaders skip the frame, or treat it as having no objects. Label it, with an empty file if it shows nothing.
    """
    for frames in timeline.sensors.values():
        for key, count in Counter(key for frame in frames for key in frame.annotations).items():
            if least_share * len(frames) <= count < len(frames):
                message = f"The frame has no {key}, which {count} of this sensor's {len(frames)} frames have"
                for frame in (frame for frame in frames if key not in frame.annotations):
                    yield Hit(message, cause=key, **frame.place())


@check("unlabelled-scene", "info", on="dataset", needs=("labels", "scenes"))
def unlabelled_scene(dataset: DatasetView, *, least_share: float = 0.5) -> Hits:
    """A scene lacks a kind of label that at least `least_share` of the scenes in its split have.

    The scene adds nothing to that task. Label it, or leave it out when you train.
    """
    scenes = [scene for scene in dataset.scenes if scene.readable]
    sizes = Counter(scene.splits for scene in scenes)
    counts = Counter((scene.splits, key) for scene in scenes for key in scene.annotations)
    for scene in scenes:
        for (splits, key), count in counts.items():
            if splits == scene.splits and key not in scene.annotations and count >= least_share * sizes[splits]:
                message = f"It has no {key}, which {count} of the {sizes[splits]} scenes in {'+'.join(splits)} have"
                yield Hit(message, scene=scene.name, object=key)


@check("class-absent", "warning", on="dataset", needs=("classes", "splits"), rests_on="dataset")
def class_absent(dataset: DatasetView, *, least_expected: float = 5.0) -> Hits:
    """A split has no objects of a class, although the other splits suggest that it should have `least_expected` or
    more.

    The class is trained and never evaluated, or the reverse. Move scenes that show it into that split.
    """
    everywhere = dataset.statistics["all"]["classes"]
    for split, statistics in dataset.statistics["splits"].items():
        for key, counts in statistics["classes"].items():
            here = sum(counts.values())
            in_others = sum(everywhere[key].values()) - here
            for name, count in everywhere[key].items():
                is_absent = count and counts.get(name) == 0 and split != "train_overfit"
                if is_absent and (expected := here * count / in_others) >= least_expected:
                    message = f"{split} has no {name} in {key}; the other splits have {count:,}"
                    yield Hit(message, 0, round(expected), object=f"{key}/{name}", cause=f"{split} {name}")


def _thinning(view: LabelView) -> float | None:
    """How much of the declared points a file's boxes typically hold, if that says that the cloud was thinned."""
    shares = view.shares_found()
    return share if shares and 0.01 < (share := median(shares)) < 0.9 else None


@check("point-count", "warning", on="bounding_box_3d", unit="points", needs="point_cloud")
def point_count(view: LabelView, *, max_ratio: float = 2.0, least_points: int = 20) -> Hits:
    """Each lidar box records in `num_points` how many points it holds, and the audit counts them again. A box holds
    `least_points` more and over `max_ratio` times as many, or far fewer than a downsampled cloud would explain.

    The box has moved, or belongs to another sweep or coordinate frame. Check how the files are paired, and recount.
    """
    counted, share = view.points_inside(), _thinning(view)
    for box, found in counted:
        declared = box.num_points
        # Thinning is uneven, so a thinned cloud is allowed far more.
        due, ratio = (declared * share, 10 * max_ratio) if share else (declared, max_ratio)
        too_many = found >= declared + least_points and found > max_ratio * declared
        if too_many or (due >= least_points * (10 if share else 1) and found * ratio < due):
            message = f"{view.name(box)} declares {declared:,} points, but the cloud has {found:,} inside it"
            yield Hit(message, found, declared, **at_box(box))


@check("thinned-cloud", "info", on="bounding_box_3d", per_sensor=False, unit="share", needs="point_cloud")
def thinned_cloud(view: LabelView) -> Hits:
    """Most boxes of a point cloud hold fewer points than their `num_points` says.

    The cloud was downsampled after labelling, so a filter on `num_points` keeps nearly empty boxes. Recount the points.
    """
    if share := _thinning(view):
        yield Hit(f"The cloud holds about {share:.0%} of the points that its boxes declare", share, 1)
