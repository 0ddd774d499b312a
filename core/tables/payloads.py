"""The tables of sensor data, which only `export` writes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import astuple

from ..columns import FLOAT64, INT32, INT64, TEXT, Column, Table, numpy_type
from ..dgp.scene import Scene
from ..model.images import ImageFile
from ..model.sample import Cloud, Frame
from ..schema import enum_numbers
from .catalog import ENCODED, DatumKeys, Location, Payloads, Rows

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
        """The inverse of `values`, from a row by column name."""
        others = {
            other["name"]: next(other[slot] for slot in _OTHER_TYPES if other.get(slot) is not None)
            for other in row["other_channels"]
        }
        stored = (others[name] if name in others else row[self.names[name]] for name in row["channels"])
        channels = zip(row["channels"], stored, row["dtypes"], strict=True)
        return Cloud({name: np.asarray(values, dtype) for name, values, dtype in channels})


LIDAR = CloudColumns("dgp.proto.PointCloud.ChannelType")
RADAR = CloudColumns("dgp.proto.RadarPointCloud.ChannelType")

_SOURCE = (*DatumKeys.columns(), *Location.columns())
_IMAGE = (
    Column("format", TEXT, "`jpeg`, `png` and so on, from the bytes."),
    Column("width", INT32, "From the bytes."),
    Column("height", INT32, "From the bytes."),
    ENCODED,
)
PAYLOAD_TABLES = {
    "image": Table("images", "A camera image, never re-encoded.", (*_SOURCE, *_IMAGE)),
    "point_cloud": Table("point_clouds", "A lidar sweep, in the sensor's frame.", (*_SOURCE, *LIDAR.columns)),
    "radar_point_cloud": Table(
        "radar_point_clouds", "A radar scan, in the sensor's frame.", (*_SOURCE, *RADAR.columns)
    ),
    "file_datum": Table("files", "A file datum.", (*_SOURCE, ENCODED)),
}


def payload_rows(scene: Scene, frame: Frame, payloads: Payloads) -> Iterator[Rows]:
    datum, payload, table = frame.datum, frame.payload, PAYLOAD_TABLES[frame.datum.type]
    source = *astuple(DatumKeys.of(scene.ref.name, datum)), *astuple(Location.of(scene, frame.url, payloads))
    with scene.guard(datum.type, datum.sample, datum.sensor):
        if isinstance(payload, ImageFile):
            payload.require_whole()
            row = *source, payload.format, payload.width, payload.height, payload.encoded
            yield Rows(table, [row], len(payload.encoded))
        elif isinstance(payload, Cloud):
            values = (LIDAR if datum.type == "point_cloud" else RADAR).values(payload)
            yield Rows(table, [(*source, *values)], 8 * payload.points * len(payload.channels))
        elif payload is not None:
            yield Rows(table, [(*source, payload)], len(payload))
        elif payloads == "reference" and frame.url:
            scene.files.require(frame.url)
            yield Rows(table, [(*source, *[None] * (len(table.columns) - len(source)))])
