"""Records as batches of tensors. Clouds and lists of objects differ in length, so they are padded and masked."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from ...dgp.kinds import KINDS
from ...model.labels import split_label_name
from ...model.ontology import VOID
from .fields import POINT_FIELDS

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
        return [self._alone(value) for value in values]

    def _alone(self, value: Any) -> object:
        return self._tensor(value.astype(_tensor_type([value]))) if _is_numeric(value) else value

    def _record(self, named: dict[str, list[object]]) -> dict[str, object]:
        batch: dict[str, object] = {}
        points: list[list[int]] = []
        for name, values in named.items():
            kind = KINDS.get(split_label_name(name)[1]) if isinstance(name, str) else None
            fields = _by_name(values)
            if name in _PER_POINT:
                batch[name] = self._ragged(values)
                points.append([_length(value) for value in values])
            elif kind and kind.read_objects and all(value is None or isinstance(value, Mapping) for value in values):
                objects = {field: self._ragged(column) for field, column in (fields or {}).items()}
                batch[name] = objects | self._lengths([_length(value) for value in values])
            elif kind and kind.decode and kind.unit == "points" and fields and "values" in fields:
                per_point = fields.pop("values")
                lengths = self._lengths([_length(value) for value in per_point])
                batch[name] = self._record(fields) | {"values": self._ragged(per_point)} | lengths
            else:
                batch[name] = self.batch(values)
        if points and (counts := np.max(points, axis=0)).max() >= 0:
            batch |= {f"point_{name}": tensor for name, tensor in self._lengths(counts.tolist()).items()}
        return batch

    def _lengths(self, counts: list[int]) -> dict[str, object]:
        count = np.array(counts, np.int64)
        return {"count": self._tensor(count), "mask": self._tensor(np.arange(max(count.max(), 0)) < count[:, None])}

    def _ragged(self, values: Sequence[Any]) -> object:
        """Text, and lists inside a list such as vertices, stay as they are."""
        if (named := _by_name(values)) is not None:
            return {name: self._ragged(column) for name, column in named.items()}
        arrays = {row: np.asarray(value) for row, value in enumerate(values) if hasattr(value, "__array__")}
        if not arrays or not all(map(_is_numeric, arrays.values())):
            return list(values)
        dtype = _tensor_type(list(arrays.values()))
        shape = np.max([array.shape for array in arrays.values()], axis=0)
        padded = np.full((len(values), *shape), _padding(dtype), dtype)
        for row, array in arrays.items():
            padded[(row, *map(slice, array.shape))] = array
        return self._tensor(padded)
