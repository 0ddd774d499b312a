"""Commits 400,000 shards, and fewer, over as many earlier ones, in a simulated bucket.

    python benchmarks/commit.py [SHARDS...]

Every shard is replaced, which is the most that a commit can have to do. The pipeline's own steps run, in one process,
whose CPU time includes the bucket's. It exits with 1 if a target is missed.
"""

import hashlib
import multiprocessing
import resource
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple
from unittest import mock

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from measuring import print_table

from scenebeam.core import storage
from scenebeam.core.errors import MissingFileError
from scenebeam.core.storage.backend import Entry, Precondition, Versioned
from scenebeam.core.work.lease import take_lease
from scenebeam.core.work.manifest import MANIFEST, RECEIPTS, File, Manifest, pretty_json
from scenebeam.core.work.pending_commit import PendingCommit
from scenebeam.core.work.run import Origin, OutputSpec, Run
from scenebeam.transforms.work import CommitOutput

SHARDS = (100_000, 400_000)
TABLES = 10
NAMES_IN_A_REQUEST = 1000
MOST_MEGABYTES = 1000
MOST_SLOWING = 1.25
OUT = "memory://simulated/out"
CONTENTS = b"shard"
HEADER = ("Shards", "CPU s", "CPU µs a shard", "Peak MB", "Copies", "List requests", "Delete requests", "Others")


class SimulatedBucket:
    """The part of a storage `Backend` that a commit uses, in SQLite. It counts the requests that S3 would need."""

    def __init__(self) -> None:
        self.requests = Counter[str]()
        self._lock = threading.Lock()
        self._database = sqlite3.connect("", check_same_thread=False)  # A temporary file.
        self._execute("pragma cache_size = -30000")
        self._execute("create table contents (id integer primary key, data blob)")
        self._execute("create table objects (url text primary key, size integer, contents integer)")

    def _execute(self, sql: str, *parameters: object, request: str = "") -> list[Any]:
        with self._lock:
            self.requests[request] += 1
            return self._database.execute(sql, parameters).fetchall()

    def put(self, url: str, data: bytes, request: str = "") -> None:
        ((contents,),) = self._execute("insert into contents (data) values (?) returning id", data)
        self._execute("replace into objects values (?, ?, ?)", url, len(data), contents, request=request)

    def _get(self, url: str, request: str = "other") -> bytes | None:
        sql = "select data from objects join contents on contents = id where url = ?"
        found = self._execute(sql, url, request=request)
        return found[0][0] if found else None

    def walk(self, url: str, request: str = "") -> Iterator[Entry]:
        sql = "select url, size from objects where url > ? and url < ? order by url limit ?"
        after = f"{url}/"
        while page := self._execute(sql, after, f"{url}0", NAMES_IN_A_REQUEST, request=request):
            yield from (Entry(found[len(url) + 1 :], size, "") for found, size in page)
            after = page[-1][0]

    def read(self, url: str, limit: int) -> bytes:
        if (data := self._get(url)) is None:
            raise MissingFileError(path=url)
        return data

    def list_files(self, url: str, prefix: str) -> Iterator[Entry]:
        return (entry for entry in self.walk(url, "list") if entry.path.startswith(prefix) and "/" not in entry.path)

    def draft(self, folder: str) -> BinaryIO:
        return tempfile.TemporaryFile()

    def publish(self, draft: BinaryIO, url: str) -> None:
        draft.seek(0)
        self.put(url, draft.read(), "other")

    def write(self, url: str, data: bytes, scratch: str) -> None:
        self.put(url, data, "other")

    def discard(self, draft: BinaryIO) -> None:
        draft.close()

    def promote(self, source: str, target: str, precondition: Precondition | None) -> None:
        """As on a server, the contents do not pass through this process's memory."""
        sql = "replace into objects select ?, size, contents from objects where url = ? returning size"
        if not self._execute(sql, target, source, request="copy"):
            raise MissingFileError(path=source)

    def delete(self, urls: Sequence[str], root: str | None, preconditions: Mapping[str, Precondition]) -> None:
        for start in range(0, len(urls), NAMES_IN_A_REQUEST):
            batch = urls[start : start + NAMES_IN_A_REQUEST]
            self._execute(f"delete from objects where url in ({','.join('?' * len(batch))})", *batch, request="delete")

    def preconditions(self, urls: Sequence[str]) -> list[Precondition]:
        return [Precondition(deadline=int(time.time()))] * len(urls)

    def read_versioned(self, url: str) -> Versioned | None:
        data = self._get(url)
        return None if data is None else Versioned(data, hashlib.sha256(data).hexdigest())

    def write_if(self, url: str, data: bytes, expected: str | None, scratch: str) -> bool:
        found = self.read_versioned(url)
        if expected != (found.version if found else None):
            return False
        self.put(url, data)
        return True


SPEC = OutputSpec(job="benchmark")


class Measured(NamedTuple):
    shards: int
    cpu: float
    megabytes: float
    requests: Counter[str]

    def row(self) -> list[str]:
        requests = [self.requests[kind] for kind in ("copy", "list", "delete", "other")]
        figures = [self.shards, self.cpu, self.cpu / self.shards * 1e6, self.megabytes, *requests]
        return [f"{figure:,.0f}" for figure in figures]


def unit_ledger(unit: int, result: str) -> PendingCommit:
    hashes = [hashlib.sha256(f"{result} {unit} {table}".encode()).hexdigest() for table in range(TABLES)]
    files = [
        File(f"table_{table}/train-{unit:08x}-{sha256[:16]}.parquet", 1, len(CONTENTS), sha256)
        for table, sha256 in enumerate(hashes)
    ]
    return PendingCommit(files=files, receipts=[f"{RECEIPTS}/{unit:08x}-{result}.json"], inputs=[f"scene_{unit}"])


def prepare(bucket: SimulatedBucket, units: int, run: Run) -> None:
    """An earlier result in place, and a new one staged."""
    source = "simulated"
    binding: dict[str, object] = {"job": SPEC.job, "source": source}
    old = PendingCommit().merge(unit_ledger(unit, "old") for unit in range(units))
    for path in (*(file.path for file in old.files), *old.receipts):
        bucket.put(run.url(path), CONTENTS)
    manifest = Manifest(
        generator="scenebeam",
        job=SPEC.job,
        source=source,
        settings={},
        binding=binding,
        inputs=old.inputs,
        files=old.files,
    )
    bucket.put(run.url(MANIFEST), pretty_json(manifest))
    for unit in range(units):
        new = unit_ledger(unit, "new")
        for path in (*(file.staged for file in new.files), *new.receipts):
            bucket.put(run.url(path), CONTENTS)
    take_lease(run, binding, Origin(source))


def measure(shards: int) -> Measured:
    bucket, run, units = SimulatedBucket(), Run(out=OUT), shards // TABLES
    with mock.patch.object(storage, "_backend", lambda _: bucket):
        prepare(bucket, units, run)
        start = time.process_time()
        with beam.Pipeline(FnApiRunner()) as pipeline:
            numbers = pipeline | "Start" >> beam.Impulse() | "Units" >> beam.FlatMap(lambda _: range(units))
            _ = numbers | beam.Map(unit_ledger, "new") | CommitOutput(SPEC, run)
        cpu = time.process_time() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6

    new = (unit_ledger(unit, "new") for unit in range(units))
    expected = {path for pending in new for path in (*(file.path for file in pending.files), *pending.receipts)}
    found = {entry.path for entry in bucket.walk(OUT)}
    assert found == expected | {MANIFEST, "_status.json", "_work/run.json"}, "the bucket is not the new result"
    return Measured(shards, cpu, megabytes, bucket.requests)


def main(sizes: Sequence[int]) -> int:
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:  # So that each has its own peak.
        results = pool.map(measure, sorted(sizes), chunksize=1)
    print_table(HEADER, (result.row() for result in results))
    least, most = results[0], results[-1]
    slowing = (most.cpu / most.shards) / (least.cpu / least.shards)
    print(f"\nPeak {most.megabytes:,.0f} MB, of at most {MOST_MEGABYTES:,}.")
    print(f"CPU for a shard grew {slowing:.2f} times, of at most {MOST_SLOWING}.")
    return int(most.megabytes > MOST_MEGABYTES or slowing > MOST_SLOWING)


if __name__ == "__main__":
    sys.exit(main([int(word) for word in sys.argv[1:]] or SHARDS))
