"""A team's own logs, read by the team's own Python file: `convert --reader`.

The file has a list `CLASSES` and a function `read`, which takes the path of one log and yields its samples. The path is
always on disk, so that any library can open it: a log in a bucket is first copied to the worker.
"""

import errno
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, cast

import msgspec

from .. import storage
from ..dgp.kinds import KINDS
from ..errors import DataError, RunError, StorageError, UsageError
from ..limits import MB
from ..model.labels import Ontology, named_class
from ..model.objects import Box3D
from ..model.sample import Provenance
from ..problems import Report
from ..storage import Entry, patterns, urls
from ..storage.backend import writing
from ..storage.fingerprints import Fingerprint
from ..work.job import Script, blame
from ..work.pending_commit import count, examples
from ..work.run import Options
from .outline import UNCOUNTED, SourceFiles
from .samples import ANY_KEY, Image, Lidar, Log, Sample, SampleSource
from .source import DEFAULT_SPLIT, ForeignScene, split_named

_MACHINE_ERRORS = (errno.EIO, errno.ENOSPC, errno.ENOMEM, errno.EMFILE, errno.ESTALE, errno.EACCES, errno.ETIMEDOUT)
_NOT_DATA = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "/proc/", "/sys/")
_SCRATCH = "scenebeam-log-"
_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


class Reader(NamedTuple):
    """What the user's file defines."""

    read: Callable[[Path], Iterable[Sample]]
    classes: dict[str, Ontology]


def load_reader(script: Script) -> Reader:
    module = script.module()
    if not callable(getattr(module, "read", None)):
        raise UsageError(f"{script.name} has no function `read`, which takes the path of a log and yields its samples")
    classes = getattr(module, "CLASSES", None)
    lists = classes if isinstance(classes, Mapping) else {} if classes is None else {ANY_KEY: classes}
    for key, names in lists.items():
        is_list = isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)
        if not is_list or len(set(names)) < len(names) or key not in (ANY_KEY, *KINDS):
            expected = "a list of different names, or a dict of such lists by annotation key"
            raise UsageError(f"{script.name}: `CLASSES` must be {expected}, and not {classes!r}")
    ontologies = {key: Ontology(map(named_class, range(len(names)), names)) for key, names in lists.items()}
    return Reader(module.read, ontologies)


class ReaderSource(SampleSource, kw_only=True):
    """`location` is a log or a glob of logs, and a log is a folder or a file. A scene's `key` is its log's URL."""

    title = "a reader"

    script: Script

    def settings(self) -> Options:
        return {**super().settings(), "reader": self.script.sha256}

    def find(self) -> list[ForeignScene]:
        load_reader(self.script)
        root, logs, beside = self._logs()
        named = {log: urls.name(log) if log == root else urls.relative(log, root) for log in logs}
        named = {log: os.path.splitext(name)[0] if logs[log] else name for log, name in named.items()}
        if len(set(named.values())) < len(named):
            advice = "end the glob in the logs' own extension"
            raise UsageError(f"{self.location} matches files whose names differ only in their extension; {advice}")
        splits = {name: _split_above(log, root) for log, name in named.items()}
        left_out = [f"{count(len(beside), 'file')} beside the logs' folders: {examples(beside)}"] if beside else []
        origin = self._origin({}, left_out, splits)
        return self._chosen(
            [ForeignScene(n, splits[n] or DEFAULT_SPLIT, origin, root, log) for log, n in named.items()]
        )

    def _logs(self) -> tuple[str, dict[str, bool], list[str]]:
        """The folder that holds them all, whether each is a file, and the names of the files that are no logs."""
        location = self.location
        if storage.stat(location):
            storage.require_readable(location)
            return urls.parent(location), {location: True}, []
        if any(storage.children(location)):
            storage.require_readable(location)
            return location, {location: False}, []
        root, matches = patterns.expand(location) if patterns.is_pattern(location) else (location, [])
        if not matches:
            storage.require_bucket(location)
            raise UsageError(f"{location} is empty, or matches no log")
        storage.require_readable(root)
        is_file = dict(zip(matches, map(bool, storage.concurrently(storage.stat, matches, root)), strict=True))
        folders = {url: False for url in matches if not is_file[url]}
        if folders and not urls.suffix(location):
            return root, folders, [urls.relative(url, root) for url in matches if is_file[url]]
        return root, is_file, []

    def with_listings(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        def with_listing(scene: ForeignScene) -> ForeignScene:
            entries = _entries(scene.key, out)
            size = sum(entry.size for entry in entries.values())
            return replace(scene, fingerprint=Fingerprint.of(entries.items(), also=scene.key), size=size)

        return storage.concurrently(with_listing, [scene for scene in refs if scene.key != out], self.location)

    def check(self, refs: Sequence[ForeignScene]) -> None:
        """Only reading a log shows its sensors."""

    def read(self, scene: ForeignScene, files: SourceFiles, report: Report) -> Log:
        """The file is run anew for each log, so that what it loads once, or caches, is seen to be that log's input."""
        with _watching_files(files):
            reader = load_reader(self.script)
        log = Log((), reader.classes, Provenance(format="reader"))
        log.samples = self._samples(reader, scene, files, log.notes)
        return log

    def _samples(self, reader: Reader, scene: ForeignScene, files: SourceFiles, notes: list[str]) -> Iterator[Sample]:
        unseen = set(self.selection.sensors or ())
        with _on_disk(scene, files) as root:
            path = root / urls.relative(scene.key, scene.root)
            for sample in self._run(reader, scene, path, files):
                if isinstance(sample, Sample) and isinstance(sample.sensors, Mapping):
                    unseen -= {str(name).lower() for name in sample.sensors}
                    yield _completed(sample, path if path.is_dir() else path.parent, root)
                else:
                    yield sample
        notes += [f"Not every log has the sensor {name}, which --sensors names" for name in unseen]

    def _run(self, reader: Reader, scene: ForeignScene, path: Path, files: SourceFiles) -> Iterator[Sample]:
        """The user's samples. An exception is the log's fault, unless it shows a mistake in the code or the machine."""

        def samples() -> Iterator[Sample]:
            yield from reader.read(path)

        running, end = samples(), object()
        for number in itertools.count():
            try:
                with _watching_files(files):
                    sample = next(running, end)
            except StorageError:
                raise
            except (Exception, SystemExit) as error:
                reason = f"log {scene.name}, sample {number}: {blame(error, self.script.name)}"
                if isinstance(error, NameError | ImportError):
                    raise UsageError(reason) from error
                if isinstance(error, MemoryError) or getattr(error, "errno", None) in _MACHINE_ERRORS:
                    raise RunError(reason) from error
                raise DataError(reason.replace(str(path), scene.key), scene.key) from error
            if sample is end:
                return
            yield cast(Sample, sample)


def _split_above(log: str, root: str) -> str | None:
    """That of the nearest folder which is named for one, from the log's own up to where the glob starts."""
    folder = urls.parent(log)
    while not (split := split_named(urls.name(folder))) and folder != root and urls.is_within(folder, root):
        folder = urls.parent(folder)
    return split


def _entries(log: str, out: str = "") -> dict[str, Entry]:
    """A log's files by their URL, without those of an OUT inside it."""
    if entry := storage.stat(log):
        return {log: entry}
    entries = {urls.join(log, entry.path): entry for entry in storage.walk(log)}
    return {url: entry for url, entry in entries.items() if not (out and urls.is_within(url, out))}


@contextmanager
def _on_disk(scene: ForeignScene, files: SourceFiles) -> Iterator[Path]:
    """A folder that stands for the scene's root, and has at least its log."""
    if urls.is_local(scene.root):
        yield Path(scene.root)
        return

    def download(url: str) -> None:
        copy = root / urls.relative(files.require(url), scene.root)
        with storage.open_file(url) as source, writing(scratch):
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("wb") as target:
                shutil.copyfileobj(source, target, 8 * MB)

    with tempfile.TemporaryDirectory(prefix=_SCRATCH) as scratch:
        root = Path(scratch, urls.name(scene.root) or "logs")
        storage.concurrently(download, _entries(scene.key), scene.root)
        files.copy = str(root)
        yield root


def _completed(sample: Sample, folder: Path, root: Path) -> Sample:
    """Its paths, which may be from the log's `folder`, start at `root`. A box without `num_points` will get them."""

    def from_root(sensor: Image | Lidar) -> Image | Lidar:
        path = getattr(sensor, "data", None)
        if not isinstance(sensor, Image | Lidar) or not isinstance(path, str | os.PathLike):
            return sensor
        return replace(sensor, data=urls.relative(urls.join(str(folder), os.fspath(path)), str(root)))

    def uncounted(box: Box3D) -> Box3D:
        return msgspec.structs.replace(box, num_points=box.num_points or UNCOUNTED) if isinstance(box, Box3D) else box

    boxes = list(map(uncounted, sample.boxes)) if isinstance(sample.boxes, Iterable) else sample.boxes
    return replace(sample, sensors={name: from_root(sensor) for name, sensor in sample.sensors.items()}, boxes=boxes)


@contextmanager
def _watching_files(files: SourceFiles) -> Iterator[None]:
    """A reader may open files outside its log, such as a shared calibration. A change to one must redo the log."""
    _install_hook()
    token = _opened.set(opened := set())
    try:
        yield
    finally:
        _opened.reset(token)
        for path in opened:
            if not (path.startswith(_NOT_DATA) or path.endswith((".py", ".pyc")) or _SCRATCH in path):
                files.depend_on(path)


@cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                opened.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(hook)
