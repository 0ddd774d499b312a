"""Writes a unit's records in either format, with the small table that says where each one is."""

from collections.abc import Callable
from typing import Any

from .. import limits, tfrecord
from ..columns import INT64, Column
from ..errors import UsageError
from ..storage import Draft
from ..tables import catalog
from ..tables.parquet import ParquetSink
from ..tables.table import Table
from ..work.workspace import Workspace
from .examples import Examples
from .records import Layout

Drafts = Callable[[], dict[str, Draft]]

RECORDS = Table(
    "records",
    "A record of the `samples` or `frames` layout, in the order of the shard whose name begins as this one's does.",
    (
        catalog.SCENE,
        catalog.SAMPLE,
        catalog.SENSOR._replace(doc="As the scene spells it. Null in the `samples` layout."),
        Column("bytes", INT64, "What it takes of a TFRecord shard. Null for Parquet."),
    ),
)


class _TFRecordSink:
    def __init__(self, examples: Examples, drafts: Drafts) -> None:
        self.rows = 0
        self._examples, self._drafts = examples, drafts

    def add(self, record: dict[str, Any]) -> dict[str, int]:
        """Gives the bytes written for each split."""
        self.rows += 1
        drafts = self._drafts()
        payloads = zip(drafts, self._examples.serialize(record, drafts), strict=True)
        return {split: drafts[split].write(tfrecord.frame(payload)) for split, payload in payloads}

    def close(self) -> None:
        """Nothing is held back."""

    abandon = close


class _PlacesSink:
    """The table `records`, whose sizes differ by split, since each record names its own."""

    def __init__(self, splits: tuple[str, ...], drafts: Drafts) -> None:
        self.rows = 0
        self._sinks = {split: ParquetSink(RECORDS, lambda split=split: {split: drafts()[split]}) for split in splits}

    def add(self, record: dict[str, Any], sensor: str | None, sizes: dict[str, int]) -> None:
        self.rows += 1
        for split, sink in self._sinks.items():
            sink.add([(record["scene"], record["sample"], sensor, sizes.get(split))])

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.close()

    def abandon(self) -> None:
        for sink in self._sinks.values():
            sink.abandon()


class RecordWriter:
    def __init__(self, layout: Layout, format_: str, splits: tuple[str, ...], space: Workspace) -> None:
        def make(drafts: Drafts) -> ParquetSink | _TFRecordSink:
            return (
                ParquetSink(layout.table, drafts) if format_ == "parquet" else _TFRecordSink(Examples(layout), drafts)
            )

        self._layout = layout
        self._sink = space.open(layout.table.name, format_, make)
        self._places = space.open(RECORDS.name, "parquet", lambda drafts: _PlacesSink(splits, drafts))

    @property
    def rows(self) -> int:
        return self._sink.rows

    def add(self, record: dict[str, Any], size: int, sensor: str | None = None) -> None:
        """`size` is roughly the record's bytes."""
        if size > limits.FILE_BYTES:
            place = f"sample {record['sample']} of {record['scene']}"
            limit = f"over the limit of {limits.FILE_BYTES // limits.MB:,} MB"
            raise UsageError(f"the record for {place} is {limit}; take fewer sensors or less context")
        if isinstance(self._sink, ParquetSink):
            self._sink.add([self._layout.values(record)], size)
            self._places.add(record, sensor, {})
        else:
            self._places.add(record, sensor, self._sink.add(record))
