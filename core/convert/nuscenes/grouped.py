"""Keeps each scene's rows under `OUT/_work/`, so that tables which have not changed are not read again."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import msgspec

from ... import storage
from ...errors import MissingFileError, RunError
from ...limits import MB
from ...storage import urls
from ...storage.fingerprints import version
from ...work.lease import require_lease
from ...work.manifest import STAGED, WORK, read_note
from ...work.run import Run
from ...work.units import digest
from .rows import SceneRows
from .tables import PASSES, ROW_TYPES, Batch, Tables, Wanted, merge

_FOLDER = f"{WORK}/scenes"
_INDEX = "index.json"
_SPILL_BYTES = 8 * MB


class _Index(msgspec.Struct):
    """`keys` are the hashes of the scenes' rows, by their tokens. Each is the name of a file."""

    stamp: str
    keys: dict[str, str]


class Grouping(NamedTuple):
    """The work of grouping some tables by scene. `stamp` changes when its result may."""

    tables: Tables
    wanted: Wanted
    stamp: str

    @classmethod
    def of(cls, tables: Tables, wanted: Wanted) -> Self:
        versions = [version(tables.url(row_type.table)) for row_type in ROW_TYPES]
        fields = [row_type.__struct_fields__ for row_type in (*ROW_TYPES, SceneRows)]
        return cls(tables, wanted, digest([tables, wanted, versions, fields, tables.moved_folders()]))

    def passes_to_make(self, run: Run) -> list["Pass"]:
        """All, or none if OUT has their result."""
        return [] if not run.full and self._index(run.out) else [Pass(self, deal) for deal in PASSES]

    def scenes(self, tokens: Sequence[str], out: str) -> Iterator[tuple[str, SceneRows]]:
        """The key and the rows of each. A dry run stores nothing, so it may have to group them here."""
        if index := self._index(out):
            return ((index.keys[token], load_scene(index.keys[token], out)) for token in tokens)
        batches: defaultdict[str, list[Batch]] = defaultdict(list)
        for deal in PASSES:
            for batch in deal(self.tables, self.wanted):
                batches[batch.scene].append(batch)
        return ((_key(merged), merged) for merged in (merge(batches[token]) for token in tokens))

    def _index(self, out: str) -> _Index | None:
        index = read_note(_url(out, _INDEX), _Index)
        return index if index and index.stamp == self.stamp and _stored(out) >= {*index.keys.values()} else None


class Spilled(NamedTuple):
    """Where a `Batch` waits. Only this crosses the shuffle, of which the local runner would hold several copies."""

    scene: str
    number: int
    file: str
    start: int
    end: int


class Pass(NamedTuple):
    grouping: Grouping
    deal: Callable[[Tables, Wanted], Iterator[Batch]]

    def make(self, run: Run) -> list[Spilled]:
        spilled: list[Spilled] = []
        waiting: list[Batch] = []
        size = 0
        for batch in self.deal(self.grouping.tables, self.grouping.wanted):
            waiting.append(batch)
            if (size := size + len(batch.rows)) >= _SPILL_BYTES:
                spilled += _spill(waiting, run)
                waiting, size = [], 0
        return spilled + _spill(waiting, run) if waiting else spilled


def _spill(batches: Sequence[Batch], run: Run) -> list[Spilled]:
    data = b"".join(batch.rows for batch in batches)
    file = f"{hashlib.sha256(data).hexdigest()}.spill"
    storage.write(_url(run.out, file), data, run.url(STAGED))
    spans = pairwise(accumulate((len(batch.rows) for batch in batches), initial=0))
    return [Spilled(batch.scene, batch.number, file, *span) for batch, span in zip(batches, spans, strict=True)]


class StoredRow(NamedTuple):
    token: str
    key: str


def store_scene(spilled: Iterable[Spilled], run: Run) -> StoredRow:
    """Takes all the batches of one scene."""

    def fetch(item: Spilled) -> Batch:
        return Batch(item.scene, item.number, storage.read_range(_url(run.out, item.file), item.start, item.end))

    batches = sorted(storage.concurrently(fetch, spilled, run.out))
    key = _key(merge(batches))
    storage.write(_url(run.out, key), msgspec.msgpack.encode(batches), run.url(STAGED))
    return StoredRow(batches[0].scene, key)


def finish_grouping(gathered: Sequence[Grouping | StoredRow], run: Run) -> None:
    """Lists the scenes that were stored, if any were, and deletes the spills and the scenes of earlier tables."""
    if keys := dict(sorted(item for item in gathered if isinstance(item, StoredRow))):
        require_lease(run)
        stamp = next(item.stamp for item in gathered if isinstance(item, Grouping))
        storage.write(_url(run.out, _INDEX), msgspec.json.encode(_Index(stamp, keys)), run.url(STAGED))
        storage.delete([_url(run.out, name) for name in sorted(_stored(run.out) - {_INDEX, *keys.values()})])


def load_scene(key: str, out: str) -> SceneRows:
    url = _url(out, key)
    try:
        return merge(msgspec.msgpack.decode(storage.read(url), type=list[Batch]))
    except MissingFileError:
        raise RunError(f"{url} is gone, or the tables changed during the run; run the job again") from None
    except (msgspec.DecodeError, zlib.error) as error:
        raise RunError(f"{url} is damaged; run the job again with --full") from error


def _key(scene_rows: SceneRows) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(scene_rows)).hexdigest()


def _url(out: str, name: str) -> str:
    return urls.join(out, f"{_FOLDER}/{name}")


def _stored(out: str) -> set[str]:
    return {entry.path for entry in storage.list_files(urls.join(out, _FOLDER))}
