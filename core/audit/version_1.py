"""Brings a state of format version 1, which scenebeam 0.1 wrote, up to date."""

from collections import defaultdict
from contextlib import suppress

import msgspec

from .. import storage
from ..errors import DataError
from ..storage import urls
from ..work.manifest import INCOMPLETE, STATUS, read_note
from .findings import OCCURRENCES, Finding, Occurrence, read_shard
from .marks import join_marks, place_hash
from .state import State


class _Status(msgspec.Struct):
    finished: str


def was_reported(state: State, out: str) -> bool:
    """For the newest state of an OUT. Version 1 had no markers, and named the last run to finish in `_status.json`."""
    if status := read_note(urls.join(out, STATUS), _Status):
        return status.finished == state.run
    return storage.stat(urls.join(out, INCOMPLETE)) is None


def upgrade(state: State, out: str) -> State:
    """Version 1 kept a sample of each finding's marks, and knew no accepted figures and no scene's splits.

    Its pictures took no account of the lens, and are drawn again.
    """
    table = _read_table(out) if not all(found.is_listed for found in state.findings) else {}
    measures = msgspec.structs.replace(state.measures, splits=dict.fromkeys(state.scenes, ()))
    findings = [_marked(found, table.get(found.id, {})) for found in state.findings]
    return msgspec.structs.replace(state, findings=findings, pictures={}, measures=measures, accepted_measures=measures)


def _read_table(out: str) -> dict[str, dict[str, list[Occurrence]]]:
    """Occurrences by finding and split."""
    table: dict[str, dict[str, list[Occurrence]]] = defaultdict(lambda: defaultdict(list))
    folder = urls.join(out, OCCURRENCES.name)
    for entry in storage.children(folder).files:
        with suppress(DataError):
            url = urls.join(folder, entry.path)
            for row in read_shard(storage.read(url), url):
                table[row.finding][row.split].append(row.occurrence)
    return table


def _marked(found: Finding, by_split: dict[str, list[Occurrence]]) -> Finding:
    """The table may be a later run's. Its rows serve if their places add up, and else the examples do."""

    def is_whole(items: list[Occurrence]) -> bool:
        return sum(place_hash((*item.place[:3], item.object or "")) for item in items) % 2**48 == found.places

    items = next(filter(is_whole, by_split.values()), found.examples)
    return msgspec.structs.replace(found, marks=join_marks(item.mark for item in items))
