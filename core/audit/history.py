"""What an OUT remembers: a record of every run in `runs/`, and in `state/` what the next run compares itself with.

Every later release must open these, so fields are only ever added, with defaults. The manifest says which files count,
and so a run that was killed before its commit has left no trace. One that was killed later keeps its record, but it
told nobody what it found, so nothing is compared with it.
"""

import gzip
import re
import zlib
from typing import NamedTuple

import msgspec

from .. import storage
from ..errors import DataError, UsageError
from ..storage import urls
from ..work.claim import last_finished
from ..work.manifest import File, find_manifest, read_listed
from ..work.run import Run
from ..work.staging import stage_bytes
from .findings import Finding
from .views import Json, Measures

FORMAT_VERSION = 1
TREND_RUNS = 120
_KEPT = re.compile(r"(runs|state)/(?P<number>\d+)-\w+-(?P<run>[0-9a-f]+)\.json(\.gz)?")
_ID_DIGITS = 12


class Point(msgspec.Struct):
    """A run in the trend. Accepted findings are not counted."""

    number: int
    time: str
    errors: int
    warnings: int
    scenes: int
    samples: int
    objects: int


class State(msgspec.Struct, kw_only=True):
    """All of a run's findings, however many. `scenes` gives a hash of each one's files and splits.

    `first_seen` and `pictures` are by a finding's id. A picture comes with a hash of what it shows.
    """

    format_version: int = FORMAT_VERSION
    run: str
    number: int
    time: str
    binding: Json = {}
    scenes: dict[str, str] = {}
    findings: list[Finding] = []
    first_seen: dict[str, str] = {}
    pictures: dict[str, tuple[str, str]] = {}
    measures: Measures = msgspec.field(default_factory=Measures)
    trend: list[Point] = []


class _Header(msgspec.Struct):
    format_version: int


class History(NamedTuple):
    """The newest state that can be read, the files to keep, and the number of the newest run."""

    last: State | None = None
    files: tuple[File, ...] = ()
    number: int = 0


def _read_state(out: str, file: File) -> State | None:
    try:
        data = gzip.decompress(read_listed(out, file))
        if (version := msgspec.json.decode(data, type=_Header).format_version) > FORMAT_VERSION:
            raise UsageError(f"{urls.join(out, file.path)} has format version {version}; upgrade scenebeam to use it")
        return msgspec.json.decode(data, type=State)
    except (DataError, msgspec.DecodeError, gzip.BadGzipFile, EOFError, zlib.error):
        return None


def read_history(out: str, run: Run | None = None) -> History:
    """The runs before `run`, which may have been committed and then started again by its runner.

    That is one reason why the state before the newest is kept too. Records that their owner has deleted are let go.
    """
    manifest = find_manifest(out)
    if manifest is None or manifest.job != "audit":
        return History()
    named = ((_KEPT.fullmatch(file.path), file) for file in manifest.files)
    kept = sorted((int(match["number"]), match["run"], file) for match, file in named if match)
    own = run.id[:_ID_DIGITS] if run else ""
    earlier = [item for item in kept if item[1] != own]
    present = {f"runs/{entry.path}": entry.size for entry in storage.children(urls.join(out, "runs")).files}
    records = tuple(file for _, _, file in earlier if present.get(file.path) == file.bytes)
    number = earlier[-1][0] if earlier else 0
    is_own_out = run is not None and run.out == out
    killed = kept[-1][1] if kept and is_own_out and not last_finished(out).startswith(kept[-1][1]) else None
    for _, id_, file in reversed(earlier):
        if id_ != killed and file.path.startswith("state/") and (state := _read_state(out, file)):
            return History(state, (*records, file), number)
    return History(None, records, number)


def read_baseline(out: str, run: Run | None = None) -> State:
    state = read_history(out, run).last
    if state is None:
        raise UsageError(f"the baseline {out} holds no audit; give the OUT of an earlier `scenebeam audit`")
    return state


def stage_history(state: State, document: Json, run: Run) -> list[File]:
    """The record is `audit.json` without examples, so a year of nights stays small."""
    name = f"{state.number:06d}-{re.sub('[-:]', '', state.time)}-{run.id[:_ID_DIGITS]}"
    brief = {
        key: [{name: value for name, value in found.items() if name != "examples"} for found in document[key]]
        for key in ("findings", "resolved")
    }
    return [
        stage_bytes(run, f"runs/{name}.json", msgspec.json.encode(document | brief)),
        stage_bytes(run, f"state/{name}.json.gz", gzip.compress(msgspec.json.encode(state), 6, mtime=0)),
    ]
