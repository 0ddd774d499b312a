"""Pairs the samples of two versions of some scenes, and compares all that they have apart from their boxes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from ..columns import pose_columns
from ..tables.catalog import INTRINSICS
from .indices import Change, Splits, StoredIndex

TOLERANCE = 1e-4  # Of metres, pixels and a quaternion's parts. Less is rounding.

_POSE, _EXTRINSICS = ([each.name for each in pose_columns(prefix, "")] for prefix in ("pose_", ""))
_CALIBRATION = [*_EXTRINSICS, *(each.name for each in INTRINSICS)]
_DATUM = ("sensor", "sensor_type", "calibration_key", "annotations")
_CLASS = ("class_id", "contiguous_id", "isthing", "supercategory", "color")


class StoredDatum(NamedTuple):
    sensor: str
    sensor_type: str
    calibration_key: str
    annotations: list[str]
    pose: Sequence[float | None]


class StoredSample(msgspec.Struct):
    """Its `datums` are by sensor, in lower case. A sample has the same rows under each of its `splits`."""

    position: int
    timestamp: int | None
    splits: list[str] = []
    datums: dict[str, StoredDatum] = {}


class StoredScene(msgspec.Struct):
    """`calibrations` are by key and sensor, and `classes` by annotation key and name."""

    splits: Splits
    samples: dict[int, StoredSample] = {}
    calibrations: dict[tuple[str, str], Sequence[object]] = {}
    classes: dict[tuple[str, str], Sequence[object]] = {}


def read_scenes(index: StoredIndex) -> dict[str, StoredScene]:
    scenes = {name: StoredScene(splits) for name, splits in (index.scenes or {}).items()}
    for scene, at, split, time in index.rows("samples", ["sample", "split", "timestamp"]):
        scenes[scene].samples.setdefault(at, StoredSample(at, time)).splits.append(split)
    for scene, at, sensor, type_, key, annotations, *pose in index.rows("datums", ["sample", *_DATUM, *_POSE]):
        if sample := scenes[scene].samples.get(at):
            sample.datums[sensor.lower()] = StoredDatum(sensor, type_, key, annotations, pose)
    for scene, key, sensor, *values in index.rows("calibrations", ["calibration_key", "sensor", *_CALIBRATION]):
        scenes[scene].calibrations[key, sensor.lower()] = values
    for scene, model, key, name, *values in index.rows("ontologies", ["model", "annotation", "class_name", *_CLASS]):
        if not model:
            scenes[scene].classes[key, name] = values
    return scenes


class SamplePair(NamedTuple):
    """The two versions of a sample. One that came or went has only one, and one with neither stands for its scene."""

    scene: str
    old: StoredSample | None
    new: StoredSample | None

    def change(self, **fields: object) -> Change:
        places = {"sample": self.new and self.new.position, "old_sample": self.old and self.old.position}
        return Change(scene=self.scene, **places, **fields)  # pyright: ignore[reportArgumentType]


def _by_time(scene: StoredScene) -> dict[tuple[int | None, int], StoredSample]:
    """Samples of one time are told apart by their order."""
    found, seen = {}, Counter[int | None]()
    for _, sample in sorted(scene.samples.items()):
        found[sample.timestamp, seen[sample.timestamp]] = sample
        seen[sample.timestamp] += 1
    return found


def pair_samples(name: str, old: StoredScene, new: StoredScene) -> list[SamplePair]:
    """By their times, since positions shift when a sample goes; by position if the whole scene has a new clock."""
    was, now = _by_time(old), _by_time(new)
    if was.keys().isdisjoint(now) and old.samples.keys() == new.samples.keys():
        return [SamplePair(name, sample, new.samples[at]) for at, sample in sorted(old.samples.items())]
    return [SamplePair(name, was.get(time), now.get(time)) for time in now | was]


def _is_same(was: object, now: object) -> bool:
    if isinstance(was, float) and isinstance(now, float):
        return was == now or abs(was - now) <= TOLERANCE or (math.isnan(was) and math.isnan(now))
    return was == now


def as_text(names: Sequence[str], was: Sequence[object], now: Sequence[object]) -> dict[str, str]:
    """`old` and `new` of a `Change`, with the values that differ. It is empty if none does."""
    if was == now:
        return {}
    differing = [values for values in zip(names, was, now, strict=True) if not _is_same(*values[1:])]
    sides = {"old": {name: old for name, old, _ in differing}, "new": {name: new for name, _, new in differing}}
    return {side: msgspec.json.encode(values).decode() for side, values in sides.items() if values}


def _posed_text(names: Sequence[str], was: Sequence[object], now: Sequence[object]) -> dict[str, str]:
    """For values that begin with a pose. A quaternion and its negative are the same rotation."""
    if found := as_text(names, was, now):
        negated = [-value if 3 <= at < 7 and isinstance(value, float) else value for at, value in enumerate(now)]
        return as_text(names, was, negated) and found
    return found


def _came_or_went(is_there: object) -> str:
    return "added" if is_there else "removed"


def _splits_text(was: Sequence[str], now: Sequence[str]) -> dict[str, str | None]:
    return {"old": ", ".join(sorted(was)) or None, "new": ", ".join(sorted(now)) or None}


def compare_scene(name: str, old: StoredScene, new: StoredScene, pairs: Sequence[SamplePair]) -> Iterator[Change]:
    """What came or went is one change, without one for each of its parts. A scene that is absent has no splits."""
    of_scene, splits = SamplePair(name, None, None).change, _splits_text(old.splits, new.splits)
    if not (old.splits and new.splits):
        yield of_scene(item="scene", change=_came_or_went(new.splits), **splits)
        return
    if old.splits != new.splits:
        yield of_scene(item="scene", change="resplit", **splits)
    for _, before, after in pairs[:1]:
        if before and after and (times := as_text(["timestamp"], [before.timestamp], [after.timestamp])):
            yield of_scene(item="scene", change="retimed", **times)
    for key in sorted(old.classes | new.classes, key=str):
        was, now = old.classes.get(key), new.classes.get(key)
        values = as_text(_CLASS, was or [None] * len(_CLASS), now or [None] * len(_CLASS))
        if values:
            change = "edited" if was and now else _came_or_went(now)
            yield of_scene(item="class", annotation=key[0], class_name=key[1], change=change, **values)
    compared: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for pair in pairs:
        own = _splits_text(pair.old.splits if pair.old else (), pair.new.splits if pair.new else ())
        if not (pair.old and pair.new):
            yield pair.change(item="sample", change=_came_or_went(pair.new), **own)
            continue
        if own["old"] != own["new"] and own != splits:
            yield pair.change(item="sample", change="resplit", **own)
        for sensor in sorted(pair.old.datums | pair.new.datums):
            before, after = pair.old.datums.get(sensor), pair.new.datums.get(sensor)
            yield from _compare_datum(pair, before, after)
            if before and after and (keys := (before.calibration_key, after.calibration_key)) not in compared[sensor]:
                compared[sensor].add(keys)
                was, now = old.calibrations.get((keys[0], sensor)), new.calibrations.get((keys[1], sensor))
                nothing = [None] * len(_CALIBRATION)
                if values := _posed_text(_CALIBRATION, was or nothing, now or nothing):
                    yield pair.change(sensor=after.sensor, item="calibration", change="edited", **values)


def _compare_datum(pair: SamplePair, old: StoredDatum | None, new: StoredDatum | None) -> Iterator[Change]:
    if old and new:
        if values := _posed_text(_POSE, old.pose, new.pose):
            yield pair.change(sensor=new.sensor, item="pose", change="moved", **values)
        for key in sorted(set(old.annotations) ^ set(new.annotations)):
            change = _came_or_went(key in new.annotations)
            yield pair.change(sensor=new.sensor, item="label file", annotation=key, change=change)
    elif datum := old or new:
        yield pair.change(sensor=datum.sensor, item="datum", change=_came_or_went(new))
