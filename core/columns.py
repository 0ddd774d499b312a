"""How tables are declared: a row is a class, and each of its fields is annotated with its column."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter
from typing import NamedTuple, Self, cast, get_args, get_type_hints

import msgspec
import numpy as np
import pyarrow as pa

TEXT, FLAG, BYTES = pa.string(), pa.bool_(), pa.binary()
INT32, INT64, FLOAT64 = pa.int32(), pa.int64(), pa.float64()
TIME = pa.timestamp("us", tz="UTC")
# A list of pairs and not a map, which Hugging Face datasets cannot load.
PAIRS = pa.list_(pa.struct([("key", TEXT), ("value", TEXT)]))

_LONG_VALUE = 4096  # Bytes, or numbers in an array.

Values = Sequence[object] | pa.Array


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


SPLIT = Column(
    "split", TEXT, "`train`, `val`, `test`, `train_overfit`, or `unsplit` for scenes without a dataset JSON."
)
SCENE = Column("scene", TEXT, "The scene's folder from the dataset's root, or its file where one folder gives two.")
SAMPLE = Column("sample", INT32, "Position in `Scene.samples`, from 0.")
SENSOR = Column("sensor", TEXT, "As the scene spells it.")


def column(type_: pa.DataType, doc: str) -> Column:
    """A column that takes the name of the field that it annotates."""
    return Column("", type_, doc)


def pose_columns(prefix: str, doc: str) -> tuple[Column, ...]:
    """The seven numbers of a `Pose`, in its order."""
    position = [Column(prefix + axis, FLOAT64, f"{doc}: position, in metres.") for axis in "xyz"]
    return (*position, *(Column(f"{prefix}q{axis}", FLOAT64, f"{doc}: rotation quaternion.") for axis in "wxyz"))


def struct_of(columns: Sequence[Column]) -> pa.DataType:
    return pa.struct([(column.name, column.type) for column in columns])


def pairs(mapping: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted(mapping.items()) if mapping else []


class Row(msgspec.Struct, gc=False):
    """A row of a table, or a group of columns that several tables share. Its docstring says what a row is.

    A field is one column (`Annotated[..., column(...)]`), or is a tuple such as a pose that is spread over a tuple of
    columns. If such a field is `None`, all its columns are null.
    """

    @classmethod
    def columns(cls) -> tuple[Column, ...]:
        found = []
        for name, declared in _declarations(cls).items():
            found += [declared._replace(name=declared.name or name)] if isinstance(declared, Column) else declared
        return tuple(found)

    @classmethod
    def transposed(cls, rows: Sequence["Row"]) -> Iterator[Values]:
        """The values of each of `columns` in these rows."""
        for name, declared in _declarations(cls).items():
            values = list(map(attrgetter(name), rows))
            if isinstance(declared, Column):
                yield values
            else:
                nulls = (None,) * len(declared)
                yield from zip(*(value or nulls for value in values), strict=True)


@cache
def _declarations(row: type[Row]) -> dict[str, Column | tuple[Column, ...]]:
    hints = get_type_hints(row, include_extras=True)
    return {name: get_args(hints[name])[1] for name in row.__struct_fields__}


def by_row(columns: Iterable[Values]) -> list[tuple[object, ...]]:
    """Each row's values, as Arrow takes those of a struct."""
    listed = (cast(pa.Array, values).to_pylist() if isinstance(values, pa.Array) else values for values in columns)
    return list(zip(*listed, strict=True))


def floats(values: object, nulls: np.ndarray | None = None) -> pa.Array:
    """A column from an array of floats."""
    return pa.array(values, FLOAT64, mask=nulls)


@dataclass(frozen=True, eq=False)
class Table:
    """The column `split` comes before `columns`, and the writer fills it."""

    name: str
    doc: str
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, name: str, row: type[Row]) -> Self:
        """The table whose rows are of this class."""
        return cls(name, " ".join((row.__doc__ or "").split()), row.columns())

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in (SPLIT, *self.columns)])

    def batch(self, rows: Sequence[Row] | Sequence[tuple[object, ...]]) -> pa.Table:
        """One or more rows in Arrow's form, without `split`. A row is a `Row`, or a tuple of its values."""
        first = rows[0]
        transposed = first.transposed(cast(Sequence[Row], rows)) if isinstance(first, Row) else zip(*rows, strict=True)
        columns = zip(self.columns, transposed, strict=True)
        return pa.table({column.name: _array(values, column.type) for column, values in columns})


def _array(values: Values, type_: pa.DataType) -> pa.Array | pa.ChunkedArray:
    """Images and clouds are not copied: each becomes a chunk by itself."""
    if isinstance(values, pa.Array):
        return values
    if values and isinstance(first := values[0], bytes | np.ndarray) and len(first) >= _LONG_VALUE:
        return pa.chunked_array([_chunk(value, type_) for value in values], type_)
    return pa.array(values, type_)


def _chunk(value: object, type_: pa.DataType) -> pa.Array:
    if isinstance(value, np.ndarray):
        return pa.ListArray.from_arrays([0, len(value)], pa.array(value, type_.value_type), type_)
    if isinstance(value, bytes):
        offsets = np.array([0, len(value)], np.int32)
        return pa.Array.from_buffers(type_, 1, [None, pa.py_buffer(offsets), pa.py_buffer(value)])
    return pa.array([value], type_)
