"""Values in few bytes. A runner keeps several copies of what passes between steps, and a commit's lists are long."""

import zlib
from typing import TypeVar

import msgspec

T = TypeVar("T")


def compress(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def decompress(data: bytes, type_: type[T]) -> T:
    return msgspec.msgpack.decode(zlib.decompress(data), type=type_)
