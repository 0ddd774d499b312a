"""A scene file, and the small files that belong to the whole scene: calibrations, ontologies and autolabel scenes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

from ..errors import DataError
from ..geometry import Transform
from ..model.camera import Calibration, Camera
from ..problems import Guard, Report, raise_problem
from ..schema.records import Record, parse, record_of
from ..storage import urls
from ..storage.files import Files, resolve
from .kinds import Kind, kind_of, kinds_of
from .ontology import Ontology, OntologyClass, parse_classes
from .scene_file import parse_scene
from .source import SceneRef

T = TypeVar("T")
SensorType = Literal["image", "point_cloud", "radar_point_cloud", "file_datum"]
SENSOR_TYPES: tuple[SensorType, ...] = ("image", "point_cloud", "radar_point_cloud", "file_datum")


@dataclass(slots=True)
class Datum:
    """One sensor's part of a sample. `position` is in `Scene.data`, and paths are as stored.

    `record` is the `dgp.proto.Datum`, and `value` the Image, PointCloud, RadarPointCloud or FileDatum in it.
    """

    sample: int
    position: int
    sensor: str
    type: SensorType
    timestamp: int | None
    pose: Transform | None
    path: str
    annotations: list[tuple[Kind, str]]
    record: Record
    value: Record

    @property
    def channels(self) -> list[str]:
        """The declared channels of a lidar or radar datum."""
        return self.value.point_format or self.value.point_fields


class Sample(NamedTuple):
    """`datums` are in the order of their sensor names. `record` is the `dgp.proto.Sample`."""

    position: int
    timestamp: int | None
    datums: list[Datum]
    record: Record


def _content(record: Record) -> tuple[SensorType, Record, str, dict[int, str]] | None:
    """A datum's type, value, file and annotation files."""
    for type_ in SENSOR_TYPES:
        if record.datum.has(type_):
            value = getattr(record.datum, type_)
            if type_ == "file_datum":
                return type_, value, value.datum.filename, {n: file.filename for n, file in value.annotations.items()}
            return type_, value, value.filename, value.annotations
    return None


class Scene:
    """Reads a scene file at once, raising `DataError` if it cannot, and the files around it when they are asked for.

    What is wrong with those, or with a sample, goes to `report` and is left out. `watch` is shown every file that is
    read, as (url, role, bytes, names of its unknown JSON fields).
    """

    def __init__(
        self,
        ref: SceneRef,
        files: Files | None = None,
        report: Report = raise_problem,
        watch: Callable[[str, str, bytes, list[str]], None] | None = None,
    ) -> None:
        self.ref = ref
        self.files = files or Files()
        self.report = report
        self.watch = watch or _ignore
        self._classes: dict[str, list[OntologyClass]] = {}
        self._ontologies: dict[str, Ontology] = {}
        self._calibrations: dict[str, dict[str, Calibration]] = {}
        self.record = self._read(parse_scene, ref.url, "scene") if ref.url else record_of("dgp.proto.Scene", {})
        if ref.url and not (self.record.has("samples") or self.record.has("data") or self.record.has("name")):
            raise DataError("is not a DGP scene: it has no samples, data or name", ref.url, "structure")

    def __len__(self) -> int:
        return len(self.record.samples)

    def guard(self, role: str, sample: int | None = None, sensor: str | None = None) -> Guard:
        return Guard(self.report, self.ref.name, role, sample, sensor)

    def url(self, path: str) -> str:
        """Where a path stored in this scene leads."""
        return resolve(self.ref.folder, path, self.ref.roots)

    def read_record(self, message: str, url: str, role: str) -> Record:
        """Reads a JSON file of a message in the package `dgp.proto`."""
        return self._read(partial(parse, f"dgp.proto.{message}"), url, role)

    def _read(self, parser: Callable[[bytes, str, list[str]], T], url: str, role: str) -> T:
        data, unknown = self.files.read(url), []
        parsed = parser(data, url, unknown)
        self.watch(url, role, data, unknown)
        return parsed

    @property
    def datum_keys(self) -> list[str]:
        """The key of each entry of `Scene.data`, without parsing any again."""
        return self.record.data.keys if self.record.data else []

    @cached_property
    def positions(self) -> dict[str, int | None]:
        """Datum keys and their positions in `Scene.data`; `None` for a key that differing datums share."""
        positions: dict[str, int | None] = {}
        data = self.record.data
        for position, key in enumerate(self.datum_keys):
            first = positions.setdefault(key, position)
            if first is not None and first != position and data[first] != data[position]:
                positions[key] = None
        return positions

    def sample(self, position: int) -> Sample:
        """Datums are found by key alone: neither timestamps, `id.index` nor links are reliable in real data."""
        record = self.record.samples[position]
        datums: dict[str, Datum] = {}
        for key in dict.fromkeys(record.datum_keys):
            with self.guard("datum", position):
                datum = self._datum(key, position)
                if datums.setdefault(datum.sensor.lower(), datum) is not datum:
                    raise self._flaw(f"sample {position} has two datums of the sensor {datum.sensor}")
        return Sample(position, record.id.timestamp, sorted(datums.values(), key=lambda datum: datum.sensor), record)

    def _flaw(self, reason: str) -> DataError:
        return DataError(reason, self.ref.url, "structure")

    def _datum(self, key: str, sample: int) -> Datum:
        position = self.positions.get(key)
        if position is None:
            owners = "several different datums have" if key in self.positions else "no datum has"
            raise self._flaw(f"sample {sample} lists the key {key!r}, which {owners}")
        record = self.record.data[position]
        if not (content := _content(record)):
            raise self._flaw(f"the datum {key!r} of sample {sample} holds no image, point cloud or file")
        type_, value, path, annotations = content
        pose = Transform.of(value.pose) if value.has("pose") else None
        return Datum(
            sample,
            position,
            record.id.name,
            type_,
            record.id.timestamp,
            pose,
            path,
            kinds_of(annotations),
            record,
            value,
        )

    def annotations_at(self, position: int) -> list[tuple[Kind, str]]:
        """The annotation files of any entry of `Scene.data`, whether or not a sample lists it."""
        content = _content(self.record.data[position])
        return kinds_of(content[3]) if content else []

    def calibration(self, key: str) -> dict[str, Calibration]:
        """A calibration file's sensors by lower-case name. It is empty for no key, and for a file that is bad."""
        if key not in self._calibrations:
            found = {}
            if key:
                with self.guard("calibration"):
                    found = self._read_calibration(self.url(f"calibration/{key}.json"))
            self._calibrations[key] = found
        return self._calibrations[key]

    def _read_calibration(self, url: str) -> dict[str, Calibration]:
        record = self.read_record("SampleCalibration", url, "calibration")
        count = len(record.names)
        if {len(record.extrinsics), len(record.intrinsics)} - {0, count}:
            counts = f"{count} names, {len(record.intrinsics)} intrinsics and {len(record.extrinsics)} extrinsics"
            raise DataError(f"has {counts}, which cannot be paired", url, "structure")
        sensors = {}
        for position, name in enumerate(record.names):
            camera = Camera(**vars(record.intrinsics[position])) if record.intrinsics else None
            extrinsics = Transform.of(record.extrinsics[position]) if record.extrinsics else None
            found = Calibration(name, extrinsics, camera if camera and (camera.fx or camera.fy) else None)
            if sensors.setdefault(name.lower(), found) != found:
                raise DataError(f"has two different entries for the sensor {name}", url, "structure")
        return sensors

    def ontology_kinds(self) -> list[Kind]:
        """The kinds with classes for which the scene names an ontology."""
        kinds = (kind_of(number) for number, stem in sorted(self.record.ontologies.items()) if stem)
        return [kind for kind in kinds if kind.numbering != "none"]

    def ontology(self, kind: Kind) -> Ontology:
        """A kind's ontology. It is empty if the scene names none, and for a file that is bad."""
        if kind.key not in self._ontologies:
            stem = self.record.ontologies.get(kind.number) if kind.numbering != "none" else None
            self._ontologies[kind.key] = self.ontology_file(stem, kind.numbering == "semantic")
        return self._ontologies[kind.key]

    def ontology_file(self, stem: str | None, semantic: bool = False) -> Ontology:
        if not stem:
            return Ontology()
        path = f"ontology/{stem.removesuffix('.json')}.json"
        if path not in self._classes:
            classes = []
            with self.guard("ontology"):
                classes = self._read(parse_classes, self.url(path), "ontology")
            self._classes[path] = classes
        return Ontology(self._classes[path], semantic, urls.join(self.ref.folder, path))

    @cached_property
    def autolabels(self) -> dict[str, "Scene"]:
        """Each model's copy of the scene, whose paths and ontologies are its own."""
        scenes = {}
        for model, folder in self.ref.autolabels:
            roots = self.ref.roots and (*self.ref.roots, folder)
            with self.guard("autolabels"):
                ref = SceneRef(
                    self.ref.name, urls.join(folder, "scene.json"), folder, self.ref.root, self.ref.splits, roots
                )
                scenes[model] = Scene(ref, self.files, self.report, self.watch)
        return scenes

    def autolabels_of(self, key: str) -> list[tuple[str, Kind, str]]:
        """The model, kind and stored path of each autolabel of the datum with this key."""
        return [
            (model, kind, path)
            for model, scene in self.autolabels.items()
            if (position := scene.positions.get(key)) is not None
            for kind, path in scene.annotations_at(position)
        ]


def _ignore(*_: Any) -> None:
    pass
