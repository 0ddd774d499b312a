"""A draft of a shard that takes no room on disk while it is tiny, or while it repeats a shard that is there."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO

from .. import storage
from ..errors import MissingFileError
from ..limits import MB
from ..storage import Draft

TINY_BYTES = MB


class ShardDraft(Draft):
    """`candidates` are the URLs of shards that it may turn out to equal. They are read alongside until they differ."""

    def __init__(self, folder: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(folder)
        self._candidates = candidates
        self._opened = ExitStack()
        self._head: bytearray | None = bytearray()
        self._equal: list[BinaryIO] = []

    @property
    def tiny_contents(self) -> bytes | None:
        """All that was written, unless that is over `TINY_BYTES`."""
        return None if self._head is None else bytes(self._head)

    def write(self, data: bytes | bytearray | memoryview) -> int:
        size = memoryview(data).nbytes
        if self._head is not None and self.size + size > TINY_BYTES:
            self._leave_memory(self._head)
        if self._head is not None:
            self._head += memoryview(data)
        elif equal := [stream for stream in self._equal if stream.read(size) == bytes(data)]:
            self._equal = equal
        else:
            self._stop_comparing()
            return super().write(data)
        self._hash.update(data)
        self.size += size
        return size

    def _leave_memory(self, head: bytearray) -> None:
        self._head = None
        for url in self._candidates:
            with suppress(MissingFileError):
                stream = self._opened.enter_context(storage.open_file(url))
                if stream.read(len(head)) == head:
                    self._equal.append(stream)
        if not self._equal:
            self._really_write([bytes(head)])

    def _stop_comparing(self) -> None:
        if self._equal:
            stream, size, self._equal = self._equal[0], self.size, []
            stream.seek(0)
            self._really_write(stream.read(min(8 * MB, size - start)) for start in range(0, size, 8 * MB))

    def _really_write(self, blocks: Iterable[bytes]) -> None:
        """`blocks` are all that has been written so far."""
        self._hash, self.size = hashlib.sha256(), 0
        for block in blocks:
            super().write(block)

    def publish(self, url: str) -> None:
        if self._head is not None:
            head, self._head = self._head, None
            self._really_write([bytes(head)])
        self._stop_comparing()
        super().publish(url)

    def discard(self) -> None:
        self._opened.close()
        super().discard()
