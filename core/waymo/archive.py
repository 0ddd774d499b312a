"""Submission archives as streams: neither an archive nor a shard is ever held whole, or extracted.

A serialized message is its fields, one after another. So a shard is its metadata followed by any number of entries
(a ScenarioPrediction or a PoseEstimation, as field 7), and is written and read an entry at a time.
"""

import gzip
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from google.protobuf.message import DecodeError, Message

from .. import limits
from ..errors import DataError
from .messages import Challenge, ChallengeSubmission, PoseEstimation, PoseEstimationSubmission, ScenarioPrediction

ARCHIVE = "submission.tar.gz"
KEYPOINTS_SHARD = "submission.binproto"
OCCUPANCY_SHARD = re.compile(r"occupancy_flow_submission\.binproto-([0-9]{5})-of-([0-9]{5})")
MESSAGE_BYTES = 2**31 - 1
"""Protobuf parses nothing larger."""

_ENTRY_BYTES = 16 * limits.MB
_HEADER_BYTES = limits.MB // 8
_MEMBERS = 100_000
_NAME_LENGTH = 1024
_ENTRIES = 7
_VARINT, _LENGTH_DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
# Grids are zlib streams already, and a second pass over gigabytes of them would take minutes and gain nothing.
_GZIP_LEVELS: dict[Challenge, int] = {"occupancy": 0, "keypoints": 6}


class Shard(NamedTuple):
    size: int
    chunks: Iterable[bytes]


def as_entry(message: Message) -> bytes:
    """A ScenarioPrediction or PoseEstimation as it stands in a shard."""
    if isinstance(message, ScenarioPrediction):
        return ChallengeSubmission(scenario_predictions=[message]).SerializeToString()
    return PoseEstimationSubmission(pose_estimations=[message]).SerializeToString()


def write_archive(sink: Any, challenge: Challenge, shards: list[Shard]) -> None:
    """Writes a flat, gzipped tar. Equal shards give equal bytes."""
    with gzip.GzipFile("", "wb", _GZIP_LEVELS[challenge], sink, mtime=0) as tar:
        for index, shard in enumerate(shards):
            numbered = f"occupancy_flow_submission.binproto-{index:05}-of-{len(shards):05}"
            header = tarfile.TarInfo(numbered if challenge == "occupancy" else KEYPOINTS_SHARD)
            header.size = shard.size
            tar.write(header.tobuf(tarfile.USTAR_FORMAT))
            for chunk in shard.chunks:
                tar.write(chunk)
            tar.write(bytes(-shard.size % tarfile.BLOCKSIZE))
        tar.write(bytes(2 * tarfile.BLOCKSIZE))


def is_gzipped(file: IO[bytes]) -> bool:
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    return magic == b"\x1f\x8b"


def read_members(file: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """A tar's members other than folders, in order, each with its content if it is a plain file."""
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if is_gzipped(file) else file
    bounded: Any = _Bounded(stream)
    with _damage(), tarfile.open(fileobj=bounded, mode="r|", errors="replace") as tar:
        for position, member in enumerate(iter(tar.next, None)):
            if position == _MEMBERS:
                raise DataError(f"holds over {_MEMBERS:,} files", fault="too-large")
            if member.size < 0 or len(member.name) > _NAME_LENGTH:
                raise tarfile.ReadError("a file has an impossible size or name")
            tar.members.clear()  # pyright: ignore[reportAttributeAccessIssue]
            bounded.end = tar.offset + _HEADER_BYTES
            if not member.isdir():
                yield member, tar.extractfile(member) if member.isreg() and not member.issparse() else None
        while stream.read(limits.MB):  # Gzip's checksum comes last.
            pass


class _Bounded:
    """tarfile believes the sizes in headers: it loads a header of any length, and skips for ever past the end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.end = _HEADER_BYTES
        self._stream, self._position = stream, 0

    def read(self, size: int) -> bytes:
        if self._position > self.end:
            raise DataError(f"has a tar header of over {_HEADER_BYTES >> 10} kB", fault="too-large")
        if not (data := self._stream.read(size)):
            raise EOFError("it ends too soon")
        self._position += len(data)
        return data


def read_fields(shard: IO[bytes]) -> Iterator[tuple[bool, bytes]]:
    """A shard's fields: True with an entry's message, or False with a serialized piece of the metadata."""
    with _damage():
        while shard.peek(1):  # pyright: ignore[reportAttributeAccessIssue]
            tag, head = _read_varint(shard)
            number, wire_type = divmod(tag, 8)
            size = _FIXED_WIDTHS.get(wire_type, 0)
            if wire_type in (_VARINT, _LENGTH_DELIMITED):
                value, more = _read_varint(shard)
                head, size = head + more, value if wire_type == _LENGTH_DELIMITED else 0
            elif not size:
                raise NotASubmission
            is_entry = (number, wire_type) == (_ENTRIES, _LENGTH_DELIMITED)
            if is_entry and _ENTRY_BYTES < size <= MESSAGE_BYTES:
                raise NotASubmission(f"holds a scenario or pose of over {_ENTRY_BYTES // limits.MB} MB")
            if not number or size > _ENTRY_BYTES or len(body := shard.read(size)) < size:
                raise NotASubmission
            yield is_entry, body if is_entry else head + body


def challenge_of(entry: bytes) -> Challenge:
    """Tells the two kinds of entry apart by content, since a shard's name may be what is wrong with it."""
    try:
        pose = PoseEstimation.FromString(entry)
    except DecodeError:
        return "occupancy"
    return "keypoints" if pose.key.HasField("context_name") or pose.laser_keypoints.keypoint else "occupancy"


class NotASubmission(DataError):
    """One file in an archive is at fault, and the archive can be read on."""

    def __init__(self, reason: str = "", *_: object) -> None:
        super().__init__(reason or "is not a bare serialized submission, without TFRecord framing or compression")


def _read_varint(stream: IO[bytes]) -> tuple[int, bytes]:
    value, spelt = 0, b""
    while len(spelt) < 10 and (byte := stream.read(1)):
        value |= (byte[0] & 0x7F) << 7 * len(spelt)
        spelt += byte
        if byte[0] < 0x80:
            return value, spelt
    raise NotASubmission


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise DataError(f"is damaged, or is not a .tar.gz ({error})") from None
