"""The rows of nuScenes' tables, with the fields that are carried over. An empty token links to nothing."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Annotated, ClassVar, Self

import msgspec

from ...model.pose import Point, Pose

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
