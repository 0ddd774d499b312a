"""Deals the rows of tables that span all scenes out to those scenes. Each large table is streamed once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

import msgspec

from ... import limits, storage
from ...dgp.selection import Selection
from ...errors import MissingFileError
from ...storage import urls
from ...storage.files import Files
from ...work.compression import compress, decompress
from ..folder import SourceFiles
from . import rows
from .json_array import stream_rows
from .rows import Row, SceneRows, Stray

R = TypeVar("R", bound=Row)

ROW_TYPES: tuple[type[Row], ...] = (
    *(rows.Scene, rows.Log, rows.Sample, rows.SampleData, rows.EgoPose, rows.CalibratedSensor, rows.Sensor),
    *(rows.Annotation, rows.Instance, rows.Category, rows.Attribute, rows.Visibility, rows.Lidarseg),
)

# These only describe other rows. Where one is absent, the links to it are passed over.
DESCRIPTIVE: tuple[type[Row], ...] = (rows.Log, rows.Attribute, rows.Visibility)

_ROWS_HELD = 50_000


class Tables(NamedTuple):
    """`folder` has the tables, and is given from the dataset's `root`."""

    root: str
    folder: str
    allow_roots: tuple[str, ...] = ()

    def url(self, table: str) -> str:
        return urls.join(self.root, f"{self.folder}/{table}.json")

    def has(self, table: str) -> bool:
        return storage.stat(self.url(table)) is not None

    @property
    def has_box_tables(self) -> bool:
        """Lyft's test split has neither. One without the other is a missing table."""
        return self.has(rows.Annotation.table) or self.has(rows.Instance.table)

    def moved_folders(self) -> dict[str, str]:
        """Lyft's rows name `lidar/` and `images/`, but beside `train_data/` they are `train_lidar/` and so on."""
        if not self.folder.endswith("_data"):
            return {}
        prefix, beside = self.folder.removesuffix("data"), storage.children(self.root).folders
        return {name.removeprefix(prefix): name for name in sorted(beside) if name.startswith(prefix)}

    def require_all(self) -> None:
        for row_type in ROW_TYPES:
            if self._is_required(row_type):
                self._require(row_type.table)

    def read(self, table: str) -> bytes:
        return storage.read(self._require(table))

    def stream(self, row_type: type[R]) -> Iterator[R]:
        """A table that may be absent has no rows then. All of `scene` is needed, so none of its rows may be invalid."""
        if self.has(row_type.table) or self._is_required(row_type):
            salvage = None if row_type is rows.Scene else row_type.salvaged
            for block in stream_rows(self._require(row_type.table), row_type, salvage):
                yield from block

    def load(self, row_type: type[R]) -> list[R]:
        """A small table, whole."""
        loaded = list(islice(self.stream(row_type), limits.JSON_OBJECTS + 1))
        limits.require_within(len(loaded), limits.JSON_OBJECTS, "or more rows", self.url(row_type.table))
        return loaded

    def _is_required(self, row_type: type[Row]) -> bool:
        if row_type in (rows.Annotation, rows.Instance, rows.Category):
            return self.has_box_tables
        return row_type not in (rows.Lidarseg, *DESCRIPTIVE)

    def _require(self, table: str) -> str:
        try:
            return SourceFiles(self.root, self.allow_roots, Files()).require(f"{self.folder}/{table}.json")
        except MissingFileError as error:
            raise MissingFileError("this table is missing", error.path) from None


class Wanted(NamedTuple):
    """`scenes` are tokens. The first of them is told of the rows that belong to no scene."""

    scenes: tuple[str, ...]
    selection: Selection
    sweeps: bool


class Batch(NamedTuple):
    """Compressed `SceneRows`. A scene's batches are merged in the order of `number`, which keeps that of its rows."""

    scene: str
    number: int
    rows: bytes


def merge(batches: Iterable[Batch]) -> SceneRows:
    """The same whatever the other scenes hold, and so wherever the batches were cut."""
    merged = SceneRows()
    for batch in sorted(batches):
        merged.extend(decompress(batch.rows, SceneRows))
    return merged


class _Dealer:
    """Holds rows by scene until there are enough to be worth compressing."""

    def __init__(self, tables: Tables, wanted: Wanted) -> None:
        self.wanted = frozenset(wanted.scenes)
        self._tables, self._first = tables, wanted.scenes[0]
        self._held: defaultdict[str, SceneRows] = defaultdict(SceneRows)
        self._strays: dict[tuple[str, bool], Stray] = {}
        self._count = self._number = 0

    def rows_of(self, scene: str) -> SceneRows:
        return self._held[scene]

    def deal(self, dealt: Iterable[tuple[str, Row]]) -> Iterator[Batch]:
        for scene, row in dealt:
            getattr(self._held[scene], row.table).append(row)
            self._count += 1
            if self._count >= _ROWS_HELD:
                yield from self._flush()

    def deal_linked(self, linked: Iterable[Row], links: "_Links") -> Iterator[Batch]:
        """Gives each row to the scenes that link to it."""
        return self.deal((scene, row) for row in linked for scene in links.scenes.get(row.token, ()))

    def stray(self, row: Row, field: str) -> None:
        kind, target = (row.table, bool(row.invalid)), getattr(row, field) or ""
        first = self._strays.get(kind) or Stray(row.table, field, row.token, target, row.invalid, 0)
        self._strays[kind] = msgspec.structs.replace(first, count=first.count + 1)

    def finish(self) -> Iterator[Batch]:
        self._held[self._first].strays += self._strays.values()
        return self._flush()

    def _flush(self) -> Iterator[Batch]:
        held, self._held, self._count = self._held, defaultdict(SceneRows), 0
        self._number += 1
        return (Batch(scene, self._number, compress(some)) for scene, some in held.items())


class _Links:
    """The scenes that link to each token. There may be a million tokens, so equal tuples of scenes are shared."""

    def __init__(self) -> None:
        self.scenes: dict[str, tuple[str, ...]] = {}
        self._shared: dict[tuple[str, ...], tuple[str, ...]] = {}

    def add(self, token: str, scene: str) -> None:
        if scene not in (scenes := self.scenes.get(token, ())):
            scenes += (scene,)
            self.scenes[token] = self._shared.setdefault(scenes, scenes)


def deal_scenes(tables: Tables, wanted: Wanted) -> Iterator[Batch]:
    """Each scene's own row, its log and its samples, and the tables of names."""
    dealer, logs = _Dealer(tables, wanted), _Links()
    scenes = {row.token: row for row in tables.load(rows.Scene)}
    names = [
        row for table in (rows.Sensor, rows.Category, rows.Attribute, rows.Visibility) for row in tables.load(table)
    ]
    for token in wanted.scenes:
        logs.add(scenes[token].log_token or "", token)
        yield from dealer.deal((token, row) for row in (scenes[token], *names))
    yield from dealer.deal_linked(tables.stream(rows.Log), logs)
    for sample in tables.stream(rows.Sample):
        if sample.scene_token in dealer.wanted:
            yield from dealer.deal([(sample.scene_token, sample)])
        elif sample.scene_token not in scenes:
            dealer.stray(sample, "scene_token")
    yield from dealer.finish()


def deal_sensor_data(tables: Tables, wanted: Wanted) -> Iterator[Batch]:
    """Key frames, and lidar sweeps if they are wanted, with their poses, calibrations and lidarseg files."""
    dealer, poses, calibrations = _Dealer(tables, wanted), _Links(), _Links()
    scene_of, sensors = _scenes_by_sample(tables), {row.token: row for row in tables.load(rows.Sensor)}
    if len(scenes := set(scene_of.values())) == 1:  # T4's sweeps name no sample, and its tables hold one scene.
        scene_of[""] = scenes.pop()
    calibrated = {row.token: row for row in tables.load(rows.CalibratedSensor)}.values()  # Merged tables repeat rows.
    known = {row.token: sensors[row.sensor_token] for row in calibrated if row.sensor_token in sensors}
    takes = wanted.selection.takes_sensor
    unselected = {token for token, sensor in known.items() if sensor.is_unsupported or not takes(sensor.channel)}
    lidars = {token for token, sensor in known.items() if sensor.modality == "lidar"}
    scene_of_cloud: dict[str, str] = {}
    moved = tables.moved_folders()

    def chosen() -> Iterator[tuple[str, Row]]:
        for row in tables.stream(rows.SampleData):
            calibration = row.calibrated_sensor_token
            is_sweep_to_keep = wanted.sweeps and (calibration in lidars or calibration not in known)
            if not (row.is_key_frame or is_sweep_to_keep) or calibration in unselected or not row.is_valid:
                continue
            if (scene := scene_of.get(row.sample_token or "")) is None:
                dealer.stray(row, "sample_token")
            elif scene in dealer.wanted:
                poses.add(row.ego_pose_token, scene)
                calibrations.add(calibration, scene)
                if calibration in lidars:
                    scene_of_cloud[row.token] = scene
                if (top := row.filename.partition("/")[0]) in moved:
                    row.filename = moved[top] + row.filename.removeprefix(top)
                yield scene, row

    yield from dealer.deal(chosen())
    yield from dealer.deal_linked(calibrated, calibrations)
    yield from dealer.deal_linked(tables.stream(rows.EgoPose), poses)
    if scene_of_cloud:
        labelled = (row for row in tables.stream(rows.Lidarseg) if row.sample_data_token in scene_of_cloud)
        yield from dealer.deal((scene_of_cloud[row.sample_data_token], row) for row in labelled)
    yield from dealer.finish()


def deal_boxes(tables: Tables, wanted: Wanted) -> Iterator[Batch]:
    """Boxes, with their instances."""
    if not tables.has_box_tables:
        return
    dealer, instances, scene_of = _Dealer(tables, wanted), _Links(), _scenes_by_sample(tables)
    has_boxes = False

    def chosen() -> Iterator[tuple[str, Row]]:
        nonlocal has_boxes
        for row in tables.stream(rows.Annotation):
            if (scene := scene_of.get(row.sample_token)) is None:
                dealer.stray(row, "sample_token")
                continue
            has_boxes = True
            if scene in dealer.wanted:
                instances.add(row.instance_token, scene)
                yield scene, row

    yield from dealer.deal(chosen())
    yield from dealer.deal_linked(tables.stream(rows.Instance), instances)
    for scene in wanted.scenes:
        dealer.rows_of(scene).has_boxes = has_boxes
    yield from dealer.finish()


def _scenes_by_sample(tables: Tables) -> dict[str, str]:
    return {row.token: row.scene_token for row in tables.load(rows.Sample)}


# They share no table's rows, so they may run at once. The longest is first.
PASSES = (deal_sensor_data, deal_boxes, deal_scenes)
