"""What one run of an audit stores for the next to compare itself with, and how an earlier state is brought up to date.

A state is brought up to date twice: to this release's format when it is read, and to the dataset's present samples
before it is compared.
"""

import gzip
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import chain

import msgspec
from msgspec.structs import replace

from .. import storage
from ..drawing.closeups import CameraPictures
from ..errors import DataError, UsageError
from ..stats.job import Json
from ..storage import urls
from ..work.manifest import FORMAT_VERSION
from .acceptance import Acceptances
from .check import Check
from .compare import Held
from .findings import OCCURRENCES, Finding, Occurrence, ShardRow, read_shard
from .index import AuditedInputs
from .marks import ANYWHERE, NO_SAMPLE, Mark, Renumbering, count_marks, follow_leak, follow_marks, hashed, join_marks
from .views import Gap, Measures


class TrendPoint(msgspec.Struct):
    """A run in the report's trend. Accepted findings are not counted."""

    number: int
    time: str
    errors: int
    warnings: int
    scenes: int
    samples: int
    objects: int


class State(msgspec.Struct, kw_only=True):
    """A run, with all of its findings. A field that is added needs a default, so that older states can be read."""

    format_version: int = FORMAT_VERSION
    run: str
    number: int
    time: str
    binding: Json = {}
    """The output's configuration: the source and the selection."""
    scenes: dict[str, str] = {}
    """A hash of each scene's files and splits."""
    inputs: AuditedInputs = msgspec.field(default_factory=AuditedInputs)
    """What the run read, which tells whether the audit is out of date."""
    samples: dict[str, bytes] = {}
    """The `SampleKey` of each sample, by scene."""
    findings: list[Finding] = []
    held: list[Held] = []
    gaps: list[Gap] = []
    acceptances: Acceptances = msgspec.field(default_factory=Acceptances)
    first_seen: dict[str, str] = {}
    """By a finding's id."""
    pictures: dict[str, tuple[str, str | list[CameraPictures]]] = {}
    """The report's pictures, each after a hash of what it shows."""
    measures: Measures = msgspec.field(default_factory=Measures)
    accepted_measures: Measures = msgspec.field(default_factory=Measures)
    """The baseline for the next run's drift."""
    drift_stands: bool = False
    """Whether the drift findings were made against that baseline, and so are known to the next run."""
    trend: list[TrendPoint] = []


def renumbered(old: State, new: State, checks: Mapping[str, Check]) -> State:
    """An earlier state, in which the occurrences and gaps have the sample numbers and the marks of a new one."""
    now = {found.id: found.marks for found in new.findings}
    by_id = {found.id: found for found in (*old.findings, *(held.finding for held in old.held), *new.findings)}

    @cache
    def samples_of(scene: str | None) -> Renumbering:
        return Renumbering(old.samples.get(scene or "", b""), new.samples.get(scene or "", b""))

    def position(scene: str | None, sample: int | None) -> int | None:
        return None if sample is None or (moved := samples_of(scene).position(sample)) == NO_SAMPLE else moved

    def marks_of(id_: str, marks: bytes) -> bytes:
        if id_ not in by_id or (check := checks.get(by_id[id_].check)) is None:
            return marks
        if old.format_version < 3 and check.id == "split-leakage":
            marks = _with_members_of_leaks(marks, now.get(id_, b""))
        may_slide = bool(check.finders.keys() & {"scene", "timeline", "moves"}) and "problem" not in check.finders
        current = now.get(id_, b"")
        marks = follow_marks(marks, current, samples_of(by_id[id_].scene), may_slide, check.rests_on == "scene")
        return follow_leak(marks, current) if check.id in ("split-leakage", "near-duplicate-leakage") else marks

    def finding(found: Finding) -> Finding:
        examples = [replace(item, sample=position(found.scene, item.sample)) for item in found.examples]
        return replace(found, examples=examples, marks=marks_of(found.id, found.marks))

    def gaps(listed: list[Gap]) -> list[Gap]:
        moved = ((gap, position(gap.scene, gap.sample)) for gap in listed)
        return [replace(gap, sample=sample) for gap, sample in moved if sample is not None or gap.sample is None]

    return replace(
        old,
        findings=[finding(found) for found in old.findings],
        held=[Held(finding(held.finding), gaps(held.behind)) for held in old.held],
        gaps=gaps(old.gaps),
        acceptances=old.acceptances.with_pins(marks_of),
    )


class _Header(msgspec.Struct):
    format_version: int


def encode_state(state: State) -> bytes:
    return gzip.compress(msgspec.json.encode(state), 6, mtime=0)


def read_state(out: str, path: str) -> State | None:
    """`None` if it is gone or damaged, which gzip's checksum tells."""
    url = urls.join(out, path)
    try:
        data = gzip.decompress(storage.read(url))
        if (version := msgspec.json.decode(data, type=_Header).format_version) > FORMAT_VERSION:
            raise UsageError(f"{url} has format version {version}; upgrade scenebeam to use it")
        state = msgspec.json.decode(data, type=State)
    except (DataError, msgspec.DecodeError, gzip.BadGzipFile, EOFError, zlib.error):
        return None
    if version == 1:
        return _from_version_1(state, msgspec.json.decode(data, type=_Version1), out)
    return _from_version_2(state, out) if version == 2 else state


def _stored_rows(out: str) -> Iterator[ShardRow]:
    """The table of occurrences, as far as it can be read. It may be a later run's than the state."""
    folder = urls.join(out, OCCURRENCES.name)
    for entry in storage.children(folder).files:
        with suppress(DataError):
            url = urls.join(folder, entry.path)
            yield from read_shard(storage.read(url), url)


def _old_detail(item: Occurrence, name: str) -> bytes:
    """Versions 1 and 2 hashed an occurrence's whole place, with its sample number and its file's name."""
    sample, sensor, path, _ = item.place
    return hashed((sample, sensor, re.sub(r"scene_[0-9a-f]{40}\.json$", "scene.json", path), name), 6)


def _migrated_mark(check: str, item: Occurrence) -> Mark:
    return item.mark.frame if check in _RENAMED_OBJECTS else item.mark


# Since version 2, these checks name the objects of some occurrences differently.
_RENAMED_OBJECTS = {"unknown-class", "non-finite"}


def _with_members_of_leaks(old: bytes, now: bytes) -> bytes:
    """Until version 3, a leaked file was one occurrence. Now each of its copies is another one, in the same frame."""
    marks = count_marks(old)
    frames = {mark.frame for mark in marks if mark.sample != NO_SAMPLE}
    members = Counter(mark for mark in count_marks(now).elements() if mark.frame in frames)
    present = {mark.frame for mark in members}
    return join_marks([*members.elements(), *(mark for mark in marks.elements() if mark.frame not in present)])


def _from_version_2(state: State, out: str) -> State:
    """Marks are made again from the examples and the table. Of other marks, only the sample and sensor carry over."""
    known = [*state.findings, *(held.finding for held in state.held)]
    checks = {found.id: found.check for found in known}
    items = [(found.id, item) for found in known for item in found.examples]
    rows = () if all(found.is_listed for found in known) else _stored_rows(out)
    marks: dict[tuple[str, bytes], Mark] = {}
    for id_, item in chain(items, ((row.finding, row.occurrence) for row in rows if row.finding in checks)):
        marks[id_, _old_detail(item, item.place.name)] = _migrated_mark(checks[id_], item)

    def marks_of(id_: str, old: bytes) -> bytes:
        return join_marks(marks.get((id_, mark.detail), mark.frame) for mark in count_marks(old).elements())

    def finding(found: Finding) -> Finding:
        return replace(found, marks=marks_of(found.id, found.marks))

    return replace(
        state,
        findings=[finding(found) for found in state.findings],
        held=[Held(finding(held.finding), held.behind) for held in state.held],
        acceptances=state.acceptances.with_pins(marks_of),
    )


class _Version1Finding(msgspec.Struct):
    """`places` is the sum of the hashes of its occurrences' places."""

    places: int


class _Version1(msgspec.Struct):
    findings: list[_Version1Finding] = []


def _from_version_1(state: State, stored: _Version1, out: str) -> State:
    """Version 1 had no mark for each occurrence, no baseline for drift, and no scene's splits.

    Marks are made from a split's rows in the table if their places add up, and otherwise from the examples. The
    pictures took no account of the camera model, and are drawn again.
    """
    table: dict[str, dict[str, list[Occurrence]]] = defaultdict(lambda: defaultdict(list))
    for row in () if all(found.is_listed for found in state.findings) else _stored_rows(out):
        table[row.finding][row.split].append(row.occurrence)

    def places(items: list[Occurrence]) -> int:
        return sum(int.from_bytes(_old_detail(item, item.object or "")) for item in items) % 2**48

    findings = []
    for found, old in zip(state.findings, stored.findings, strict=True):
        items = next((items for items in table[found.id].values() if places(items) == old.places), found.examples)
        marks = [_migrated_mark(found.check, item) for item in items] + [ANYWHERE] * (found.count - len(items))
        findings.append(replace(found, marks=join_marks(marks)))
    measures = replace(state.measures, splits=dict.fromkeys(state.scenes, ()))
    return replace(state, findings=findings, pictures={}, measures=measures, accepted_measures=measures)
