"""Writes and reads submission archives, and finds in one pass what would get one rejected.

Neither an archive nor a shard is ever held whole, or extracted. A serialized message is its fields, one after another.
So a shard is its metadata followed by any number of entries (a ScenarioPrediction or a PoseEstimation, as field 7), and
is written and read an entry at a time.
"""

import gzip
import math
import posixpath
import re
import tarfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import IO, Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError, Message

from .. import limits, storage
from ..errors import DataError, RunError
from ..work.pending_commit import count
from . import messages
from .messages import Challenge, PoseEstimation, ScenarioPrediction, is_waymo_id, parse
from .occupancy import inflate
from .people import LARGEST, SLOTS, laser_joints

ARCHIVE = "submission.tar.gz"
KEYPOINTS_SHARD = "submission.binproto"
OCCUPANCY_SHARD = re.compile(r"occupancy_flow_submission\.binproto-([0-9]{5})-of-([0-9]{5})")
MESSAGE_BYTES = 2**31 - 1
"""Protobuf parses nothing larger."""

Keep = Callable[[str, bytes], None]
"""Takes each valid entry, serialized, with its scenario id or segment name."""

_ENTRY_BYTES = 16 * limits.MB
_HEADER_BYTES = limits.MB // 8
_MEMBERS = 100_000
_NAME_LENGTH = 1024
_ENTRIES = 7
_VARINT, _LENGTH_DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
# Grids are zlib streams already, and a second pass over gigabytes of them would take minutes and gain nothing.
_GZIP_LEVELS: dict[Challenge, int] = {"occupancy": 0, "keypoints": 6}
_USUAL_SHARDS = 150  # The one count that Waymo's server is known to take.
_MOST_IN_A_SHARD = 256  # A scenario packs to 2.1 MB at worst, so a shard stays far below 2 GiB.

_EXAMPLES = 5
_CAUSES = 50
_FAR = 500
_KEY_LENGTH = 255
_JOINTS = 1000
_METADATA_BYTES = 16 * limits.MB


class StagedEntry(NamedTuple):
    """Where a scenario, or a frame's people, wait as serialized entries."""

    key: str
    url: str
    start: int
    size: int


def as_entry(message: Message) -> bytes:
    """A ScenarioPrediction or PoseEstimation as it stands in a shard."""
    if isinstance(message, ScenarioPrediction):
        return messages.ChallengeSubmission(scenario_predictions=[message]).SerializeToString()
    return messages.PoseEstimationSubmission(pose_estimations=[message]).SerializeToString()


def write_archive(sink: Any, challenge: Challenge, metadata: bytes, entries: Sequence[StagedEntry]) -> None:
    """Writes a flat, gzipped tar. Equal metadata and entries give equal bytes."""
    shards = 1
    if challenge == "occupancy" and len(entries) >= _USUAL_SHARDS:
        shards = max(_USUAL_SHARDS, math.ceil(len(entries) / _MOST_IN_A_SHARD))
    with gzip.GzipFile("", "wb", _GZIP_LEVELS[challenge], sink, mtime=0) as tar:
        for index in range(shards):
            shard = entries[len(entries) * index // shards : len(entries) * (index + 1) // shards]
            numbered = f"occupancy_flow_submission.binproto-{index:05}-of-{shards:05}"
            header = tarfile.TarInfo(numbered if challenge == "occupancy" else KEYPOINTS_SHARD)
            header.size = len(metadata) + sum(entry.size for entry in shard)
            tar.writelines([header.tobuf(tarfile.USTAR_FORMAT), metadata])
            tar.writelines(_read_staged(shard))
            tar.write(bytes(-header.size % tarfile.BLOCKSIZE))
        tar.write(bytes(2 * tarfile.BLOCKSIZE))


def _read_staged(entries: Sequence[StagedEntry]) -> Iterator[bytes]:
    for url, group in groupby(entries, lambda entry: entry.url):
        with storage.open_file(url) as file:
            for entry in group:
                file.seek(entry.start)
                if len(data := file.read(entry.size)) < entry.size:
                    raise RunError(f"{url} has been cut short; run the job again with --full")
                yield data


def _is_gzipped(file: IO[bytes]) -> bool:
    file.seek(0)
    magic = file.read(2)
    file.seek(0)
    return magic == b"\x1f\x8b"


def _read_members(file: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """A tar's members other than folders, in order, each with its content if it is a plain file."""
    stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if _is_gzipped(file) else file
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


def _read_fields(shard: IO[bytes]) -> Iterator[tuple[bool, bytes]]:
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
                raise _NotASubmission
            is_entry = (number, wire_type) == (_ENTRIES, _LENGTH_DELIMITED)
            if is_entry and _ENTRY_BYTES < size <= MESSAGE_BYTES:
                raise _NotASubmission(f"holds a scenario or pose of over {_ENTRY_BYTES // limits.MB} MB")
            if not number or size > _ENTRY_BYTES or len(body := shard.read(size)) < size:
                raise _NotASubmission
            yield is_entry, body if is_entry else head + body


def _challenge_of(entry: bytes) -> Challenge:
    """Tells the two kinds of entry apart by content, since a shard's name may be what is wrong with it."""
    try:
        pose = PoseEstimation.FromString(entry)
    except DecodeError:
        return "occupancy"
    return "keypoints" if pose.key.HasField("context_name") or pose.laser_keypoints.keypoint else "occupancy"


class _NotASubmission(DataError):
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
    raise _NotASubmission


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError) as error:
        raise DataError(f"is damaged, or is not a .tar.gz ({error})") from None


class ArchiveReport(msgspec.Struct):
    """`errors` would get an archive rejected. It `is_scorable` if none of them is about its predictions."""

    challenge: Challenge | None
    shards: int
    entries: int
    errors: list[str]
    warnings: list[str]
    is_scorable: bool

    @property
    def contents(self) -> str:
        what = "pose" if self.challenge == "keypoints" else "scenario"
        return f"{count(self.entries, what)} in {count(self.shards, 'shard')}"


def some(names: Iterable[str], total: int | None = None) -> str:
    """The first few names, fit to print whatever they hold, and how many more there are."""
    listed = list(names)
    shown = [name[:200] if name.isprintable() and name else ascii(name[:200]) for name in listed[:_EXAMPLES]]
    more = (len(listed) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def challenge_in(url: str) -> Challenge:
    """Which challenge an archive is for, from its first entry. Without one, it is a DataError that says why."""
    with storage.open_file(url) as file, suppress(DataError):
        for _, content in _read_members(file):
            with suppress(_NotASubmission):
                for is_entry, data in _read_fields(content) if content else ():
                    if is_entry:
                        return _challenge_of(data)
    raise rejection(url, check_archive(url))


def rejection(url: str, report: ArchiveReport, what: str = "cannot be scored") -> DataError:
    return DataError(f"{url} {what}:" + "".join(f"\n  {error}" for error in report.errors))


def check_archive(
    url: str, scenario_ids: Collection[str] | None = None, keep: Keep | None = None, name: str = ""
) -> ArchiveReport:
    """Checks anyone's archive, of either challenge. With `scenario_ids` it must hold exactly those.

    `name` is what the file will be called, if not what it is called now.
    """
    check = _Check(keep)
    with storage.open_file(url) as file:
        is_compressed = _is_gzipped(file)
        if is_compressed and not (name or url).endswith(".tar.gz"):
            check.packaging.add("the archive's name must end in .tar.gz")
        try:
            for member, content in _read_members(file):
                if not is_compressed:
                    check.packaging.add("the archive is not gzipped: upload a .tar.gz, not a plain .tar")
                check.member(member.name, member.size, content)
        except DataError as error:
            check.content.add(f"the archive {error.reason}")
        else:
            check.whole(scenario_ids)
    errors = check.packaging.lines() + check.content.lines()
    shards, is_scorable = len(check.names), not check.content.lines()
    return ArchiveReport(check.challenge, shards, check.entries, errors, check.doubts.lines(), is_scorable)


def _key(value: str | bytes) -> str:
    if len(value) > _KEY_LENGTH:
        raise DataError(f"an id or a segment's name has over {_KEY_LENGTH} characters")
    return messages.text(value)


class _Causes:
    """Each cause once, with a count of the places that have it and the first few of them."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, list[str]]] = {}

    def add(self, cause: str, *places: str) -> None:
        if cause in self._places or len(self._places) < _CAUSES:
            total, first = self._places.get(cause, (0, []))
            self._places[cause] = total + len(places), [*first, *places][:_EXAMPLES]

    def lines(self) -> list[str]:
        return [f"{cause}: {some(first, n)}" if n else cause for cause, (n, first) in self._places.items()]


class _Check:
    def __init__(self, keep: Keep | None) -> None:
        self.packaging, self.content, self.doubts = _Causes(), _Causes(), _Causes()
        self.challenge: Challenge | None = None
        self.entries = 0
        self.names: list[str] = []
        self._keep = keep
        self._ids: set[str] = set()
        self._metadata: dict[bytes, list[str]] = {}
        self._metadata_bytes = 0

    def member(self, path: str, size: int, content: IO[bytes] | None) -> None:
        path = posixpath.normpath(path)
        name = posixpath.basename(path)
        if content is None:
            self.content.add("links, devices and sparse files are not shards", path)
            return
        if name.startswith("._"):
            self.packaging.add("macOS added files that are not shards; run tar with COPYFILE_DISABLE=1", path)
            return
        if name != path:
            self.packaging.add("shards are in a folder, and must be at the top level of the archive", path)
        if size > MESSAGE_BYTES:
            self.packaging.add("shards are over 2 GiB, which protobuf cannot parse", path)
        try:
            self._metadata.setdefault(self._shard(content), []).append(path)
            self.names.append(name)
        except _NotASubmission as error:
            (self.content if "binproto" in name else self.packaging).add(f"a file {error.reason}", path)

    def _shard(self, content: IO[bytes]) -> bytes:
        metadata = bytearray()
        for is_entry, data in _read_fields(content):
            if is_entry:
                self._entry(data)
            elif len(metadata) < limits.MB:
                metadata += data
            else:
                raise _NotASubmission
        if bytes(metadata) not in self._metadata:
            self._metadata_bytes += len(metadata)
        if self._metadata_bytes > _METADATA_BYTES:
            raise DataError(f"holds over {_METADATA_BYTES // limits.MB} MB of differing metadata", fault="too-large")
        return bytes(metadata)

    def _entry(self, data: bytes) -> None:
        self.challenge = self.challenge or _challenge_of(data)
        self.entries += 1
        place = f"entry {self.entries}"
        try:
            if self.challenge == "occupancy":
                prediction = parse(ScenarioPrediction, data)
                key = _key(prediction.scenario_id)
                self._scenario(prediction, key, place := key or place)
            else:
                pose = parse(PoseEstimation, data)
                key = _key(pose.key.context_name)
                self._person(pose, key, place := f"{key}/{pose.key.frame_timestamp_micros}")
        except DataError as error:
            self.content.add(error.reason, place)
        else:
            if self._keep:
                self._keep(key, data)

    def _id(self, key: str) -> None:
        """Judges a scenario id or a segment's name, when it is first met."""
        if key in self._ids:
            return
        self._ids.add(key)
        if (intended := messages.intended_id(key)) != key:
            self.content.add("ids hold more than the id, such as part of a file's name", f"{key} should be {intended}")
        elif not is_waymo_id(key):
            self.doubts.add("ids are not Waymo's, so the leaderboard will not know them", key)

    def _scenario(self, prediction: Any, key: str, place: str) -> None:
        if not key:
            raise DataError("scenario_id is unset")
        if key in self._ids:
            raise DataError("scenario ids are repeated")
        self._id(key)
        observed, _, _ = inflate(prediction)
        if observed.min() > 127:
            self.doubts.add("every cell is likely occupied, as if probabilities had been taken for logits", place)

    def _person(self, pose: Any, key: str, place: str) -> None:
        if not pose.key.context_name or not pose.key.HasField("frame_timestamp_micros"):
            raise DataError("the key lacks context_name or frame_timestamp_micros")
        self._id(key)
        if is_waymo_id(key) and not messages.can_be_time(key, pose.key.frame_timestamp_micros):
            raise DataError("frame_timestamp_micros cannot be a time in microseconds")
        if len(pose.laser_keypoints.keypoint) > _JOINTS:
            raise DataError(f"a pose has over {_JOINTS:,} joints; each person needs a pose of their own")
        joints = laser_joints(pose)
        coordinates = [abs(value) for joint in joints for value in joint.location]
        if not all(value < LARGEST for value in coordinates):
            raise DataError("a joint's location is NaN or infinite")
        if max(coordinates, default=0) > _FAR:
            self.doubts.add(f"joints are over {_FAR} m away; they must be in metres, in the vehicle frame", place)
        types = [joint.type for joint in joints]
        if not SLOTS.keys() >= set(types):
            self.doubts.add("some joints are of a type that is not scored in 3D, such as the forehead", place)
        if len(set(types)) < len(types):
            self.doubts.add("a person has one joint twice, and only the last counts", place)

    def whole(self, scenario_ids: Collection[str] | None) -> None:
        """The checks that need the whole archive to have been read."""
        if not self.entries:
            self.content.add("the archive holds no predictions" if self.names else "the archive holds no shards")
        challenge = self.challenge or ("keypoints" if self.names == [KEYPOINTS_SHARD] else "occupancy")
        self._check_metadata(challenge)
        if challenge == "keypoints":
            if self.names != [KEYPOINTS_SHARD]:
                self.packaging.add(f"shards are misnamed: there must be one, named {KEYPOINTS_SHARD}", *self.names)
            if scenario_ids is not None:
                self.doubts.add("a keypoint submission has no scenario ids, so the list was not used")
            return
        self._check_numbering()
        if scenario_ids is not None:
            if missing := sorted(set(scenario_ids) - self._ids):
                self.packaging.add("scenario ids of the list are missing", *missing)
            if outside := sorted(self._ids - set(scenario_ids)):
                self.packaging.add("scenario ids are outside the list", *outside)

    def _check_metadata(self, challenge: Challenge) -> None:
        versions = set()
        for data, paths in self._metadata.items():
            try:
                metadata = parse(messages.SUBMISSIONS[challenge], data)
            except DataError as error:
                self.packaging.add(error.reason, *paths)
                continue
            versions.add(metadata.SerializeToString())
            for fault in messages.metadata_faults(metadata):
                self.packaging.add(fault, *paths)
            for doubt in messages.metadata_doubts(metadata):
                self.doubts.add(doubt)
        if len(versions) > 1:
            self.doubts.add("the shards differ in their metadata; are they all from one run?")

    def _check_numbering(self) -> None:
        matches = {name: OCCUPANCY_SHARD.fullmatch(name) for name in self.names}
        if misnamed := [name for name, match in matches.items() if not match or match[1] >= match[2]]:
            pattern = "occupancy_flow_submission.binproto-00000-of-00150"
            self.packaging.add(f"shards are misnamed: they count from 0, as in {pattern}", *misnamed)
            return
        totals = {int(match[2]) for match in matches.values() if match}
        if len(totals) > 1 or len(matches) < len(self.names):
            self.packaging.add("shards are misnamed: their names repeat, or differ in the number of shards")
        elif absent := set(range(max(totals, default=0))) - {int(match[1]) for match in matches.values() if match}:
            self.packaging.add(f"shards are missing, of {max(totals)}", *(f"{n:05}" for n in sorted(absent)))
