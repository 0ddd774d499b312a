"""The vertices of a PLY file, as text or in either byte order."""

import io
import re
from typing import NamedTuple

import numpy as np

from ..errors import DataError

_TYPES = {
    **dict(zip(("char", "uchar", "short", "ushort", "int", "uint"), ("i1", "u1", "i2", "u2", "i4", "u4"), strict=True)),
    "float": "f4",
    "double": "f8",
    "float32": "f4",
    "float64": "f8",
    **{f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?ply\s(.{0,65536}?)end_header[ \t]*\r?\n", re.DOTALL)


class _Header(NamedTuple):
    encoding: str
    vertices: int
    properties: list[tuple[str, str]]
    only_vertices: bool


def read_ply(data: bytes, url: str) -> np.ndarray:
    """A structured array with one field for each vertex property."""
    match = _HEADER.match(data)
    if not match:
        raise DataError("is not a PLY file, or its header is cut short", url, "malformed" if data else "empty")
    try:
        return _vertices(_header(match[1].decode("latin-1")), data[match.end() :])
    except (ValueError, OverflowError) as error:
        raise DataError(f"is a damaged PLY file: {error}", url) from error


def _header(text: str) -> _Header:
    encoding, elements, properties = "", [], []
    for line in text.splitlines():
        match line.split():
            case ["format", encoding, *_]:
                pass
            case ["element", name, count]:
                elements.append((name, int(count)))
            case ["property", kind, name] if len(elements) == 1 and kind in _TYPES:
                properties.append((name, _TYPES[kind]))
            case ["property", *_] if len(elements) == 1:
                raise ValueError(f"a vertex cannot have `{line.strip()}`")
    if encoding not in _BYTE_ORDERS:
        raise ValueError(f"unknown format {encoding!r}")
    if not properties or elements[0][0] != "vertex" or elements[0][1] < 0:
        raise ValueError("its first element must be `vertex`, with properties")
    return _Header(encoding, elements[0][1], properties, not any(count for _, count in elements[1:]))


def _vertices(header: _Header, body: bytes) -> np.ndarray:
    order = _BYTE_ORDERS[header.encoding]
    dtype = np.dtype([(name, order + kind) for name, kind in header.properties])
    if header.encoding == "ascii":
        lines = [line for line in body.splitlines() if line.strip()][: header.vertices]
        if len(lines) < header.vertices:
            raise ValueError(f"{len(lines)} of {header.vertices} vertices are there")
        return np.loadtxt(io.BytesIO(b"\n".join(lines)), dtype, comments=None, ndmin=1) if lines else np.empty(0, dtype)
    if header.only_vertices and len(body) > header.vertices * dtype.itemsize + 2:
        # DGP's own writer declares narrow types and then stores every property as a double.
        dtype = np.dtype([(name, order + "f8") for name, _ in header.properties])
        if len(body) != header.vertices * dtype.itemsize:
            raise ValueError("it holds more bytes than its header declares")
    if len(body) < header.vertices * dtype.itemsize:
        raise ValueError(f"{len(body) // dtype.itemsize} of {header.vertices} vertices are there")
    return np.frombuffer(body, dtype, header.vertices)
