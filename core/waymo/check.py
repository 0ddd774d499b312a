"""Finds what would get a submission archive rejected, in one pass over its stream."""

import posixpath
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import IO, Any

import msgspec

from .. import limits, storage
from ..errors import DataError
from ..work.pending_commit import count
from . import archive
from .archive import KEYPOINTS_SHARD, MESSAGE_BYTES, OCCUPANCY_SHARD, NotASubmission
from .messages import (
    SUBMISSIONS,
    Challenge,
    PoseEstimation,
    ScenarioPrediction,
    can_be_time,
    intended_id,
    is_waymo_id,
    metadata_doubts,
    metadata_faults,
    parse,
    text,
)
from .people import LARGEST, SLOTS, laser_joints
from .task import inflate

Keep = Callable[[Challenge, str, bytes], None]
"""Takes each valid entry, serialized, with its scenario id or segment name."""

_EXAMPLES = 5
_CAUSES = 50
_FAR = 500
_KEY_LENGTH = 255
_JOINTS = 1000
_METADATA_BYTES = 16 * limits.MB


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
        for _, content in archive.read_members(file):
            with suppress(NotASubmission):
                for is_entry, data in archive.read_fields(content) if content else ():
                    if is_entry:
                        return archive.challenge_of(data)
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
        is_compressed = archive.is_gzipped(file)
        if is_compressed and not (name or url).endswith(".tar.gz"):
            check.packaging.add("the archive's name must end in .tar.gz")
        try:
            for member, content in archive.read_members(file):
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
    return text(value)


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
        except NotASubmission as error:
            (self.content if "binproto" in name else self.packaging).add(f"a file {error.reason}", path)

    def _shard(self, content: IO[bytes]) -> bytes:
        metadata = bytearray()
        for is_entry, data in archive.read_fields(content):
            if is_entry:
                self._entry(data)
            elif len(metadata) < limits.MB:
                metadata += data
            else:
                raise NotASubmission
        if bytes(metadata) not in self._metadata:
            self._metadata_bytes += len(metadata)
        if self._metadata_bytes > _METADATA_BYTES:
            raise DataError(f"holds over {_METADATA_BYTES // limits.MB} MB of differing metadata", fault="too-large")
        return bytes(metadata)

    def _entry(self, data: bytes) -> None:
        self.challenge = self.challenge or archive.challenge_of(data)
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
                self._keep(self.challenge, key, data)

    def _id(self, key: str) -> None:
        """Judges a scenario id or a segment's name, when it is first met."""
        if key in self._ids:
            return
        self._ids.add(key)
        if (intended := intended_id(key)) != key:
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
        if is_waymo_id(key) and not can_be_time(key, pose.key.frame_timestamp_micros):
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
                metadata = parse(SUBMISSIONS[challenge], data)
            except DataError as error:
                self.packaging.add(error.reason, *paths)
                continue
            versions.add(metadata.SerializeToString())
            for fault in metadata_faults(metadata):
                self.packaging.add(fault, *paths)
            for doubt in metadata_doubts(metadata):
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
        elif totals:
            absent = set(range(max(totals))) - {int(match[1]) for match in matches.values() if match}
            if absent:
                self.packaging.add(f"shards are missing, of {max(totals)}", *(f"{n:05}" for n in sorted(absent)))
