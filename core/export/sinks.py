"""Writes a unit's records in either format, with the small table that says where each one is."""

from typing import Annotated

from .. import tfrecord
from ..columns import INT64, TEXT, Row, Table, column
from ..tables import catalog
from ..work.parquet import Drafts
from ..work.staging import shard_path
from ..work.units import Unit
from ..work.workspace import Workspace
from .arrays import Fields
from .examples import Examples
from .parquet_records import ParquetRecords
from .records import Layout, require_record_fits


class PlaceRow(Row):
    """A record of the `samples` or `frames` layout."""

    scene: catalog.SceneName
    sample: catalog.SampleNumber
    sensor: Annotated[str | None, column(TEXT, "As the scene spells it. Null in the `samples` layout.")]
    shard: Annotated[str, column(TEXT, "The file that holds it, from the output's folder.")]
    position: Annotated[int, column(INT64, "Its row in a Parquet shard, or its first byte in a TFRecord shard.")]


RECORDS = Table.of("records", PlaceRow)


class _TFRecords:
    def __init__(self, layout: Layout, drafts: Drafts) -> None:
        self.rows = 0
        self.drafts, self._examples = drafts, Examples(layout)

    def append(self, record: Fields, size: int) -> dict[str, int]:
        self.rows += 1
        drafts = self.drafts()
        positions = {split: draft.size for split, draft in drafts.items()}
        for draft, payload in zip(drafts.values(), self._examples.serialize(record, drafts), strict=True):
            draft.write(tfrecord.frame(payload))
        return positions

    def close(self) -> None:
        """Nothing is held back."""

    abandon = close


class RecordWriter:
    """A unit is planned by the bytes that it reads. It writes several shards where its records are much larger.

    Accumulation, and arrays that their files held compressed, make them so.
    """

    def __init__(self, layout: Layout, format_: str, shard_size: int, unit: Unit, space: Workspace) -> None:
        self._layout, self._format, self._shard_size = layout, format_, shard_size
        self._unit, self._space = unit, space
        self._sink: ParquetRecords | _TFRecords | None = None
        self._listed: list[tuple[tuple[str, int, str | None], dict[str, int]]] = []
        self._earlier_bytes = 0

    def add(self, record: Fields, size: int, sensor: str | None = None) -> None:
        """`size` is roughly the record's bytes."""
        require_record_fits(size, record["scene"], record["sample"])
        if self._sink is None:
            made = ParquetRecords if self._format == "parquet" else _TFRecords
            self._sink = self._space.open(self._layout.table.name, self._format, lambda d: made(self._layout, d))
        self._listed.append(((record["scene"], record["sample"], sensor), self._sink.append(record, size)))
        if self._is_full(written := max(draft.size for draft in self._sink.drafts().values())):
            self._earlier_bytes += written
            self.finish_shard()

    def _is_full(self, written: int) -> bool:
        """A shard takes up to half as much again, rather than leave a small one after it."""
        to_come = (self._earlier_bytes + written) * (self._unit.size / max(self._space.files.size, 1) - 1)
        return written >= self._shard_size and written + max(to_come, 0) >= 1.5 * self._shard_size

    def finish_shard(self) -> None:
        """Lists the records of the open shard, whose name is known only now."""
        if self._sink is not None:
            self._sink.close()
            for split, draft in self._sink.drafts().items():
                path = shard_path(draft, self._layout.table.name, split, self._unit.id, self._format)
                rows = [PlaceRow(*keys, path, positions[split]) for keys, positions in self._listed]
                self._space.table(RECORDS, split).add(rows)
            self._sink, self._listed = None, []
