"""Stored columns, clouds and masks as the Python values and NumPy arrays that readers give.

A struct is a dict. A list of objects is a dict of arrays, one for each field, in which a null is -1, NaN or empty.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import INT64, PAIRS, numpy_type
from ..errors import MissingFileError
from ..model.labels import VOID, Kind, LabelFile, Ontology, OntologyClass
from ..model.sample import COVARIANCE, VELOCITY, XYZ, Cloud

Fields = dict[str, Any]
"""Values by the name of their column or field. What they are follows from the export's schema."""

_GROUPS = {"point_cloud": (XYZ, (3,)), "velocity": (VELOCITY, (3,)), "covariance": (COVARIANCE, (3, 3))}
_EMPTY = {pa.string(): "", pa.binary(): b""}

_LARGEST_TABLE = 1 << 16


@cache
def array_type(type_: pa.DataType) -> tuple[np.dtype, object]:
    """The NumPy type for a plain Arrow type, and its null. Times, and integers other than uint64, are int64."""
    is_whole = pa.types.is_timestamp(type_) or (pa.types.is_integer(type_) and type_ != pa.uint64())
    dtype = np.dtype(np.int64 if is_whole else object if type_ in _EMPTY else numpy_type(type_))
    return dtype, _EMPTY.get(type_, {"i": -1, "f": np.nan, "b": False}.get(dtype.kind, 0))


def cloud_arrays(type_: str, cloud: Cloud | None, wants: Callable[[str], bool] = lambda _: True) -> Fields:
    """Each complete group of channels, and the rest as `extra_channels`, in float64. `channels` has all as stored."""
    if cloud is None:  # It was not read.
        groups = _GROUPS if type_ == "radar_point_cloud" else ["point_cloud"]
        return dict.fromkeys([*groups, "extra_channels", "channels"])
    arrays, used = {}, set()
    for key, (names, shape) in _GROUPS.items():
        if cloud.has(names):
            used.update(names)
            if wants(key):
                arrays[key] = cloud.stack(names).reshape(-1, *shape)
    if wants("extra_channels"):
        arrays["extra_channels"] = cloud.stack([name for name in cloud.channels if name not in used])
    return {**arrays, "channels": dict(cloud.channels)}


def fields_at(table: pa.Table, position: int) -> Fields:
    """One row."""
    return {name: _value(column[position]) for name, column in zip(table.column_names, table.columns, strict=True)}


def objects_in(table: pa.Table, names: Iterable[str]) -> Fields:
    """All the rows, as a list of objects with these fields. An older export may lack some."""
    return {name: _items(table[name].combine_chunks()) for name in names if name in table.column_names}


def cut(items: Fields | np.ndarray | list[object], counts: Iterable[int], type_: pa.DataType) -> list[object]:
    """Lists of a type, from their items laid end to end. A count of -1 is a null, and pairs become a dict."""
    lists, end = [], 0
    pairs = list(zip(items["key"], items["value"], strict=True)) if isinstance(items, dict) and type_ == PAIRS else None
    for count in counts:
        if count < 0:
            lists.append(None)
            continue
        part = slice(end, end := end + count)
        if pairs is not None:
            lists.append(dict(pairs[part]))
        else:
            lists.append({name: items[name][part] for name in items} if isinstance(items, dict) else items[part])
    return lists


def _value(scalar: pa.Scalar) -> object:
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        fields = {name: _value(scalar[position]) for position, name in enumerate(scalar.type.names)}
        return fields if any(value is not None for value in fields.values()) else None
    if isinstance(scalar, pa.ListScalar):
        return _items(scalar.values)
    return scalar.value if isinstance(scalar, pa.TimestampScalar) else scalar.as_py()


def _items(array: pa.Array) -> Fields | np.ndarray | list[object]:
    """Arrow's kernels cost more to call than a record's few values do, so they are used only on nulls."""
    if isinstance(array, pa.StructArray):
        return dict(zip(array.type.names, map(_items, array.flatten()), strict=True))
    if isinstance(array, pa.ListArray):
        if array.null_count:
            return cut(_items(array.flatten()), array.value_lengths().fill_null(-1).to_pylist(), array.type)
        offsets = array.offsets.to_numpy()
        return cut(_items(array.values[offsets[0] : offsets[-1]]), np.diff(offsets).tolist(), array.type)
    if isinstance(array, pa.FloatingPointArray):  # Its nulls become NaN.
        return array.to_numpy(zero_copy_only=False, writable=True)
    dtype, null = array_type(array.type)
    if array.null_count == len(array):
        return np.full(len(array), null, dtype)
    if array.null_count:
        array = (array.cast(INT64) if dtype == np.int64 else array).fill_null(null)
    return np.array(array.to_numpy(zero_copy_only=False), dtype)


def renumber(raw: np.ndarray, contiguous: Mapping[int, int]) -> np.ndarray:
    """An id that has no contiguous one becomes void. The result is uint8 unless the ids need more."""
    dtype = np.min_scalar_type(max([VOID, *contiguous.values()]))
    is_small = (largest := int(raw.max(initial=0))) < _LARGEST_TABLE
    ids, places = (np.arange(largest + 1), raw) if is_small else np.unique(raw, return_inverse=True)
    return np.array([contiguous.get(number, VOID) for number in ids.tolist()], dtype)[places].reshape(raw.shape)


def no_companion(url: str) -> bytes:
    """For a label file that is given as bytes, and so has no other file beside it."""
    raise MissingFileError(path=url)


def dense_values(kind: Kind, path: str, encoded: bytes, classes: Fields | None = None) -> np.ndarray:
    """A dense file's array. A semantic one needs its `classes` column, and gets contiguous ids."""
    assert kind.decode
    contiguous = {}
    if classes and kind.numbering == "semantic":
        pairs = zip(classes["class_id"].tolist(), classes["contiguous_id"].tolist(), strict=True)
        contiguous = {raw: number for raw, number in pairs if number >= 0}
    ontology = Ontology(OntologyClass(raw, "", False, "", (0, 0, 0)) for raw in contiguous)
    values = kind.decode(LabelFile(path, encoded, ontology, no_companion, [])).values
    return renumber(values, contiguous) if kind.numbering == "semantic" else np.require(values, requirements="W")
