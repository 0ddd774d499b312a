"""The vocabulary in which tables and annotation kinds are declared."""

from collections.abc import Callable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

TEXT, FLAG, BYTES = pa.string(), pa.bool_(), pa.binary()
INT32, INT64, UINT32, FLOAT64 = pa.int32(), pa.int64(), pa.uint32(), pa.float64()
TIME = pa.timestamp("us", tz="UTC")
# A list of pairs and not a map, which Hugging Face datasets cannot load.
PAIRS = pa.list_(pa.struct([("key", TEXT), ("value", TEXT)]))


@cache
def numpy_type(type_: pa.DataType) -> np.dtype:
    """Arrow's own `to_pandas_dtype` needs pandas in some releases."""
    return pa.array([], type_).to_numpy(zero_copy_only=False).dtype


class Column(NamedTuple):
    """`bulk` marks a payload, which is stored without dictionary or statistics."""

    name: str
    type: pa.DataType
    doc: str
    bulk: bool = False


class Part(NamedTuple):
    """Some columns, with the function that gives their values from an item and its surroundings."""

    columns: tuple[Column, ...]
    values: Callable[[Any, Any], tuple[Any, ...]]


def fields(*declared: tuple[str, str, pa.DataType, str]) -> Part:
    """Columns copied from an item, each declared as (column name, dotted attribute path, type, doc)."""
    get = attrgetter(*(path for _, path, _, _ in declared))
    columns = tuple(Column(name, type_, doc) for name, _, type_, doc in declared)
    return Part(columns, (lambda item, _: get(item)) if len(declared) > 1 else (lambda item, _: (get(item),)))


def pairs(mapping: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted(mapping.items()) if mapping else []


def pose_columns(prefix: str, doc: str) -> tuple[Column, ...]:
    """The seven numbers of a `Transform`, in its order."""
    position = [Column(prefix + axis, FLOAT64, f"{doc}: position, in metres.") for axis in "xyz"]
    return (*position, *(Column(f"{prefix}q{axis}", FLOAT64, f"{doc}: rotation quaternion.") for axis in "wxyz"))


NO_POSE = (None,) * 7
