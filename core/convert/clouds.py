"""Reads the point cloud files of other formats: PCD files, and `.bin` files of bare rows."""

import io
import re
import struct
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple, Self

import lzf
import numpy as np

from .. import limits
from ..dgp.clouds import read_cloud
from ..errors import DataError, UsageError
from ..model.sample import VELOCITY, XYZ, Cloud, SensorType
from ..storage import urls

LIDAR_CHANNELS = (*XYZ, "INTENSITY", "RING", "R", "G", "B")
RADAR_CHANNELS = (*XYZ, *VELOCITY, "RCS_DBSM")

_FIRST_CHANNELS = {"point_cloud": LIDAR_CHANNELS, "radar_point_cloud": RADAR_CHANNELS}

_FARTHEST_POINT = 1e7  # Metres. Even a cloud in UTM coordinates is nearer.
_ODD_SHARE = 0.05  # Fewer odd rows than this are bad points, which are for the audit to find.
_SAMPLED_VALUES, _LEAST_VALUES, _WIDEST_GUESS = 2000, 400, 16

_PCD_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:#.*\n|[ \t\r]*\n)*+(?:VERSION|FIELDS)[ \t]")
_DATA_LINE = re.compile(rb"^DATA[ \t]+(\w+)[ \t\r]*\n", re.MULTILINE)
_LONGEST_HEADER = 1 << 16
_PCD_TYPES = ("F4", "F8", "I1", "I2", "I4", "I8", "U1", "U2", "U4", "U8")
_PADDING = "_"
_COMPRESSED_SIZES = struct.Struct("<2I")
_COLOUR_SHIFTS = {"R": 16, "G": 8, "B": 0, "A": 24}


def cloud_of(channels: Mapping[str, np.ndarray], first: tuple[str, ...], url: str) -> Cloud:
    """`first` are the channels that DGP has names for, which must come before the others."""
    if lacking := [name for name in XYZ if name not in channels]:
        raise DataError(f"has no field {lacking[0].lower()}", url)
    return Cloud({name: channels[name] for name in (*first, *channels) if name in channels})


class PointFormat(NamedTuple):
    """The columns of a `.bin` file, in upper case, and the type of its little-endian numbers."""

    columns: tuple[str, ...]
    type: str = "float32"

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the text of `--point-format`, such as `x,y,z,intensity:float64`."""
        names, _, type_ = text.partition(":")
        columns, type_ = tuple(names.upper().replace(",", " ").split()), type_.strip().lower() or "float32"
        if type_ not in ("float32", "float64"):
            raise UsageError(f"--point-format may end in :float32 or :float64, and not in :{type_}")
        is_named = all(name.isascii() and name.isidentifier() for name in columns) and set(XYZ) <= set(columns)
        if not is_named or not len(set(columns)) == len(columns) <= limits.CLOUD_CHANNELS:
            raise UsageError(f"--point-format must name each column once, as in x,y,z,intensity; got {text!r}")
        return cls(columns, type_)

    def __str__(self) -> str:
        return f"{','.join(self.columns).lower()}:{self.type}"


def read_cloud_file(data: bytes, url: str, point_format: PointFormat, type_: SensorType) -> Cloud:
    """A PCD, `.bin`, PLY or NumPy file. `point_format` is for those that do not name their columns."""
    limits.require_content(data, url)
    if is_pcd(data) or urls.suffix(url) == ".pcd":
        channels = read_pcd(data, url)
    elif urls.suffix(url) == ".bin":
        channels = read_bin(data, point_format, url)
    else:
        channels = read_cloud(data, url, point_format.columns).channels
    return cloud_of(channels, _FIRST_CHANNELS[type_], url)


def cloud_from_array(data: object, point_format: PointFormat, type_: SensorType) -> Cloud:
    """From rows with these columns, a structured array, or a mapping of channels. Raises `TypeError` for all else."""
    if not isinstance(data, Mapping):
        rows, columns = np.asarray(data), point_format.columns
        if rows.dtype.names:
            data = {name: rows[name] for name in rows.dtype.names}
        elif rows.ndim == 2 and rows.shape[1] in (len(XYZ), len(columns)):
            data = dict(zip(columns if rows.shape[1] == len(columns) else XYZ, rows.T, strict=True))
        else:
            raise TypeError(f"its shape is {rows.shape}, and `columns` is {','.join(columns).lower()}")
    channels = {name.upper(): np.ascontiguousarray(values) for name, values in data.items()}
    cloud = cloud_of(channels, _FIRST_CHANNELS[type_], "")
    for name, values in channels.items():
        if values.dtype.kind not in "biuf" or values.shape != (cloud.points,):
            raise TypeError(f"{name} is {values.dtype} of shape {values.shape}, and not a number for each point")
    limits.require_cloud_size(cloud.points, len(channels), "")
    return cloud


def read_bin(data: bytes, point_format: PointFormat, url: str) -> dict[str, np.ndarray]:
    """Each column by its name. The file has no header, so only its values can show that the format is wrong."""
    number, width = np.dtype(point_format.type).newbyteorder("<"), len(point_format.columns)
    points, rest = divmod(len(data), number.itemsize * width)
    limits.require_cloud_size(points, width, url)
    rows = np.frombuffer(data, number, points * width).reshape(points, width)
    if points and (cause := _mismatch(rows, point_format.columns)):
        advice = "Name its columns with --point-format, as in x,y,z,intensity, and add :float64 for that type"
        raise DataError(f"does not hold rows of {point_format}: {cause}. {advice}", url)
    if rest:
        size = number.itemsize * width
        reason = f"is cut off: its {len(data):,} bytes are not whole points of {size} bytes"
        raise DataError(f"{reason}. If its rows are not {point_format}, name them with --point-format", url)
    return dict(zip(point_format.columns, np.ascontiguousarray(rows.T), strict=True))


@np.errstate(all="ignore")
def _mismatch(rows: np.ndarray, columns: tuple[str, ...]) -> str:
    """Why these rows cannot have these columns, or nothing. The middle of a file stands for all of it."""
    count = _SAMPLED_VALUES // len(columns)
    rows = rows[max(len(rows) - count, 0) // 2 :][:count]
    coordinates = np.abs(rows[:, [columns.index(axis) for axis in XYZ]])
    if ((coordinates > _FARTHEST_POINT) & (coordinates < np.inf)).any(axis=1).mean() > _ODD_SHARE:
        return "many coordinates would be absurdly large, as when the numbers are of another type"
    if (width := _likely_width(rows)) != len(columns):
        return f"its values fall into {width} columns"
    if "RING" in columns:
        rings = rows[:, columns.index("RING")]
        if ((rings % 1 > 0) | (rings < -1)).mean() > _ODD_SHARE:
            return "its ring column would not hold the whole numbers that name lasers"
    return ""


def _likely_width(rows: np.ndarray) -> int:
    """A value is more like the next in its own column than like those of others, in whatever order the points are.

    Multiples of the given width are not tried, since lasers that take turns make every second point alike too.
    """
    width, values = rows.shape[1], np.arcsinh(np.nan_to_num(rows.ravel(), posinf=0, neginf=0))
    if len(values) < _LEAST_VALUES:
        return width
    others = [lag for lag in range(len(XYZ), _WIDEST_GUESS + 1) if lag % width]
    changes = {lag: np.abs(values[lag:] - values[:-lag]).mean() for lag in (width, *others)}
    least = min(changes.values())
    if least >= 0.75 * changes[width]:
        return width
    return min(lag for lag in others if changes[lag] <= least + 0.2 * (changes[width] - least))


def is_pcd(data: bytes) -> bool:
    return bool(_PCD_START.match(data, 0, _LONGEST_HEADER))


def read_pcd(data: bytes, url: str) -> dict[str, np.ndarray]:
    """Each field of a Point Cloud Library file by its upper-case name, in its own type.

    A field of several numbers becomes several channels, with their positions after its name. A packed colour becomes
    `R`, `G` and `B`. Real files have bytes after the last point.
    """
    if not (is_pcd(data) and (last := _DATA_LINE.search(data, 0, _LONGEST_HEADER))):
        raise DataError("is not a PCD file, or is cut off in its header", url)
    try:
        lines = (line.split() for line in data[: last.start()].decode("utf-8-sig").splitlines())
        header = {words[0]: words[1:] for words in lines if words}
        row = _row_type(header)
        points = int(header["POINTS"][0]) if "POINTS" in header else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
        if points < 0:
            raise ValueError(f"POINTS {points}")
    except (KeyError, IndexError, ValueError, TypeError, OverflowError) as error:
        raise DataError(f"has a PCD header with a missing or bad entry ({error})", url) from error
    names = row.names or ()
    limits.require_cloud_size(points, sum(row[name].shape[0] for name in names), url)
    if (read_rows := _PCD_ENCODINGS.get(encoding := last[1].decode().lower())) is None:
        raise DataError(f"is a PCD file with DATA {encoding}, which is none of {', '.join(_PCD_ENCODINGS)}", url)
    rows = read_rows(data[last.end() :], row, points, url) if points else np.empty(0, row)
    if len(rows) < points:
        raise DataError(f"is cut off: it has {len(rows):,} of its {points:,} points", url)
    fields = (_channels(name, rows[name]) for name in names if not name.startswith(_PADDING))
    return {name: values for field in fields for name, values in field.items()}


def _row_type(header: dict[str, list[str]]) -> np.dtype:
    """Each field is an array of its COUNT. One whose COUNT is 0, as some writers' padding is, takes no room."""
    names = header["FIELDS"]
    counts = [int(count) for count in header.get("COUNT", ["1"] * len(names))]
    if min(counts) < 0 or not 1 <= sum(counts) <= limits.CLOUD_CHANNELS:
        raise ValueError(f"COUNT must give 1 to {limits.CLOUD_CHANNELS} numbers in all")
    fields = []
    for name, size, kind, count in zip(names, header["SIZE"], header["TYPE"], counts, strict=True):
        if count and f"{kind}{size}" not in _PCD_TYPES:
            raise ValueError(f"TYPE {kind} with SIZE {size}")
        if count:
            fields.append((f"_{len(fields)}" if name == _PADDING else name.upper(), f"<{kind.lower()}{size}", (count,)))
    return np.dtype(fields)


def _channels(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """`values` is N x COUNT. The Point Cloud Library packs a colour into four bytes, and often calls them a float."""
    columns = np.ascontiguousarray(values.T)
    if len(columns) > 1:
        return {f"{name}_{position}": column for position, column in enumerate(columns)}
    if name in ("RGB", "RGBA") and columns.itemsize == 4:
        return {letter: (columns[0].view("<u4") >> _COLOUR_SHIFTS[letter]).astype(np.uint8) for letter in name}
    return {name: columns[0]}


def _binary_rows(body: bytes, row: np.dtype, points: int, url: str) -> np.ndarray:
    return np.frombuffer(body, row, min(points, len(body) // row.itemsize))


def _ascii_rows(body: bytes, row: np.dtype, points: int, url: str) -> np.ndarray:
    if not body.strip():
        return np.empty(0, row)
    try:
        return np.loadtxt(islice(filter(bytes.strip, io.BytesIO(body)), points), row, ndmin=1, comments=None)
    except ValueError as error:
        raise DataError(f"has a point that does not fit its PCD header ({error})", url) from error


def _compressed_rows(body: bytes, row: np.dtype, points: int, url: str) -> np.ndarray:
    """Two sizes, and then LZF of one whole field after another. Writers may leave the padding out."""
    start = _COMPRESSED_SIZES.size
    stored, size = _COMPRESSED_SIZES.unpack_from(body) if len(body) >= start else (0, 0)
    if not 0 < stored <= len(body) - start:
        raise DataError("is cut off in its compressed points", url)
    names = [name for name in row.names or () if size == points * row.itemsize or not name.startswith(_PADDING)]
    if not size or size != points * sum(row[name].itemsize for name in names):
        raise DataError(f"has {size:,} bytes of points, which does not fit its PCD header", url)
    try:
        fields = lzf.decompress(body[start : start + stored], size) or b""
    except ValueError:
        fields = b""
    if len(fields) != size:
        raise DataError("has compressed points that are damaged", url)
    rows, offset = np.zeros(points, row), 0
    for name in names:
        rows[name] = np.frombuffer(fields, row[name], points, offset)
        offset += points * row[name].itemsize
    return rows


_PCD_ENCODINGS = {"ascii": _ascii_rows, "binary": _binary_rows, "binary_compressed": _compressed_rows}
