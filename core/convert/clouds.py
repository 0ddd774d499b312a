"""Makes clouds from what other formats hold: PCD files, `.bin` files of bare rows, and arrays."""

import io
import re
import struct
from collections.abc import Mapping
from itertools import islice

import lzf
import numpy as np

from .. import limits
from ..dgp.clouds import PointFormat, read_bin, read_cloud
from ..errors import DataError
from ..model.sample import VELOCITY, XYZ, Cloud, SensorType
from ..storage import urls
from .outline import SourceFiles

# The channels that DGP has names for, which must come before the others.
_FIRST_CHANNELS = {
    "point_cloud": (*XYZ, "INTENSITY", "RING", "R", "G", "B"),
    "radar_point_cloud": (*XYZ, *VELOCITY, "RCS_DBSM"),
}

_PCD_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:#.*\n|[ \t\r]*\n)*+(?:VERSION|FIELDS)[ \t]")
_DATA_LINE = re.compile(rb"^DATA[ \t]+(\w+)[ \t\r]*\n", re.MULTILINE)
_LONGEST_HEADER = 1 << 16
_PCD_TYPES = ("F4", "F8", "I1", "I2", "I4", "I8", "U1", "U2", "U4", "U8")
_PADDING = "_"
_COMPRESSED_SIZES = struct.Struct("<2I")
_COLOUR_SHIFTS = {"R": 16, "G": 8, "B": 0, "A": 24}


def cloud_of(channels: Mapping[str, np.ndarray], type_: SensorType, url: str = "") -> Cloud:
    if lacking := [name for name in XYZ if name not in channels]:
        raise DataError(f"has no field {lacking[0].lower()}", url)
    return Cloud({name: channels[name] for name in (*_FIRST_CHANNELS[type_], *channels) if name in channels})


def read_cloud_file(files: SourceFiles, point_format: PointFormat, type_: SensorType, path: str) -> Cloud:
    """A PCD, `.bin`, PLY or NumPy file. `point_format` is for those that do not name their columns."""
    data, url = files.read(path), files.url(path)
    limits.require_content(data, url)
    if is_pcd(data) or urls.suffix(url) == ".pcd":
        return cloud_of(read_pcd(data, url), type_, url)
    if urls.suffix(url) == ".bin":
        return cloud_of(read_bin(data, point_format, url), type_, url)._replace(point_format=str(point_format))
    return cloud_of(read_cloud(data, url, point_format.columns).channels, type_, url)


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
    cloud = cloud_of(channels, type_)
    for name, values in channels.items():
        if values.dtype.kind not in "biuf" or values.shape != (cloud.points,):
            raise TypeError(f"{name} is {values.dtype} of shape {values.shape}, and not a number for each point")
    limits.require_cloud_size(cloud.points, len(channels), "")
    return cloud


def is_pcd(data: bytes) -> bool:
    return bool(_PCD_START.match(data, 0, _LONGEST_HEADER))


def read_pcd(data: bytes, url: str) -> dict[str, np.ndarray]:
    """Each field of a Point Cloud Library file by its upper-case name, in its own type.

    A field of several numbers becomes several channels, with their positions after its name. A packed colour becomes
    `R`, `G` and `B`. Real files have bytes after the last point.
    """
    limits.require_content(data, url)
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
