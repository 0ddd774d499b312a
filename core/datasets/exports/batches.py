"""Records as batches of tensors. Clouds and lists of objects differ in length, so they are padded and masked."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa

from ...dgp.kinds import KINDS
from ...export.records import Fields, objects_in, struct
from ...model.labels import VOID, Kind, is_autolabel, split_label_name
from ...tables.files import object_columns
from .export import POINT_FIELDS

_PER_POINT = (*POINT_FIELDS, "accumulation_offset_t")
_NUMBERS = (bool, int, float, np.bool_, np.number)


def collate(records: Sequence[object], as_tensor: Callable[[np.ndarray], object] | None = None) -> Any:
    """One batch, shaped as a record is, for the `collate_fn` of PyTorch's `DataLoader`.

    | In the records | In the batch |
    |---|---|
    | Numbers, and arrays of one shape | A tensor, with the record as its first axis |
    | Arrays with a row for each point | Padded to the longest, beside `point_mask` and `point_count` |
    | A list of objects | Each field padded to the longest, beside `mask` and `count`, which is -1 if not labelled |
    | Anything else, or what some records lack | A list |

    `as_tensor` makes a tensor of an array. By default it is `torch.from_numpy`.
    """
    return _Collator(as_tensor or import_module("torch").from_numpy).batch(records)


def _is_numeric(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def _tensor_type(arrays: Sequence[np.ndarray]) -> np.dtype:
    """PyTorch has few operations on unsigned types other than uint8. A uint64 keeps its bits."""
    types = {np.dtype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array.dtype for array in arrays}
    return np.result_type(*types)


def _padding(dtype: np.dtype) -> int:
    """No id or class has this. Floats get 0, since NaN would survive being multiplied by a mask."""
    return {"i": -1, "u": VOID}.get(dtype.kind, 0)


def _length(value: object) -> int:
    """The points or objects in an array, or in a dict of arrays; -1 if there is none."""
    if isinstance(value, Mapping):
        return max(map(_length, value.values()), default=0)
    return len(value) if isinstance(value, np.ndarray | list) else -1


def _by_name(values: Sequence[object]) -> dict[str, list[object]] | None:
    """Dicts as a list for each of their keys, with `None` for a dict that lacks it or is itself `None`."""
    dicts = [value if isinstance(value, Mapping) else {} for value in values]
    if not any(dicts) or not all(value is None or isinstance(value, Mapping) for value in values):
        return None
    return {name: [each.get(name) for each in dicts] for name in {name: None for each in dicts for name in each}}


@cache
def _empty_labels(kind: Kind, autolabel: bool) -> Fields:
    """A label's fields as the export reader gives them, with an empty array for each number of objects or points."""
    table = pa.schema(struct(object_columns(kind, autolabel) if kind.read_objects else kind.columns)).empty_table()
    if kind.read_objects:
        return objects_in(table, table.column_names)
    fields: Fields = dict.fromkeys(["file", "encoded", *table.column_names])
    for column in kind.columns:
        if pa.types.is_list(column.type) and pa.types.is_struct(column.type.value_type):
            fields[column.name] = dict.fromkeys(field.name for field in column.type.value_type)
    values = np.empty(0, np.uint8 if kind.numbering == "semantic" else np.uint32)
    return fields | ({"values": values} if kind.decode else {})


def _nulls(fields: Fields) -> Fields:
    return {name: _nulls(value) if isinstance(value, dict) else None for name, value in fields.items()}


class _Collator:
    def __init__(self, as_tensor: Callable[[np.ndarray], object]) -> None:
        self._tensor = as_tensor

    def batch(self, values: Sequence[Any]) -> object:
        if (named := _by_name(values)) is not None:
            return self._record(named)
        if all(isinstance(value, tuple) and len(value) == len(values[0]) for value in values):
            parts = [self.batch(part) for part in zip(*values, strict=True)]
            return type(values[0])(*parts) if hasattr(values[0], "_fields") else tuple(parts)
        arrays = [np.asarray(v) if isinstance(v, _NUMBERS) or hasattr(v, "__array__") else v for v in values]
        if all(map(_is_numeric, arrays)) and len({array.shape for array in arrays}) == 1:
            return self._tensor(np.stack(arrays, dtype=_tensor_type(arrays), casting="unsafe"))
        return [self._tensor(value.astype(_tensor_type([value]))) if _is_numeric(value) else value for value in values]

    def _record(self, named: dict[str, list[object]]) -> dict[str, object]:
        batch: dict[str, object] = {}
        points: list[list[int]] = []
        for name, values in named.items():
            # The dataset classes' records, which have a `datum_name`, hold their labels as objects.
            kind = KINDS.get(split_label_name(name)[1]) if isinstance(name, str) and "datum_name" not in named else None
            if name in _PER_POINT:
                batch[name] = self._ragged(values)
                points.append([_length(value) for value in values])
            elif kind and all(value is None or isinstance(value, Mapping) for value in values):
                batch[name] = self._labels(kind, is_autolabel(name), values)
            else:
                batch[name] = self.batch(values)
        if points and (counts := np.max(points, axis=0)).max() >= 0:
            batch |= {f"point_{name}": tensor for name, tensor in self._lengths(counts.tolist()).items()}
        return batch

    def _labels(self, kind: Kind, autolabel: bool, values: list[Any]) -> dict[str, object]:
        """The same fields, whether or not any of the records is labelled."""
        empty = _empty_labels(kind, autolabel)
        fields = _by_name(values) or _by_name([_nulls(empty)] * len(values)) or {}
        if kind.read_objects:
            objects = {name: self._ragged(column, empty.get(name)) for name, column in fields.items()}
            return objects | self._lengths([_length(value) for value in values])
        if kind.unit == "points" and "values" in fields:
            per_point = fields.pop("values")
            lengths = self._lengths([_length(value) for value in per_point])
            return self._record(fields) | {"values": self._ragged(per_point, empty["values"])} | lengths
        return self._record(fields)

    def _lengths(self, counts: list[int]) -> dict[str, object]:
        count = np.array(counts, np.int64)
        return {"count": self._tensor(count), "mask": self._tensor(np.arange(max(count.max(), 0)) < count[:, None])}

    def _ragged(self, values: Sequence[Any], empty: object = None) -> object:
        """Text, and lists inside a list such as vertices, stay as they are. `empty` has the type where all are null."""
        if (named := _by_name(values)) is not None:
            return {name: self._ragged(column) for name, column in named.items()}
        arrays = {row: np.asarray(value) for row, value in enumerate(values) if hasattr(value, "__array__")}
        if isinstance(empty, np.ndarray) and all(value is None for value in values):
            arrays = {0: empty}
        if not arrays or not all(map(_is_numeric, arrays.values())):
            return list(values)
        dtype = _tensor_type(list(arrays.values()))
        shape = np.max([array.shape for array in arrays.values()], axis=0)
        padded = np.full((len(values), *shape), _padding(dtype), dtype)
        for row, array in arrays.items():
            padded[(row, *map(slice, array.shape))] = array
        return self._tensor(padded)
