"""PNG files through libspng, which unlike Pillow keeps 16-bit colour and refuses pixel data that ends early."""

import struct
import zlib
from collections.abc import Iterator

import deflate
import numpy as np
import pyspng

from ..errors import DataError

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_START = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
_HEADER = struct.Struct(">8sBB3s")  # Width and height, bit depth, colour type, and three methods.
_GREY, _RGB, _GREY_ALPHA, _RGBA = 0, 2, 4, 6
_NO_FILTER = b"\0"


def require_whole(data: bytes, url: str) -> None:
    """Checks the pixel data against its checksums, which neither decoder does, and that the file has its end."""
    for _ in _pixel_chunks(data, url):
        pass


def rgb(data: bytes, url: str) -> np.ndarray:
    """The picture, as H x W x 3 bytes."""
    require_whole(data, url)
    return _decode(data, url, "RGB")


def stored_integers(data: bytes, url: str) -> np.ndarray:
    """The numbers in the file, without alpha: H x W for grey or for a palette's indices, and H x W x 3 for colour."""
    _, depth, colour_type, _ = _header(data)
    if colour_type in (_RGB, _RGBA):
        return _decode_as(data, url, depth, colour_type, "RGB" if depth == 8 else None)[..., :3]
    if colour_type == _GREY_ALPHA:  # pyspng has no way to return these as they are.
        if depth == 8:
            return _decode_as(data, url, depth, colour_type, "RGB")[..., 0].copy()
        return deep_channels(data, url)[..., 0].copy()
    grey = _decode_as(data, url, depth, _GREY)
    if depth == 16:
        return np.ascontiguousarray(np.atleast_3d(grey)[..., 0])
    return grey if depth == 8 else grey >> (8 - depth)  # Fewer bits were stretched to 0..255, by repeating them.


def has_deep_colour(data: bytes) -> bool:
    """Whether it has several channels of 16 bits, of which Pillow would keep 8."""
    _, depth, colour_type, _ = _header(data)
    return depth == 16 and colour_type != _GREY


def deep_channels(data: bytes, url: str) -> np.ndarray:
    """All of a file that `has_deep_colour`, alpha included: H x W x channels."""
    colour_type = _header(data)[2]
    if colour_type == _GREY_ALPHA:
        return _decode_as(data, url, 8, _RGBA).view(">u2").astype(np.uint16)
    return _decode_as(data, url, 16, colour_type)[..., : 3 if colour_type == _RGB else 4]


def encode_deep(channels: np.ndarray) -> bytes:
    """The inverse of `deep_channels`."""
    height, width, count = channels.shape
    colour_type = {2: _GREY_ALPHA, 3: _RGB, 4: _RGBA}[count]
    header = _HEADER.pack(struct.pack(">II", width, height), 16, colour_type, bytes(3))
    rows = b"".join(_NO_FILTER + row.tobytes() for row in channels.astype(">u2"))
    chunks = _chunk(b"IHDR", header), _chunk(b"IDAT", zlib.compress(rows, 1)), _chunk(b"IEND", b"")
    return b"".join([_SIGNATURE, *chunks])


def _header(data: bytes) -> tuple[bytes, int, int, bytes]:
    return _HEADER.unpack_from(data, len(_SIGNATURE) + _CHUNK_START.size)


def _decode_as(data: bytes, url: str, depth: int, colour_type: int, channels: str | None = None) -> np.ndarray:
    """Pixels of one width in bits are stored alike, whatever the header says that they mean."""
    size, _, _, methods = _header(data)
    header = _chunk(b"IHDR", _HEADER.pack(size, depth, colour_type, methods))
    return _decode(b"".join([_SIGNATURE, header, *_pixel_chunks(data, url), _chunk(b"IEND", b"")]), url, channels)


def _decode(data: bytes, url: str, channels: str | None) -> np.ndarray:
    try:
        return pyspng.load(data, channels)
    except RuntimeError as error:
        raise DataError(f"is a damaged image: {str(error).removeprefix('pyspng: ')}", url) from error


def _chunk(name: bytes, content: bytes) -> bytes:
    return _CHUNK_START.pack(len(content), name) + content + deflate.crc32(name + content).to_bytes(_CHECKSUM_BYTES)


def _pixel_chunks(data: bytes, url: str) -> Iterator[memoryview]:
    view, start = memoryview(data), len(_SIGNATURE)
    while start + _CHUNK_START.size <= len(data):
        length, name = _CHUNK_START.unpack_from(data, start)
        if name == b"IEND":
            return
        end = start + _CHUNK_START.size + length + _CHECKSUM_BYTES
        if name == b"IDAT" and end <= len(data):
            chunk = view[start:end]
            if deflate.crc32(chunk[4:-_CHECKSUM_BYTES]) != int.from_bytes(chunk[-_CHECKSUM_BYTES:]):
                raise DataError("is a damaged image: its pixel data does not match its checksum", url)
            yield chunk
        start = end
    raise DataError("is a damaged image: the file is truncated", url)
