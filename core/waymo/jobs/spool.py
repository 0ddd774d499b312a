"""An archive's predictions, by key. Gzip can only be read from its start, so it is unpacked once for all the units."""

import io
from collections.abc import Collection

import msgspec

from ... import storage
from ...tfrecord import frame, read_records
from ...work.manifest import STAGED
from ...work.run import Run
from ...work.staging import new_draft
from ...work.units import digest
from ..check import check_archive, rejection
from ..metadata import Challenge


class _Index(msgspec.Struct):
    ranges: dict[str, list[tuple[int, int]]]
    complaints: list[str]


def _url(version: str, run: Run, extension: str) -> str:
    return run.url(f"{STAGED}/predictions-{digest(version)[:16]}.{extension}")


def write_spool(archive: str, version: str, run: Run) -> None:
    """Faults of packaging or metadata do not stop a score, and are kept to be told with it."""
    ranges: dict[str, list[tuple[int, int]]] = {}
    with new_draft(run) as draft:

        def keep(_: Challenge, key: str, data: bytes) -> None:
            start, known = draft.size, ranges.setdefault(key, [])
            draft.write(frame(data))
            known.append((known.pop()[0] if known and known[-1][1] == start else start, draft.size))

        report = check_archive(archive, keep=keep)
        if not report.sound:
            raise rejection(archive, report)
        draft.publish(_url(version, run, "tfrecord"))
    complaints = [*(f"Waymo would reject the archive: {line}" for line in report.errors), *report.warnings]
    storage.write(_url(version, run, "json"), msgspec.json.encode(_Index(ranges, complaints)))


class Spool:
    """`keys` are scenario ids, or the names of segments."""

    def __init__(self, version: str, run: Run) -> None:
        index = msgspec.json.decode(storage.read(_url(version, run, "json")), type=_Index)
        self.keys: Collection[str] = index.ranges.keys()
        self.complaints = index.complaints
        self._ranges, self._url = index.ranges, _url(version, run, "tfrecord")

    def entries(self, key: str) -> list[bytes]:
        entries: list[bytes] = []
        with storage.open_file(self._url) as file:
            for start, end in self._ranges.get(key, ()):
                file.seek(start)
                entries += read_records(io.BytesIO(file.read(end - start)), self._url)
        return entries
