"""The work of `index` and `export --layout tables`, which differ only in payloads."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Self, get_args

import msgspec

from ..columns import Table
from ..dgp.job import SceneInput, SceneUnit, SceneWork, open_scenes
from ..dgp.kinds import KINDS, kind_named
from ..dgp.ref import SceneRef
from ..dgp.scan import Consumer, Span, scan
from ..dgp.tracks import Track, Tracker, merge_tracks
from ..errors import UsageError
from ..limits import MB
from ..model.sample import SENSOR_TYPES, Datum, LoadedSample
from ..work.ledger import Ledger, count, examples
from ..work.manifest import File
from ..work.run import Run
from ..work.spec import SHARD_BYTES, OutputSpec, as_options
from ..work.workspace import REJECTED, Workspace
from . import catalog, surroundings
from .card import CARD, dataset_card
from .labels import label_table
from .payloads import PAYLOAD_TABLES, payload_rows
from .rows import Payloads, Rows
from .structure import sample_rows, scene_rows, track_rows
from .training_ids import TrainingIds, keep_training_ids, numbering_of

CORE_TABLES = (
    catalog.SCENES,
    catalog.SAMPLES,
    catalog.DATUMS,
    catalog.CALIBRATIONS,
    catalog.ONTOLOGIES,
    catalog.TRACKS,
)
FIXED_TABLES = {table.name: table for table in (*CORE_TABLES, *PAYLOAD_TABLES.values(), *surroundings.TABLES, REJECTED)}


def table_named(name: str) -> Table:
    """Any table of the `tables` layout."""
    key = name.removeprefix("autolabel_")
    if name not in FIXED_TABLES and key not in KINDS and not key.startswith("annotation_"):
        raise UsageError(f"no table named {name}; there are: {', '.join([*FIXED_TABLES, *KINDS])}")
    return FIXED_TABLES.get(name) or label_table(kind_named(key), key != name)


class SceneTables(Consumer[list[Track]]):
    """Gives `write` the rows of a span as they come. Tracks cross spans, so they are what it finishes with."""

    def __init__(self, span: Span, payloads: Payloads, write: Callable[[Iterable[Rows]], None]) -> None:
        super().__init__(span)
        self._payloads: Payloads = payloads
        self._write, self._tracker = write, Tracker()

    def wants_payload(self, datum: Datum) -> bool:
        return self._payloads == "embed"

    def add(self, loaded: LoadedSample) -> None:
        self._tracker.add(loaded)
        self._write(sample_rows(self.span.scene, loaded, self._payloads))
        for frame in loaded.frames if self._payloads != "none" else ():
            self._write(payload_rows(self.span.scene, frame, self._payloads))

    def finish(self) -> list[Track]:
        return self._tracker.tracks


def whole_scene_rows(span: Span) -> Iterator[Rows]:
    yield from scene_rows(span.scene, span.selection)
    yield from surroundings.agent_rows(span.scene)
    yield from surroundings.map_rows(span.scene)


def write_rows(found: Iterable[Rows], space: Workspace) -> None:
    for table, rows, size in found:
        space.table(table).add(rows, size)


def card_of(layout: str, files: list[File]) -> dict[str, bytes]:
    return {CARD: dataset_card(layout, files)}


class TablesOutcome(msgspec.Struct):
    """`misdated` names the scenes whose dates are impossible, so that they have no speeds."""

    training_ids: TrainingIds = msgspec.field(default_factory=TrainingIds)
    misdated: set[str] = set()

    def absorb(self, others: Iterable["TablesOutcome"]) -> Self:
        for other in others:
            self.training_ids.absorb([other.training_ids])
            self.misdated |= other.misdated
        return self


def conclude_tables(outcome: TablesOutcome, run: Run) -> Ledger:
    ledger = keep_training_ids(outcome.training_ids, run)
    if scenes := outcome.misdated:
        ledger.summary.append(
            f"`samples.speed` is null in {count(len(scenes), 'scene')} with impossible dates: {examples(scenes)}. "
            "Say what to multiply their times by with --time-scale (0.1 for DDAD)"
        )
    return ledger


class TablesPart(msgspec.Struct):
    """`tracks` are by scene."""

    tracks: dict[str, list[Track]] = {}
    outcome: TablesOutcome = msgspec.field(default_factory=TablesOutcome)


class TablesWork(SceneWork[TablesPart, TablesOutcome], kw_only=True):
    """With `payloads="none"` it is the job `index`, and otherwise `export`."""

    part_type = TablesPart
    result_type = TablesOutcome

    payloads: Payloads
    shard_size: int = SHARD_BYTES

    def __post_init__(self) -> None:
        if self.payloads not in get_args(Payloads):
            raise UsageError(f"payloads is one of {', '.join(get_args(Payloads))}, not {self.payloads!r}")

    def spec(self) -> OutputSpec:
        is_index = self.payloads == "none"
        return OutputSpec(
            job="index" if is_index else "export",
            binding={} if is_index else {"--format": "parquet", "--layout": "tables"},
            settings={"shard_size": self.shard_size} if is_index else as_options(self),
            tables=(*(table.name for table in CORE_TABLES), *(() if is_index else ("images", "point_clouds"))),
            table_named=table_named,
            describe=partial(card_of, "tables"),
            shard_size=self.shard_size,
            unit_size=self.shard_size if self.payloads == "embed" else min(self.shard_size, 32 * MB),
        )

    def as_input(self, ref: SceneRef) -> SceneInput:
        return SceneInput.of(ref, SENSOR_TYPES if self.payloads == "embed" else ())

    def do(self, unit: SceneUnit, space: Workspace) -> TablesPart:
        part, write = TablesPart(), partial(write_rows, space=space)
        for span in open_scenes(unit, space):
            name = span.scene.ref.name
            if span.is_first:
                write(whole_scene_rows(span))
                part.outcome.training_ids.add(name, numbering_of(span.scene, span.selection))
                if span.scene.seconds_per_tick is None:
                    part.outcome.misdated.add(name)
            part.tracks[name] = scan(SceneTables(span, self.payloads, write))
        return part

    def join(self, unit: SceneUnit, parts: list[TablesPart], space: Workspace) -> TablesOutcome:
        for key in unit.inputs[0].ref.selection.annotations or ():
            space.table(table_named(key))  # A table that was asked for gets a shard even if it has no rows.
        for item in unit.inputs:
            tracks = merge_tracks([part.tracks.get(item.name, []) for part in parts])
            space.table(catalog.TRACKS).add(track_rows(item.name, tracks))
        return TablesOutcome().absorb(part.outcome for part in parts)
