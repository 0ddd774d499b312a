"""What one run of an audit stores for the next to compare itself with, and the migrations of its older formats."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import msgspec
from msgspec.structs import replace

from .. import storage
from ..drawing.closeups import CameraPictures
from ..errors import DataError, UsageError
from ..stats.job import Json
from ..storage import urls
from ..work.manifest import FORMAT_VERSION
from .acceptance import Acceptances
from .findings import OCCURRENCES, Finding, Occurrence, read_occurrences
from .index import AuditedInputs
from .marks import ANYWHERE, NO_SAMPLE, Mark, count_marks, hashed, join_marks
from .views import Gap, Measures

# Since version 2, these checks name the objects of some occurrences differently.
_RENAMED_OBJECTS = {"unknown-class", "non-finite"}


class Held(msgspec.Struct):
    """The occurrences of a finding that could not be looked for, and the gaps that hide them."""

    finding: Finding
    behind: list[Gap]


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
    """The `sample_key` of each sample, by scene."""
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

    @property
    def known(self) -> list[Held]:
        """All the findings, whether held back or not. Those that the run saw itself are behind no gap."""
        return [*(Held(found, []) for found in self.findings), *self.held]

    def with_marks(self, change: Callable[[str, bytes], bytes]) -> Self:
        """A copy in which `change`, which takes a finding's id and some of its marks, has replaced all marks."""

        def changed(found: Finding) -> Finding:
            return replace(found, marks=change(found.id, found.marks))

        rules, pins = self.acceptances.rules, self.acceptances.pins
        return replace(
            self,
            findings=[changed(found) for found in self.findings],
            held=[Held(changed(held.finding), held.behind) for held in self.held],
            acceptances=Acceptances(rules, {rule.key: change(rule.id, pins[rule.key]) for rule in rules if rule.id}),
        )


class _Header(msgspec.Struct):
    format_version: int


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
        return _from_version_1(state, msgspec.json.decode(data), out)
    return _from_version_2(state, out) if version == 2 else state


def _stored_occurrences(state: State, out: str) -> dict[str, list[Occurrence]]:
    """Each finding's rows in the table, as far as it can be read. The table may be a later run's than the state."""
    stored: dict[str, list[Occurrence]] = {held.finding.id: [] for held in state.known}
    if not all(held.finding.is_listed for held in state.known):
        folder = urls.join(out, OCCURRENCES.name)
        shards = [urls.join(folder, entry.path) for entry in storage.children(folder).files]
        with suppress(DataError):
            for id_, item in read_occurrences((url, storage.read(url)) for url in shards if url.endswith(".parquet")):
                stored.get(id_, []).append(item)
    return stored


def _old_detail(item: Occurrence, name: str) -> bytes:
    """Versions 1 and 2 hashed an occurrence's whole place, with its sample number and its file's name."""
    sample, sensor, path, _ = item.place
    return hashed((sample, sensor, re.sub(r"scene_[0-9a-f]{40}\.json$", "scene.json", path), name), 6)


def _migrated_mark(found: Finding, item: Occurrence) -> Mark:
    return item.mark.frame if found.check in _RENAMED_OBJECTS else item.mark


def with_members_of_leaks(old: bytes, now: bytes) -> bytes:
    """Until version 3, a leaked file was one occurrence. Now each of its copies is another one, in the same frame."""
    marks = count_marks(old)
    frames = {mark.frame for mark in marks if mark.sample != NO_SAMPLE}
    members = Counter(mark for mark in count_marks(now).elements() if mark.frame in frames)
    present = {mark.frame for mark in members}
    return join_marks([*members.elements(), *(mark for mark in marks.elements() if mark.frame not in present)])


def _from_version_2(state: State, out: str) -> State:
    """Marks are made again from the examples and the table. Of other marks, only the sample and sensor carry over."""
    stored, marks = _stored_occurrences(state, out), dict[tuple[str, bytes], Mark]()
    for found in (held.finding for held in state.known):
        for item in *found.examples, *stored[found.id]:
            marks[found.id, _old_detail(item, item.place.name)] = _migrated_mark(found, item)
    return state.with_marks(
        lambda id_, old: join_marks(marks.get((id_, mark.detail), mark.frame) for mark in count_marks(old).elements())
    )


def _from_version_1(state: State, document: Json, out: str) -> State:
    """Version 1 had no baseline for drift, no scene's splits, and a sum of hashes, `places`, instead of marks.

    Marks are made from the table if its rows have that sum, and otherwise from the examples. The pictures took no
    account of the camera model, and are drawn again.
    """
    stored, marks = _stored_occurrences(state, out), {}
    for found, old in zip(state.findings, document.get("findings", []), strict=True):
        places = sum(int.from_bytes(_old_detail(item, item.object or "")) for item in stored[found.id]) % 2**48
        items = stored[found.id] if places == old["places"] else found.examples
        marks[found.id] = [_migrated_mark(found, item) for item in items] + [ANYWHERE] * (found.count - len(items))
    measures = replace(state.measures, splits=dict.fromkeys(state.scenes, ()))
    state = state.with_marks(lambda id_, _: join_marks(marks[id_]))
    return replace(state, pictures={}, measures=measures, accepted_measures=measures)
