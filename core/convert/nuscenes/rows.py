"""nuScenes' tables: their rows, with the fields that are carried over, and how they are read.

A table is a JSON array that spans all scenes, and may be too large to hold. An empty token links to nothing.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice, product
from types import GenericAlias
from typing import Annotated, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import msgspec

from ... import limits, storage
from ...errors import DataError, MissingFileError
from ...limits import require_content
from ...model.pose import Point, Pose
from ...storage import urls
from ..outline import SourceFiles

T = TypeVar("T")
Salvage = Callable[[dict[str, Any], msgspec.ValidationError], T]

_BLOCK = 1 << 20
_BETWEEN_OBJECTS = re.compile(r"\}\s*,(?=\s*\{)")
_MOST_CUTS = 100

MODALITIES = ("lidar", "camera", "radar")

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
    """`invalid` says what is wrong with the row. It becomes an error only if a selected datum needs the row."""

    table: ClassVar[str]

    token: str
    invalid: str = msgspec.field(default="", name="_invalid")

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
    table = "scene"

    name: FolderName
    log_token: str | None = None
    description: str | None = None


class Log(Row, kw_only=True):
    """T4 spells the date `data_captured`."""

    table = "log"

    logfile: str | None = None
    vehicle: str | None = None
    location: str | None = None
    date_captured: str | None = None
    data_captured: str | None = None


class Sample(Row, kw_only=True):
    table = "sample"

    scene_token: str
    timestamp: Microseconds


class SampleData(Row, kw_only=True):
    """`is_valid` and `info_filename` are T4's."""

    table = "sample_data"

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
    table = "ego_pose"


class CalibratedSensor(RowWithPose, kw_only=True):
    table = "calibrated_sensor"

    sensor_token: str
    camera_intrinsic: list[Point] | None = None
    camera_distortion: list[float] | None = None


class Sensor(Row, kw_only=True):
    table = "sensor"

    channel: FolderName
    modality: str

    def __post_init__(self) -> None:
        self.modality = self.modality.lower()

    @property
    def is_unsupported(self) -> bool:
        """Whether it is of a kind that DGP has no datums for, such as an IMU."""
        return not self.invalid and self.modality not in MODALITIES


class Annotation(RowWithPose, kw_only=True):
    """`size` is width, length and height. `automatic_annotation` is T4's."""

    table = "sample_annotation"

    sample_token: str
    instance_token: str
    size: Point
    attribute_tokens: tuple[str, ...] = ()
    visibility_token: str | None = None
    num_lidar_pts: Count = -1
    num_radar_pts: Count = -1
    automatic_annotation: bool | None = None


class Instance(Row, kw_only=True):
    table = "instance"

    category_token: str


class Category(Row, kw_only=True):
    """`index` is its value in lidarseg's files."""

    table = "category"

    name: str
    index: Size | None = None


class Attribute(Row, kw_only=True):
    table = "attribute"

    name: str


class Visibility(Row, kw_only=True):
    table = "visibility"

    level: str | int  # TruckScenes has numbers.


class Lidarseg(Row, kw_only=True):
    table = "lidarseg"

    sample_data_token: str
    filename: str


class Stray(msgspec.Struct, frozen=True, order=True):
    """Rows of a table that belong to no scene, since their `field` dangles.

    `token`, `target` and `invalid` are the first's. An invalid row may have lost its link, so those are counted apart.
    """

    table: str
    field: str
    token: str
    target: str
    invalid: str
    count: int


class SceneRows(msgspec.Struct, omit_defaults=True):
    """Some or all of the rows that one scene needs, under the names of their tables."""

    scene: list[Scene] = []
    log: list[Log] = []
    sample: list[Sample] = []
    sample_data: list[SampleData] = []
    ego_pose: list[EgoPose] = []
    calibrated_sensor: list[CalibratedSensor] = []
    sensor: list[Sensor] = []
    sample_annotation: list[Annotation] = []
    instance: list[Instance] = []
    category: list[Category] = []
    attribute: list[Attribute] = []
    visibility: list[Visibility] = []
    lidarseg: list[Lidarseg] = []
    strays: list[Stray] = []
    has_boxes: bool = False  # Whether the dataset has any. In a test split no sample is labelled.

    @classmethod
    def merged(cls, batches: Iterable[Self]) -> Self:
        """Takes each table's batches in their order. The result is the same wherever they were cut."""
        merged = cls()
        for batch, name in product(batches, cls.__struct_fields__):
            mine, theirs = getattr(merged, name), getattr(batch, name)
            setattr(merged, name, mine + theirs if isinstance(mine, list) else mine or theirs)
        merged.strays.sort()
        return merged

    def paths(self) -> list[str]:
        """The files that these rows name."""
        named = [path for row in self.sample_data for path in (row.filename, row.info_filename) if path]
        return named + [row.filename for row in self.lidarseg]


R = TypeVar("R", bound=Row)

ROW_TYPES: tuple[type[Row], ...] = (
    *(Scene, Log, Sample, SampleData, EgoPose, CalibratedSensor, Sensor),
    *(Annotation, Instance, Category, Attribute, Visibility, Lidarseg),
)

# These only describe other rows. Where one is absent, the links to it are passed over.
DESCRIPTIVE: tuple[type[Row], ...] = (Log, Attribute, Visibility)


def stream_rows(url: str, row_type: type[T], salvage: Salvage[T] | None = None) -> Iterator[list[T]]:
    """The rows of a table, in order, a block at a time. `salvage` makes a row of an object that is not a valid one."""
    entry = storage.stat(url)
    limits.require_within(entry.size if entry else 0, limits.TABLE_BYTES, "bytes", url)
    parser, text = _Parser(url, row_type, salvage), ""
    for block in _blocks(url):
        rows, text = parser.whole_rows(text) if text else ([], "")
        limits.require_within(len(text), limits.TABLE_ROW_BYTES, "characters in one row", url)
        text += block
        yield rows
    if (rows := parser.parse(text)) is None:
        raise DataError("is cut off: its array does not end", url)
    yield rows


def _blocks(url: str) -> Iterator[str]:
    with storage.open_file(url) as stream:
        require_content(start := stream.read(64), url)
        stream.seek(0)
        try:
            yield from codecs.iterdecode(iter(lambda: stream.read(_BLOCK), b""), json.detect_encoding(start))
        except UnicodeError as error:
            raise DataError(f"is not UTF-8 or UTF-16 text ({error})", url) from error


class _Parser(Generic[T]):
    """msgspec does all the parsing. The array is cut where a row seems to end, and only a true end parses."""

    def __init__(self, url: str, row_type: type[T], salvage: Salvage[T] | None) -> None:
        self._url, self._row_type, self._salvage = url, row_type, salvage
        # Not strict, so that 250.0 is a count and "1.5" a number.
        self._decoder: msgspec.json.Decoder[list[T]] = msgspec.json.Decoder(GenericAlias(list, row_type), strict=False)
        self._count = 0

    def whole_rows(self, text: str) -> tuple[list[T], str]:
        """The rows that are whole in the start of an array, and the rest as the start of another."""
        for cut in islice(_cuts(text), _MOST_CUTS):
            if (rows := self.parse(text[: cut.start()] + "}]")) is not None:
                return rows, "[" + text[cut.end() :]
        return [], text

    def parse(self, text: str) -> list[T] | None:
        """`None` if the text is valid so far, and ends inside a value."""
        try:
            rows = self._decode(text)
        except RecursionError as error:
            raise DataError("is nested too deeply", self._url, "too-large") from error
        except msgspec.ValidationError as error:
            reason = re.sub(r"`\$\[(\d+)\]", lambda row: f"`$[{self._count + int(row[1])}]", str(error))
            raise DataError(f"is not the table that it should be: {reason}", self._url) from error
        except msgspec.DecodeError as error:
            if "truncated" in str(error):
                return None
            raise DataError(f"is not valid JSON: {_explain(text, error)}", self._url) from error
        self._count += len(rows)
        return rows

    def _decode(self, text: str) -> list[T]:
        try:
            return self._decoder.decode(text)
        except msgspec.ValidationError:
            if not (salvage := self._salvage):
                raise
        rows = []
        for stored in msgspec.json.decode(text, type=list[dict[str, Any]]):
            try:
                rows.append(msgspec.convert(stored, self._row_type, strict=False))
            except msgspec.ValidationError as error:
                rows.append(salvage(stored, error))
        return rows


def _cuts(text: str) -> Iterator[re.Match[str]]:
    """Where a row may end, from the last place to the first."""
    end = len(text)
    while (end := text.rfind("}", 0, end)) >= 0:
        if cut := _BETWEEN_OBJECTS.match(text, end):
            yield cut


def _explain(text: str, error: Exception) -> str:
    """An offset into a block would mislead, and what stands there shows the cause."""

    def quote(offset: re.Match[str]) -> str:
        start = int(offset[1])
        return f"at {text.encode()[start : start + 40].decode(errors='ignore')!r}"

    return re.sub(r"byte (\d+)", quote, str(error).removeprefix("JSON is malformed: "))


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
        return self.has(Annotation.table) or self.has(Instance.table)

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
        """An optional table that is absent has no rows. All of `scene` is needed, so its rows must be valid."""
        if self.has(row_type.table) or self._is_required(row_type):
            salvage = None if row_type is Scene else row_type.salvaged
            for block in stream_rows(self._require(row_type.table), row_type, salvage):
                yield from block

    def load(self, row_type: type[R]) -> list[R]:
        """A small table, whole."""
        loaded = list(islice(self.stream(row_type), limits.JSON_OBJECTS + 1))
        limits.require_within(len(loaded), limits.JSON_OBJECTS, "or more rows", self.url(row_type.table))
        return loaded

    def _is_required(self, row_type: type[Row]) -> bool:
        if row_type in (Annotation, Instance, Category):
            return self.has_box_tables
        return row_type not in (Lidarseg, *DESCRIPTIVE)

    def _require(self, table: str) -> str:
        try:
            return SourceFiles(self.root, self.allow_roots).require(f"{self.folder}/{table}.json")
        except MissingFileError as error:
            raise MissingFileError("this table is missing", error.path) from None
