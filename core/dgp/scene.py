"""A scene file, and the small files that belong to the whole scene: calibrations, ontologies and autolabel scenes."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self

from ..errors import DataError
from ..merging import grouped
from ..model.camera import Calibration, Camera
from ..model.changes import NO_CHANGES, Changes, ClassMap, Size
from ..model.images import read_image
from ..model.labels import Kind, Labels, Ontology, OntologyClass
from ..model.pose import Point, Pose
from ..model.sample import EARLIEST_YEAR, LATEST_YEAR, Datum, Provenance, Sample, SceneInfo, token_in, year_of
from ..problems import Guard, Report, raise_problem
from ..schema.records import Record, parse, plain, record_of
from ..storage import urls
from ..storage.files import Files, resolve
from ..storage.links import Boundary
from .kinds import kind_of, kinds_of
from .scene_file import calibration_path, datum_content, ontology_path, open_scene, parse_ontology, read_scene
from .selection import SceneRef

_SAMPLES_KEPT = 4
# Parallel Domain's first dialect gives these numbers to images, and an ontology to some of them.
_SHARED_NUMBERS = range(10, 16)


def pose_of(pose: Record) -> Pose:
    """Converts a `dgp.proto.Pose`."""
    at, turn = pose.translation, pose.rotation
    return Pose(at.x, at.y, at.z, turn.qw, turn.qx, turn.qy, turn.qz)


class Scene:
    """Reads a scene file at once, raising `DataError` if it cannot, and the files around it when they are asked for.

    What is wrong with those, or with a sample, goes to `report` and is left out. `watch` is shown every file that is
    read, as (url, role, bytes, names of its unknown JSON fields). An autolabel scene stays within `owner_boundary`.

    `calibration` and `ontology` give what goes with samples after the `changes`, which `change_sample` applies.
    """

    def __init__(
        self,
        ref: SceneRef,
        files: Files | None = None,
        report: Report = raise_problem,
        watch: Callable[[str, str, bytes, list[str]], None] | None = None,
        changes: Changes = NO_CHANGES,
        owner_boundary: Boundary | None = None,
    ) -> None:
        self.ref = ref
        self.changes = changes
        self.unconfined = files or Files()
        self.boundary = owner_boundary
        if not owner_boundary and ref.roots is not None:
            given = [folder for _, folder in ref.autolabels if not urls.is_within(folder, ref.folder)]
            self.boundary = Boundary([*ref.roots, *ref.link_roots, *given], self.unconfined.paths)
        self._report = report
        self.watch = watch or (lambda *_: None)
        self._classes: dict[str, Sequence[OntologyClass]] = {}
        self._ontologies: dict[str, Ontology] = {}
        self._calibrations: dict[str, dict[str, Calibration]] = {"": {}}
        self._class_maps: dict[Ontology, ClassMap] = {}
        self._calibrated_sizes: dict[str, dict[str, Size]] = {}
        self._samples: dict[int, tuple[Sample, list[DataError]]] = {}
        self._vehicle_poses: dict[int, Pose | None] = {}
        self._samples_kept = _SAMPLES_KEPT
        self.box_files: dict[int, dict[tuple[str, str], Labels]] | None = None
        self.record = record_of("dgp.proto.Scene", {})
        if ref.url:
            read = read_scene if owner_boundary else open_scene  # Only `open_scene` may widen the boundary.
            data, self.record, unknown = read(ref, self.unconfined, self.boundary)
            self.watch(ref.url, "scene", data, unknown)

    def __len__(self) -> int:
        return len(self.record.samples)

    @cached_property
    def info(self) -> SceneInfo:
        record = self.record
        return SceneInfo(
            name=record.name,
            description=record.description,
            log=record.log,
            creation_date=record.creation_date,
            metadata=dict(record.metadata),
            statistics=plain(record.statistics) if record.has("statistics") else None,
        )

    @property
    def times(self) -> list[int | None]:
        """Each sample's timestamp."""
        return [sample.id.timestamp for sample in self.record.samples]

    @property
    def tokens(self) -> dict[str, int]:
        """The position of each sample that has a `Sample.token`. No datum is parsed."""
        tokens = (token_in(sample.metadata) for sample in self.record.samples)
        return {token: position for position, token in enumerate(tokens) if token}

    @property
    def calibration_keys(self) -> list[str]:
        """The calibration keys that samples use, sorted."""
        return sorted({sample.calibration_key for sample in self.record.samples} - {""})

    def reporting_to(self, report: Report) -> Self:
        """A copy whose problems go to another `report`. It shares the files that have been parsed."""
        other = copy.copy(self)
        other._report = report
        vars(other).pop("autolabels", None)
        return other

    def guard(self, role: str, sample: int | None = None, sensor: str | None = None) -> Guard:
        return Guard(self._report, self.ref.name, role, sample, sensor)

    def url(self, path: str) -> str:
        """Where a path stored in this scene leads."""
        return resolve(self.ref.folder, path, self.ref.roots)

    def calibration_url(self, key: str) -> str:
        return self.url(calibration_path(key))

    def path_from_root(self, url: str) -> str | None:
        """How tables name a file."""
        return urls.relative(url, self.ref.root) if url else None

    def read(self, url: str) -> bytes:
        """Refuses a link that leads out of the scene's `boundary`."""
        return self.unconfined.read(url, self.boundary)

    def read_record(self, message: str, url: str, role: str) -> Record:
        """Reads a JSON file of a message in the package `dgp.proto`."""
        data, unknown = self.read(url), []
        record = parse(f"dgp.proto.{message}", data, url, unknown)
        self.watch(url, role, data, unknown)
        return record

    @property
    def datum_keys(self) -> list[str]:
        """The key of each entry of `Scene.data`, without parsing any again."""
        return self.record.data.keys if self.record.data else []

    @cached_property
    def positions(self) -> dict[str, int | None]:
        """Datum keys and their positions in `Scene.data`; `None` for a key that differing datums share."""
        return self.record.data.positions if self.record.data else {}

    def sample(self, position: int) -> Sample:
        """Datums are found by key alone: neither timestamps, `id.index` nor links are reliable in real data."""
        sample, errors = self._sample(position)
        for error in errors:
            with self.guard("datum", position):
                raise error
        return sample

    def peek(self, position: int) -> Sample:
        """A sample that is only looked at, so that its errors are not reported."""
        return self._sample(position)[0]

    def _sample(self, position: int) -> tuple[Sample, list[DataError]]:
        """Threads may share a scene, so a full cache is replaced, and nothing is ever deleted from it."""
        if (found := self._samples.get(position)) is None:
            if len(self._samples) >= 2 * self._samples_kept:
                self._samples = dict(list(self._samples.items())[-self._samples_kept :])
            found = self._samples[position] = self._read_sample(position)
        return found

    def keep_neighbours(self, samples: int) -> dict[int, dict[tuple[str, str], Labels]]:
        """Lets a caller look this many samples ahead without parsing them or their 3D boxes twice.

        `read_labels` keeps each file of 3D boxes in the dict that is returned, by sample and then by sensor and model,
        until the caller deletes it there.
        """
        self._samples_kept = samples + _SAMPLES_KEPT
        self.box_files = {} if self.box_files is None else self.box_files
        return self.box_files

    def _read_sample(self, position: int) -> tuple[Sample, list[DataError]]:
        record = self.record.samples[position]
        datums: dict[str, Datum] = {}
        errors = []
        for key in dict.fromkeys(record.datum_keys):
            try:
                datum = self._datum(key, position, record.calibration_key)
                if datums.setdefault(datum.sensor.lower(), datum) is not datum:
                    raise self._error(f"sample {position} has two datums of the sensor {datum.sensor}")
            except DataError as error:
                errors.append(error)
        sample = Sample(
            position=position,
            timestamp=record.id.timestamp,
            datums=sorted(datums.values(), key=lambda datum: datum.sensor),
            calibration_key=record.calibration_key,
            metadata=dict(record.metadata),
            datum_keys=record.datum_keys,
            index=record.id.index,
            log=record.id.log,
        )
        return sample, errors

    @cached_property
    def seconds_per_tick(self) -> float | None:
        """What a difference of 1 between two timestamps means. `None` if impossible dates show a wrong clock."""
        if self.ref.time_scale:
            return self.ref.time_scale * 1e-6
        ends = [self.peek(position) for position in (0, len(self) - 1)] if len(self) else []
        years = [year_of(time) for sample in ends if (time := sample.time) is not None]
        is_possible = all(EARLIEST_YEAR <= year <= LATEST_YEAR for year in years)
        return 1e-6 if is_possible or not Provenance.of(self.info).real_dates else None

    def speed(self, position: int) -> float | None:
        """The vehicle's speed in metres a second, between the samples on either side, or this one at an end."""
        if self.seconds_per_tick is None:
            return None
        around = range(max(position - 1, 0), min(position + 2, len(self)))
        near = [each for each in around if each not in self.ref.choice.excluded]
        first = next(filter(None, map(self._vehicle_at, near[:-1])), None)
        last = first and next(filter(None, map(self._vehicle_at, reversed(near))))
        if not first or not last or last[0] <= first[0]:
            return None
        return math.dist(first[1], last[1]) / ((last[0] - first[0]) * self.seconds_per_tick)

    def _vehicle_at(self, position: int) -> tuple[int, Point] | None:
        """The time of a sample, and the vehicle's position then."""
        time, pose = self.peek(position).time, self.world_from_vehicle(position)
        return (time, pose.position) if pose and time is not None else None

    def world_from_vehicle(self, position: int) -> Pose | None:
        if position not in self._vehicle_poses:
            sample = self.peek(position)
            self._vehicle_poses[position] = sample.world_from_vehicle(self.stored_calibration(sample.calibration_key))
        return self._vehicle_poses[position]

    def _error(self, reason: str) -> DataError:
        return DataError(reason, self.ref.url, "structure")

    def _datum(self, key: str, sample: int, calibration_key: str) -> Datum:
        position = self.positions.get(key)
        if position is None:
            owners = "several different datums have" if key in self.positions else "no datum has"
            raise self._error(f"sample {sample} lists the key {key!r}, which {owners}")
        record = self.record.data[position]
        if not (content := datum_content(record)):
            raise self._error(f"the datum {key!r} of sample {sample} holds no image, point cloud or file")
        type_, value, path, annotations = content
        has_pose = value.has("pose")
        datum = Datum(
            sample=sample,
            position=position,
            key=key,
            prev_key=record.prev_key,
            next_key=record.next_key,
            sensor=record.id.name,
            type=type_,
            timestamp=record.id.timestamp,
            log=record.id.log,
            pose=pose_of(value.pose) if has_pose else None,
            pose_frame=value.pose.reference_coordinate_system if has_pose else "",
            calibration_key=calibration_key,
            path=path,
            annotations=kinds_of(annotations),
            metadata=dict((value.datum.schema if type_ == "file_datum" else value.metadata) or ()),
        )
        if type_ == "image":
            datum.width, datum.height, datum.depth = value.width, value.height, value.channels
        elif type_ != "file_datum":
            datum.channels = max(value.point_format, value.point_fields, key=len)
        return datum

    def annotations_at(self, position: int) -> list[tuple[Kind, str]]:
        """The annotation files of any entry of `Scene.data`, whether or not a sample lists it."""
        content = datum_content(self.record.data[position])
        return kinds_of(content.annotations) if content else []

    def stored_calibration(self, key: str) -> dict[str, Calibration]:
        """A calibration file's sensors by lower-case name. It is empty for no key, and for a file that is bad."""
        if key not in self._calibrations:
            found = {}
            with self.guard("calibration"):
                found = self._read_calibration(self.calibration_url(key))
            self._calibrations[key] = found
        return self._calibrations[key]

    def calibration(self, key: str) -> dict[str, Calibration]:
        """A calibration after `--resize`. A camera that has no image under this calibration stays as it is."""
        if not self.changes.resize:
            return self.stored_calibration(key)
        sensors = dict(self.stored_calibration(key))
        for name, size in self.calibrated_sizes(key).items():
            if camera := sensors[name].intrinsics:
                new = self.changes.new_size(size)
                resized = camera.resized(new.width / size.width, new.height / size.height)
                sensors[name] = sensors[name]._replace(intrinsics=resized)
        return sensors

    def calibrated_sizes(self, key: str) -> dict[str, Size]:
        """The size that each camera of a calibration is calibrated for, which is that of its first image."""
        if key not in self._calibrated_sizes:
            wanted = {name for name, found in self.stored_calibration(key).items() if found.intrinsics}
            sizes = self._calibrated_sizes[key] = {}
            for position in self._samples_by_calibration.get(key, ()):
                if not wanted:
                    break
                for datum in self.peek(position).datums:
                    if datum.type == "image" and (name := datum.sensor.lower()) in wanted:
                        with suppress(DataError):  # Changing that image reports it.
                            sizes[name] = self.image_size(datum)
                            wanted.remove(name)
        return self._calibrated_sizes[key]

    @cached_property
    def _samples_by_calibration(self) -> dict[str, list[int]]:
        keys = ((sample.calibration_key, position) for position, sample in enumerate(self.record.samples))
        return grouped((key, position) for key, position in keys if position not in self.ref.choice.excluded)

    def image_size(self, datum: Datum) -> Size:
        """The size that a stored image is declared to have, or where there is none that of its file."""
        if datum.width > 0 and datum.height > 0:
            return Size(datum.width, datum.height)
        image = read_image(self.read(url := self.url(datum.path)), url)
        return Size(image.width, image.height)

    def calibration_of(self, datum: Datum) -> Calibration:
        """A datum's calibration, which is empty if the sample's calibration file lacks the sensor."""
        return self.calibration(datum.calibration_key).get(datum.sensor.lower()) or Calibration(datum.sensor)

    def stored_camera(self, datum: Datum) -> Camera | None:
        """The intrinsics of an image before it is resized."""
        calibration = self.stored_calibration(datum.calibration_key).get(datum.sensor.lower())
        return calibration and calibration.intrinsics

    def _read_calibration(self, url: str) -> dict[str, Calibration]:
        record = self.read_record("SampleCalibration", url, "calibration")
        count = len(record.names)
        if {len(record.extrinsics), len(record.intrinsics)} - {0, count}:
            counts = f"{count} names, {len(record.intrinsics)} intrinsics and {len(record.extrinsics)} extrinsics"
            raise DataError(f"has {counts}, which cannot be paired", url, "structure")
        sensors = {}
        for position, name in enumerate(record.names):
            camera = Camera(**vars(record.intrinsics[position])) if record.intrinsics else None
            extrinsics = pose_of(record.extrinsics[position]) if record.extrinsics else None
            found = Calibration(name, extrinsics, camera if camera and (camera.fx or camera.fy) else None)
            if sensors.setdefault(name.lower(), found) != found:
                raise DataError(f"has two different entries for the sensor {name}", url, "structure")
        return sensors

    def ontology_kinds(self) -> list[Kind]:
        """The kinds with classes for which the scene names an ontology."""
        kinds = (self._kind_numbered(number) for number, stem in sorted(self.record.ontologies.items()) if stem)
        return [kind for kind in kinds if kind.numbering != "none"]

    def opaque_ontologies(self) -> dict[Kind, Ontology]:
        """The ontologies of kinds whose classes are not read. No change applies to them."""
        named = {self._kind_numbered(number): stem for number, stem in sorted(self.record.ontologies.items()) if stem}
        return {kind: self.ontology_file(stem) for kind, stem in named.items() if kind.numbering == "none"}

    def _kind_numbered(self, number: int) -> Kind:
        """Where dialects share a number, the first file under it tells what it means."""
        for datum in self.record.data if number in _SHARED_NUMBERS else ():
            if (content := datum_content(datum)) and (path := content.annotations.get(number)):
                return next(kind for kind, listed in kinds_of(content.annotations) if listed == path)
        return kind_of(number)

    def ontology(self, kind: Kind) -> Ontology:
        """A kind's ontology after the class map."""
        stored = self.stored_ontology(kind)
        return self.class_map(stored).ontology if self.changes.maps_classes else stored

    def class_map(self, stored: Ontology) -> ClassMap:
        if stored not in self._class_maps:
            self._class_maps[stored] = ClassMap(self.changes.class_map, stored, self.changes.classes)
        return self._class_maps[stored]

    def stored_ontology(self, kind: Kind) -> Ontology:
        """A kind's ontology. It is empty if the scene names none, and for a file that is bad."""
        if kind.key not in self._ontologies:
            stem = self.record.ontologies.get(kind.number) if kind.numbering != "none" else None
            self._ontologies[kind.key] = self.ontology_file(stem, kind.numbering == "semantic")
        return self._ontologies[kind.key]

    def ontology_file(self, stem: str | None, semantic: bool = False) -> Ontology:
        if not stem:
            return Ontology()
        path = ontology_path(stem)
        if path not in self._classes:
            classes = []
            with self.guard("ontology"):
                url = self.url(path)
                data, classes, unknown = parse_ontology(self.read(url), url)
                self.watch(url, "ontology", data, unknown)
            self._classes[path] = classes
        return Ontology(self._classes[path], semantic, urls.join(self.ref.folder, path))

    @cached_property
    def autolabels(self) -> dict[str, "Scene"]:
        """Each model's copy of the scene, whose paths and ontologies are its own."""
        scenes, own = {}, self.ref
        for model, folder in own.autolabels:
            url, roots = urls.join(folder, "scene.json"), own.roots and (*own.roots, folder)
            ref = SceneRef(own.name, url, folder, own.root, own.splits, roots, fingerprint=own.fingerprint)
            with self.guard("autolabels"):
                found = Scene(ref, self.unconfined, self._report, self.watch, self.changes, self.boundary)
                is_in_own_folder = own.sharing == 1 and urls.is_within(folder, own.folder)
                if is_in_own_folder or self.is_copied_by(found.record):
                    scenes[model] = found
                elif own.sharing == 1:  # In a shared folder they are a neighbour's.
                    reason = f"holds the autolabels of another scene than {own.name}: its name or its times differ"
                    raise DataError(reason, url, "structure")
        return scenes

    def of_model(self, model: str) -> "Scene":
        """The scene that lists a model's autolabels, or for no model this one."""
        return self.autolabels[model] if model else self

    def is_copied_by(self, other: Record) -> bool:
        """Whether a model's `scene.json` is for this scene, and not for another whose folder has the same name."""
        pairs = [(self.record.name, other.name), (self.record.log, other.log)]
        for datum in other.data:
            if (position := self.positions.get(datum.key)) is not None:
                pairs.append((self.record.data[position].id.timestamp, datum.id.timestamp))
                break
        return all(mine == theirs for mine, theirs in pairs if mine and theirs)

    def autolabels_of(self, key: str) -> list[tuple[str, Kind, str]]:
        """The model, kind and stored path of each autolabel of the datum with this key."""
        return [
            (model, kind, path)
            for model, scene in self.autolabels.items()
            if (position := scene.positions.get(key)) is not None
            for kind, path in scene.annotations_at(position)
        ]
