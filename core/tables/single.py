"""One table's rows for one scene, from only the files that the table needs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..columns import Table
from ..dgp.scan import Span
from ..model.sample import Datum
from . import catalog
from .job import FIXED_TABLES, SceneTables, whole_scene_rows
from .payloads import PAYLOAD_TABLES
from .rows import Rows
from .structure import track_rows

_OF_SAMPLES = (catalog.SAMPLES, catalog.DATUMS, catalog.TRACKS, *PAYLOAD_TABLES.values())


class _OneTable(SceneTables):
    """Leaves rows `waiting` to be taken."""

    def __init__(self, span: Span, table: Table) -> None:
        self.waiting: list[Rows] = []
        super().__init__(span, "embed", self.waiting.extend)
        self._table = table
        if table.name not in FIXED_TABLES:
            key = table.name.removeprefix("autolabel_")
            autolabels = self.selection.autolabels if key != table.name else ()
            self.selection = replace(self.selection, annotations=(key,), autolabels=autolabels)
        elif table not in (catalog.DATUMS, catalog.TRACKS):
            self.selection = replace(self.selection, annotations=(), autolabels=())

    def wants_payload(self, datum: Datum) -> bool:
        return PAYLOAD_TABLES[datum.type] is self._table


def scene_table(span: Span, table: Table) -> Iterator[dict[str, object]]:
    """The rows as a reader of the Parquet would get them."""
    splits = span.scene.ref.splits
    for owner, rows, _ in _candidates(span, table):
        if owner is table and rows:
            yield from ({"split": split, **row} for row in table.batch(rows).to_pylist() for split in splits)


def _candidates(span: Span, table: Table) -> Iterable[Rows]:
    if table.name in FIXED_TABLES and table not in _OF_SAMPLES:
        yield from whole_scene_rows(span)
        return
    consumer = _OneTable(span, table)
    for loaded in consumer.samples():
        consumer.add(loaded)
        yield from consumer.waiting
        consumer.waiting.clear()
    yield Rows(catalog.TRACKS, track_rows(span.scene.ref.name, consumer.finish()))
