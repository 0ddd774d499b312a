"""nuScenes' tables: their rows, with the fields that are carried over, and how they are read.

A table is a JSON array that spans all scenes, and may be too large to hold. An empty token links to nothing.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from types import GenericAlias
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import msgspec

from ... import limits, storage
from ...errors import DataError, MissingFileError
from ...merging import Mergeable
from ...model.pose import Point, Pose
from ...model.sample import SensorType
from ...storage import urls
from ..outline import SourceFiles

T = TypeVar("T")
Salvage = Callable[[dict[str, Any], msgspec.ValidationError], T]

_BLOCK = 1 << 20
_BETWEEN_OBJECTS = re.compile(r"\}\s*,(?=\s*\{)")
_MOST_CUTS = 100

MODALITIES: dict[str, SensorType] = {"lidar": "point_cloud", "camera": "image", "radar": "radar_point_cloud"}

_LATEST = 2**53  # In microseconds this is the year 2255, and in nanoseconds it is April 1970.
# What an invalid row has in place of a value that it must have. Any other such value is text.
_STAND_INS = {
    "translation": (0, 0, 0),
    "rotation": (1, 0, 0, 0),
    "size": (0, 0, 0),
    "timestamp": 0,
    "is_key_frame": True,
}

# Lyft's are floats.
Microseconds = Annotated[float, msgspec.Meta(ge=0, le=_LATEST)]
Count = Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]
Size = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
FolderName = Annotated[str, msgspec.Meta(pattern=r"^[^\x00-\x1f]+\Z", max_length=200)]


class Row(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """A subclass is named for its `table`, as `EgoPose` is for `ego_pose`.

    `invalid` says what is wrong with the row. It becomes an error only if a selected datum needs the row.
    """

    table: ClassVar[str]

    token: str
    invalid: str = msgspec.field(default="", name="_invalid")

    def __init_subclass__(cls) -> None:
        """A class is named for its table: `EgoPose` is a row of `ego_pose`."""
        cls.table = "_".join(re.findall("[A-Z][a-z]+", cls.__name__)).lower()

    @classmethod
    def salvaged(cls, stored: Mapping[str, object], error: msgspec.ValidationError) -> Self:
        """An invalid row, with those of its values that are valid, so that its links can still be followed."""
        values = {}
        for field in msgspec.structs.fields(cls):
            try:
                values[field.name] = msgspec.convert(stored[field.name], field.type, strict=False)
            except (KeyError, msgspec.ValidationError):
                if field.required:
                    values[field.name] = _STAND_INS.get(field.name, "?")
        reason, time = str(error), stored.get("timestamp")
        if "$.timestamp" in reason and isinstance(time, int | float) and time > _LATEST:
            reason = f"its timestamp {time} is in nanoseconds, and the format has microseconds; divide it by 1,000"
        return cls(**values | {"invalid": reason})


class RowWithPose(Row, kw_only=True):
    translation: Point
    rotation: tuple[float, float, float, float]

    @property
    def pose(self) -> Pose:
        return Pose(*self.translation, *self.rotation)


class Scene(Row, kw_only=True):
    name: FolderName
    log_token: str | None = None
    description: str | None = None


class Log(Row, kw_only=True):
    """T4 spells the date `data_captured`."""

    logfile: str | None = None
    vehicle: str | None = None
    location: str | None = None
    date_captured: str | None = None
    data_captured: str | None = None


class Sample(Row, kw_only=True):
    scene_token: str
    timestamp: Microseconds


class SampleData(Row, kw_only=True):
    """`is_valid` and `info_filename` are T4's."""

    sample_token: str | None
    ego_pose_token: str
    calibrated_sensor_token: str
    filename: str
    timestamp: Microseconds
    is_key_frame: bool
    width: Size | None = None
    height: Size | None = None
    is_valid: bool = True
    info_filename: str | None = None


class EgoPose(RowWithPose, kw_only=True):
    """It maps the vehicle to the world."""


class CalibratedSensor(RowWithPose, kw_only=True):
    sensor_token: str
    camera_intrinsic: list[Point] | None = None
    camera_distortion: list[float] | None = None


class Sensor(Row, kw_only=True):
    channel: FolderName
    modality: str

    def __post_init__(self) -> None:
        self.modality = self.modality.lower()

    @property
    def is_unsupported(self) -> bool:
        """Whether it is of a kind that DGP has no datums for, such as an IMU."""
        return not self.invalid and self.modality not in MODALITIES


class SampleAnnotation(RowWithPose, kw_only=True):
    """`size` is width, length and height. `automatic_annotation` is T4's."""

    sample_token: str
    instance_token: str
    size: Point
    attribute_tokens: tuple[str, ...] = ()
    visibility_token: str | None = None
    num_lidar_pts: Count = -1
    num_radar_pts: Count = -1
    automatic_annotation: bool | None = None


class Instance(Row, kw_only=True):
    category_token: str


class Category(Row, kw_only=True):
    """`index` is its value in lidarseg's files."""

    name: str
    index: Size | None = None


class Attribute(Row, kw_only=True):
    name: str


class Visibility(Row, kw_only=True):
    level: str | int  # TruckScenes has numbers.


class Lidarseg(Row, kw_only=True):
    sample_data_token: str
    filename: str


class Stray(msgspec.Struct, order=True):
    """Rows of a table that belong to no scene, since their `field` dangles.

    `token`, `target` and `invalid` are the first's. An invalid row may have lost its link, so those are counted apart.
    """

    table: str
    field: str
    token: str
    target: str
    invalid: str
    count: int


class SceneRows(Mergeable, omit_defaults=True):
    """Some or all of the rows that one scene needs, under the names of their tables."""

    scene: list[Scene] = []
    log: list[Log] = []
    sample: list[Sample] = []
    sample_data: list[SampleData] = []
    ego_pose: list[EgoPose] = []
    calibrated_sensor: list[CalibratedSensor] = []
    sensor: list[Sensor] = []
    sample_annotation: list[SampleAnnotation] = []
    instance: list[Instance] = []
    category: list[Category] = []
    attribute: list[Attribute] = []
    visibility: list[Visibility] = []
    lidarseg: list[Lidarseg] = []
    strays: list[Stray] = []
    has_boxes: bool = False  # Whether the dataset has any. In a test split no sample is labelled.

    def paths(self) -> list[str]:
        """The files that these rows name."""
        named = [path for row in self.sample_data for path in (row.filename, row.info_filename) if path]
        return named + [row.filename for row in self.lidarseg]


R = TypeVar("R", bound=Row)

ROW_TYPES: tuple[type[Row], ...] = (
    *(Scene, Log, Sample, SampleData, EgoPose, CalibratedSensor, Sensor),
    *(SampleAnnotation, Instance, Category, Attribute, Visibility, Lidarseg),
)

# These only describe other rows. Where one is absent, the links to it are passed over.
DESCRIPTIVE: tuple[type[Row], ...] = (Log, Attribute, Visibility)


def stream_rows(url: str, row_type: type[T], salvage: Salvage[T] | None = None) -> Iterator[list[T]]:
    """The rows of a table, in order, a block at a time. `salvage` makes a row of an object that is not a valid one."""
    limits.require_within(storage.size(url) or 0, limits.TABLE_BYTES, "bytes", url)
    text, count = "", 0
    for block in _blocks(url):
        for cut in islice(_cuts(text), _MOST_CUTS):  # Only the true end of a row parses.
            if (rows := _parse(text[: cut.start()] + "}]", count, url, row_type, salvage)) is not None:
                text, count = "[" + text[cut.end() :], count + len(rows)
                yield rows
                break
        limits.require_within(len(text), limits.TABLE_ROW_BYTES, "characters in one row", url)
        text += block
    if (rows := _parse(text, count, url, row_type, salvage)) is None:
        raise DataError("is cut off: its array does not end", url)
    yield rows


def _blocks(url: str) -> Iterator[str]:
    with storage.open_file(url) as stream:
        limits.require_content(start := stream.read(64), url)
        stream.seek(0)
        try:
            yield from codecs.iterdecode(iter(lambda: stream.read(_BLOCK), b""), json.detect_encoding(start))
        except UnicodeError as error:
            raise DataError(f"is not UTF-8 or UTF-16 text ({error})", url) from error


def _parse(text: str, first: int, url: str, row_type: type[T], salvage: Salvage[T] | None) -> list[T] | None:
    """An array of the table's rows from the position `first`. `None` if it is valid so far, and ends inside a value."""
    try:
        return _decode(text, row_type, salvage)
    except RecursionError as error:
        raise DataError("is nested too deeply", url, "too-large") from error
    except msgspec.ValidationError as error:
        reason = re.sub(r"`\$\[(\d+)\]", lambda row: f"`$[{first + int(row[1])}]", str(error))
        raise DataError(f"is not the table that it should be: {reason}", url) from error
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            return None
        reason = str(error).removeprefix("JSON is malformed: ")
        # An offset into a block would mislead, and what stands there shows the cause.
        if offset := re.search(r"byte (\d+)", reason):
            found = text.encode()[int(offset[1]) :][:40].decode(errors="ignore")
            reason = reason.replace(offset[0], f"at {found!r}")
        raise DataError(f"is not valid JSON: {reason}", url) from error


def _decode(text: str, row_type: type[T], salvage: Salvage[T] | None) -> list[T]:
    """Not strict, so that 250.0 is a count and "1.5" a number."""
    try:
        return msgspec.json.decode(text, type=GenericAlias(list, row_type), strict=False)
    except msgspec.ValidationError:
        if not salvage:
            raise
    rows = []
    for stored in msgspec.json.decode(text, type=list[dict[str, Any]]):
        try:
            rows.append(msgspec.convert(stored, row_type, strict=False))
        except msgspec.ValidationError as error:
            rows.append(salvage(stored, error))
    return rows


def _cuts(text: str) -> Iterator[re.Match[str]]:
    """Where a row may end, from the last place to the first."""
    end = len(text)
    while (end := text.rfind("}", 0, end)) >= 0:
        if cut := _BETWEEN_OBJECTS.match(text, end):
            yield cut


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
        return self.has(SampleAnnotation.table) or self.has(Instance.table)

    def moved_folders(self) -> dict[str, str]:
        """Lyft's rows name `lidar/` and `images/`, but beside `train_data/` they are `train_lidar/` and so on."""
        if not self.folder.endswith("_data"):
            return {}
        prefix, beside = self.folder.removesuffix("data"), storage.children(self.root).folders
        return {name.removeprefix(prefix): name for name in sorted(beside) if name.startswith(prefix)}

    def required(self) -> list[type[Row]]:
        """The tables that must be there."""
        of_boxes = () if self.has_box_tables else (SampleAnnotation, Instance, Category)
        return [row_type for row_type in ROW_TYPES if row_type not in (Lidarseg, *DESCRIPTIVE, *of_boxes)]

    def stream(self, row_type: type[R]) -> Iterator[R]:
        """An optional table that is absent has no rows. All of `scene` is needed, so its rows must be valid."""
        if self.has(row_type.table) or row_type in self.required():
            salvage = None if row_type is Scene else row_type.salvaged
            yield from chain.from_iterable(stream_rows(self.require(row_type.table), row_type, salvage))

    def load(self, row_type: type[R]) -> list[R]:
        """A small table, whole."""
        loaded = list(islice(self.stream(row_type), limits.JSON_OBJECTS + 1))
        limits.require_within(len(loaded), limits.JSON_OBJECTS, "or more rows", self.url(row_type.table))
        return loaded

    def require(self, table: str) -> str:
        try:
            return SourceFiles(self.root, self.allow_roots).require(f"{self.folder}/{table}.json")
        except MissingFileError as error:
            raise MissingFileError("this table is missing", error.path) from None
