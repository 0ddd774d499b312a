"""The tables of a datum's files: one for each kind of label, and those of sensor data, which only `export` writes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any, Self, cast

import msgspec
import numpy as np
import pyarrow as pa

from ..columns import FLAG, FLOAT64, INT32, INT64, TEXT, Column, Row, Table, Values, by_row, floats, numpy_type
from ..dgp.scene import Scene
from ..dgp.tracks import BoxVelocities, TrackVelocities, velocities_of
from ..merging import grouped
from ..model.images import ImageFile
from ..model.labels import BOXES_3D, Kind, LabelBatch, Labels
from ..model.pose import Pose, Poses
from ..model.sample import Cloud, Frame, LoadedSample, Payload, Sample, counted_boxes
from ..schema import enum_numbers
from .catalog import DATUM_KEYS, ENCODED, FILE, URL, Payloads, Rows, datum_keys

_MODEL = Column("model", TEXT, "The autolabel model.")
_OBJECT = Column("object", INT32, "Position in its file.")
_SCORE = Column("score", FLOAT64, "The model's confidence. Null unless the attribute `score` is a number.")

_CENTRE = "The box's centre in the vehicle's frame, in metres. Null without extrinsics."
_VELOCITY = "Over the ground, in metres a second along the sensor's axes. Null without a track, a pose or a true clock."
# What the rows of 3D boxes have from the rest of their scenes.
_BOX_CONTEXT = (
    Column("yaw", FLOAT64, "Heading in the sensor's frame: radians to the left of x, or of a camera's optical axis."),
    *(Column(f"vehicle_{axis}", FLOAT64, _CENTRE) for axis in "xyz"),
    *(Column(f"velocity_{axis}", FLOAT64, _VELOCITY) for axis in "xyz"),
    FILE,
    Column("counts", FLAG, "True in one row for each object in a sample, and false in its copies."),
)


class Viewpoint(msgspec.Struct, gc=False):
    """Where a file of 3D boxes stands in its sample. `counts` has a flag for each box."""

    file: str | None
    sample: int
    in_camera: bool
    to_vehicle: Pose | None
    counts: list[bool]
    tracks: TrackVelocities


class Viewpoints:
    """Makes the viewpoints of one scene, whose samples should come in order, and before the position `stop`."""

    def __init__(self, scene: Scene, stop: int | None = None) -> None:
        self._scene, self._velocities = scene, BoxVelocities(scene, stop)

    def of(self, sample: Sample, frames: Sequence[Frame]) -> dict[int, Viewpoint]:
        """The viewpoint of each file of 3D boxes in a sample, by the `id` of its `Labels`."""
        files = [(frame.datum, labels) for frame in frames for labels in frame.labels if labels.kind.key == BOXES_3D]
        if not files:
            return {}
        calibrations = self._scene.calibration(sample.calibration_key)
        ways = sample.vehicle_from_sensors([datum for datum, _ in files], calibrations)
        models = {labels.model for _, labels in files}
        tracks = {model: self._velocities.tracks(sample.position, model) for model in models}
        counts = {id(labels): flags for model in models for _, labels, flags in counted_boxes(frames, model)}
        return {
            id(labels): Viewpoint(
                self._scene.path_from_root(labels.url),
                sample.position,
                datum.type == "image",
                way,
                counts.get(id(labels)) or [False] * len(labels.objects),
                tracks[labels.model],
            )
            for (datum, labels), way in zip(files, ways, strict=True)
        }


@np.errstate(all="ignore")
def _box_context(batch: LabelBatch, views: Sequence[Viewpoint]) -> list[Values]:
    poses, ways = batch.boxes.poses, [view.to_vehicle for view in views]
    uncalibrated = batch.for_each_object([way is None for way in ways])
    velocities = velocities_of(batch, [view.sample for view in views], [view.tracks for view in views])
    return [
        floats(poses.yaws(batch.for_each_object([view.in_camera for view in views]))),
        *(floats(axis, uncalibrated) for axis in Poses.of(ways).take(batch.places).carry(poses.position)),
        *(floats(axis, np.isnan(axis)) for axis in velocities),
        pa.array([view.file for view in views], TEXT).take(batch.places),
        list(chain.from_iterable([view.counts for view in views])),
    ]


@cache
def object_columns(kind: Kind, autolabel: bool) -> tuple[Column, ...]:
    """What an object has beside its keys, in its table and in a record alike."""
    return (*kind.columns, *(_BOX_CONTEXT if kind.key == BOXES_3D else ()), *([_SCORE] if autolabel else ()))


def _object_values(files: Sequence[Labels], views: Sequence[Viewpoint]) -> Iterator[Values]:
    """The values of `object_columns` for the objects of each file in turn. Files of 3D boxes need their `views`."""
    batch = LabelBatch(files)
    yield from batch.values()
    if views:
        yield from _box_context(batch, views)
    if files[0].model:
        scores = np.concatenate([labels.scores for labels in files])
        yield floats(scores, np.isnan(scores))


ObjectRows = Mapping[int, list[tuple[object, ...]]]
"""Each object's values for `object_columns`, by the `id` of its `Labels`. A file without objects is absent."""


def object_rows(sample: Sample, frames: Sequence[Frame], viewpoints: Viewpoints) -> ObjectRows:
    """A sample's files of one kind are worked out together, which takes little longer than one of them."""
    views, found = viewpoints.of(sample, frames), {}
    listing = (labels for frame in frames for labels in frame.labels if labels.kind.read_objects and labels.objects)
    for files in grouped((labels.name, labels) for labels in listing).values():
        rows = iter(by_row(_object_values(files, [views[id(labels)] for labels in files if id(labels) in views])))
        found |= {id(labels): list(islice(rows, len(labels.objects))) for labels in files}
    return found


class _ObjectFile(Row):
    """Stands for the rows of all its objects, which are worked out a batch of files at a time."""

    keys: tuple[object, ...]
    labels: Labels
    view: Viewpoint | None

    @classmethod
    def transposed(cls, rows: Sequence[Row]) -> Iterator[Values]:
        listed = cast(Sequence[Self], rows)
        files = [row.labels for row in listed]
        places, of_files = LabelBatch(files).places, zip(*(row.keys for row in listed), strict=True)
        for declared, values in zip(_label_keys(bool(files[0].model)), of_files, strict=True):
            yield pa.array(values, declared.type).take(places)
        yield pa.array(np.arange(len(places)) - np.searchsorted(places, places), INT32)
        yield from _object_values(files, [row.view for row in listed if row.view])


def _label_keys(autolabel: bool) -> tuple[Column, ...]:
    return (*DATUM_KEYS, _MODEL) if autolabel else DATUM_KEYS


@cache
def label_table(kind: Kind, autolabel: bool) -> Table:
    own = (_OBJECT, *object_columns(kind, autolabel)) if kind.read_objects else (FILE, URL, ENCODED, *kind.columns)
    return Table(f"autolabel_{kind.key}" if autolabel else kind.key, f"{kind.doc}.", (*_label_keys(autolabel), *own))


def _location(scene: Scene, url: str, payloads: Payloads) -> tuple[str | None, str | None]:
    """The columns `file` and `url`."""
    return scene.path_from_root(url), url if payloads == "reference" else None


def label_rows(scene: Scene, loaded: LoadedSample, payloads: Payloads, viewpoints: Viewpoints) -> Iterator[Rows]:
    views = viewpoints.of(*loaded)
    for frame in loaded.frames:
        for labels in frame.labels:
            table = label_table(labels.kind, bool(labels.model))
            keys = datum_keys(scene, frame.datum) + ((labels.model,) if labels.model else ())
            if labels.kind.read_objects:
                rows = [_ObjectFile(keys, labels, views.get(id(labels)))] if labels.objects else []
                yield Rows(table, rows, len(labels.encoded) // 2)
            else:
                encoded = labels.encoded if payloads == "embed" else None
                row = (*keys, *_location(scene, labels.url, payloads), encoded, *labels.rows()[0])
                ids = labels.dense.values.nbytes if labels.dense and labels.kind.unit == "points" else 0
                yield Rows(table, [row], len(encoded or b"") + ids)


_WHOLE = {"RING": INT64, "CLASS_ID": INT64, "INSTANCE_ID": INT64, "SENSOR_ID": INT64, "TIMESTAMP": pa.uint64()}
_OTHER_TYPES = {"floats": FLOAT64, "integers": INT64, "unsigned": pa.uint64()}


def _exactly(values: np.ndarray, type_: pa.DataType) -> np.ndarray | None:
    """The values in another type, if that changes none of them."""
    dtype = numpy_type(type_)
    if values.dtype == dtype or values.dtype.kind == dtype.kind == "f":
        return values.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        cast = values.astype(dtype)
        is_exact = np.array_equal(cast.astype(values.dtype), values) and np.array_equal(cast < 0, values < 0)
    return cast if is_exact else None


class CloudColumns:
    """A list column for each channel that DGP names, and one for all others, so that every shard has one schema."""

    def __init__(self, channel_enum: str) -> None:
        named = dict.fromkeys([*enum_numbers(channel_enum), "CLASS_ID", "INSTANCE_ID"])
        self.types = {name: _WHOLE.get(name, FLOAT64) for name in named}
        self.names = {name: "point_timestamp" if name == "TIMESTAMP" else name.lower() for name in named}
        other = pa.struct([("name", TEXT), *((name, pa.list_(type_)) for name, type_ in _OTHER_TYPES.items())])
        self.columns = (
            Column("points", INT64, "How many there are."),
            Column("channels", pa.list_(TEXT), "The file's channels, in its order."),
            Column("dtypes", pa.list_(TEXT), "The NumPy type that each was stored in."),
            *(
                Column(self.names[name], pa.list_(type_), f"The channel {name}, or null.", bulk=True)
                for name, type_ in self.types.items()
            ),
            Column(
                "other_channels", pa.list_(other), "Channels with no column, or with values that it cannot hold.", True
            ),
        )

    def values(self, cloud: Cloud) -> tuple[object, ...]:
        named: dict[str, np.ndarray | None] = dict.fromkeys(self.types)
        others = []
        for name, stored in cloud.channels.items():
            if name in named and (exact := _exactly(stored, self.types[name])) is not None:
                named[name] = exact
            else:
                slot = {"f": "floats", "u": "unsigned"}.get(stored.dtype.kind, "integers")
                others.append({"name": name, slot: _exactly(stored, _OTHER_TYPES[slot])})
        dtypes = [stored.dtype.name for stored in cloud.channels.values()]
        return cloud.points, list(cloud.channels), dtypes, *named.values(), others

    def cloud(self, row: dict[str, Any]) -> Cloud:
        """The inverse of `values`, from a row as readers give it, in which `other_channels` is a dict of lists."""
        slots = zip(*(row["other_channels"][field] for field in ("name", *_OTHER_TYPES)), strict=True)
        others = {name: next(values for values in of_types if values is not None) for name, *of_types in slots}
        stored = (others[name] if name in others else row[self.names[name]] for name in row["channels"])
        channels = zip(row["channels"], stored, row["dtypes"], strict=True)
        return Cloud({name: np.asarray(values, dtype) for name, values, dtype in channels})


_LIDAR = CloudColumns("dgp.proto.PointCloud.ChannelType")
_RADAR = CloudColumns("dgp.proto.RadarPointCloud.ChannelType")
CLOUDS = {"point_cloud": _LIDAR, "radar_point_cloud": _RADAR}

_IMAGE = (
    Column("format", TEXT, "`jpeg`, `png` and so on, from the bytes."),
    Column("width", INT32, "From the bytes."),
    Column("height", INT32, "From the bytes."),
    ENCODED,
)
_SOURCE = (*DATUM_KEYS, FILE, URL)
PAYLOAD_TABLES = {
    "image": Table("images", "A camera image, never re-encoded.", _SOURCE + _IMAGE),
    "point_cloud": Table("point_clouds", "A lidar sweep, in the sensor's frame.", _SOURCE + _LIDAR.columns),
    "radar_point_cloud": Table("radar_point_clouds", "A radar scan, in the sensor's frame.", _SOURCE + _RADAR.columns),
    "file_datum": Table("files", "A file datum.", (*_SOURCE, ENCODED)),
}


def payload_values(type_: str, payload: Payload | None) -> tuple[object, ...]:
    """For the columns of its table that follow `url`."""
    if isinstance(payload, ImageFile):
        return payload.format, payload.width, payload.height, payload.encoded
    return CLOUDS[type_].values(payload) if isinstance(payload, Cloud) else (payload,)


def payload_bytes(payload: Payload | None) -> int:
    """Roughly the bytes that those values take."""
    if isinstance(payload, Cloud):
        return 8 * payload.points * len(payload.channels)
    return len(payload.encoded if isinstance(payload, ImageFile) else payload or b"")


def payload_rows(scene: Scene, frame: Frame, payloads: Payloads) -> Iterator[Rows]:
    datum, payload, table = frame.datum, frame.payload, PAYLOAD_TABLES[frame.datum.type]
    source = datum_keys(scene, datum) + _location(scene, frame.url, payloads)
    with scene.guard(datum.type, datum.sample, datum.sensor):
        if isinstance(payload, ImageFile):
            payload.require_whole()
        if payload is not None:
            yield Rows(table, [source + payload_values(datum.type, payload)], payload_bytes(payload))
        elif payloads == "reference" and frame.url:
            scene.unconfined.require(frame.url, scene.boundary)
            yield Rows(table, [(*source, *[None] * (len(table.columns) - len(source)))])
