"""`open_export(fields=...)`: which fields a datum offers, and which stored columns each is decoded from."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from ...errors import UsageError
from ...export.records import CLOUDS, DatumColumns

Wanted = frozenset[str] | None
"""Fields of a datum. `None` means all."""

IDENTITY = ("sensor", "sensor_type", "timestamp", "file")
"""What every datum comes with, whatever is asked for."""
POINT_FIELDS = ("point_cloud", "extra_channels", "channels", "velocity", "covariance")

_RECORD_KEYS = ("split", "scene", "sample")
_DECODED = {
    "image": ("rgb", "encoded"),
    "file_datum": ("encoded",),
    **dict.fromkeys(CLOUDS, POINT_FIELDS),
}


def _fields_by_column(datum: DatumColumns) -> dict[str, tuple[str, ...]]:
    labels = {column: (label,) for label, column in datum.labels.items()}
    return {column.name: (labels | _DECODED).get(column.name, (column.name,)) for column in datum.columns}


def stored_columns(datum: DatumColumns, wanted: Wanted) -> list[str]:
    """The columns that it takes to decode these fields."""
    return [
        column
        for column, fields in _fields_by_column(datum).items()
        if wanted is None or column in IDENTITY or not wanted.isdisjoint(fields)
    ]


def choose_fields(names: Iterable[str], datums: dict[str, DatumColumns]) -> dict[str, frozenset[str]]:
    """What the names ask of each datum. `datums` go by their column, which is empty where a record is one datum.

    A name is a field, of every datum that has it; a column, for all of its fields; or `<column>.<field>`.
    """
    offered = {
        column: list(dict.fromkeys(field for fields in _fields_by_column(datum).values() for field in fields))
        for column, datum in datums.items()
    }
    meanings: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for column, fields in offered.items():
        for field in fields:
            for name in (field, column, f"{column}.{field}", f"{column}/{field}") if column else (field,):
                meanings[name.lower()].append((column, field))
    meanings |= {key: [] for key in (*_RECORD_KEYS, "timestamp")}
    chosen: defaultdict[str, set[str]] = defaultdict(set)
    for name in names:
        if name.lower() not in meanings:
            raise UsageError(f"no field named {name}; {_what_there_is(name, offered)}")
        for column, field in meanings[name.lower()]:
            chosen[column].add(field)
    return {column: frozenset(chosen[column]) for column in datums if column in chosen or not column}


def _what_there_is(name: str, offered: dict[str, list[str]]) -> str:
    def listed(names: Collection[str]) -> str:
        return ", ".join(sorted(names))

    column = name.lower().replace("/", ".").partition(".")[0]
    if column and column in offered:
        return f"{column} has: {listed(offered[column])}"
    fields = listed({field for fields in offered.values() for field in fields})
    return f"a record has: {fields}" if "" in offered else f"a record has: {listed(offered)}; and they have: {fields}"
