"""Fills tables from scenes: all of them for `index` and `export --layout tables`, which differ only in payloads, or one
table for `ReadTable`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import get_args

import msgspec

from ..columns import Table
from ..dgp.inputs import SceneInput, SceneUnit, SceneWork, Span, open_scenes
from ..dgp.kinds import KINDS, kind_named
from ..dgp.reader import read_samples
from ..dgp.selection import SceneRef, Selection
from ..dgp.tracks import Track, Tracker, merge_tracks
from ..errors import UsageError
from ..limits import MB
from ..merging import Mergeable
from ..model.sample import SENSOR_TYPES, Datum
from ..work.manifest import File
from ..work.pending_commit import PendingCommit, count, examples
from ..work.pool import do_without_pandas
from ..work.run import SHARD_BYTES, OutputSpec, Run, as_options
from ..work.workspace import REJECTED, Workspace
from . import catalog
from .catalog import CORE_TABLES, SURROUNDINGS, Payloads, Rows, sample_rows, scene_rows
from .files import PAYLOAD_TABLES, Viewpoints, label_rows, label_table, payload_rows
from .listed import CARD, dataset_card
from .training_ids import TrainingIds, keep_training_ids, numbering_of

FIXED_TABLES = {table.name: table for table in (*CORE_TABLES, *PAYLOAD_TABLES.values(), *SURROUNDINGS, REJECTED)}

_OF_SAMPLES = (catalog.SAMPLES, catalog.DATUMS, catalog.TRACKS, *PAYLOAD_TABLES.values())


def table_named(name: str) -> Table:
    """Any table of the `tables` layout."""
    key = name.removeprefix("autolabel_")
    if name not in FIXED_TABLES and key not in KINDS and not key.startswith("annotation_"):
        raise UsageError(f"no table named {name}; there are: {', '.join([*FIXED_TABLES, *KINDS])}")
    return FIXED_TABLES.get(name) or label_table(kind_named(key), key != name)


def span_rows(
    span: Span, selection: Selection, payloads: Payloads, wants_payload: Callable[[Datum], bool], tracker: Tracker
) -> Iterator[Rows]:
    """The rows of a span's samples, as they are read. Tracks cross spans, so they are left in the `tracker`."""
    scene, viewpoints = span.scene, Viewpoints(span.scene, span.positions.stop)
    for loaded in read_samples(scene, span.chosen, selection, wants_payload):
        tracker.add(loaded)
        yield from sample_rows(scene, loaded)
        yield from label_rows(scene, loaded, payloads, viewpoints)
        for frame in loaded.frames if payloads != "none" else ():
            yield from payload_rows(scene, frame, payloads)


def whole_scene_rows(span: Span) -> Iterator[Rows]:
    yield from scene_rows(span.scene, span.selection)
    yield from catalog.agent_rows(span.scene)
    yield from catalog.map_rows(span.scene)


def write_rows(found: Iterable[Rows], space: Workspace) -> None:
    for table, rows, size in found:
        space.table(table).add(rows, size)


def card_of(layout: str, files: list[File]) -> dict[str, bytes]:
    return {CARD: dataset_card(layout, files)}


class TablesOutcome(Mergeable):
    """`misdated` names the scenes whose dates are impossible, so that they have no speeds or velocities."""

    training_ids: TrainingIds = msgspec.field(default_factory=TrainingIds)
    misdated: set[str] = set()


def misdated_summary(scenes: set[str], nulls: str) -> list[str]:
    """`nulls` begins the sentence."""
    line = (
        f"{nulls} null in {count(len(scenes), 'scene')} with impossible dates: {examples(scenes)}. "
        "Say what to multiply their times by with --time-scale (0.1 for DDAD)"
    )
    return [line] if scenes else []


class TablesPart(msgspec.Struct):
    """`tracks` are by scene."""

    tracks: dict[str, list[Track]] = {}
    outcome: TablesOutcome = msgspec.field(default_factory=TablesOutcome)


class TablesWork(SceneWork[TablesPart, TablesOutcome], kw_only=True):
    """With `payloads="none"` it is the job `index`, and otherwise `export`."""

    merges_results = True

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
            table_named=table_named,
            describe=partial(card_of, "tables"),
            shard_size=self.shard_size,
            unit_size=self.shard_size if self.payloads == "embed" else min(self.shard_size, 32 * MB),
        )

    def as_input(self, ref: SceneRef) -> SceneInput:
        return SceneInput.of(ref, SENSOR_TYPES if self.payloads == "embed" else ())

    def do(self, unit: SceneUnit, space: Workspace) -> TablesPart:
        do_without_pandas()
        part = TablesPart()
        for span in open_scenes(unit, space):
            name, tracker = span.scene.ref.name, Tracker()
            if span.is_first:
                write_rows(whole_scene_rows(span), space)
                part.outcome.training_ids.add(name, numbering_of(span.scene, span.selection))
                if span.scene.seconds_per_tick is None:
                    part.outcome.misdated.add(name)
            rows = span_rows(span, span.selection, self.payloads, lambda _: self.payloads == "embed", tracker)
            write_rows(rows, space)
            part.tracks[name] = tracker.tracks
        return part

    def join(self, unit: SceneUnit, parts: list[TablesPart], space: Workspace) -> TablesOutcome:
        for key in unit.inputs[0].ref.selection.annotations or ():
            space.table(table_named(key))  # A table that was asked for gets a shard even if it has no rows.
        for item in unit.inputs:
            tracks = merge_tracks([part.tracks.get(item.name, []) for part in parts])
            write_rows([catalog.track_rows(item.name, tracks)], space)
        return TablesOutcome().merge(part.outcome for part in parts)

    def finalize(self, outcome: TablesOutcome, run: Run) -> PendingCommit:
        """Keeps training ids from shifting, and notes the scenes whose dates are impossible."""
        pending = keep_training_ids(outcome.training_ids, run)
        # These always get a shard. Naming them in the spec would slow the pickling of the graph.
        pending.empty_tables += [table.name for table in CORE_TABLES]
        pending.empty_tables += [] if self.payloads == "none" else ["images", "point_clouds"]
        pending.summary += misdated_summary(outcome.misdated, "`samples.speed` and velocities from tracks are")
        return pending


def scene_table(span: Span, table: Table) -> Iterator[dict[str, object]]:
    """The rows as a reader of the Parquet would get them."""
    splits = span.scene.ref.splits
    for owner, rows, _ in _candidates(span, table):
        if owner is table and rows:
            yield from ({"split": split, **row} for row in table.batch(rows).to_pylist() for split in splits)


def _candidates(span: Span, table: Table) -> Iterator[Rows]:
    """Rows of this table and of others, from no more files than this one needs."""
    if table.name in FIXED_TABLES and table not in _OF_SAMPLES:
        yield from whole_scene_rows(span)
        return
    selection, tracker = span.selection, Tracker()
    if table.name not in FIXED_TABLES:
        key = table.name.removeprefix("autolabel_")
        selection = replace(selection, annotations=(key,), autolabels=selection.autolabels if key != table.name else ())
    elif table not in (catalog.DATUMS, catalog.TRACKS):
        selection = replace(selection, annotations=(), autolabels=())
    yield from span_rows(span, selection, "embed", lambda datum: PAYLOAD_TABLES[datum.type] is table, tracker)
    yield catalog.track_rows(span.scene.ref.name, tracker.tracks)
