"""One table's rows for one scene, from only the files that the table needs."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..dgp.tracks import Tracker
from . import catalog
from .job import FIXED_TABLES, loaded_rows, whole_scene_rows
from .payloads import PAYLOAD_TABLES
from .rows import Rows
from .structure import track_rows
from .table import Table


def scene_table(scene: Scene, table: Table, selection: Selection) -> Iterator[dict[str, Any]]:
    """The rows as a reader of the Parquet would get them."""
    for owner, rows, _ in _candidates(scene, table, selection):
        if owner is table and rows:
            yield from ({"split": split, **row} for row in table.batch(rows).to_pylist() for split in scene.ref.splits)


def _candidates(scene: Scene, table: Table, selection: Selection) -> Iterator[Rows]:
    key = table.name.removeprefix("autolabel_")
    if table.name not in FIXED_TABLES:
        selection = msgspec.structs.replace(
            selection, annotations=(key,), autolabels=selection.autolabels if key != table.name else ()
        )
    elif table is catalog.SAMPLES or table in PAYLOAD_TABLES.values():
        selection = msgspec.structs.replace(selection, annotations=(), autolabels=())
    elif table not in (catalog.DATUMS, catalog.TRACKS):
        yield from whole_scene_rows(scene, selection)
        return
    tracker = Tracker()
    for loaded in read_samples(scene, range(len(scene)), selection, lambda datum: PAYLOAD_TABLES[datum.type] is table):
        tracker.add(loaded)
        yield from loaded_rows(scene, loaded, "embed")
    yield Rows(catalog.TRACKS, track_rows(scene.ref.name, tracker.tracks))
