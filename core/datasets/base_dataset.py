"""What all dataset classes share: their scenes' ontologies and statistics, look-ups, and the record of one datum."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, InitVar, dataclass
from functools import cached_property, partial, partialmethod, reduce
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from more_itertools import always_iterable
from PIL import Image

from .. import storage
from ..dgp.pose import Pose, pose_of
from ..dgp.reader import read_payload, read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection, Source, require_known
from ..dgp.source import SPLITS, find_scenes, require_own_autolabels
from ..errors import DataError, UsageError
from ..export.assembly import Recipe, View
from ..export.records import cloud_arrays
from ..model import labels as stored
from ..model.camera import Calibration
from ..model.images import ImageFile
from ..model.labels import Kind, Labels, label_name
from ..model.sample import CLOUD_TYPES, XYZ, Cloud, Datum, Frame, SensorType
from ..storage import urls
from ..storage.files import Files
from ..storage.links import common_folder
from .annotations import Annotation, Ontology, annotation_of, ontology_for
from .container import Location, Names, Requests, SceneContainer, datum_name_list, worded_for_python
from .geometry import Camera, camera_of, intrinsics_of
from .messages import Message, content_of, message, to_message

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataArray

T = TypeVar("T")
# What an entry of `dataset_item_index` has after its scene and row: one sensor's name, or those of several.
Sensors = TypeVar("Sensors")
Item = TypeVar("Item")
DatumRecord = OrderedDict[str, Any]
Annotations = dict[str, Annotation | None]


class DatasetMetadata:
    """`ontology_table` maps each annotation key, and each `<model>/<key>`, to its ontology."""

    def __init__(
        self, scenes: Sequence[SceneContainer], directory: Location, ontology_table: dict[str, Ontology] | None = None
    ) -> None:
        self.scenes = list(scenes)
        self.directory = directory
        self.ontology_table = ontology_table or {}

    @classmethod
    def from_scene_containers(
        cls,
        scene_containers: Sequence[SceneContainer],
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        autolabel_root: Location | None = None,
    ) -> Self:
        """Scenes must agree on the ontology of whatever is requested. Any other that they differ on is left out."""
        requests = Requests.of(requested_annotations, requested_autolabels)
        found: dict[str, tuple[Ontology, str]] = {}
        disputed = set()
        folders = [scene.directory for scene in scene_containers]
        folder = reduce(common_folder, folders, urls.parent(folders[0])) if folders else ""
        if autolabel_root and requests.autolabels:
            require_own_autolabels(urls.normalize(autolabel_root), folders)
        read = partial(_ontologies, requests, autolabel_root)
        for ontologies in storage.concurrently(read, scene_containers if requests.names else (), folder):
            for name, kind, classes in ontologies:
                ontology = ontology_for(kind, classes)
                first, first_url = found.setdefault(name, (ontology, classes.url))
                if first != ontology:
                    if name in requests.names:
                        raise DataError(f"gives {name} other classes than {first_url} does", classes.url, "structure")
                    disputed.add(name)
        table = {name: ontology for name, (ontology, _) in found.items() if name not in disputed}
        return cls(scene_containers, folder, table)

    @staticmethod
    def get_dataset_splits(dataset_json: Location) -> list[str]:
        """The splits that have scenes."""
        present = {split for ref in find_scenes(Source(str(dataset_json))).scenes for split in ref.splits}
        return [split for split in SPLITS.values() if split in present] + sorted(present - {*SPLITS.values()})

    @cached_property
    def metadata(self) -> Message:
        """A `DatasetMetadata` message with the image statistics that the scenes store, pooled."""
        found = [to_message(scene.open().record.statistics).image_statistics for scene in self.scenes]
        found = [item for item in found if item.count > 0 and len(item.mean) == len(item.stddev) == 3]
        if not found:
            return message("DatasetMetadata")
        counts = [int(item.count) for item in found]
        means, stddevs = np.array([item.mean for item in found]), np.array([item.stddev for item in found])
        mean = np.average(means, axis=0, weights=counts)
        variance = np.average(stddevs**2 + (means - mean) ** 2, axis=0, weights=counts)
        pooled = {"count": sum(counts), "mean": mean, "stddev": np.sqrt(variance)}
        return message("DatasetMetadata", statistics={"image_statistics": pooled})


def _ontologies(
    requests: Requests, autolabel_root: Location | None, container: SceneContainer
) -> list[tuple[str, Kind, stored.Ontology]]:
    """Also attaches the autolabels. A bad ontology file is an error only if its labels are requested."""
    container.attach_autolabels(requests.autolabels, autolabel_root)
    scene, found = container.open(), []
    for model, owner in [("", scene), *scene.autolabels.items()]:
        for kind in owner.ontology_kinds():
            name = label_name(model, kind.key)
            try:
                if name in requests.names or not model:
                    found.append((name, kind, owner.ontology(kind)))
            except DataError:
                if name in requests.names:
                    raise
    return found


class BaseDataset(Generic[Sensors, Item]):
    """Indexes scenes by their scene files. Sensor data and labels are read only when an item is asked for.

    A subclass says what an item is, with `_build_item_index` and `__getitem__`. `sample_idx_in_scene` counts the rows
    of a scene's `datum_index`, and a record's `sample` is its position in the scene. `additional_metadata` may be set
    to a table with a column `scene_name`, which `metadata_index` joins.
    """

    def __init__(
        self,
        dataset_metadata: DatasetMetadata,
        scenes: Sequence[SceneContainer],
        datum_names: Names,
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        split: str | None = None,
        autolabel_root: Location | None = None,
        ignore_raw_datum: Names = None,
    ) -> None:
        self.dataset_metadata = dataset_metadata
        self.scenes = list(scenes)
        self.requests = Requests.of(requested_annotations, requested_autolabels)
        self.requested_annotations, self.requested_autolabels = self.requests
        self.split = split
        self.additional_metadata: DataFrame | None = None
        self.autolabel_root = autolabel_root
        self.ignore_raw_datum = list(Recipe(ignore_raw=tuple(always_iterable(ignore_raw_datum))).ignore_raw)
        self._for_each_scene(self._prepare)
        self.datum_names = self._default_names() if datum_names is None else datum_name_list(datum_names)
        self._require_sensors(self.datum_names)
        for scene in self.scenes:
            scene.select_datums(self.datum_names, *self.requests)
        self._for_each_scene(SceneContainer.datum_positions)
        self.dataset_item_index = self._build_item_index()

    def _prepare(self, scene: SceneContainer) -> None:
        """Fills in what a scene keeps in memory."""
        scene.attach_autolabels(self.requested_autolabels, self.autolabel_root)
        scene.open()  # In Python 3.11, a cached property that did this would hold one lock for all scenes.
        _ = scene.sensor_types, scene.calibration_keys, scene.metadata_index

    def _for_each_scene(self, call: Callable[[SceneContainer], T]) -> list[T]:
        return storage.concurrently(call, self.scenes, self.scenes[0].directory) if self.scenes else []

    def _default_names(self) -> list[str]:
        names = self.list_datum_names_available_in_all_scenes()
        if self.scenes and not names:
            raise UsageError("no sensor is in every scene, so datum_names must be given")
        return names

    def _require_sensors(self, names: Sequence[str]) -> None:
        if self.scenes:
            require_known("sensor", names, {name for scene in self.scenes for name in scene.sensor_types})

    def _build_item_index(self) -> list[tuple[int, int, Sensors]]:
        return []

    def __len__(self) -> int:
        return len(self.dataset_item_index)

    def __getitem__(self, index: int) -> Item:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} items of {', '.join(self.datum_names)} in {len(self.scenes)} scenes)"

    def list_datum_names_available_in_all_scenes(self) -> list[str]:
        return sorted(set.intersection(*(set(scene.datum_names) for scene in self.scenes))) if self.scenes else []

    @cached_property
    def datum_index(self) -> list["DataArray"]:
        """Each scene's `datum_index`."""
        return [scene.datum_index for scene in self.scenes]

    def get_scene_metadata(self, scene_idx: int) -> dict[str, object]:
        return {"scene_index": scene_idx, "sample_index_in_scene": 0, **self.scenes[scene_idx].metadata_index}

    @property
    def metadata_index(self) -> dict[tuple[int, int], dict[str, object]]:
        """By (scene, 0). With `additional_metadata`, only the scenes that it names, each with its columns."""
        index = {(scene_idx, 0): self.get_scene_metadata(scene_idx) for scene_idx in range(len(self.scenes))}
        if self.additional_metadata is None:
            return index
        if "scene_name" not in self.additional_metadata:
            raise UsageError("additional_metadata needs a column scene_name")
        rows = self.additional_metadata.rename(columns=str).to_dict("records")
        added = {row["scene_name"]: row for row in rows}
        return {key: {**own, **added[own["scene_name"]]} for key, own in index.items() if own["scene_name"] in added}

    def _image_statistic(self, name: str) -> np.ndarray:
        """For R, G and B, from 0 to 255."""
        pooled = self.dataset_metadata.metadata.statistics.image_statistics
        if not pooled.count:
            raise DataError("no scene stores image statistics; `scenebeam stats` computes them", fault="missing")
        return np.array(getattr(pooled, name), np.float32)

    image_mean = property(lambda self: self._image_statistic("mean"))
    image_stddev = property(lambda self: self._image_statistic("stddev"))

    def get_sample(self, scene_idx: int, sample_idx_in_scene: int) -> Message:
        return self.scenes[scene_idx].get_sample(sample_idx_in_scene)

    def get_datum(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str) -> Message:
        return self.scenes[scene_idx].get_datum(sample_idx_in_scene, datum_name)

    def get_autolabels_for_datum(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str) -> dict[str, str]:
        return self.scenes[scene_idx].get_autolabels(sample_idx_in_scene, datum_name)

    @staticmethod
    def get_annotations(datum: Message) -> Message:
        """A `Datum` message's own map of annotation files, by annotation number."""
        return content_of(datum).annotations

    def get_datum_pose(self, datum: Message) -> Pose | None:
        """Sensor to world; `None` if the datum has no pose."""
        value = content_of(datum)
        if "pose" not in value.DESCRIPTOR.fields_by_name:
            raise TypeError("a file datum has no pose")
        return Pose.load(value.pose) if value.HasField("pose") else None

    def _calibration(self, calibration_key: str, datum_name: str) -> Calibration:
        for scene in self.scenes:
            sensors = scene.open().calibration(calibration_key) if calibration_key in scene.calibration_keys else {}
            if found := sensors.get(datum_name.lower()):
                return found
        raise UsageError(f"no scene has a calibration {calibration_key!r} with the sensor {datum_name}")

    def get_sensor_extrinsics(self, calibration_key: str, datum_name: str) -> Pose | None:
        """Sensor to vehicle."""
        return pose_of(self._calibration(calibration_key, datum_name).extrinsics)

    def get_camera_calibration(self, calibration_key: str, datum_name: str) -> Camera | None:
        """The camera that projects points of the vehicle's frame; `None` if the sensor is not one."""
        return camera_of(self._calibration(calibration_key, datum_name))

    @property
    def calibration_table(self) -> dict[tuple[str, str], tuple[Pose | None, Camera | None]]:
        return {key: found for scene in reversed(self.scenes) for key, found in scene.calibration_files.items()}

    @contextmanager
    def _reading(self, scene_idx: int) -> Iterator[Scene]:
        """A scene with a reader of its own, whose read-ahead threads no other thread or forked worker can meet."""
        with Files() as files, worded_for_python():
            scene = copy.copy(self.scenes[scene_idx].open())
            scene.unconfined = files
            yield scene

    def _wants_payload(self, datum: Datum) -> bool:
        return datum.type not in (*self.ignore_raw_datum, "file_datum")

    def _read_frames(
        self, scene_idx: int, row: int, sensors: Sequence[str], wants_payload: Callable[[Datum], bool]
    ) -> tuple[Scene, list[Frame]]:
        """Of one row, which must have the first of the sensors."""
        container = self.scenes[scene_idx]
        position = container.find_datum(row, sensors[0]).sample
        with self._reading(scene_idx) as scene:
            (loaded,) = read_samples(scene, [position], container.selection(sensors), wants_payload)
        return scene, loaded.frames

    def load_datum(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str) -> Image.Image | np.ndarray | str:
        """An RGB image, a float64 array with X, Y and Z before the other channels, or a file datum's stored path."""
        datum = self.scenes[scene_idx].find_datum(sample_idx_in_scene, datum_name)
        with self._reading(scene_idx) as scene:
            payload = None if datum.type == "file_datum" else read_payload(scene, datum)
        if isinstance(payload, Cloud):
            return payload.stack(sorted(payload.channels, key=lambda name: XYZ.index(name) if name in XYZ else 3))
        return Image.fromarray(payload.rgb()) if isinstance(payload, ImageFile) else datum.path

    def load_annotations(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str) -> Annotations:
        """Everything requested, with `None` for what the datum lacks."""
        _, (frame,) = self._read_frames(scene_idx, sample_idx_in_scene, [datum_name], lambda _: False)
        return self._annotations(frame)

    def _annotations(self, frame: Frame) -> Annotations:
        found = {labels.name: labels for labels in frame.labels}
        return {name: self._annotation(name, found[name]) if name in found else None for name in self.requests.names}

    def _annotation(self, name: str, labels: Labels) -> Annotation:
        ontology = self.dataset_metadata.ontology_table.get(name)
        if ontology is None and labels.kind.numbering != "none":
            raise DataError(f"cannot be loaded, as no scene names an ontology for {name}", labels.url, "structure")
        return annotation_of(labels, ontology)

    def _record(self, scene: Scene, view: View) -> DatumRecord:
        datum, (_, extrinsics, camera) = view.frame.datum, scene.calibration_of(view.frame.datum)
        record: DatumRecord = OrderedDict(timestamp=datum.timestamp, datum_name=datum.sensor)
        payload = view.payload if self._wants_payload(datum) else None
        if datum.type == "file_datum":
            record["filename"] = datum.path
        elif datum.type == "image":
            record["rgb"] = Image.fromarray(payload.rgb()) if isinstance(payload, ImageFile) else None
            record["intrinsics"] = camera and intrinsics_of(camera)
            record["distortion"] = camera and camera.distortion
        if datum.type != "file_datum":
            record.update(extrinsics=pose_of(extrinsics), pose=pose_of(datum.pose, datum.pose_frame))
        if datum.type in CLOUD_TYPES:
            record |= cloud_arrays(datum.type, payload if isinstance(payload, Cloud) else None)
        record.update(self._annotations(view.frame))
        if view.offsets is not None:
            record["accumulation_offset_t"] = view.offsets
        record.update(scene=scene.ref.name, sample=datum.sample)
        return record

    def _plain_record(self, scene_idx: int, row: int, datum_name: str) -> DatumRecord:
        scene, (frame,) = self._read_frames(scene_idx, row, [datum_name], self._wants_payload)
        return self._record(scene, View(frame))

    def _get(
        self, type_: SensorType, scene_idx: int, sample_idx_in_scene: int, datum_name: str
    ) -> tuple[DatumRecord, Annotations]:
        """The record of a datum of this type, and what `load_annotations` gives."""
        datum = self.scenes[scene_idx].find_datum(sample_idx_in_scene, datum_name)
        if datum.type != type_:
            raise TypeError(f"{datum.sensor} is of the type {datum.type}, not {type_}")
        record = self._plain_record(scene_idx, sample_idx_in_scene, datum_name)
        return record, {name: record[name] for name in self.requests.names}

    get_image_from_datum = partialmethod(_get, "image")
    get_radar_point_cloud_from_datum = partialmethod(_get, "radar_point_cloud")
    get_file_meta_from_datum = partialmethod(_get, "file_datum")

    def get_datum_index_for_datum_name(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str) -> int:
        """A datum's position in its sample, for `get_point_cloud_from_datum`."""
        scene = self.scenes[scene_idx]
        return scene.datums_of(sample_idx_in_scene).index(scene.find_datum(sample_idx_in_scene, datum_name))

    def get_point_cloud_from_datum(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str | int) -> Any:
        """Like `get_image_from_datum`. For a position, which packnet-sfm gives, the result is the record alone."""
        if isinstance(datum_name, str):
            return self._get("point_cloud", scene_idx, sample_idx_in_scene, datum_name)
        datum = self.scenes[scene_idx].datums_of(sample_idx_in_scene)[datum_name]
        return self._get("point_cloud", scene_idx, sample_idx_in_scene, datum.sensor)[0]


@dataclass(eq=False, repr=False)
class SplitArguments:
    """The first arguments of every class that reads the scenes of `split`, or with `None` all of them."""

    scene_dataset_json: InitVar[Location]
    split: str | None = "train"
    datum_names: Names = None
    requested_annotations: Names = None
    requested_autolabels: Names = None
    _: KW_ONLY
    allow_roots: InitVar[Iterable[Location]] = ()


@dataclass(eq=False, repr=False)
class SceneArguments:
    """The first arguments of every class that reads one scene."""

    scene_json: InitVar[Location]
    datum_names: Names = None
    requested_annotations: Names = None
    requested_autolabels: Names = None
    _: KW_ONLY
    allow_roots: InitVar[Iterable[Location]] = ()


class StoredDataset(BaseDataset[Sensors, Item]):
    """A dataset that opens its own scenes.

    dgp's classes take much the same arguments, but each in an order of its own. So each is a dataclass, and this class
    reads them as attributes. A dataclass takes the arguments of its last base first, and its own last.
    """

    _is_synchronized: ClassVar[bool] = False

    ignore_raw_datum: Names = None
    only_annotated_datums: bool
    use_diskcache: bool
    skip_missing_data: bool

    def __post_init__(self, location: Location, allow_roots: Iterable[Location], root: Location | None = None) -> None:
        """Takes the `InitVar`s of the bases, in the order in which they are declared."""
        is_one_scene = isinstance(self, SceneArguments)
        self.split = None if is_one_scene else self.split
        root = urls.normalize(root) if root else None
        allowed = tuple(map(urls.normalize, always_iterable(allow_roots)))
        scenes = self._find_scenes(Source(urls.normalize(location), root, None, allowed))
        if is_one_scene and len(scenes) != 1:
            raise UsageError(f"{location} holds {len(scenes)} scenes; name one scene JSON, or use a Dataset class")
        requests = Requests.of(self.requested_annotations, self.requested_autolabels)
        metadata = DatasetMetadata.from_scene_containers(scenes, *requests, self.autolabel_root)
        BaseDataset.__init__(
            self, metadata, scenes, self.datum_names, *requests, self.split, self.autolabel_root, self.ignore_raw_datum
        )

    def _find_scenes(self, source: Source) -> list[SceneContainer]:
        split = self.split and self.split.lower()
        with worded_for_python():
            dataset = find_scenes(source, Selection((split,) if split else None))
        if lacking := [ref.folder for ref in dataset.scenes if not ref.url]:
            raise UsageError(f"{lacking[0]} has agents and no scene JSON; `scenebeam index` reads agents into tables")
        refs = dataset.in_listed_order(split)
        if self.skip_missing_data:
            refs = compress(refs, storage.concurrently(storage.stat, [ref.url for ref in refs], refs[0].folder))
        return [
            SceneContainer(
                ref.url,
                is_datums_synchronized=self._is_synchronized,
                use_diskcache=self.use_diskcache,
                skip_missing_data=self.skip_missing_data,
                allow_roots=ref.roots or (),
                link_roots=ref.link_roots,
                name=ref.name,
            )
            for ref in refs
        ]
