"""What an audit's OUT remembers: each run's record in `runs/`, its state in `state/`, and the table of occurrences.

States are found by listing `state/`, so history needs no other file. Before its commit a run puts a marker there, and
it removes the marker once it has reported its verdict. A run that still has its marker was killed before anyone saw its
findings, so nothing is compared with it.
"""

import gzip
import hashlib
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from .. import storage
from ..drawing.panels import CameraPictures
from ..errors import DataError, UsageError
from ..stats import Json
from ..storage import urls
from ..work.lease import find_status, last_finished
from ..work.manifest import FORMAT_VERSION, INCOMPLETE, File, find_manifest, read_listed
from ..work.run import Run
from ..work.workspace import stage_bytes
from .findings import OCCURRENCES, Acceptances, Finding, Occurrence, read_occurrences
from .index import AuditedInputs
from .marks import ANYWHERE, Mark, count_marks, hashed, join_marks
from .views import Gap, Measures

# Since version 2, these checks name the objects of some occurrences differently.
_RENAMED_OBJECTS = {"unknown-class", "non-finite"}

_RECORD, _STATE, _MARKER = ".json", ".json.gz", ".unreported"
_NAME = re.compile(r"(?P<number>\d+)-\w+-(?P<run>[0-9a-f]+)(?P<suffix>\..+)")
_ID_DIGITS = 12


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
    """What a run stores for the next. A field that is added needs a default, so that older states can be read."""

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


class _HistoryFile(NamedTuple):
    """A file in `runs/` or `state/`."""

    number: int
    run: str
    suffix: str
    path: str
    size: int


def _list(out: str, folder: str) -> list[_HistoryFile]:
    """The newest come first."""
    named = ((_NAME.fullmatch(entry.path), entry.size) for entry in storage.children(urls.join(out, folder)).files)
    files = (_HistoryFile(int(m["number"]), m["run"], m["suffix"], f"{folder}/{m[0]}", size) for m, size in named if m)
    return sorted(files, reverse=True)


def _as_file(out: str, file: _HistoryFile) -> File:
    data = storage.read(urls.join(out, file.path))
    return File(file.path, 0, len(data), hashlib.sha256(data).hexdigest())


def _version_1_was_reported(state: State, out: str) -> bool:
    """For the newest state of an OUT. Version 1 had no markers, and named the last run to finish in `_status.json`."""
    if status := find_status(out):
        return status.finished == state.run
    return storage.stat(urls.join(out, INCOMPLETE)) is None


class History:
    """The runs before `run`. `last` is the newest state that was reported, and `newest` the newest of all.

    `number` is the newest run's, and `files` are those to keep. Records that the user has deleted are not among them.
    A runner may start `run` again after its commit. So its own files are ignored, and the state before it is kept.
    """

    def __init__(self, run: Run) -> None:
        out = run.out
        past = [file for folder in ("runs", "state") for file in _list(out, folder) if not run.id.startswith(file.run)]
        records, states, markers = ([file for file in past if file.suffix == end] for end in (_RECORD, _STATE, _MARKER))
        self.number = max((file.number for file in (*records, *states)), default=0)
        self.last, self.newest, unreported, kept = None, None, {marker.run for marker in markers}, []
        for file in states:
            if state := read_state(out, file.path):
                self.newest = self.newest or state
                if state.format_version == 1 and file is states[0] and not _version_1_was_reported(state, out):
                    storage.write(run.url(file.path.removesuffix(_STATE) + _MARKER), b"")
                elif file.run not in unreported:
                    self.last, kept = state, [_as_file(out, file)]
                    break
        if manifest := find_manifest(out):
            sizes = {record.path: record.size for record in records}
            self.files = [*(file for file in manifest.files if sizes.get(file.path) == file.bytes), *kept]
        else:  # Every file is listed again, so that later commits know that it is ours.
            self.files = storage.concurrently(lambda file: _as_file(out, file), [*records, *states], out)


def read_baseline(out: str, run: Run | None = None) -> State:
    """The newest audit in a folder."""
    if run and run.out == out:
        state = History(run).last
    else:
        states = (read_state(out, file.path) for file in _list(out, "state") if file.suffix == _STATE)
        state = next(filter(None, states), None)
    if state is None:
        raise UsageError(f"the baseline {out} holds no audit; give the OUT of an earlier `scenebeam audit`")
    return state


def stage_history(state: State, record: bytes, run: Run) -> list[File]:
    """Stages this run's record and state, and marks the run as not yet reported."""
    name = f"{state.number:06d}-{re.sub('[-:]', '', state.time)}-{run.id[:_ID_DIGITS]}"
    if last_finished(run.out) != run.id:  # A late second attempt must not mark a run that has been reported.
        storage.write(run.url(f"state/{name}{_MARKER}"), b"")
    packed = gzip.compress(msgspec.json.encode(state), 6, mtime=0)
    return [stage_bytes(run, f"runs/{name}{_RECORD}", record), stage_bytes(run, f"state/{name}{_STATE}", packed)]


def mark_reported(run: Run) -> None:
    """Makes a committed run the one that the next is compared with. Its own marker goes last of all."""
    listed = _list(run.out, "state")
    markers = [file for file in listed if file.suffix == _MARKER]
    if own := [marker for marker in markers if run.id.startswith(marker.run)]:
        stored = {file.run for file in listed if file.suffix == _STATE}
        spent = [marker for marker in markers if marker.number < own[0].number and marker.run not in stored]
        for group in spent, own:
            storage.delete([run.url(marker.path) for marker in group])


class CommittedAudit:
    """The audit that the manifest in `out` lists."""

    def __init__(self, out: str) -> None:
        manifest = find_manifest(out)
        if manifest is None or manifest.job != "audit":
            raise UsageError(f"{out} holds no audit; give the OUT of `scenebeam audit`")
        path = max(file.path for file in manifest.files if file.path.startswith("state/"))
        if (state := read_state(out, path)) is None:
            raise DataError("is missing or damaged; run the audit again", urls.join(out, path))
        if state.format_version == 1:
            flaw = "is scenebeam 0.1's, which did not record what is accepted"
            raise UsageError(f"the audit in {out} {flaw}; run it again")
        self.out, self.state, self._shards = out, state, manifest.shards(OCCURRENCES.name)

    def occurrences(self) -> Iterator[tuple[Finding, Occurrence, str | None]]:
        """Each occurrence once, between its finding and the reason for which it is accepted, if it is.

        Only one shard is in memory at a time.
        """
        findings = {found.id: found for found in self.state.findings}
        coverage = lru_cache(maxsize=256)(lambda id_: self.state.acceptances.coverage(findings[id_]))
        shards = ((urls.join(self.out, shard.path), read_listed(self.out, shard)) for shard in self._shards)
        for id_, occurrence in read_occurrences(shards):
            yield findings[id_], occurrence, coverage(id_).reason_for(occurrence)
