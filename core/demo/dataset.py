"""A generated dataset: its settings, its samples, scenes, agents and maps, and the files that hold them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import msgspec
import numpy as np
from more_itertools import unique_everseen

from .. import storage
from ..dgp.kinds import KINDS
from ..dgp.scene_file import SENSOR_FOLDERS
from ..dgp.surroundings import AgentGroup, AgentSlice, AgentTrack, Feature, Lane, Polyline, SceneMap, Snapshot, Zone
from ..dgp.writer.messages import json_bytes, rfc3339
from ..dgp.writer.sample import dense_labels, encode_image, encode_sample, object_labels, opaque_labels
from ..dgp.writer.scene import DATASET_JSON, DatasetInfo, ListedScene, encode_dataset, encode_scene
from ..errors import UsageError
from ..model.camera import Calibration
from ..model.dense import Dense
from ..model.labels import BOXES_2D, BOXES_3D, Labels, Ontology, split_label_name
from ..model.objects import SCORE, Box3D, Object
from ..model.sample import Cloud, Datum, Frame, LoadedSample, Payload, Sample, SceneInfo, SensorType
from ..storage import urls
from . import sensors
from .nuscenes import LAST_FILE, generate_nuscenes
from .sensors import CAMERAS, GPS, LIDAR, LIDAR_FORMAT, RADAR, RADAR_FORMAT, Hits, Renderer, Sensor, Sweep
from .world import CURBS, DAY, LABEL_RANGE, LANE_LINES, ONTOLOGIES, PERIOD, WALLS, Actor, World

_FEATURE_TYPE = "agent_3d"
_FEATURES = [Feature(_FEATURE_TYPE, i, name, "numeric") for i, name in enumerate(("Speed", "Parked"))]

_UNMARKED = ("TYPE_UNKNOWN", "COLOR_UNKNOWN", "MATERIAL_UNKNOWN")
_CURB = ("TYPE_CURB", "COLOR_UNKNOWN", "MATERIAL_UNKNOWN")
_WHITE = ("TYPE_SINGLE_SOLID", "COLOR_WHITE", "MATERIAL_PAINT")
_YELLOW = ("TYPE_SINGLE_DASHED", "COLOR_YELLOW", "MATERIAL_PAINT")

_DENSE_EVERY = 10

_MARK = ".scenebeam-demo"

# What a label file holds: objects, a dense array, or the bytes of a kind that DGP does not define.
_Content = Iterable[Object] | Dense | bytes
_OPAQUE_FORMATS = {"2d": "png", "3d": "npz", "behavior": "json"}  # By the last word of the annotation key.


@dataclass(frozen=True)
class DemoSpec:
    """The size and content of a demo dataset. Equal specs give equal bytes.

    Attributes:
        scenes: The last third are in val (at least one, if there are two or more), the rest in train.
        samples: Per scene, at 10 Hz.
        seed: Chooses the streets, the traffic and the noise.
        image_size: Width and height in pixels.
        points: Roughly how many points a lidar sweep has.
        every_kind: False leaves only the cameras, the lidar and their boxes.
    """

    scenes: int = 3
    samples: int = 101
    seed: int = 0
    image_size: tuple[int, int] = (320, 192)
    points: int = 2000
    every_kind: bool = True

    def __post_init__(self) -> None:
        for name, least in (("scenes", 1), ("samples", 1), ("seed", 0), ("points", 50)):
            if getattr(self, name) < least:
                raise ValueError(f"{name} must be at least {least}, not {getattr(self, name)}")
        if min(self.image_size) < 16:
            raise ValueError(f"image_size must be at least 16 x 16, not {self.image_size}")


def agents(world: World, samples: int) -> AgentGroup:
    ontology = ONTOLOGIES["bounding_box"]
    slices: list[AgentSlice] = []
    tracks: dict[Actor, AgentTrack] = {}
    for index in range(samples):
        time = index * PERIOD
        to_lidar, timestamp = LIDAR.pose(world, time).inverse(), world.timestamp(time)
        slices.append(AgentSlice(timestamp, []))
        for state in world.boxes(time):
            actor = state.actor
            features = {"Speed": f"{abs(actor.speed):.2f}", "Parked": "0" if actor.speed else "1"}
            snapshot = Snapshot(index, timestamp, LIDAR.name, state.box(to_lidar), ontology, _FEATURE_TYPE, features)
            slices[-1].snapshots.append(snapshot)
            track = tracks.setdefault(actor, AgentTrack(actor.instance_id, actor.label.id, ontology, [], {}))
            track.snapshots.append(snapshot)
    return AgentGroup("", list(tracks.values()), slices, _FEATURES, (Ontology(), ontology))


def street_map(world: World) -> SceneMap:
    along = np.arange(-LABEL_RANGE, world.speed * world.duration + LABEL_RANGE + 10, 10)

    def line(left: float, step: int = 1) -> np.ndarray:
        return world.street.line(along[::step], left)

    def lane(name: str, edge: float, step: int) -> Lane:
        centre = LANE_LINES[1]
        middle = _polyline(line((centre + edge) / 2, step))
        return Lane(name, middle, _polyline(line(centre, step), _YELLOW), _polyline(line(edge, step), _WHITE))

    def sidewalk(name: str, curb: float, wall: float) -> Zone:
        near, far = line(curb), line(wall, -1)
        return Zone(name, "sidewalk", [[_polyline(near, _CURB), _polyline(np.vstack([near[-1], far, near[0]]))]])

    lanes = [lane("ego", LANE_LINES[0], 1), lane("oncoming", LANE_LINES[2], -1)]
    zones = [sidewalk("right_sidewalk", CURBS[0], WALLS[0]), sidewalk("left_sidewalk", CURBS[1], WALLS[1])]
    return SceneMap("", lanes, zones, [], None)


def _polyline(points: np.ndarray, style: tuple[str, str, str] = _UNMARKED) -> Polyline:
    x, y, z = points.round(4).T.tolist()
    return Polyline(x, y, z, *style)


def _cloud(rows: np.ndarray, channels: Sequence[str]) -> Cloud:
    return Cloud(dict(zip(channels, rows.T.copy(), strict=True)))


def _as_detected(box: Box3D, cloud: np.ndarray) -> Box3D:
    """The more points there are in a box, the surer the detector is."""
    inside = int(box.contains(cloud[:, :3]).sum())
    score = round((inside + 1) / (inside + 5), 3)
    return msgspec.structs.replace(box, num_points=inside, attributes={**box.attributes, SCORE: str(score)})


def _labels(name: str, content: _Content, stem: str) -> Labels:
    model, key = split_label_name(name)
    ontology = ONTOLOGIES.get(key.removesuffix("_2d").removesuffix("_3d"), Ontology())
    if isinstance(content, bytes):
        return opaque_labels(KINDS[key], content, f"{key}/{stem}.{_OPAQUE_FORMATS[key.rpartition('_')[2]]}")
    if isinstance(content, Dense):
        return dense_labels(KINDS[key], content, ontology, url=f"{key}/{stem}")
    return object_labels(KINDS[key], list(content), ontology, model=model, url=f"{key}/{stem}")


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

    def files(self) -> Iterator[tuple[str, bytes]]:
        """With their paths from the scene's folder. Every sample repeats the calibration. After them `entry` is set."""
        spec, world = self.spec, self.world
        models = {camera.sensor: camera.intrinsics for camera in self._cameras}
        mounted = [*CAMERAS, LIDAR, RADAR] if spec.every_kind else [*CAMERAS, LIDAR]
        calibrations = {s.name.lower(): Calibration(s.name, s.extrinsics, models.get(s)) for s in mounted}

        entries, first_labels = [], []
        for index in range(spec.samples):
            frames = list(self._frames(index))
            first_labels = first_labels or [labels for frame in frames for labels in frame.labels]  # Of every kind.
            datums, timestamp = [frame.datum for frame in frames], world.timestamp(index * PERIOD)
            sample = Sample(position=index, timestamp=timestamp, datums=datums, log=self.info.log)
            entry, files = encode_sample(LoadedSample(sample, frames), calibrations)
            entries.append(entry)
            yield from files.items()
        ontologies = [(labels.model, labels.kind, labels.ontology) for labels in first_labels]
        groups, maps = ([agents(world, spec.samples)], [street_map(world)]) if spec.every_kind else ([], [])
        self.entry, files = encode_scene(self.info, entries, ontologies, groups, maps)
        yield from files.items()

    def _frames(self, index: int) -> Iterator[Frame]:
        spec, world, time = self.spec, self.world, index * PERIOD
        boxes = world.boxes(time)
        sweep = sensors.lidar_sweep(world, time, boxes, spec.points)
        for camera in self._cameras:
            hits = camera.rays.cast(time + camera.sensor.delay, boxes)
            image = encode_image(camera.render(hits), "jpeg")
            yield self._frame(index, camera.sensor, "image", image, self._image_labels(index, camera, hits, sweep))
        cloud = _cloud(sweep.cloud, LIDAR_FORMAT)
        yield self._frame(index, LIDAR, "point_cloud", cloud, self._lidar_labels(index, sweep))
        if spec.every_kind:
            returns = _cloud(sensors.radar_sweep(world, time, boxes), RADAR_FORMAT)
            yield self._frame(index, RADAR, "radar_point_cloud", returns, {})
            yield self._frame(index, GPS, "file_datum", json_bytes(sensors.gps_fix(world, time)), {})

    def _image_labels(self, index: int, camera: Renderer, hits: Hits, sweep: Sweep) -> dict[str, _Content]:
        world, time, boxes = self.world, index * PERIOD, hits.boxes
        to_camera = camera.sensor.pose(world, time).inverse()
        in_view = sensors.boxes_2d(hits, to_camera)
        found = {BOXES_2D: in_view.values(), BOXES_3D: [boxes[i].box(to_camera, sweep.counts[i]) for i in in_view]}
        if self.spec.every_kind:
            found["key_point_2d"] = sensors.key_points([boxes[i] for i in in_view], time, to_camera, camera)
            found["key_line_2d"] = sensors.key_lines(world, time, to_camera, camera)
            found["polygon_2d"] = sensors.polygons(world, time, to_camera, camera)
            found["classification"] = [Object(class_id=DAY.id)]
            if index % _DENSE_EVERY == 0:
                found |= sensors.image_labels(camera, time, hits)
        return found

    def _lidar_labels(self, index: int, sweep: Sweep) -> dict[str, _Content]:
        world, time, boxes, counts = self.world, index * PERIOD, sweep.hits.boxes, sweep.counts
        to_lidar = LIDAR.pose(world, time).inverse()
        found: dict[str, _Content] = {BOXES_3D: [box.box(to_lidar, n) for box, n in zip(boxes, counts, strict=True)]}
        if self.spec.every_kind:
            found["key_point_3d"] = sensors.key_points(boxes, time, to_lidar, None)
            found["key_line_3d"] = sensors.key_lines(world, time, to_lidar, None)
            found["polygon_3d"] = sensors.polygons(world, time, to_lidar, None)
            detected = list(sensors.detections(boxes, index, world.rng))
            found["detector/bounding_box_3d"] = [_as_detected(box.box(to_lidar), sweep.cloud) for box in detected]
            found["detector/key_point_3d"] = sensors.key_points(detected, time, to_lidar, None)
            if index % _DENSE_EVERY == 0:
                found |= sensors.cloud_labels(world, time, sweep)
        return found

    def _frame(self, index: int, sensor: Sensor, type_: SensorType, data: Payload, found: dict[str, _Content]) -> Frame:
        """Its files are named by its time. The writer gives an image or a cloud the extension of its format."""
        timestamp = self.world.timestamp(index * PERIOD + sensor.delay)
        stem = f"{sensor.name}/{timestamp}"
        datum = Datum(
            sample=index,
            sensor=sensor.name,
            type=type_,
            timestamp=timestamp,
            log=self.info.log,
            pose=sensor.pose(self.world, index * PERIOD),
            path=f"files/{stem}.json" if type_ == "file_datum" else f"{SENSOR_FOLDERS[type_]}/{stem}",
        )
        return Frame(datum, "", data, [_labels(name, content, stem) for name, content in found.items()])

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


def generate(spec: DemoSpec) -> Iterator[tuple[str, bytes]]:
    """Every file's path, relative to the dataset's root, and its bytes. `scene_dataset_v1.0.json` comes last."""
    in_val = max(spec.scenes // 3, 1) if spec.scenes > 1 else 0
    listed, created = [], 0
    for index in range(spec.scenes):
        scene = DemoScene(spec, index)
        created = scene.created
        for path, data in unique_everseen(scene.files(), itemgetter(0)):
            yield f"{scene.info.name}/{path}", data
        listed.append(ListedScene(scene.info.name, ("train" if index < spec.scenes - in_val else "val",), scene.entry))
    info = DatasetInfo(
        name="scenebeam_demo",
        creation_date=rfc3339(created)[:10],
        creator="scenebeam",
        description=f"Generated street scenes, seed {spec.seed}",
        origin="PUBLIC",
        frame_per_second=1 / PERIOD,
    )
    yield from encode_dataset(info, listed).items()


def write_dataset(folder: str, spec: DemoSpec) -> None:
    """A dataset that is already there is left as it is, with any edits made to try the jobs."""
    _write(folder, generate(spec), DATASET_JSON)


def write_nuscenes(folder: str) -> None:
    """The same for a small dataset in nuScenes' format."""
    _write(folder, generate_nuscenes(), LAST_FILE)


def _write(folder: str, files: Iterable[tuple[str, bytes]], last: str) -> None:
    present = {entry.path for entry in storage.walk(folder)}
    if _MARK not in present:
        if any(not path.endswith(".draft") for path in present):
            raise UsageError(f"{folder} is not empty and is not the demo's; choose another folder")
        storage.write(urls.join(folder, _MARK), b"Generated by `scenebeam demo`.\n")
    if last not in present:
        for path, data in files:
            storage.write(urls.join(folder, path), data, folder)
