"""A team's own logs, read by the team's own Python file: `convert --reader`.

The file has a list `CLASSES` and a function `read`, which takes the path of one log and yields its samples. The path is
always on disk, so that any library can open it: a log in a bucket is first copied to the worker.
"""

import errno
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from .. import storage
from ..dgp.kinds import KINDS
from ..errors import DataError, RunError, StorageError, UsageError
from ..model.labels import Ontology, named_class
from ..model.pose import large_yaws
from ..model.sample import Provenance
from ..problems import Report
from ..storage import Entry, urls
from ..storage.files import Fingerprint
from ..work.job import Script, blame
from ..work.pending_commit import count, examples
from ..work.run import Options
from .outline import SCRATCH, Moment, SceneOutline, SourceFiles
from .samples import Sample, SampleOutline
from .source import ForeignScene, ForeignSource, split_named

_MACHINE_ERRORS = (errno.EIO, errno.ENOSPC, errno.ENOMEM, errno.EMFILE, errno.ESTALE, errno.EACCES, errno.ETIMEDOUT)
_NOT_DATA = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", "/proc/", "/sys/")
_opened: ContextVar[set[str] | None] = ContextVar("opened", default=None)


def _load(script: Script) -> tuple[Callable[[Path], Iterable[Sample]], dict[str, Ontology]]:
    """The file's function `read`, and its ontologies by annotation key. A plain list of classes has an empty key."""
    module = script.module()
    if not callable(getattr(module, "read", None)):
        raise UsageError(f"{script.name} has no function `read`, which takes the path of a log and yields its samples")
    classes = getattr(module, "CLASSES", None)
    lists = classes if isinstance(classes, Mapping) else {} if classes is None else {"": classes}
    for key, names in lists.items():
        is_list = isinstance(names, list | tuple) and all(isinstance(name, str) and name for name in names)
        if not is_list or len(set(names)) < len(names) or key not in ("", *KINDS):
            expected = "a list of different names, or a dict of such lists by annotation key"
            raise UsageError(f"{script.name}: `CLASSES` must be {expected}, and not {classes!r}")
    return module.read, {key: Ontology(map(named_class, range(len(names)), names)) for key, names in lists.items()}


class ReaderSource(ForeignSource, kw_only=True):
    """`location` is a log or a glob of logs, and a log is a folder or a file. A scene's `handle` is its log's URL."""

    title = "a reader"

    script: Script

    def settings(self) -> Options:
        return {**super().settings(), "reader": self.script.sha256}

    def find(self) -> list[ForeignScene]:
        _load(self.script)
        root, logs, beside = self._logs()
        scenes = [_scene(log, root, is_file) for log, is_file in logs.items()]
        if len({scene.name for scene in scenes}) < len(scenes):
            advice = "end the glob in the logs' own extension"
            raise UsageError(f"{self.location} matches files whose names differ only in their extension; {advice}")
        left_out = [f"{count(len(beside), 'file')} beside the logs' folders: {examples(beside)}"] if beside else []
        return self._chosen(scenes, left_out)

    def _logs(self) -> tuple[str, dict[str, bool], list[str]]:
        """The folder that holds them all, whether each is a file, and the names of the files that are no logs."""
        location = self.location
        if (entry := storage.stat(location)) or any(storage.children(location)):
            storage.require_readable(location)
            return urls.parent(location) if entry else location, {location: bool(entry)}, []
        root, matches = storage.glob(location) if storage.is_pattern(location) else (location, [])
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
        return super().with_listings([scene for scene in refs if scene.handle != out], out)

    def _with_listing(self, scene: ForeignScene, out: str) -> ForeignScene:
        entries = _entries(scene.handle, out)
        size = sum(entry.size for entry in entries.values())
        return replace(scene, fingerprint=Fingerprint.of(entries.items(), also=scene.handle), size=size)

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        return _Log(scene, self, files, report)


class _Log(SampleOutline):
    """The user's file is run anew for each log, so that what it loads only once counts as an input of every log."""

    provenance = Provenance(format="reader")

    def __init__(self, scene: ForeignScene, source: ReaderSource, files: SourceFiles, report: Report) -> None:
        super().__init__(scene, source, files, report)
        self.url, self._script = scene.handle, source.script.name
        self._large_yaws: list[float] = []
        with self._watching():
            self._read, self.classes = _load(source.script)
        self.default_classes = self.classes.pop("", None)
        self._root = files.on_disk(() if urls.is_local(scene.handle) else _entries(scene.handle))
        self._path = self._root / urls.relative(scene.handle, scene.root)
        self._count_as_read(self.url)  # A library such as SQLite opens it without Python's `open`.

    def _count_as_read(self, url: str) -> None:
        if entry := storage.stat(url):
            self.files.count_as_read(url, entry.size)

    def path_from_root(self, path: str) -> str:
        """A reader's paths may start at the log's folder."""
        folder = self._path if self._path.is_dir() else self._path.parent
        return urls.relative(urls.join(str(folder), path), str(self._root))

    def read_moments(self) -> Iterator[Moment]:
        yield from super().read_moments()
        for path in _uninstalled_modules():
            self.files.depend_on(path)

    def read_samples(self) -> Iterator[Sample]:
        with self._running(0):
            samples = iter(self._read(self._path))
        for number in itertools.count():
            with self._running(number):
                taken = list(itertools.islice(samples, 1))
            if not taken:
                break
            yield from taken
        unseen = set(self.selection.sensors or ()) - self.sensors_seen
        self.notes += [f"Not every log has the sensor {name}, which --sensors names" for name in unseen]
        if self._large_yaws:
            advice = "If they are in degrees, the poses are wrong; give math.radians(yaw)"
            self.notes.append(f"Warning: Pose.turned takes radians, and got angles of over two turns. {advice}")

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """A reader may open files outside its log, such as a shared calibration. A change to one must redo the log."""
        _install_hook()
        files_token, yaws_token = _opened.set(opened := set()), large_yaws.set(self._large_yaws)
        try:
            yield
        finally:
            _opened.reset(files_token)
            large_yaws.reset(yaws_token)
            for path in opened:
                if not (path.startswith(_NOT_DATA) or path.endswith((".py", ".pyc")) or SCRATCH in path):
                    self.files.depend_on(path)
                    self._count_as_read(path)

    @contextmanager
    def _running(self, number: int) -> Iterator[None]:
        """An exception in the user's code is the log's fault, unless a package or the machine is to blame.

        Those must not be stored as bad data, because fixing them changes nothing that would redo the log.
        """
        try:
            with self._watching():
                yield
        except StorageError:
            raise
        except (Exception, SystemExit) as error:
            reason = f"log {self.name}, sample {number}: {blame(error, self._script)}"
            if isinstance(error, ImportError):
                raise UsageError(reason) from error
            if isinstance(error, MemoryError) or getattr(error, "errno", None) in _MACHINE_ERRORS:
                raise RunError(reason) from error
            raise DataError(reason.replace(str(self._path), self.url), self.url) from error


def _scene(log: str, root: str, is_file: bool) -> ForeignScene:
    """Its split is that of the nearest folder which is named for one, up to `root`, where the glob starts."""
    path, folder = urls.name(log) if log == root else urls.relative(log, root), urls.parent(log)
    while not (split := split_named(urls.name(folder))) and folder != root and urls.is_within(folder, root):
        folder = urls.parent(folder)
    name = os.path.splitext(path)[0] if is_file else path
    return ForeignScene(name=name, alias=path, split=split, root=root, handle=log)


def _entries(log: str, out: str = "") -> dict[str, Entry]:
    """A log's files by their URL, without those of an OUT inside it."""
    if entry := storage.stat(log):
        return {log: entry}
    entries = {urls.join(log, entry.path): entry for entry in storage.walk(log)}
    return {url: entry for url, entry in entries.items() if not (out and urls.is_within(url, out))}


def _uninstalled_modules() -> list[str]:
    """The files of the user's own modules, as on `PYTHONPATH`. Python opens each only once, so any log may use any."""
    loaded = ((name, getattr(module, "__dict__", {}).get("__file__")) for name, module in sys.modules.copy().items())
    paths = (path for name, path in loaded if isinstance(path, str) and not name.startswith(("scenebeam", "__")))
    return [os.path.abspath(path) for path in paths if not (path.startswith(_NOT_DATA) or "-packages/" in path)]


@cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple) -> None:
        if event == "open" and (opened := _opened.get()) is not None:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                opened.add(os.path.abspath(os.fsdecode(path)))

    sys.addaudithook(hook)
