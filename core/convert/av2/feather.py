"""Arrow's Feather files, as NumPy columns."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ... import limits
from ...content import require_content
from ...errors import DataError

# What a column must hold, as the kinds of NumPy type that will do.
NUMBERS, INTEGERS, TEXT = "fiu", "iu", "O"
_KIND_NAMES = {NUMBERS: "numbers", INTEGERS: "whole numbers", TEXT: "text"}


def read_feather(data: bytes, url: str, required: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The `required` columns, and after them any other of numbers. Its size is checked before it is inflated."""
    from pyarrow.dataset import IpcFileFormat  # It is slow to import, and other formats do not need it.

    require_content(data, url)
    try:
        file = IpcFileFormat().make_fragment(pa.py_buffer(data))
        schema = file.physical_schema
        if lacking := [name for name in required if name not in schema.names]:
            raise DataError(f"has no column {', '.join(lacking)}; it has: {', '.join(schema.names)}", url, "structure")
        names = [*required, *(field.name for field in schema if field.name not in required and _is_number(field.type))]
        limits.require_cloud_size(file.count_rows(), len(names), url)
        table = file.to_table(columns=names, use_threads=False)
        table.validate(full=True)
        return {name: _column(table[name], name, required.get(name), url) for name in names}
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"is cut off, or is not a Feather file ({str(error).splitlines()[0]})", url) from error


def _is_number(type_: pa.DataType) -> bool:
    return pa.types.is_integer(type_) or pa.types.is_floating(type_)


def _column(column: pa.ChunkedArray, name: str, kinds: str | None, url: str) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if kinds and not len(column):  # pandas gives the columns of an empty table no particular type.
        return np.empty(0, column.type.to_pandas_dtype() if _is_number(column.type) else np.int64)
    if kinds and column.null_count:
        raise DataError(f"has {column.null_count:,} rows without a value for {name}", url)
    is_text = column.type in (pa.string(), pa.large_string(), pa.string_view())
    values = column.to_numpy() if is_text or _is_number(column.type) else None
    if values is None or (kinds and values.dtype.kind not in kinds):
        raise DataError(f"has a column {name} of {column.type}, not of {_KIND_NAMES[kinds or NUMBERS]}", url)
    return values
