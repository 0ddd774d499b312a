"""Whole files that a unit writes under names of its own choosing."""

import hashlib

from .. import storage
from ..limits import MB
from .manifest import File
from .run import Run

_BATCH_FILES = 256
_BATCH_BYTES = 16 * MB


class NamedFiles:
    """Stages files in batches: at the same time in a bucket, and with one sync of the folder on disk."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._files: set[File] = set()
        self._waiting: dict[File, bytes] = {}
        self._waiting_bytes = 0

    def put(self, path: str, data: bytes) -> None:
        """The same file may be put again, at the cost of its hash."""
        file = File(path, 0, len(data), hashlib.sha256(data).hexdigest())
        if file not in self._files:
            self._files.add(file)
            self._waiting[file] = data
            self._waiting_bytes += len(data)
        if len(self._waiting) >= _BATCH_FILES or self._waiting_bytes >= _BATCH_BYTES:
            self._flush()

    def finish(self) -> list[File]:
        self._flush()
        return sorted(self._files)

    def _flush(self) -> None:
        run, waiting = self._run, self._waiting
        if waiting:
            storage.concurrently(lambda file: storage.write(run.url(file.staged), waiting[file]), waiting, run.out)
        self._waiting, self._waiting_bytes = {}, 0
