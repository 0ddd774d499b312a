"""Groups the rows of nuScenes' tables by scene.

Each large table is streamed once, and its rows are dealt out to the scenes that need them. Each scene's rows are then
kept under `OUT/_work/`, so that tables which have not changed are not read again.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Literal, NamedTuple, TypeVar

import msgspec

from ... import storage
from ...dgp.selection import Selection
from ...errors import MissingFileError, RunError
from ...merging import grouped
from ...storage import urls
from ...storage.files import version
from ...work.manifest import STAGED, WORK, read_note
from ...work.pending_commit import compress, decompress
from ...work.run import Run, digest
from . import rows
from .rows import ROW_TYPES, Row, SceneRows, Stray, Tables

T = TypeVar("T")

_FOLDER = f"{WORK}/scenes"
_INDEX = "index.json"
_ROWS_HELD = 50_000


class Batch(NamedTuple):
    """Where some rows of one scene wait in OUT, as compressed `SceneRows`. Only this crosses the shuffle."""

    scene: str
    file: str
    start: int
    end: int


class _Index(msgspec.Struct):
    """`keys` are the hashes of the scenes' rows, by their tokens. Each is the name of a file."""

    stamp: str
    keys: dict[str, str]


class _StoredScene(msgspec.Struct):
    """A scene's rows, and the paths of the files that they name. Each is compressed, so a rerun can skip the rows."""

    rows: bytes
    paths: bytes


class Grouping(NamedTuple):
    """The work of grouping some tables. `scenes` are tokens, and the first is told of the rows that have no scene."""

    tables: Tables
    selection: Selection
    sweeps: bool
    stamp: str
    scenes: tuple[str, ...]

    def passes_to_make(self, run: Run) -> list["Pass"]:
        """All, or none if OUT has their result. They share no table's rows, so they may run at once."""
        if not run.full and tuple(stored_keys(self.stamp, run.out)) == self.scenes:
            return []
        return [Pass(self, deal) for deal in (_deal_sensor_data, _deal_boxes, _deal_scenes)]

    def finish(self, keys: Mapping[str, str], run: Run) -> None:
        """Lists the scenes that were stored, and deletes the batches and the scenes of earlier tables."""
        _write(_INDEX, msgspec.json.encode(_Index(self.stamp, {token: keys[token] for token in self.scenes})), run)
        storage.delete([_url(run.out, name) for name in sorted(_stored(run.out) - {_INDEX, *keys.values()})])

    def make(self, run: Run) -> dict[str, str]:
        """Does in this process what a job spreads over its workers, and gives the key of each scene."""
        batches = by_scene(each.make(run) for each in self.passes_to_make(run))
        return dict(store_scene(some, run) for some in batches)


def stamp_of(tables: Tables, selection: Selection, sweeps: bool) -> str:
    """It changes whenever the rows of a scene may."""
    versions = [version(tables.url(row_type.table)) for row_type in ROW_TYPES]
    fields = [row_type.__struct_fields__ for row_type in (*ROW_TYPES, SceneRows, _StoredScene)]
    return digest([tables, selection, sweeps, versions, fields, tables.moved_folders()])


def stored_keys(stamp: str, out: str) -> dict[str, str]:
    """The key of each scene by its token, or nothing unless OUT has all the scenes of a grouping with this stamp."""
    index = read_note(_url(out, _INDEX), _Index)
    return index.keys if index and index.stamp == stamp and _stored(out) >= {*index.keys.values()} else {}


class Pass(NamedTuple):
    grouping: Grouping
    deal: Callable[[Grouping, "_Dealer"], None]

    def make(self, run: Run) -> list[Batch]:
        dealer = _Dealer(run)
        self.deal(self.grouping, dealer)
        dealer.held[self.grouping.scenes[0]].strays += dealer.strays.values()
        dealer.spill()
        return dealer.batches


def by_scene(passes: Iterable[list[Batch]]) -> list[list[Batch]]:
    return list(grouped((batch.scene, batch) for batches in passes for batch in batches).values())


def store_scene(batches: Sequence[Batch], run: Run) -> tuple[str, str]:
    """Takes all the batches of one scene, and gives its token and its key, which is the same wherever they were cut."""
    parts = storage.concurrently(
        lambda at: storage.read_range(_url(run.out, at.file), at.start, at.end), batches, run.out
    )
    merged = SceneRows().merge(decompress(part, SceneRows) for part in parts)
    merged.strays.sort()
    key = hashlib.sha256(msgspec.msgpack.encode(merged)).hexdigest()
    _write(key, msgspec.msgpack.encode(_StoredScene(compress(merged), compress(merged.paths()))), run)
    return batches[0].scene, key


def load_stored(key: str, out: str, part: Literal["rows", "paths"], type_: type[T]) -> T:
    """One part of a `_StoredScene`."""
    url = _url(out, key)
    try:
        return decompress(getattr(msgspec.msgpack.decode(storage.read(url), type=_StoredScene), part), type_)
    except MissingFileError:
        raise RunError(f"{url} is gone, or the tables changed during the run; run the job again") from None
    except (msgspec.DecodeError, zlib.error) as error:
        raise RunError(f"{url} is damaged; run the job again with --full") from error


def _url(out: str, name: str) -> str:
    return urls.join(out, f"{_FOLDER}/{name}")


def _write(name: str, data: bytes, run: Run) -> None:
    storage.write(_url(run.out, name), data, run.url(STAGED))


def _stored(out: str) -> set[str]:
    return {entry.path for entry in storage.list_files(urls.join(out, _FOLDER))}


class _Dealer:
    """Holds rows by scene until there are enough to be worth a file."""

    def __init__(self, run: Run) -> None:
        self.held: defaultdict[str, SceneRows] = defaultdict(SceneRows)
        self.strays: dict[tuple[str, bool], Stray] = {}
        self.batches: list[Batch] = []
        self._run, self._count = run, 0
        self._links: defaultdict[type[Row], dict[str, tuple[str, ...]]] = defaultdict(dict)
        self._shared: dict[tuple[str, ...], tuple[str, ...]] = {}

    def give(self, scene: str, row: Row) -> None:
        if self._count >= _ROWS_HELD:
            self.spill()
        getattr(self.held[scene], row.table).append(row)
        self._count += 1

    def link(self, scene: str, target: type[Row], token: str) -> None:
        """Notes that a scene needs a row. There may be a million tokens, so equal tuples of scenes are shared."""
        if scene not in (scenes := self._links[target].get(token, ())):
            scenes += (scene,)
            self._links[target][token] = self._shared.setdefault(scenes, scenes)

    def give_linked(self, linked: Iterable[Row]) -> None:
        """Gives each row to the scenes that link to it."""
        for row in linked:
            for scene in self._links[type(row)].get(row.token, ()):
                self.give(scene, row)

    def stray(self, row: Row, field: str) -> None:
        kind, target = (row.table, bool(row.invalid)), getattr(row, field) or ""
        self.strays.setdefault(kind, Stray(row.table, field, row.token, target, row.invalid, 0)).count += 1

    def spill(self) -> None:
        parts = list(map(compress, self.held.values()))
        file = f"{hashlib.sha256(data := b''.join(parts)).hexdigest()}.spill"
        _write(file, data, self._run)
        spans = pairwise(accumulate(map(len, parts), initial=0))
        self.batches += [Batch(scene, file, *span) for scene, span in zip(self.held, spans, strict=True)]
        self.held, self._count = defaultdict(SceneRows), 0


def _deal_scenes(grouping: Grouping, dealer: _Dealer) -> None:
    """Each scene's own row, its log and its samples, and the tables of names."""
    tables, wanted = grouping.tables, set(grouping.scenes)
    scenes = {row.token: row for row in tables.load(rows.Scene)}
    names = list(chain.from_iterable(map(tables.load, (rows.Sensor, rows.Category, rows.Attribute, rows.Visibility))))
    for token in grouping.scenes:
        dealer.link(token, rows.Log, scenes[token].log_token or "")
        for row in scenes[token], *names:
            dealer.give(token, row)
    dealer.give_linked(tables.stream(rows.Log))
    for sample in tables.stream(rows.Sample):
        if sample.scene_token in wanted:
            dealer.give(sample.scene_token, sample)
        elif sample.scene_token not in scenes:
            dealer.stray(sample, "scene_token")


def _deal_sensor_data(grouping: Grouping, dealer: _Dealer) -> None:
    """Key frames, and lidar sweeps if they are wanted, with their poses, calibrations and lidarseg files."""
    tables, wanted = grouping.tables, set(grouping.scenes)
    scene_of, sensors = _scenes_by_sample(tables), {row.token: row for row in tables.load(rows.Sensor)}
    if len(scenes := set(scene_of.values())) == 1:  # T4's sweeps name no sample, and its tables hold one scene.
        scene_of[""] = scenes.pop()
    calibrated = {row.token: row for row in tables.load(rows.CalibratedSensor)}.values()  # Merged tables repeat rows.
    known = {row.token: sensors[row.sensor_token] for row in calibrated if row.sensor_token in sensors}
    takes = grouping.selection.takes_sensor
    unselected = {token for token, sensor in known.items() if sensor.is_unsupported or not takes(sensor.channel)}
    lidars = {token for token, sensor in known.items() if sensor.modality == "lidar"}
    scene_of_cloud: dict[str, str] = {}
    moved = tables.moved_folders()
    for row in tables.stream(rows.SampleData):
        calibration = row.calibrated_sensor_token
        is_sweep_to_keep = grouping.sweeps and (calibration in lidars or calibration not in known)
        if not (row.is_key_frame or is_sweep_to_keep) or calibration in unselected or not row.is_valid:
            continue
        if (scene := scene_of.get(row.sample_token or "")) is None:
            dealer.stray(row, "sample_token")
        elif scene in wanted:
            dealer.link(scene, rows.EgoPose, row.ego_pose_token)
            dealer.link(scene, rows.CalibratedSensor, calibration)
            if calibration in lidars:
                scene_of_cloud[row.token] = scene
            if (top := row.filename.partition("/")[0]) in moved:
                row.filename = moved[top] + row.filename.removeprefix(top)
            dealer.give(scene, row)
    dealer.give_linked(calibrated)
    dealer.give_linked(tables.stream(rows.EgoPose))
    for row in tables.stream(rows.Lidarseg) if scene_of_cloud else ():
        if row.sample_data_token in scene_of_cloud:
            dealer.give(scene_of_cloud[row.sample_data_token], row)


def _deal_boxes(grouping: Grouping, dealer: _Dealer) -> None:
    """Boxes, with their instances."""
    tables, wanted, has_boxes = grouping.tables, set(grouping.scenes), False
    scene_of = _scenes_by_sample(tables)
    for row in tables.stream(rows.SampleAnnotation):
        if (scene := scene_of.get(row.sample_token)) is None:
            dealer.stray(row, "sample_token")
            continue
        has_boxes = True
        if scene in wanted:
            dealer.link(scene, rows.Instance, row.instance_token)
            dealer.give(scene, row)
    dealer.give_linked(tables.stream(rows.Instance))
    for scene in grouping.scenes:
        dealer.held[scene].has_boxes = has_boxes


def _scenes_by_sample(tables: Tables) -> dict[str, str]:
    return {row.token: row.scene_token for row in tables.load(rows.Sample)}
