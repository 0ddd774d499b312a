"""Pairs the boxes of two versions of some samples, and says what became of each.

Boxes pair first if they are in the very same place, then by instance id, and last by being near. No step depends on
their order in a file.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from ..columns import TEXT, by_row
from ..evaluate.matches import box_columns
from ..matching.matcher import Pairs, near_pairs, overlapping_pairs
from ..matching.outcomes import DISTANCES, LEAST_IOU, USUAL_DISTANCE
from ..model.labels import BOXES_3D
from ..model.objects import NO_INSTANCE
from ..model.sample import has_own_labels
from .indices import Change, StoredIndex
from .structure import TOLERANCE, SamplePair, StoredSample, as_text

pc: Any = compute  # It makes its functions as it is imported, so a type checker sees none.

_POSE = ["x", "y", "z", "qw", "qx", "qy", "qz"]
_WORLD = [f"world_{name}" for name in _POSE]
_SOLID, _RECTANGLE = [*_POSE, "length", "width", "height"], ["x", "y", "width", "height"]
_DETAILS = ["instance_id", "attributes", "occlusion", "truncation", "iscrowd"]
_KEYS = ["split", "scene", "sample", "sensor"]
_COLUMNS = [*_KEYS, "sensor_type", "class_id", "class_name", "counts", *_SOLID, *_WORLD, *_DETAILS]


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
        self.geometry = _numbers(rows, _SOLID if key == BOXES_3D else _RECTANGLE)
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
        yield from self._rows("removed", alone[~self.is_new[alone]], None)
        yield from self._rows("added", None, alone[self.is_new[alone]])
        for change, which in self._differences(old, new).items():
            yield from self._rows(change, old[which], new[which])

    def _rows(self, change: str, old: np.ndarray | None, new: np.ndarray | None) -> Iterator[Change]:
        sides = {side: boxes for side, boxes in (("old", old), ("new", new)) if boxes is not None}
        shown = [*sides.values()][-1]
        fields = {name: self.rows[name].take(shown).to_pylist() for name in ("pair", "sensor", "instance_id")}
        fields["class_name"] = self.names.take(shown).to_pylist()
        for side, boxes in sides.items():
            fields[f"{side}_box"] = by_row(box_columns(self.geometry[boxes]).values())
            fields[side] = self.names.take(boxes).to_pylist()
        if change == "edited":
            details = self.rows.select([name for name in _DETAILS if name in self.rows.column_names])
            was, now = (map(_as_values, details.take(boxes).to_pylist()) for boxes in sides.values())
            texts = [as_text(details.column_names, *both) for both in zip(was, now, strict=True)]
            fields |= {side: [text.get(side) for text in texts] for side in sides}
        for pair, *values in zip(*fields.values(), strict=True):
            own = dict(zip(list(fields)[1:], values, strict=True))
            if change != "edited" or own["new"]:
                yield self.pairs[pair].change(item="box", annotation=self.key, change=change, **own)


def _as_values(details: dict[str, object]) -> list[object]:
    return [{of["key"]: of["value"] for of in each} if isinstance(each, list) else each for each in details.values()]


def _is_close(was: np.ndarray, now: np.ndarray) -> np.ndarray:
    return np.asarray(np.isclose(was, now, rtol=0, atol=TOLERANCE, equal_nan=True).all(axis=1))


def _is_same_pose(was: np.ndarray, now: np.ndarray) -> np.ndarray:
    """A quaternion and its negative are the same rotation."""
    is_turned_alike = _is_close(was[:, 3:7], now[:, 3:7]) | _is_close(was[:, 3:7], -now[:, 3:7])
    return _is_close(was[:, :3], now[:, :3]) & is_turned_alike
