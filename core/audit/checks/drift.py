"""What has changed since the baseline, and notes on an audit's own settings that have become outdated."""

from ...storage import urls
from ..check import Hit, Hits, check
from ..findings import Acceptance
from ..views import DatasetView, Drift

_SIDES = {"bounding_box_2d": (("width", "height"), "pixels"), "bounding_box_3d": (("length", "width", "height"), "m")}


def _relabelling(drift: Drift, key: str, name: str) -> str:
    """The end of a message about the class `name`, if one class has lost about as many objects as another gained."""
    before, after = drift.before.classes.get(key, {}), drift.after.classes.get(key, {})
    changes = [(after.get(each, 0) - before.get(each, 0), each) for each in before.keys() | after.keys()]
    (loss, old), (gain, new) = min(changes, default=(0, "")), max(changes, default=(0, ""))
    if name in (old, new) and min(-loss, gain) > 0.8 * max(-loss, gain):
        return f". Objects were probably relabelled: {old} has lost {-loss:,}, and {new} has gained {gain:,}"
    return ""


@check("class-drift", "warning", on="drift", needs="classes", rests_on="dataset")
def class_drift(drift: Drift, *, max_shift: float = 0.1, max_ratio: float = 2.0, least_objects: int = 20) -> Hits:
    """A class's share of the objects has changed from the baseline by more than `max_shift`, or by more than
    `max_ratio` times. Classes that never have `least_objects` objects are not checked.

    A labelling rule or an id mapping may have changed. Look at the scenes that were added or changed.
    """
    for key, before in drift.before.classes.items():
        after = drift.after.classes.get(key, {})
        totals = sum(before.values()), sum(after.values())
        for name in before.keys() | after.keys() if totals[0] else ():
            was, now = before.get(name, 0), after.get(name, 0)
            low, high = sorted(shares := (was / totals[0], now / (totals[1] or 1)))
            if max(was, now) >= least_objects and (high - low > max_shift or high > max_ratio * low):
                message = f"{name} was {shares[0]:.1%} of {key} ({was:,}), and is now {shares[1]:.1%} ({now:,})"
                message += _relabelling(drift, key, name)
                yield Hit(message, shares[1], shares[0], object=name, cause=key, unit="share")


@check("box-size-drift", "warning", on="drift", needs="boxes", rests_on="dataset")
def box_size_drift(drift: Drift, *, max_ratio: float = 1.25, least_objects: int = 20) -> Hits:
    """A side of a class's mean box has grown or shrunk from the baseline by more than `max_ratio` times. For a class
    with fewer than `least_objects` boxes, the threshold is five times as high.

    Objects were relabelled, sides were swapped, or the unit or the resolution has changed. Look at the exporter.
    """
    for key, classes in drift.before.box_sizes.items():
        sides, unit = _SIDES[key]
        for name in classes.keys() & drift.after.box_sizes.get(key, {}).keys():
            (count, before), (later_count, after) = classes[name], drift.after.box_sizes[key][name]
            limit = max_ratio * (1 if min(count, later_count) >= least_objects else 5)
            shifts = [
                (max(a / b, b / a), side, a, b) for side, a, b in zip(sides, before, after, strict=True) if a > 0 < b
            ]
            if shifts and max(shifts)[0] > limit:
                _, side, was, now = max(shifts, key=lambda shift: round(shift[0], 3))
                message = f"The mean {side} of {name} in {key} was {was:.4g} {unit}, and is now {now:.4g} {unit}"
                yield Hit(message + _relabelling(drift, key, name), now, was, object=name, cause=key, unit=unit)


@check("pixel-drift", "warning", on="drift", needs="image", rests_on="dataset")
def pixel_drift(drift: Drift, *, max_levels: float = 10.0) -> Hits:
    """The mean or standard deviation of one of a camera's channels has changed by more than `max_levels` of 255.

    Exposure, channel order or encoding has changed, and normalisation is out of date. Compare old and new images.
    """
    for sensor in drift.before.pixels.keys() & drift.after.pixels.keys():
        figures = zip(("mean", "stddev"), drift.before.pixels[sensor], drift.after.pixels[sensor], strict=True)
        for name, before, after in figures:
            was, now = max(zip(before, after, strict=True), key=lambda pair: abs(pair[0] - pair[1]))
            if abs(now - was) > max_levels:
                earlier, later = (", ".join(f"{level:.1f}" for level in levels) for levels in (before, after))
                message = f"The RGB {name} was {earlier}, and is now {later}"
                yield Hit(message, now, was, sensor=sensor, object=name, unit="of 255")


@check("training-id-drift", "warning", on="drift", needs="classes", rests_on="dataset")
def training_id_drift(drift: Drift) -> Hits:
    """A class's training id has changed, as happens when a class with a lower raw id is added or removed.

    That id means another class in trained models and earlier exports. Give a new class the highest raw id.
    """
    for key, before in drift.before.training_ids.items():
        for name, now in drift.after.training_ids.get(key, {}).items():
            if (was := before.get(name, now)) != now:
                message = f"The training id of {name} in {key} was {was}, and is now {now}"
                yield Hit(message, now, was, object=name, cause=key)


@check("scenes-removed", "warning", on="drift")
def scenes_removed(drift: Drift, *, max_share: float = 0.1) -> Hits:
    """More than `max_share` of a split's scenes are no longer in the dataset.

    Training has less data, and scores are not comparable with earlier ones. Look at what wrote the dataset JSON.
    """
    members: dict[str, list[str]] = {}
    for scene, splits in drift.before.splits.items():
        for split in filter(drift.is_selected, splits) if splits else ["the dataset"]:
            members.setdefault(split, []).append(scene)
    # A history from scenebeam 0.1 gives no splits. Those of its scenes that are left have since been given theirs.
    sizes = {split: len(scenes) for split, scenes in members.items()} | {"the dataset": len(drift.before.splits)}
    for split, scenes in members.items():
        gone = [scene for scene in scenes if scene not in drift.after.splits]
        if (share := len(gone) / sizes[split]) > max_share:
            for scene in gone:
                message = f"{scene} is gone: {split} has lost {len(gone):,} of its {sizes[split]:,} scenes"
                yield Hit(message, share, max_share, object=scene, cause=split, unit="share")


@check("objects-removed", "warning", on="drift", needs="classes", rests_on="scene")
def objects_removed(drift: Drift, *, max_share: float = 0.1) -> Hits:
    """A scene has lost more than `max_share` of its objects of one kind, such as its 3D boxes.

    Labels may have been deleted by mistake. To list them, index both versions and run `scenebeam diff`.
    """
    for scene in drift.before.objects.keys() & drift.after.objects.keys():
        for key, classes in drift.before.objects[scene].items():
            was, now = sum(classes.values()), sum(drift.after.objects[scene].get(key, {}).values())
            if was and (share := (was - now) / was) > max_share:
                message = f"The scene had {was:,} objects of {key}, and now has {now:,}"
                yield Hit(message, share, max_share, scene=scene, cause=key, unit="share")


@check("split-changed", "warning", on="drift")
def split_changed(drift: Drift) -> Hits:
    """A scene has left one split and joined another.

    A model that was trained before the move may now be evaluated on what it saw. Move it back, or train again.
    """
    for scene, before in drift.before.splits.items():
        after = drift.after.splits.get(scene, before)
        left, joined = set(before) - set(after), set(after) - set(before)
        if left and joined and any(map(drift.is_selected, left | joined)):
            was, now = ", ".join(before), ", ".join(after)
            yield Hit(f"The scene was in {was}, and is now in {now}", now, was, scene=scene, object=now)


@check("newer-dataset", "info", on="dataset")
def newer_dataset(dataset: DatasetView) -> Hits:
    """The folder has a dataset JSON with a higher version in its name than the one that is audited.

    Training may have moved on to data that nobody checks. Audit the newer file into the same OUT to keep the history.
    """
    for url in dataset.newer:
        yield Hit(f"{urls.name(url)} is newer than the dataset JSON that was audited", path=url)


@check("unused-acceptance", "info", on="unused_acceptance")
def unused_acceptance(rule: Acceptance) -> Hits:
    """An `[[accept]]` rule in the settings matches no finding.

    The rule is misspelt, or its finding was fixed and it would hide the next one. Correct the rule, or delete it.
    """
    given = {name: getattr(rule, name) for name in ("check", "id", "scene", "sample", "sensor", "path")}
    described = ", ".join(f"{name} = {value}" for name, value in given.items() if value is not None)
    yield Hit(f"No finding matches the acceptance with {described}", cause=described)
