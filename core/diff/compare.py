"""Reads two indices a few scenes at a time, pairs their samples and boxes, and says in `changes` what became of each.

Boxes pair first if they are in the very same place, then by instance id, and last by being near. No step depends on
their order in a file.
"""

import math
import sys
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, zip_longest
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import compute

from .. import storage
from ..columns import INT32, INT64, SCENE, TEXT, Column, Row, Table, by_row, column, pose_columns
from ..errors import UsageError
from ..evaluate.matches import BOX_COLUMNS, box_columns
from ..matching import DISTANCES, LEAST_IOU, USUAL_DISTANCE, Pairs, near_pairs, overlapping_pairs
from ..merging import grouped
from ..model.labels import BOXES_2D, BOXES_3D
from ..model.objects import NO_INSTANCE
from ..model.sample import has_own_labels
from ..storage.files import Files
from ..tables.catalog import INTRINSICS
from ..tables.listed import RowGroup, ShardFile, open_output, parquet_tables, reporting_damage, row_groups
from ..work.manifest import File, Manifest
from ..work.workspace import ShardName

pc: Any = compute  # It makes its functions as it is imported, so a type checker sees none.

BOXES = (BOXES_3D, BOXES_2D)
STRUCTURE = ("scenes", "samples", "datums", "calibrations", "ontologies")

Splits = tuple[str, ...]

_TOLERANCE = 1e-4  # Of metres, pixels and a quaternion's parts. Less is rounding.

_POSE, _DATUM_POSE, _WORLD = ([each.name for each in pose_columns(prefix, "")] for prefix in ("", "pose_", "world_"))
_CALIBRATION = [*_POSE, *(each.name for each in INTRINSICS)]
_DATUM = ("sensor", "sensor_type", "calibration_key", "annotations", *_DATUM_POSE)
_CLASS = ("class_id", "contiguous_id", "isthing", "supercategory", "color")

_BOX_3D, _BOX_2D = [*_POSE, "length", "width", "height"], ["x", "y", "width", "height"]
_DETAILS = ["instance_id", "attributes", "occlusion", "truncation", "iscrowd"]
_KEYS = ["split", "scene", "sample", "sensor"]
_COLUMNS = [*_KEYS, "sensor_type", "class_id", "class_name", "counts", *_BOX_3D, *_WORLD, *_DETAILS]


def _box_columns(side: str) -> tuple[Column, ...]:
    doc = f"The box in {side.upper()}, with the columns of `matches`. Null if it is not there."
    return tuple(each._replace(name=f"{side}_{each.name}", doc=doc) for each in BOX_COLUMNS)


class Change(Row, kw_only=True):
    """One difference between two indices. Its `split` is the first that its scene has in NEW, or else had in OLD."""

    scene: Annotated[str, SCENE]
    sample: Annotated[int | None, column(INT32, "Its position in NEW. Null if it is gone, or for a whole scene.")] = (
        None
    )
    old_sample: Annotated[int | None, column(INT32, "The same sample's position in OLD.")] = None
    sensor: Annotated[str | None, column(TEXT, "As NEW spells it, if it is there.")] = None
    item: Annotated[
        str, column(TEXT, "`box`, `scene`, `sample`, `datum`, `label file`, `pose`, `calibration` or `class`.")
    ]
    annotation: Annotated[str | None, column(TEXT, "The annotation key of a box, a label file or a class.")] = None
    change: Annotated[
        str, column(TEXT, "`added`, `removed`, `moved`, `resized`, `reclassified`, `edited`, `resplit` or `retimed`.")
    ]
    class_name: Annotated[str | None, column(TEXT, "In NEW, or in OLD for what was removed.")] = None
    instance_id: Annotated[int | None, column(INT64, "Likewise.")] = None
    old: Annotated[str | None, column(TEXT, "A box's class, the splits, or as JSON the other values that differ.")] = (
        None
    )
    new: Annotated[str | None, column(TEXT, "The same in NEW.")] = None
    old_box: Annotated[Sequence[float | None] | None, _box_columns("old")] = None
    new_box: Annotated[Sequence[float | None] | None, _box_columns("new")] = None


CHANGES = Table.of("changes", Change)


def _row_groups(url: str, file: File) -> list[RowGroup]:
    with reporting_damage(url, file):
        return row_groups(file, pq.read_metadata(ShardFile(url, file)))


def _may_hold(group: RowGroup, ordered_scenes: Sequence[str]) -> bool:
    first, last = group.bounds.get(SCENE.name, ("", chr(sys.maxunicode)))
    return bisect_left(ordered_scenes, first) < bisect_right(ordered_scenes, last)


class StoredIndex(NamedTuple):
    """An output of `index` of any release, or an export of tables.

    `shards` are of the tables that are compared. With `scenes`, it gives only the rows of those scenes, which are in
    those splits. What is read of them is added to the counts of `counted`.
    """

    url: str
    manifest: Manifest
    shards: dict[File, list[RowGroup]]
    scenes: Mapping[str, Splits] | None = None
    counted: Files | None = None

    @classmethod
    def open(cls, location: str) -> Self:
        """Reads only the manifest and the shards' footers."""
        url, manifest = open_output(location, "an output of `scenebeam index`")
        tables = parquet_tables(manifest.files)
        if not tables.keys() >= set(STRUCTURE):
            raise UsageError(f"{url} is an output of `{manifest.job}` that lacks the tables of `scenebeam index`")
        files = [file for name in (*STRUCTURE, *BOXES) for file in tables.get(name, ())]
        groups = storage.concurrently(partial(_row_groups, url), files, url)
        return cls(url, msgspec.structs.replace(manifest, inputs=[]), dict(zip(files, groups, strict=True)))

    def read(self, table: str, columns: Sequence[str]) -> list[pa.Table]:
        """The rows of a table, with those of the columns that this release had."""
        scenes, parts, counted = self.scenes, [], self.counted or Files()
        by_split = grouped((split, scene) for scene, splits in sorted((scenes or {}).items()) for split in splits)
        for file in (file for file in self.shards if file.path.startswith(f"{table}/")):
            names = by_split.get(ShardName.of(file).split, [])
            if numbers := [group.number for group in self.shards[file] if scenes is None or _may_hold(group, names)]:
                with reporting_damage(self.url, file):
                    parquet = pq.ParquetFile(source := ShardFile(self.url, file))
                    stored = [name for name in columns if name in parquet.schema_arrow.names]
                    rows = parquet.read_row_groups(numbers, stored, use_threads=False)
                counted.count += 1
                counted.size += sum(map(len, source.fetched.values()))
                parts.append(rows if scenes is None else rows.filter(pc.field(SCENE.name).isin(names)))
        return parts

    def rows(self, table: str, columns: Sequence[str]) -> Iterator[tuple]:
        """The same as tuples, each beginning with its scene. Times are microseconds: some fit no `datetime`."""
        for part in self.read(table, [SCENE.name, *columns]):
            values = (each.cast(INT64) if pa.types.is_timestamp(each.type) else each for each in part.columns)
            yield from zip(*(each.to_pylist() for each in values), strict=True)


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
    for scene, at, sensor, type_, key, annotations, *pose in index.rows("datums", ["sample", *_DATUM]):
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
    turns = defaultdict(count)
    return {(sample.timestamp, next(turns[sample.timestamp])): sample for _, sample in sorted(scene.samples.items())}


def pair_samples(name: str, old: StoredScene, new: StoredScene) -> list[SamplePair]:
    """By their times, since positions shift when a sample goes; by position if the whole scene has a new clock."""
    was, now = _by_time(old), _by_time(new)
    if was.keys().isdisjoint(now) and old.samples.keys() == new.samples.keys():
        return [SamplePair(name, sample, new.samples[at]) for at, sample in sorted(old.samples.items())]
    return [SamplePair(name, was.get(time), now.get(time)) for time in now | was]


def _is_same(was: object, now: object) -> bool:
    if isinstance(was, float) and isinstance(now, float):
        return was == now or abs(was - now) <= _TOLERANCE or (math.isnan(was) and math.isnan(now))
    return was == now


def _as_text(names: Sequence[str], was: Sequence[object], now: Sequence[object]) -> dict[str, str]:
    """`old` and `new` of a `Change`, with the values that differ. It is empty if none does. A side may have none."""
    if was == now:
        return {}
    differing = [values for values in zip_longest(names, was, now) if not _is_same(*values[1:])]
    sides = {"old": {name: old for name, old, _ in differing}, "new": {name: new for name, _, new in differing}}
    return {side: msgspec.json.encode(values).decode() for side, values in sides.items() if values}


def _posed_text(names: Sequence[str], was: Sequence[object], now: Sequence[object]) -> dict[str, str]:
    """For values that begin with a pose. A quaternion and its negative are the same rotation."""
    if found := _as_text(names, was, now):
        negated = [-value if 3 <= at < 7 and isinstance(value, float) else value for at, value in enumerate(now)]
        return _as_text(names, was, negated) and found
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
        if before and after and (times := _as_text(["timestamp"], [before.timestamp], [after.timestamp])):
            yield of_scene(item="scene", change="retimed", **times)
    for key in sorted(old.classes | new.classes, key=str):
        was, now = old.classes.get(key, ()), new.classes.get(key, ())
        if values := _as_text(_CLASS, was, now):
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
                was, now = old.calibrations.get((keys[0], sensor), ()), new.calibrations.get((keys[1], sensor), ())
                if values := _posed_text(_CALIBRATION, was, now):
                    yield pair.change(sensor=after.sensor, item="calibration", change="edited", **values)


def _compare_datum(pair: SamplePair, old: StoredDatum | None, new: StoredDatum | None) -> Iterator[Change]:
    if old and new:
        if values := _posed_text(_DATUM_POSE, old.pose, new.pose):
            yield pair.change(sensor=new.sensor, item="pose", change="moved", **values)
        for key in sorted(set(old.annotations) ^ set(new.annotations)):
            change = _came_or_went(key in new.annotations)
            yield pair.change(sensor=new.sensor, item="label file", annotation=key, change=change)
    elif datum := old or new:
        yield pair.change(sensor=datum.sensor, item="datum", change=_came_or_went(new))


def _joined(*columns: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pc.binary_join_element_wise(*(each.cast(TEXT) for each in columns), "\0")


def _numbers(rows: pa.Table, names: Sequence[str]) -> np.ndarray:
    """Null is NaN, and there is one zero."""
    return np.column_stack([rows[name].to_numpy().astype(float) for name in names]) + 0.0


def _codes(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Equal values get equal numbers."""
    return pc.index_in(values, pc.unique(values)).to_numpy()


def _row_codes(*columns: np.ndarray) -> np.ndarray:
    matrix = np.ascontiguousarray(np.column_stack(columns), float)
    return _codes(pa.Array.from_buffers(pa.binary(8 * matrix.shape[1]), len(matrix), [None, pa.py_buffer(matrix)]))


def _counted(rows: pa.Table, samples: Sequence[StoredSample]) -> list[bool]:
    """The column `counts`, which scenebeam 0.1 did not write. `samples` has the sample of each row."""
    flags, seen, listed = [], Counter[Hashable](), Counter[Hashable]()
    columns = (rows[name].to_pylist() for name in ("sensor", "sensor_type", "instance_id", "class_id"))
    centres = _numbers(rows, _WORLD[:3])
    centres = np.where(np.isnan(centres), _numbers(rows, _POSE[:3]), centres).round(1).tolist()
    for sample, sensor, type_, instance_id, class_id, centre in zip(samples, *columns, centres, strict=True):
        labelled = {datum.sensor_type for datum in sample.datums.values() if BOXES_3D in datum.annotations}
        identity = id(sample), instance_id if instance_id != NO_INSTANCE else (class_id, *centre)
        listed[sensor, identity] += has_own_labels(type_, labelled)  # pyright: ignore[reportArgumentType]
        flags.append(listed[sensor, identity] > seen[identity])
        seen[identity] += flags[-1]
    return flags


def read_boxes(index: StoredIndex, key: str, pairs: Sequence[SamplePair], side: str) -> list[pa.Table]:
    """The boxes of the `old` or the `new` side, without their copies. `pair` is the position of a sample in `pairs`."""
    if not (parts := index.read(key, _COLUMNS)):
        return []
    own = {at: sample for at, pair in enumerate(pairs) if (sample := getattr(pair, side))}
    names = [f"{min(sample.splits)}\0{pairs[at].scene}\0{sample.position}" for at, sample in own.items()]
    rows = pa.concat_tables(parts)
    found = pc.index_in(_joined(*(rows[name] for name in _KEYS[:3])), pa.array(names, TEXT))
    rows = rows.append_column("pair", pa.array(own, pa.int64()).take(found)).filter(found.is_valid())
    if "counts" in rows.column_names:
        rows = rows.filter(rows["counts"]).drop_columns("counts")
    elif key == BOXES_3D:
        rows = rows.filter(pa.array(_counted(rows, [own[at] for at in rows["pair"].to_pylist()]), pa.bool_()))
    return [rows.append_column("is_new", pa.repeat(side == "new", len(rows)))]


class ComparedBoxes:
    """The boxes of both sides in one table, with an entry for each in every array. A frame is a sample's sensor."""

    def __init__(self, key: str, parts: list[pa.Table], pairs: Sequence[SamplePair]) -> None:
        rows = pa.concat_tables(parts, promote_options="permissive").combine_chunks()  # 0.1 had narrower integers.
        self.key, self.pairs, self.rows = key, pairs, rows
        self.is_new = rows["is_new"].to_numpy()
        self.geometry = _numbers(rows, _BOX_3D if key == BOXES_3D else _BOX_2D)
        self.frames = _row_codes(rows["pair"].to_numpy(), _codes(pc.utf8_lower(rows["sensor"])))
        self.names = pc.coalesce(rows["class_name"], rows["class_id"].cast(TEXT), "")
        self.classes = _codes(self.names)
        ids, others = _codes(rows["instance_id"]), [name for name in _DETAILS[2:] if name in rows.column_names]
        self.ids = np.where(rows["instance_id"].to_numpy() == NO_INSTANCE, -1, ids)
        listed = rows["attributes"].chunk(0)
        attributes = pa.ListArray.from_arrays(listed.offsets, _joined(*listed.values.flatten()))
        self.details = _row_codes(ids, _codes(pc.binary_join(attributes, "\0")), _numbers(rows, others))

    def totals(self, is_new: bool) -> dict[str, int]:
        """How many boxes one side has of each class."""
        found = pc.value_counts(self.names.filter(pa.array(self.is_new == is_new)))
        return dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True))

    def _equal(self, among: np.ndarray, *columns: np.ndarray) -> Pairs:
        """Pairs the first old box with the first new one that has the same values, the second with the second..."""
        codes = _row_codes(*(each[among] for each in columns)) if len(among) else among
        order = np.lexsort((self.is_new[among], codes))
        boxes, codes = among[order], codes[order]
        olds, both = (np.bincount(codes[which], minlength=len(codes))[codes] for which in (~self.is_new[boxes], ...))
        at = np.flatnonzero(np.arange(len(codes)) - np.searchsorted(codes, codes) < np.minimum(olds, both - olds))
        return Pairs(boxes[at], boxes[at + olds[at]], np.zeros(len(at)))

    def _near(self, among: np.ndarray) -> Pairs:
        """Boxes that have different ids and different classes are not one object."""
        old, new = among[~self.is_new[among]], among[self.is_new[among]]
        if self.key == BOXES_3D:
            in_camera = pc.equal(self.rows["sensor_type"], "image").to_numpy()[:, None]
            places = np.where(in_camera, self.geometry[:, [0, 2]], self.geometry[:, :2])
            found = near_pairs(places[old], self.frames[old], places[new], self.frames[new], DISTANCES[USUAL_DISTANCE])
        else:
            sides = self.geometry[old], self.frames[old], self.geometry[new], self.frames[new]
            found = overlapping_pairs(*sides, LEAST_IOU)
        found = Pairs(old[found.left], new[found.right], found.cost).sorted_by(found.left)
        is_unlike = self.classes[found.left] != self.classes[found.right]
        is_possible = ~is_unlike | (np.minimum(self.ids[found.left], self.ids[found.right]) < 0)
        return found.take(is_possible).sorted_by(is_unlike[is_possible], found.cost[is_possible]).assign()

    def _match(self) -> tuple[Pairs, np.ndarray]:
        """The pairs that may differ, and the boxes that have no partner."""
        places, is_free, found = _row_codes(self.frames, self.geometry), np.ones(len(self.rows), bool), []

        def take(pairs: Pairs) -> np.ndarray:
            is_free[pairs.left] = is_free[pairs.right] = False
            found.append(pairs)
            return rest[is_free[rest]]

        rest = np.arange(len(self.rows))
        rest = take(self._equal(rest, places, self.classes, self.details))
        named = pc.rank(self.names.take(rest), tiebreaker="dense").to_numpy()
        stored_ids = self.rows["instance_id"].to_numpy()[rest]
        rest = rest[np.lexsort((stored_ids, named, *self.geometry[rest].T, self.frames[rest]))]
        for alike in (self.ids,), (self.classes,), ():
            rest = take(self._equal(rest, places, *alike))
        # In 3D, an object may have passed to another sensor's file.
        scope = self.rows["pair"].to_numpy() if self.key == BOXES_3D else self.frames
        rest = take(self._equal(rest[self.ids[rest] >= 0], scope, self.ids))
        rest = take(self._near(rest))
        return Pairs(*map(np.concatenate, zip(*found[1:], strict=True))), rest

    def _differences(self, old: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
        """A 3D box that keeps its place by its sensor or in the world has not moved. A 2D box moves by both edges."""
        was, now = self.geometry[old], self.geometry[new]
        sizes = slice(7, None) if self.key == BOXES_3D else slice(2, None)
        if self.key == BOXES_3D:
            world = _numbers(self.rows, _WORLD)
            is_unplaced = np.isnan(world[old, 0])
            moved = ~_is_same_pose(was, now) & (is_unplaced | ~_is_same_pose(world[old], world[new]))
        else:
            shifts = now - was
            moved = (shifts[:, :2] * (shifts[:, :2] + shifts[:, 2:])).max(axis=1) > 0
        return {
            "moved": moved,
            "resized": ~_is_close(was[:, sizes], now[:, sizes]),
            "reclassified": self.classes[old] != self.classes[new],
            "edited": self.details[old] != self.details[new],
        }

    def changes(self) -> Iterator[Change]:
        (old, new, _), alone = self._match()
        yield from self._rows("removed", old=alone[~self.is_new[alone]])
        yield from self._rows("added", new=alone[self.is_new[alone]])
        for change, which in self._differences(old, new).items():
            yield from self._rows(change, old=old[which], new=new[which])

    def _rows(self, change: str, **sides: np.ndarray) -> Iterator[Change]:
        shown = sides["new"] if "new" in sides else sides["old"]
        fields = {name: self.rows[name].take(shown).to_pylist() for name in ("pair", "sensor", "instance_id")}
        fields["class_name"] = self.names.take(shown).to_pylist()
        for side, boxes in sides.items():
            fields[f"{side}_box"] = by_row(box_columns(self.geometry[boxes]).values())
            fields[side] = self.names.take(boxes).to_pylist()
        if change == "edited":
            details = self.rows.select([name for name in _DETAILS if name in self.rows.column_names])
            was, now = (map(_as_values, details.take(boxes).to_pylist()) for boxes in sides.values())
            texts = [_as_text(details.column_names, *both) for both in zip(was, now, strict=True)]
            fields |= {side: [text.get(side) for text in texts] for side in sides}
        for pair, *values in zip(*fields.values(), strict=True):
            own = dict(zip(list(fields)[1:], values, strict=True))
            if change != "edited" or own["new"]:
                yield self.pairs[pair].change(item="box", annotation=self.key, change=change, **own)


def _as_values(details: dict[str, object]) -> list[object]:
    return [{of["key"]: of["value"] for of in each} if isinstance(each, list) else each for each in details.values()]


def _is_close(was: np.ndarray, now: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(was, now, rtol=0, atol=_TOLERANCE, equal_nan=True).all(axis=1))


def _is_same_pose(was: np.ndarray, now: np.ndarray) -> np.ndarray:
    """A quaternion and its negative are the same rotation."""
    is_turned_alike = _is_close(was[:, 3:7], now[:, 3:7]) | _is_close(was[:, 3:7], -now[:, 3:7])
    return _is_close(was[:, :3], now[:, :3]) & is_turned_alike
