"""TFRecord framing: a length, the payload, and a masked CRC-32C of each."""

import struct
from collections.abc import Iterator
from functools import partial
from typing import IO

import google_crc32c

from . import limits
from .errors import DataError

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def frame(payload: bytes) -> bytes:
    """One record as it stands in a file. A file is its records, one after another."""
    length = struct.pack("<Q", len(payload))
    return b"".join((length, _FOOTER.pack(_checksum(length)), payload, _FOOTER.pack(_checksum(payload))))


def read_records(file: IO[bytes], path: str = "", limit: int = limits.FILE_BYTES) -> Iterator[bytes]:
    """The payloads of a buffered binary file, one at a time, each checked. `path` names the file in errors."""
    for index, header in enumerate(iter(partial(file.read, _HEADER.size), b"")):
        if len(header) < _HEADER.size:
            raise DataError(f"cut short in the header of record {index}", path)
        length, checksum = _HEADER.unpack(header)
        if checksum != _checksum(header[:8]):
            if index:
                raise DataError(f"the header of record {index} is damaged: its checksum does not match", path)
            is_gzipped = header.startswith(b"\x1f\x8b")
            raise DataError("compressed with gzip; decompress it first" if is_gzipped else "not a TFRecord file", path)
        if length > limit:
            raise DataError(f"record {index} has {length:,} bytes; the limit is {limit:,}", path, "too-large")
        payload, footer = file.read(length), file.read(_FOOTER.size)
        if len(footer) < _FOOTER.size:
            raise DataError(f"cut short in record {index}, which should have {length:,} bytes", path)
        if _FOOTER.unpack(footer)[0] != _checksum(payload):
            raise DataError(f"record {index} is damaged: its checksum does not match", path)
        yield payload


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
