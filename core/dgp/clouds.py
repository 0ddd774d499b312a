"""The files that hold lidar and radar points: .npz, .npy, PLY, and for `convert` also bare rows and PCD.

The library plyfile is under the GPL.
"""

import io
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, Self

import lzf
import numpy as np

from .. import limits
from ..arrays import read_array
from ..errors import DataError, UsageError
from ..model.sample import VELOCITY, XYZ, Cloud, SensorType
from ..storage import urls

_NUMPY_STARTS = (b"PK", b"\x93NUMPY")
_UNREAD_FORMATS = {
    ".bin": "a headerless .bin cloud, which does not say its number type or its channels",
    ".pcd": "a PCD cloud, which DGP does not allow",
    ".las": "a LAS cloud, which DGP does not allow",
    ".laz": "a LAZ cloud, which DGP does not allow",
}
_SYNONYMS = {"RING_ID": "RING", "TIMESTAMPS": "TIMESTAMP", "RED": "R", "GREEN": "G", "BLUE": "B"}
# The channels that DGP has names for, which must come before the others.
_FIRST_CHANNELS = {
    "point_cloud": (*XYZ, "INTENSITY", "RING", "R", "G", "B"),
    "radar_point_cloud": (*XYZ, *VELOCITY, "RCS_DBSM"),
}

_FARTHEST_POINT = 1e7  # Metres. Even a cloud in UTM coordinates is nearer.
_ODD_SHARE = 0.05  # Fewer odd rows than this are bad points, which are for the audit to find.
_SAMPLED_VALUES, _LEAST_VALUES, _WIDEST_GUESS = 2000, 400, 16

_Order = Literal["little", "big"]

# PLY has NumPy's names for its types, and also these.
_OLD_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_NUMPY_TYPE = re.compile(r"u?int(8|16|32|64)|float(32|64)|double")
_BYTE_ORDERS: dict[str, _Order] = {"binary_little_endian": "little", "binary_big_endian": "big"}
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?ply\s(.{0,65536}?)(?<=[\r\n])[ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)", re.DOTALL)

_PCD_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:#.*\n|[ \t\r]*\n)*+(?:VERSION|FIELDS)[ \t]")
_DATA_LINE = re.compile(rb"^DATA[ \t]+(\w+)[ \t\r]*\n", re.MULTILINE)
_LONGEST_HEADER = 1 << 16
_PCD_TYPES = ("F4", "F8", "I1", "I2", "I4", "I8", "U1", "U2", "U4", "U8")
_PCD_ENCODINGS = ("ascii", "binary", "binary_compressed")
_PADDING = "_"
_COMPRESSED_SIZES = struct.Struct("<2I")
_COLOUR_SHIFTS = {"R": 16, "G": 8, "B": 0, "A": 24}


def read_cloud(data: bytes, url: str, declared: Sequence[str] = (), point_format: str = "") -> Cloud:
    """Reads .npz, .npy or .ply. A structured file names its own channels, and a plain one takes the `declared` names.

    Columns beyond those are `CHANNEL_<position>`. With nothing declared, the first three are X, Y and Z.
    A `.bin` file is read only with its `point_format`, which `convert --payloads reference` stores.
    """
    limits.require_content(data, url)
    suffix = urls.suffix(url)
    if point_format and suffix == ".bin":
        try:
            stored = read_bin(data, PointFormat.parse(point_format), url)
        except UsageError as error:
            raise DataError(f"has the point format {point_format!r} in its scene, which is not valid", url) from error
        return Cloud({name: stored[name] for name in (*declared, *stored) if name in stored})
    if suffix in _UNREAD_FORMATS and not data.startswith(_NUMPY_STARTS):
        raise DataError(f"is {_UNREAD_FORMATS[suffix]}; save it as .npz, .npy or .ply", url)
    array = read_ply(data, url) if suffix == ".ply" else read_array(data, url, "data")
    if array.shape == (0,) and not array.dtype.names:
        array = array.reshape(0, len(declared or XYZ))
    if array.dtype.names and array.ndim and array.size == len(array):
        limits.require_cloud_size(len(array), len(array.dtype.names), url)
        names = array.dtype.names
        columns = [array[name].reshape(len(array), *array.dtype[name].shape) for name in names]
    elif array.ndim == 2 and not array.dtype.names and array.shape[1]:
        limits.require_cloud_size(len(array), array.shape[1], url)
        names = [*(declared or XYZ), *(f"CHANNEL_{n}" for n in range(len(declared or XYZ), array.shape[1]))]
        columns = list(array.T)
    else:
        raise DataError(f"holds an array of shape {array.shape}, not one row of channels for each point", url)
    channels = {}
    for name, column in zip(names, columns, strict=False):
        if column.dtype.kind not in "biuf" or column.dtype.itemsize > 8 or column.ndim != 1:
            raise DataError(f"has a channel {name} of type {column.dtype}, not of single numbers", url)
        name = _channel_name(name)
        name = f"CHANNEL_{len(channels)}" if name in channels else name
        channels[name] = np.ascontiguousarray(column, column.dtype.newbyteorder("="))
    return Cloud(channels, tuple(name for name in declared if _channel_name(name) not in channels), data)


def cloud_of(channels: Mapping[str, np.ndarray], type_: SensorType, url: str = "") -> Cloud:
    if lacking := [name for name in XYZ if name not in channels]:
        raise DataError(f"has no field {lacking[0].lower()}", url)
    return Cloud({name: channels[name] for name in (*_FIRST_CHANNELS[type_], *channels) if name in channels})


def _channel_name(stored: str) -> str:
    name = stored.upper().removeprefix("SCALAR_")  # CloudCompare puts this before all but coordinates and colours.
    return _SYNONYMS.get(name, name)


class PointFormat(NamedTuple):
    """The columns of a `.bin` file, in upper case, and the type of its little-endian numbers."""

    columns: tuple[str, ...]
    type: str = "float32"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads the text of `--point-format`, such as `x,y,z,intensity:float64`."""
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


class _Property(NamedTuple):
    """A number or, if it has a `length_type`, a list of numbers."""

    name: str
    type: np.dtype
    length_type: np.dtype | None = None


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]

    @property
    def has_lists(self) -> bool:
        return any(item.length_type is not None for item in self.properties)

    @property
    def row_type(self) -> np.dtype:
        """The type of a row without its lists."""
        return np.dtype([(item.name, item.type) for item in self.properties if item.length_type is None])

    def cut_short(self, found: int) -> ValueError:
        return ValueError(f"{found} of {self.rows} {'vertices' if self.name == 'vertex' else self.name} are there")


def read_ply(data: bytes, url: str) -> np.ndarray:
    """A structured array with one field for each vertex property that is a single number."""
    if not (match := _HEADER.match(data)):
        raise DataError("is not a PLY file, or its header is cut short", url)
    try:
        encoding, elements = _ply_header(match[1].decode("latin-1"))
        vertices = next((item for item in elements if item.name == "vertex" and item.row_type.names), None)
        if vertices is None:
            raise ValueError("it has no element `vertex` with properties")
        limits.require_cloud_size(vertices.rows, len(vertices.properties), url)
        position = elements.index(vertices)
        before, after = elements[:position], elements[position + 1 :]
        if encoding == "ascii":
            return _text_vertices(before, vertices, data, match.end())
        return _binary_vertices(before, vertices, after, memoryview(data)[match.end() :], _BYTE_ORDERS[encoding])
    except (ValueError, OverflowError) as error:
        raise DataError(f"is a damaged PLY file: {error}", url) from error


def _ply_header(text: str) -> tuple[str, list[_Element]]:
    """The encoding and the elements."""
    encoding, elements = "", list[_Element]()
    for line in re.split("[\r\n]", text):
        match line.split():
            case ["format", encoding, *_]:
                pass
            case ["element", name, rows] if rows.isdigit():
                elements.append(_Element(name.lower(), int(rows), []))
            case ["property", "list", length_type, type_, name] if elements:
                elements[-1].properties.append(_Property(name, _type_named(type_), _type_named(length_type)))
            case ["property", type_, name] if elements:
                elements[-1].properties.append(_Property(name, _type_named(type_)))
            case ["element" | "property", *_]:
                raise ValueError(f"its header cannot have `{line.strip()}`")
    if encoding not in ("ascii", *_BYTE_ORDERS):
        raise ValueError(f"unknown format {encoding!r}")
    return encoding, elements


def _type_named(name: str) -> np.dtype:
    if not (name in _OLD_TYPES or _NUMPY_TYPE.fullmatch(name)):
        raise ValueError(f"unknown type {name!r}")
    return np.dtype(_OLD_TYPES.get(name, name))


def _text_rows(lines: Iterator[Any], row_type: np.dtype) -> np.ndarray:
    """NumPy would warn if it were given no lines."""
    first = next(lines, "")
    return np.loadtxt(chain([first], lines), row_type, comments=None, ndmin=1) if first else np.empty(0, row_type)


def _text_vertices(before: list[_Element], vertices: _Element, data: bytes, start: int) -> np.ndarray:
    body, first = io.BytesIO(data), sum(element.rows for element in before if element.properties)
    body.seek(start)
    lines = islice(filter(str.strip, io.TextIOWrapper(body, "latin-1")), first, first + vertices.rows)
    if vertices.has_lists:
        lines = (_words_outside_lists(line, vertices) for line in lines)
    if len(rows := _text_rows(lines, vertices.row_type)) < vertices.rows:
        raise vertices.cut_short(len(rows))
    return rows


def _words_outside_lists(line: str, element: _Element) -> str:
    words, kept, position = line.split(), [], 0
    for item in element.properties:
        if position >= len(words):
            raise ValueError(f"a vertex lacks its {item.name}")
        if item.length_type is None:
            kept.append(words[position])
        else:
            position += abs(int(words[position]))
        position += 1
    if position != len(words):
        raise ValueError("a vertex has more or fewer values than its lists declare")
    return " ".join(kept)


def _binary_vertices(
    before: list[_Element], vertices: _Element, after: list[_Element], body: memoryview, order: _Order
) -> np.ndarray:
    for element in before:
        _, body = _take_rows(element, body, order)
    rows, rest = _take_rows(vertices, body, order)
    if len(rest) <= len(b"\r\n") or any(element.rows for element in after):
        return np.frombuffer(rows, vertices.row_type.newbyteorder(order))
    # DGP's own writer declares narrow types and then stores every property as a double.
    doubles = np.dtype([(item.name, "f8") for item in vertices.properties])
    if vertices.has_lists or len(body) != vertices.rows * doubles.itemsize:
        raise ValueError("it holds more bytes than its header declares")
    return np.frombuffer(body, doubles.newbyteorder(order))


def _take_rows(element: _Element, body: memoryview, order: _Order) -> tuple[memoryview, memoryview]:
    """The bytes of an element's rows without their lists, and what follows the element."""
    if not element.has_lists:
        size = element.row_type.itemsize
        if len(body) < element.rows * size:
            raise element.cut_short(len(body) // size)
        return body[: element.rows * size], body[element.rows * size :]
    kept, end = bytearray(), 0
    for row in range(element.rows):
        for _, type_, length_type in element.properties:
            start = end
            if length_type is None:
                end += type_.itemsize
                kept += body[start:end]
            else:
                end += length_type.itemsize
                end += int.from_bytes(body[start:end], order) * type_.itemsize
        if end > len(body):
            raise element.cut_short(row)
    return memoryview(kept), body[end:]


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
    if (encoding := last[1].decode().lower()) not in _PCD_ENCODINGS:
        raise DataError(f"is a PCD file with DATA {encoding}, which is none of {', '.join(_PCD_ENCODINGS)}", url)
    body = data[last.end() :]
    if encoding == "ascii":
        try:
            rows = _text_rows(islice(filter(bytes.strip, io.BytesIO(body)), points), row)
        except ValueError as error:
            raise DataError(f"has a point that does not fit its PCD header ({error})", url) from error
    elif encoding == "binary" or not points:
        rows = np.frombuffer(body, row, min(points, len(body) // row.itemsize))
    else:
        rows = _compressed_rows(body, row, points, url)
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
