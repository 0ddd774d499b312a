"""The files that hold lidar and radar points: .npz, .npy, bare rows and PLY. The library plyfile is under the GPL."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple, Self

import numpy as np

from .. import limits
from ..arrays import read_array
from ..errors import DataError, UsageError
from ..limits import require_content
from ..model.sample import XYZ, Cloud
from ..storage import urls

_NUMPY_STARTS = (b"PK", b"\x93NUMPY")
_UNREAD_FORMATS = {
    ".bin": "a headerless .bin cloud, which does not say its number type or its channels",
    ".pcd": "a PCD cloud, which DGP does not allow",
    ".las": "a LAS cloud, which DGP does not allow",
    ".laz": "a LAZ cloud, which DGP does not allow",
}
_SYNONYMS = {"RING_ID": "RING", "TIMESTAMPS": "TIMESTAMP", "RED": "R", "GREEN": "G", "BLUE": "B"}

_FARTHEST_POINT = 1e7  # Metres. Even a cloud in UTM coordinates is nearer.
_ODD_SHARE = 0.05  # Fewer odd rows than this are bad points, which are for the audit to find.
_SAMPLED_VALUES, _LEAST_VALUES, _WIDEST_GUESS = 2000, 400, 16

_TYPES = {
    **dict(zip(("char", "uchar", "short", "ushort", "int", "uint"), ("i1", "u1", "i2", "u2", "i4", "u4"), strict=True)),
    "float": "f4",
    "double": "f8",
    "float32": "f4",
    "float64": "f8",
    **{f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?ply\s(.{0,65536}?)(?<=[\r\n])[ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)", re.DOTALL)


def read_cloud(data: bytes, url: str, declared: Sequence[str] = (), point_format: str = "") -> Cloud:
    """Reads .npz, .npy or .ply. A structured file names its own channels, and a plain one takes the `declared` names.

    Columns beyond those are `CHANNEL_<position>`. With nothing declared, the first three are X, Y and Z.
    A `.bin` file is read only with its `point_format`, which `convert --payloads reference` stores.
    """
    if point_format and urls.suffix(url) == ".bin":
        require_content(data, url)
        try:
            stored = read_bin(data, PointFormat.parse(point_format), url)
        except UsageError as error:
            raise DataError(f"has the point format {point_format!r} in its scene, which is not valid", url) from error
        return Cloud({name: stored[name] for name in (*declared, *stored) if name in stored})
    array = _array(data, url)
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


def _array(data: bytes, url: str) -> np.ndarray:
    require_content(data, url)
    suffix = urls.suffix(url)
    if suffix in _UNREAD_FORMATS and not data.startswith(_NUMPY_STARTS):
        raise DataError(f"is {_UNREAD_FORMATS[suffix]}; save it as .npz, .npy or .ply", url)
    return read_ply(data, url) if suffix == ".ply" else read_array(data, url, "data")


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


class _Header(NamedTuple):
    encoding: str
    before: list[_Element]
    vertices: _Element
    after: list[_Element]


def read_ply(data: bytes, url: str) -> np.ndarray:
    """A structured array with one field for each vertex property that is a single number."""
    match = _HEADER.match(data)
    if not match:
        raise DataError("is not a PLY file, or its header is cut short", url)
    try:
        header = _header(match[1].decode("latin-1"))
        limits.require_cloud_size(header.vertices.rows, len(header.vertices.properties), url)
        if header.encoding == "ascii":
            return _text_vertices(header, data, match.end())
        return _binary_vertices(header, memoryview(data)[match.end() :])
    except (ValueError, OverflowError) as error:
        raise DataError(f"is a damaged PLY file: {error}", url) from error


def _header(text: str) -> _Header:
    encoding = ""
    elements: list[_Element] = []

    def type_named(name: str) -> np.dtype:
        if name not in _TYPES:
            raise ValueError(f"unknown type {name!r}")
        return np.dtype(_BYTE_ORDERS.get(encoding, "=") + _TYPES[name])

    for line in re.split("[\r\n]", text):
        match line.split():
            case ["format", encoding, *_]:
                pass
            case ["element", name, rows] if rows.isdigit():
                elements.append(_Element(name.lower(), int(rows), []))
            case ["property", "list", length_type, type_, name] if elements:
                elements[-1].properties.append(_Property(name, type_named(type_), type_named(length_type)))
            case ["property", type_, name] if elements:
                elements[-1].properties.append(_Property(name, type_named(type_)))
            case ["element" | "property", *_]:
                raise ValueError(f"its header cannot have `{line.strip()}`")
    if encoding not in _BYTE_ORDERS:
        raise ValueError(f"unknown format {encoding!r}")
    for position, element in enumerate(elements):
        if element.name == "vertex" and element.row_type.names:
            before = [other for other in elements[:position] if other.properties]
            return _Header(encoding, before, element, elements[position + 1 :])
    raise ValueError("it has no element `vertex` with properties")


def _text_vertices(header: _Header, data: bytes, start: int) -> np.ndarray:
    vertices, body = header.vertices, io.BytesIO(data)
    if not vertices.rows:
        return np.empty(0, vertices.row_type)
    body.seek(start)
    first = sum(element.rows for element in header.before)

    def lines() -> Iterator[str]:
        found = 0
        for line in islice(filter(str.strip, io.TextIOWrapper(body, "latin-1")), first, first + vertices.rows):
            found += 1
            yield _words_outside_lists(line, vertices) if has_lists else line
        if found < vertices.rows:
            raise vertices.cut_short(found)

    has_lists = vertices.has_lists
    return np.loadtxt(lines(), vertices.row_type, comments=None, ndmin=1)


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


def _binary_vertices(header: _Header, body: memoryview) -> np.ndarray:
    vertices = header.vertices
    for element in header.before:
        _, body = _take_rows(element, body)
    rows, rest = _take_rows(vertices, body)
    if len(rest) <= len(b"\r\n") or any(element.rows for element in header.after):
        return np.frombuffer(rows, vertices.row_type)
    # DGP's own writer declares narrow types and then stores every property as a double.
    doubles = np.dtype([(item.name, _BYTE_ORDERS[header.encoding] + "f8") for item in vertices.properties])
    if vertices.has_lists or len(body) != vertices.rows * doubles.itemsize:
        raise ValueError("it holds more bytes than its header declares")
    return np.frombuffer(body, doubles)


def _take_rows(element: _Element, body: memoryview) -> tuple[memoryview, memoryview]:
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
                order: Literal["big", "little"] = "big" if length_type.str[0] == ">" else "little"
                end += length_type.itemsize
                end += int.from_bytes(body[start:end], order) * type_.itemsize
        if end > len(body):
            raise element.cut_short(row)
    return memoryview(kept), body[end:]
