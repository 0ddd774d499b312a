"""One scene's folder. Paths are relative to it."""

from collections.abc import Generator, Iterable, Iterator

from ..schema import enum_numbers
from .capture import Capture, capture_sample
from .dense import Encoded
from .files import File, Message, hashed, json_bytes, rfc3339, sha1
from .ontologies import ONTOLOGIES, ontology
from .sensors import CAMERAS, LIDAR, RADAR, Camera, Sensor
from .spec import DemoSpec
from .world import PERIOD, World

ANNOTATION_TYPES = {name.lower(): number for name, number in enum_numbers("dgp.proto.AnnotationType").items()}

_AUTOLABELS = "autolabels/detector/"
_AUTOLABEL_KEYS = ("bounding_box_3d", "key_point_3d")
_FOLDERS = {"image": "rgb", "file_datum": "files"}


def annotation_keys(spec: DemoSpec) -> list[str]:
    return list(ANNOTATION_TYPES) if spec.every_kind else ["bounding_box_2d", "bounding_box_3d"]


class Scene:
    def __init__(self, spec: DemoSpec, index: int) -> None:
        self.spec = spec
        self.name = f"scene_{index:03d}"
        self.log = f"demo_{spec.seed}_drive_{index:03d}"
        self.world = World(spec.seed, index, spec.samples)
        self._cameras = [Camera(self.world, sensor, spec.image_size) for sensor in CAMERAS]

    def datum_id(self, index: int, sensor: Sensor | None = None) -> Message:
        """The id of a sensor's datum, or of the sample itself."""
        timestamp = rfc3339(self.world.timestamp(index * PERIOD + (sensor.delay if sensor else 0)))
        return {"log": self.log, "name": sensor.name if sensor else "", "timestamp": timestamp, "index": str(index)}

    def header(self) -> Message:
        """The fields that a Scene and an AgentGroup share."""
        return {
            "name": self.name,
            "description": "A generated drive along a city street",
            "log": self.log,
            "creation_date": rfc3339(self.world.timestamp(self.world.duration + 3600)),
        }

    def files(self) -> Iterator[File]:
        """The sensor files and labels, and last the scene JSON."""
        calibration_key, calibration = hashed("calibration/", self._calibration())
        yield calibration
        samples, data, autolabelled = [], [], []
        for index in range(self.spec.samples):
            keys = []
            for capture in capture_sample(self.spec, self.world, self._cameras, index):
                stem = f"{capture.sensor.name}/{self.world.timestamp(index * PERIOD + capture.sensor.delay)}"
                filename = f"{_FOLDERS.get(capture.kind, capture.kind)}/{stem}.{capture.extension}"
                yield filename, capture.data
                annotations = yield from _annotation_files("", stem, capture.annotations)
                autolabels = yield from _annotation_files(_AUTOLABELS, stem, capture.autolabels)
                data.append(self._datum(index, capture, filename, annotations))
                autolabelled.append(self._datum(index, capture, filename, autolabels))
                keys.append(data[-1]["key"])
            samples.append({"id": self.datum_id(index), "datum_keys": keys, "calibration_key": calibration_key})
        scene = {**self.header(), "samples": samples}
        if self.spec.every_kind:
            scene["metadata"] = {"PD": self._weather()}
            ontologies = yield from _ontology_files(_AUTOLABELS, _AUTOLABEL_KEYS)
            yield f"{_AUTOLABELS}scene.json", json_bytes({**scene, "data": autolabelled, "ontologies": ontologies})
        ontologies = yield from _ontology_files("", annotation_keys(self.spec))
        yield hashed("scene_", {**scene, "data": data, "ontologies": ontologies})[1]

    def _key(self, index: int, sensor: Sensor) -> str:
        """Empty beyond the ends of the scene."""
        return sha1(f"{self.log}/{sensor.name}/{index}".encode()) if 0 <= index < self.spec.samples else ""

    def _datum(self, index: int, capture: Capture, filename: str, annotations: dict[str, str]) -> Message:
        sensor = capture.sensor
        if capture.kind == "file_datum":
            value = {"datum": {"filename": filename}}
        else:
            pose = sensor.pose(self.world, index * PERIOD).message()
            value = {"filename": filename, "annotations": annotations, "pose": pose, **capture.details}
        return {
            "id": self.datum_id(index, sensor),
            "key": self._key(index, sensor),
            "prev_key": self._key(index - 1, sensor),
            "next_key": self._key(index + 1, sensor),
            "datum": {capture.kind: value},
        }

    def _calibration(self) -> Message:
        others = [LIDAR, RADAR] if self.spec.every_kind else [LIDAR]
        no_lens = dict.fromkeys(("fx", "fy", "cx", "cy"), 0.0)
        return {
            "names": [sensor.name for sensor in (*CAMERAS, *others)],
            "extrinsics": [sensor.extrinsics.message() for sensor in (*CAMERAS, *others)],
            "intrinsics": [camera.intrinsics() for camera in self._cameras] + [no_lens] * len(others),
        }

    def _weather(self) -> Message:
        cloud_cover = self.world.cloud_cover
        return {
            "@type": "type.googleapis.com/dgp.proto.ParallelDomainSceneMetadata",
            "location": "demo_street",
            "time_of_day": "DAY",
            "region_type": "NORTHERN_CALIFORNIA",
            "scene_type": "URBAN",
            "cloud_cover": cloud_cover,
            "rain_intensity": round(max(cloud_cover - 0.5, 0.0), 2),
            "wetness": round(max(cloud_cover - 0.3, 0.0), 2),
            "fog_intensity": 0.0,
            "sun_elevation": 52.0,
            "sun_azimuth": 108.0,
        }


def _annotation_files(folder: str, stem: str, annotations: Encoded) -> Generator[File, None, dict[str, str]]:
    """Yields the files, and returns a datum's `annotations`."""
    paths = {}
    for key, encodings in annotations.items():
        for extension, data in encodings.items():
            path = f"{key}/{stem}.{extension}"
            paths.setdefault(str(ANNOTATION_TYPES[key]), path)
            yield folder + path, data
    return paths


def _ontology_files(folder: str, keys: Iterable[str]) -> Generator[File, None, dict[str, str]]:
    """Yields each distinct file, and returns a scene's `ontologies`."""
    found = {key: hashed(f"{folder}ontology/", ontology(key)) for key in keys if key in ONTOLOGIES}
    yield from dict(found.values()).values()
    return {str(ANNOTATION_TYPES[key]): digest for key, (digest, _) in found.items()}
