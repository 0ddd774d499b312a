"""The scenes of a dataset, and the names of the sensors and labels that are requested of them.

Each scene has a small index that is always in memory, and its scene file, which is read when it is needed.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from more_itertools import always_iterable

from .. import storage
from ..dgp.kinds import KINDS
from ..dgp.pose import Pose, pose_of
from ..dgp.reader import selected_labels, selected_ontologies
from ..dgp.scene import Scene
from ..dgp.scene_file import datum_content
from ..dgp.selection import SceneRef, Selection
from ..errors import DataError, MissingFileError, UsageError
from ..model.labels import label_name, split_label_name
from ..model.sample import CLOUD_TYPES, Datum, SensorType
from ..problems import Problem, raise_problem
from ..storage import urls
from ..storage.files import Files
from ..storage.links import OutsideRootError
from .geometry import Camera, camera_of
from .messages import Message, to_message

if TYPE_CHECKING:
    from xarray import DataArray

Location = str | os.PathLike[str]
Names = Sequence[str] | None

_SCENES_KEPT = 256


def datum_name_list(datum_names: Names) -> list[str]:
    names = [str(name).lower() for name in always_iterable(datum_names)]
    if not names:
        raise UsageError("datum_names is empty")
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise UsageError(f"datum_names has {', '.join(repeated)} more than once")
    return names


def _key(name: str) -> str:
    if name.lower() not in KINDS and not re.fullmatch(r"annotation_(minus_)?\d+", name.lower()):
        raise UsageError(f"no annotation named {name}; there are: {', '.join(KINDS)}")
    return name.lower()


def _autolabel(name: str) -> str:
    model, key = split_label_name(name)
    if model in ("", ".", "..") or "/" in model or not key:
        raise UsageError(f"an autolabel is requested as <model>/<annotation key>, not as {name!r}")
    return label_name(model, _key(key))


class Requests(NamedTuple):
    annotations: tuple[str, ...] = ()
    autolabels: tuple[str, ...] = ()

    @classmethod
    def of(cls, annotations: Names, autolabels: Names) -> Self:
        return cls(
            tuple(dict.fromkeys(map(_key, always_iterable(annotations)))),
            tuple(dict.fromkeys(map(_autolabel, always_iterable(autolabels)))),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.annotations + self.autolabels


@contextmanager
def worded_for_python() -> Iterator[None]:
    """Says which argument allows a folder outside the dataset."""
    try:
        yield
    except OutsideRootError as error:
        reason = f"{error.reason}; if you trust it, put {error.root} in allow_roots"
        raise DataError(reason, error.path, error.fault) from None


class SceneContainer:
    """`autolabeled_scenes` maps each `<model>/<key>` to the container of that model's copy of the scene.

    With `use_diskcache`, a process keeps only the scene files that it used last, and otherwise all. Nothing is ever
    written. Stored paths must stay in the scene's folder or under `allow_roots`. Links may also lead
    into `link_roots`.
    """

    def __init__(
        self,
        scene_path: Location,
        directory: Location | None = None,
        autolabeled_scenes: Mapping[str, "SceneContainer"] | None = None,
        is_datums_synchronized: bool = False,
        use_diskcache: bool = True,
        skip_missing_data: bool = False,
        *,
        allow_roots: Iterable[Location] = (),
        link_roots: Iterable[str] = (),
        name: str | None = None,
    ) -> None:
        self.scene_path = urls.normalize(scene_path)
        self.directory = urls.normalize(directory) if directory else urls.parent(self.scene_path)
        self.name = name or urls.name(self.directory)
        self.autolabeled_scenes = dict(autolabeled_scenes or {})
        self.is_datums_synchronized = is_datums_synchronized
        self.use_diskcache = use_diskcache
        self.skip_missing_data = skip_missing_data
        self.selected_datums: list[str] | None = None
        self.requests = Requests()
        self._roots = (self.directory, *map(urls.normalize, always_iterable(allow_roots)))
        self._link_roots = tuple(link_roots)
        self._digest = b""
        self._kept: Scene | None = None
        self._index: np.ndarray | None = None

    def open(self) -> Scene:
        """The reader's view of the scene."""
        if self.use_diskcache:
            return _recently_read(self, len(self.autolabeled_scenes))
        if self._kept is None:
            self._kept = self._read()
        return self._kept

    def attach_autolabels(self, names: Sequence[str], autolabel_root: Location | None) -> None:
        """Finds each model's copy of this scene. With `skip_missing_data`, a copy may be absent."""
        home = (
            urls.join(urls.normalize(autolabel_root), urls.name(self.directory)) if autolabel_root else self.directory
        )
        for name in (name for name in names if name not in self.autolabeled_scenes):
            url = urls.join(home, f"autolabels/{split_label_name(name)[0]}/scene.json")
            if storage.stat(url):
                other = SceneContainer(url, allow_roots=self._roots, link_roots=self._link_roots)
                if urls.is_within(url, self.directory):  # Then it may read only what this scene may.
                    other._roots = self._roots
                self.autolabeled_scenes[name], self._kept = other, None
            elif not self.skip_missing_data:
                raise MissingFileError(f"no such file, so {self.name} has no autolabels {name}", url)

    def _read(self) -> Scene:
        models = {split_label_name(name)[0]: other.directory for name, other in self.autolabeled_scenes.items()}
        ref = SceneRef(self.name, self.scene_path, self.directory, self.directory, roots=self._roots)
        ref = ref.replace(autolabels=tuple(models.items()), link_roots=self._link_roots)
        with worded_for_python():
            scene = Scene(ref, report=self._report, watch=self._require_unchanged)
        _ = scene.positions, scene.autolabels  # Copies of the scene then share them.
        return scene

    def _require_unchanged(self, url: str, role: str, data: bytes, unknown: list[str]) -> None:
        if url == self.scene_path:
            digest = hashlib.sha1(data).digest()
            if self._digest not in (b"", digest):
                raise DataError("has changed since the dataset was opened; open it again", url, "structure")
            self._digest = digest

    def _report(self, problem: Problem) -> None:
        """Calibration is optional. On request, so are label files and a source of depth that is not selected."""
        gives_depth = problem.role in CLOUD_TYPES and str(problem.sensor).lower() not in self.columns
        is_skipped = self.skip_missing_data and (problem.role in self.requests.annotations or gives_depth)
        if problem.fault != "missing" or not (problem.role == "calibration" or is_skipped):
            with worded_for_python():
                raise_problem(problem)

    def __getstate__(self) -> Mapping[str, object]:
        return {name: value for name, value in vars(self).items() if name != "scene"} | {"_kept": None}

    def __repr__(self) -> str:
        return f"SceneContainer({self.scene_path!r})"

    def select_datums(
        self, datum_names: Sequence[str], requested_annotations: Names = None, requested_autolabels: Names = None
    ) -> None:
        self.selected_datums = sorted(datum_name_list(datum_names))
        self.requests = Requests.of(requested_annotations, requested_autolabels)
        self._index = None
        vars(self).pop("rows", None)

    requested_annotations = property(lambda self: self.requests.annotations)
    requested_autolabels = property(lambda self: self.requests.autolabels)

    @cached_property
    def sensor_types(self) -> dict[str, SensorType]:
        """The type of each sensor that a sample lists, by lower-case name."""
        scene = self.open()
        found = {d.sensor.lower(): d.type for position in range(len(scene)) for d in scene.sample(position).datums}
        return dict(sorted(found.items()))  # pyright: ignore[reportReturnType]

    @property
    def datum_names(self) -> list[str]:
        return list(self.sensor_types)

    def get_datum_type(self, datum_name: str) -> str | None:
        return self.sensor_types.get(datum_name.lower())

    @property
    def columns(self) -> list[str]:
        return self.selected_datums or self.datum_names

    @cached_property
    def rows(self) -> list[int]:
        """Each row's position in `samples`."""
        positions = self.datum_positions()
        if not self.is_datums_synchronized:
            return list(range(len(positions)))
        return np.flatnonzero((positions >= 0).all(axis=1)).tolist()

    def positions_with(self, sensor: str) -> list[int]:
        """The samples that have a selected sensor, with those that were dropped for lacking another."""
        return np.flatnonzero(self.datum_positions()[:, self.columns.index(sensor)] >= 0).tolist()

    def datum_positions(self) -> np.ndarray:
        """A position in `data`, or -1, for each sample and column."""
        if self._index is None:
            scene, columns, files = self.open(), self.columns, Files()
            values = np.full((len(scene), len(columns)), -1, np.int32)
            for position in range(len(scene)):
                for datum in scene.sample(position).datums:
                    name = datum.sensor.lower()
                    if name in columns and (not self.skip_missing_data or _exists(files, scene, datum.path)):
                        values[position, columns.index(name)] = datum.position
            self._index = values
        return self._index

    def annotated(self) -> set[tuple[int, str]]:
        """The sample and sensor of each selected datum that lists a requested annotation or autolabel."""
        scene, selection, files = self.open(), self.selection(self.columns), Files()
        return {
            (position, datum.sensor.lower())
            for position in self.rows
            for datum in scene.sample(position).datums
            if selection.takes_sensor(datum.sensor)
            for model, _, path in selected_labels(scene, datum, selection)
            if model or not self.skip_missing_data or _exists(files, scene, path)
        }

    def selection(self, sensors: Collection[str]) -> Selection:
        return Selection(None, tuple(sensors), self.requests.annotations, self.requests.autolabels)

    @property
    def datum_index(self) -> "DataArray":
        """An `xarray.DataArray` of positions in `data`, by sample and sensor."""
        return _labelled(self.datum_positions()[self.rows], samples=self.rows, datums=self.columns)

    @property
    def annotation_index(self) -> "DataArray":
        """An `xarray.DataArray` that says which of the requested labels each entry of `data` lists."""
        scene = self.open()
        names = [*self.requests.annotations, *self.autolabeled_scenes]
        values = np.zeros((len(scene.datum_keys), len(names)), bool)
        for position, key in enumerate(scene.datum_keys):
            found = {kind.key for kind, _ in scene.annotations_at(position)} | self._autolabels_of(key).keys()
            values[position] = [name in found for name in names]
        return _labelled(values, datums=range(len(values)), annotations=names)

    def datums_of(self, sample_idx_in_scene: int) -> list[Datum]:
        """All of a row's datums, selected or not."""
        return self.open().sample(self.rows[sample_idx_in_scene]).datums

    def find_datum(self, sample_idx_in_scene: int, datum_name: str) -> Datum:
        datums = self.datums_of(sample_idx_in_scene)
        for datum in datums:
            if datum.sensor.lower() == datum_name.lower():
                return datum
        position, there = self.rows[sample_idx_in_scene], ", ".join(datum.sensor for datum in datums) or "none"
        raise UsageError(f"sample {position} of {self.name} has no datum of {datum_name}; it has: {there}")

    def get_sample(self, sample_idx_in_scene: int) -> Message:
        return to_message(self.open().record.samples[self.rows[sample_idx_in_scene]])

    def get_datum(self, sample_idx_in_scene: int, datum_name: str) -> Message:
        return to_message(self.open().record.data[self.find_datum(sample_idx_in_scene, datum_name).position])

    @cached_property
    def scene(self) -> Message:
        """The whole `Scene` message."""
        return to_message(self.open().record)

    samples = property(lambda self: self.scene.samples)
    data = property(lambda self: self.scene.data)

    def _autolabels_of(self, key: str) -> dict[str, str]:
        return {
            name: path
            for model, kind, path in self.open().autolabels_of(key)
            if (name := label_name(model, kind.key)) in self.autolabeled_scenes
        }

    @property
    def autolabels(self) -> dict[str, dict[str, str]]:
        """By datum key, each autolabel's path as stored, which leads from its model's folder."""
        return {key: self._autolabels_of(key) for key in self.open().datum_keys}

    def get_autolabels(self, sample_idx_in_scene: int, datum_name: str) -> dict[str, str]:
        return self._autolabels_of(self.find_datum(sample_idx_in_scene, datum_name).key)

    @cached_property
    def calibration_keys(self) -> list[str]:
        return self.open().calibration_keys

    @property
    def calibration_files(self) -> dict[tuple[str, str], tuple[Pose | None, Camera | None]]:
        """Extrinsics and camera, by calibration key and lower-case sensor name."""
        return {
            (key, sensor): (pose_of(found.extrinsics), camera_of(found))
            for key in self.calibration_keys
            for sensor, found in self.open().calibration(key).items()
        }

    @property
    def ontology_files(self) -> dict[str, str]:
        """By annotation key, and by `<model>/<key>` for the autolabels in `autolabeled_scenes`."""
        found = selected_ontologies(self.open(), Selection(autolabels=tuple(self.autolabeled_scenes)))
        return {label_name(model, kind.key): ontology.url for model, kind, ontology in found}

    @cached_property
    def metadata_index(self) -> dict[str, str | int | None]:
        scene = self.open()
        return {
            "log_id": scene.info.log,
            "timestamp": next(iter(scene.times), None),
            "scene_name": scene.info.name,
            "scene_description": scene.info.description,
        }

    def check_datum_file(self, datum_idx_in_scene: int) -> bool:
        scene = self.open()
        content = datum_content(scene.record.data[datum_idx_in_scene])
        return content is not None and storage.stat(scene.url(content.path)) is not None

    def check_files(self) -> bool:
        """Whether the scene file and its calibration files exist."""
        return storage.stat(self.scene_path) is not None and all(
            storage.stat(self.open().calibration_url(key)) for key in self.calibration_keys
        )


@lru_cache(_SCENES_KEPT)
def _recently_read(container: SceneContainer, autolabels: int) -> Scene:
    return container._read()


def _exists(files: Files, scene: Scene, path: str) -> bool:
    with suppress(MissingFileError), worded_for_python():
        files.require(scene.url(path), scene.boundary)
        return True
    return False


def _labelled(values: np.ndarray, **axes: Sequence[int | str]) -> "DataArray":
    try:
        import xarray
    except ImportError as error:
        raise UsageError("this index is an xarray.DataArray: install scenebeam with its [xarray] extra") from error
    return xarray.DataArray(values, dims=list(axes), coords={name: list(labels) for name, labels in axes.items()})
