"""A table's one declaration, from which its Arrow schema and its reference page derive."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from ..columns import TEXT, Column

SPLIT = Column(
    "split", TEXT, "`train`, `val`, `test`, `train_overfit`, or `unsplit` for scenes without a dataset JSON."
)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows are tuples in the order of `columns`. The column `split` comes before those, and the writer fills it."""

    name: str
    doc: str
    columns: tuple[Column, ...]

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in (SPLIT, *self.columns)])

    def batch(self, rows: Sequence[tuple[Any, ...]]) -> pa.RecordBatch:
        """One or more rows in Arrow's form, without `split`."""
        columns = zip(self.columns, zip(*rows, strict=True), strict=True)
        return pa.record_batch({column.name: pa.array(values, column.type) for column, values in columns})
