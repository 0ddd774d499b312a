"""NumPy's .npz and .npy files, from bytes. Sizes are checked before anything is inflated, and nothing is unpickled."""

import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import deflate
import numpy as np
from numpy.lib import format as npy

from . import limits
from .errors import DataError
from .limits import require_content

_LONGEST_HEADER = 1 << 16
_DEFLATE_RATIO = 1032  # The most that the format allows.
_ZIP_HEADER = struct.Struct("<26xHH")


@contextmanager
def _damage(what: str, url: str) -> Iterator[None]:
    try:
        yield
    except (
        *(zipfile.BadZipFile, zlib.error, deflate.DeflateError, struct.error, tokenize.TokenError),
        *(ValueError, TypeError, EOFError, OSError, SyntaxError, OverflowError, RuntimeError),
    ) as error:
        raise DataError(f"is truncated or is not {what} ({error})", url) from error


def read_npy(data: bytes | bytearray, url: str) -> np.ndarray:
    """A view of the array in `data`."""
    require_content(data, url)
    with _damage("a .npy array", url):
        header = io.BytesIO(data[:_LONGEST_HEADER])
        read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(header)
        if dtype.hasobject:
            raise DataError("holds pickled Python objects, which are never loaded", url)
        if min(shape, default=0) < 0 or not dtype.itemsize:
            raise ValueError(f"shape {shape} of {dtype}")
        if math.prod(size or 1 for size in shape) * dtype.itemsize > limits.ARRAY_BYTES:
            raise DataError(f"declares the shape {shape}, which is over the limit", url, "too-large")
        array = np.frombuffer(data, dtype, math.prod(shape), header.tell())
        return array.reshape(shape, order="F" if fortran else "C")


def read_array(data: bytes, url: str, *keys: str) -> np.ndarray:
    """The array of a .npy file, or that of an .npz file under the first of `keys`. Its bytes say which it is."""
    return read_npy(data, url) if data.startswith(npy.MAGIC_PREFIX) else Npz(data, url).first_of(*keys)


class Npz(Mapping[str, np.ndarray]):
    """The arrays of an .npz file, each inflated when it is asked for."""

    def __init__(self, data: bytes, url: str) -> None:
        require_content(data, url)
        self._data, self._url = data, url
        with _damage("an .npz archive", url):
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        self._members = {member.filename.removesuffix(".npy"): member for member in self._zip.infolist()}

    def first_of(self, *keys: str) -> np.ndarray:
        """The array under the first of these keys that is there, or the only array."""
        for key in (*keys, *(self._members if len(self) == 1 else ())):
            if key in self._members:
                return self[key]
        raise DataError(f"has no array named {' or '.join(keys)}; it has: {', '.join(self) or 'none'}", self._url)

    def __getitem__(self, key: str) -> np.ndarray:
        member = self._members[key]
        if member.file_size > limits.ARRAY_BYTES + _LONGEST_HEADER:
            limit = limits.ARRAY_BYTES // limits.MB
            raise DataError(f"holds an array over the limit of {limit} MB", self._url, "too-large")
        with _damage("an .npz archive", self._url):
            name_size, extra_size = _ZIP_HEADER.unpack_from(self._data, member.header_offset)
            start = member.header_offset + _ZIP_HEADER.size + name_size + extra_size
            stored = memoryview(self._data)[start : start + member.compress_size]
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("compressed in a way that NumPy does not write")
            if member.file_size > len(stored) * _DEFLATE_RATIO:
                raise ValueError("an array is said to be larger than its bytes could give")
            # libdeflate inflates about twice as fast as the zlib behind zipfile.
            content = (
                deflate.deflate_decompress(stored, member.file_size) if member.compress_type else bytearray(stored)
            )
            if deflate.crc32(content) != member.CRC:
                raise ValueError("wrong checksum")
        return read_npy(content, self._url)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
