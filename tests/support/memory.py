"""A bucket in this process, which can hold a job's source or output."""

import threading
from contextlib import suppress

import fsspec

from scenebeam.core import storage
from scenebeam.core.storage.backend import PreconditionError
from scenebeam.core.storage.other import Generic
from scenebeam.core.storage.remote import retried


class Memory(Generic):
    """fsspec's store in this process. Each write makes a new file, so the time of its creation is its version."""

    _lock = threading.Lock()
    _fs = fsspec.filesystem("memory")

    def _entry(self, url, path, info):
        return super()._entry(url, path, {**info, "mtime": info["created"]})

    def upload(self, url, local):
        with open(local, "rb") as file:
            self._fs.pipe_file(url, file.read())

    def _version(self, url):
        return self._entry(url, "", self._fs.info(url)).version if self._fs.isfile(url) else None

    def _require(self, url, precondition):
        if precondition and self._version(url) not in (None, precondition.version):
            raise PreconditionError.at(url)

    @retried("copy")
    def promote(self, source, target, precondition):
        with self._lock:
            self._require(source, precondition)
            self._fs.pipe_file(target, self._fs.cat_file(source))

    def delete(self, files, root, preconditions):
        for url in files:
            with self._lock, suppress(FileNotFoundError):
                self._require(url, preconditions.get(url))
                self._fs.rm_file(url)

    def write_if(self, url, data, expected, scratch):
        with self._lock:
            if holds := expected == self._version(url):
                self._fs.pipe_file(url, data)
        return holds


def register():
    """Makes `memory://` mean it."""
    new_backend, require_writable = storage._new_backend, storage.require_writable
    storage._new_backend = lambda scheme, url: Memory() if scheme == "memory" else new_backend(scheme, url)
    storage.require_writable = lambda url: url.startswith("memory://") or require_writable(url)
