"""What one run of an audit stores for the next to compare itself with, and how to read an older release's."""

import gzip
import zlib
from collections import defaultdict
from contextlib import suppress

import msgspec

from .. import storage
from ..errors import DataError, UsageError
from ..stats.document import Json
from ..storage import urls
from ..work.manifest import FORMAT_VERSION
from .acceptance import Acceptances
from .compare import Held
from .findings import OCCURRENCES, Finding, Occurrence, read_shard
from .marks import join_marks, place_hash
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
    stamps: dict[str, str] = {}
    """Each scene's fingerprint, which tells without reading a file whether the audit is out of date."""
    findings: list[Finding] = []
    held: list[Held] = []
    gaps: list[Gap] = []
    acceptances: Acceptances = msgspec.field(default_factory=Acceptances)
    first_seen: dict[str, str] = {}
    """By a finding's id."""
    pictures: dict[str, tuple[str, str]] = {}
    """The report's pictures, each after a hash of what it shows."""
    measures: Measures = msgspec.field(default_factory=Measures)
    accepted_measures: Measures = msgspec.field(default_factory=Measures)
    """The baseline for the next run's drift."""
    drift_stands: bool = False
    """Whether the drift findings were made against that baseline, and so are known to the next run."""
    trend: list[TrendPoint] = []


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
    return _from_version_1(state, out) if version == 1 else state


def _from_version_1(state: State, out: str) -> State:
    """Version 1 kept a sample of each finding's marks, and knew no accepted figures and no scene's splits.

    Its pictures took no account of the camera model, and are drawn again.
    """
    table = _read_table(out) if not all(found.is_listed for found in state.findings) else {}
    measures = msgspec.structs.replace(state.measures, splits=dict.fromkeys(state.scenes, ()))
    findings = [_marked(found, table.get(found.id, {})) for found in state.findings]
    return msgspec.structs.replace(state, findings=findings, pictures={}, measures=measures, accepted_measures=measures)


def _read_table(out: str) -> dict[str, dict[str, list[Occurrence]]]:
    """Occurrences by finding and split."""
    table: dict[str, dict[str, list[Occurrence]]] = defaultdict(lambda: defaultdict(list))
    folder = urls.join(out, OCCURRENCES.name)
    for entry in storage.children(folder).files:
        with suppress(DataError):
            url = urls.join(folder, entry.path)
            for row in read_shard(storage.read(url), url):
                table[row.finding][row.split].append(row.occurrence)
    return table


def _marked(found: Finding, by_split: dict[str, list[Occurrence]]) -> Finding:
    """The table may be a later run's. Its rows serve if their places add up, and else the examples do."""

    def is_whole(items: list[Occurrence]) -> bool:
        return sum(place_hash((*item.place[:3], item.object or "")) for item in items) % 2**48 == found.places

    items = next(filter(is_whole, by_split.values()), found.examples)
    return msgspec.structs.replace(found, marks=join_marks(item.mark for item in items))
