"""One scene, as the model has it."""

from collections.abc import Iterator
from dataclasses import replace

from ..dgp.kinds import KINDS
from ..dgp.scene_file import SENSOR_FOLDERS
from ..model.camera import Calibration
from ..model.labels import BOXES_2D, BOXES_3D, Kind
from ..model.ontology import Ontology
from ..model.sample import Calibrations, Datum, Frame, LoadedSample, Sample, SceneInfo
from ..storage import urls
from .capture import DETECTOR, Capture, capture_sample
from .ontologies import ONTOLOGIES
from .sensors import CAMERAS, LIDAR, RADAR, Renderer
from .spec import DemoSpec
from .world import PERIOD, World


class DemoScene:
    def __init__(self, spec: DemoSpec, index: int) -> None:
        self.spec = spec
        self.world = World(spec.seed, index, spec.samples)
        self.created = self.world.timestamp(self.world.duration + 3600)
        self.info = SceneInfo(
            name=f"scene_{index:03d}",
            description="A generated drive along a city street",
            log=f"demo_{spec.seed}_drive_{index:03d}",
            creation_date=self.created,
            metadata={"PD": self._weather()} if spec.every_kind else {},
        )
        self._cameras = [Renderer(self.world, sensor, spec.image_size) for sensor in CAMERAS]

    def calibrations(self) -> Calibrations:
        lenses = {camera.sensor: camera.intrinsics() for camera in self._cameras}
        sensors = [*CAMERAS, LIDAR, RADAR] if self.spec.every_kind else [*CAMERAS, LIDAR]
        return {s.name.lower(): Calibration(s.name, s.extrinsics, lenses.get(s)) for s in sensors}

    def ontologies(self) -> list[tuple[str, Kind, Ontology]]:
        keys = {"": (BOXES_2D, BOXES_3D)}
        if self.spec.every_kind:
            keys = {"": ONTOLOGIES, DETECTOR: (BOXES_3D, "key_point_3d")}
        return [(model, KINDS[key], ONTOLOGIES[key]) for model in keys for key in keys[model]]

    def samples(self) -> Iterator[LoadedSample]:
        for index in range(self.spec.samples):
            captures = capture_sample(self.spec, self.world, self._cameras, index)
            frames = [self._frame(index, capture) for capture in captures]
            datums, timestamp = [frame.datum for frame in frames], self.world.timestamp(index * PERIOD)
            yield LoadedSample(Sample(position=index, timestamp=timestamp, datums=datums, log=self.info.log), frames)

    def _frame(self, index: int, capture: Capture) -> Frame:
        """Its files are named by its time."""
        sensor = capture.sensor
        timestamp = self.world.timestamp(index * PERIOD + sensor.delay)
        stem = f"{sensor.name}/{timestamp}"
        datum = Datum(
            sample=index,
            sensor=sensor.name,
            type=capture.type,
            timestamp=timestamp,
            log=self.info.log,
            pose=sensor.pose(self.world, index * PERIOD),
            path=f"{SENSOR_FOLDERS.get(capture.type, 'files')}/{stem}.{capture.extension}",
        )
        labels = [replace(item, url=f"{item.kind.key}/{stem}{urls.suffix(item.url)}") for item in capture.labels]
        return Frame(datum, "", capture.payload, labels)

    def _weather(self) -> dict[str, object]:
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
