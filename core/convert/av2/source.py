"""Lists and stamps the logs of Argoverse 2."""

from collections.abc import Sequence
from dataclasses import replace

from ... import storage
from ...errors import RunError
from ...problems import Report
from ...storage import Entry, urls
from ...storage.coverage import hash_versions
from ...work.job import digest
from ..folder import SourceFiles
from ..outline import SceneOutline
from ..source import DEFAULT_SPLIT, SPLITS, Folders, ForeignScene, ForeignSource
from .log import ANNOTATIONS, LIDAR, POSES, outline_log, sensor_of

MARKS = (POSES, ANNOTATIONS)
# The folders of Argoverse 2's top folder whose logs have the same layout.
SENSOR_DATASET = "sensor"
DATASETS = (SENSOR_DATASET, "lidar", "tbv")

_CAMERAS = "sensors/cameras"
_LEFT_OUT = ("maps", "the images between those that are nearest to a sweep")


def is_log(folder: str) -> bool:
    """One that has lost its tables counts too, so that their loss is told."""
    files, folders = storage.children(folder)
    return "sensors" in folders or any(file.path in MARKS for file in files)


class Av2Source(ForeignSource, kw_only=True):
    """`logs` are their folders, and `passed_over` names the other datasets beside the one that they are of."""

    title = "Argoverse 2"

    logs: tuple[str, ...]
    passed_over: tuple[str, ...] = ()

    def find(self) -> list[ForeignScene]:
        left_out = [*_LEFT_OUT, *(f"{name}/, which is another dataset" for name in self.passed_over)]
        origin = self._origin({}, left_out, {urls.name(log): _split_of(log) for log in self.logs})
        scenes = [ForeignScene(urls.name(log), _split_of(log) or DEFAULT_SPLIT, origin, log) for log in self.logs]
        return self._chosen(scenes)

    def survey(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        return storage.concurrently(self._surveyed, refs, self.location)

    def _surveyed(self, scene: ForeignScene) -> ForeignScene:
        folders, entries = _list(scene.root)
        sensors = [sensor_of(entry.path) for entry in entries]
        sizes = (e.size for e, name in zip(entries, sensors, strict=True) if name and self.selection.takes_sensor(name))
        return replace(
            scene,
            stamp=digest(entries),
            covered=folders.urls,
            settled=folders.settled,
            version_hashes=hash_versions((urls.join(scene.root, entry.path), entry) for entry in entries),
            size=sum(sizes),
            sensors=tuple(sorted({LIDAR, *filter(None, sensors)})),
        )

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        _, entries = _list(scene.root)
        if digest(entries) != scene.stamp:
            raise RunError(f"{scene.root} changed during the run; run the job again")
        return outline_log(scene.name, {entry.path for entry in entries}, files, self.selection, report)


def _split_of(log: str) -> str | None:
    above = urls.name(urls.parent(log)).lower()
    return above if above in SPLITS else None


def _list(log: str) -> tuple[Folders, list[Entry]]:
    """Each folder is listed by its name, since any of them may be a link."""
    cameras = [f"{_CAMERAS}/{name}/" for name in storage.children(urls.join(log, _CAMERAS)).folders]
    inside = {urls.join(log, path): path for path in ("", "calibration/", "map/", "sensors/lidar/", *cameras)}
    folders = Folders.now(inside)
    entries = (
        entry._replace(path=path + entry.path) for url, path in inside.items() for entry in storage.children(url).files
    )
    return folders, sorted(entries)
