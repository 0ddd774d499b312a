"""The demo dataset, read with protobuf, SciPy and arithmetic rather than with our reader."""

import hashlib
import io
import json
import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise

import numpy as np
import pytest
from google.protobuf import json_format
from PIL import Image
from scipy.spatial.transform import Rotation

from scenebeam.core.demo import DemoSpec, generate
from scenebeam.core.schema import POOL, enum_numbers, message_class

SMALL = DemoSpec(samples=5, image_size=(64, 48), points=300)
LONG = DemoSpec(scenes=1, samples=31, seed=7, image_size=(160, 96), points=1000)
TYPES = {name.lower(): number for name, number in enum_numbers("dgp.proto.AnnotationType").items()}
MESSAGES = {
    f"{key}_{n}d": f"{name}{n}DAnnotations"
    for key, name in [
        ("bounding_box", "BoundingBox"),
        ("key_point", "KeyPoint"),
        ("key_line", "KeyLine"),
        ("polygon", "Polygon"),
    ]
    for n in (2, 3)
} | {"classification": "ClassificationAnnotations"}
LIMBS = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = {"nose", "head_center", *(f"{side}_{limb}" for side in ("left", "right") for limb in LIMBS)}


class Folder:
    """Reads generated files, and notes which."""

    def __init__(self, files, path="", opened=None):
        self.files, self.path, self.opened = files, path, set() if opened is None else opened

    def __truediv__(self, name):
        return Folder(self.files, posixpath.join(self.path, name), self.opened)

    def read(self, name):
        self.opened.add((self / name).path)
        return self.files[(self / name).path]

    def parse(self, name, message):
        return json_format.Parse(self.read(name), message_class(f"dgp.proto.{message}")(), descriptor_pool=POOL)

    def array(self, name):
        return np.load(io.BytesIO(self.read(name)))["data"]

    def image(self, name):
        return np.asarray(Image.open(io.BytesIO(self.read(name))))


class Scene:
    def __init__(self, root, path):
        self.folder = root / posixpath.dirname(path)
        self.message = root.parse(path, "Scene")
        self.data = {datum.key: datum for datum in self.message.data}
        self.samples = [
            {self.data[key].id.name: value(self.data[key]) for key in sample.datum_keys}
            for sample in self.message.samples
        ]

    def labels(self, datum, key):
        return self.folder.parse(datum.annotations[TYPES[key]], MESSAGES[key]).annotations

    def classes(self, key):
        ontology = self.folder.parse(f"ontology/{self.message.ontologies[TYPES[key]]}.json", "v2.Ontology")
        return {item.id: item.name for item in ontology.items}

    def calibration(self):
        (key,) = {sample.calibration_key for sample in self.message.samples}
        found = self.folder.parse(f"calibration/{key}.json", "SampleCalibration")
        return dict(zip(found.names, zip(found.intrinsics, found.extrinsics, strict=True), strict=True))

    def detector(self):
        return Scene(self.folder, "autolabels/detector/scene.json")


@cache
def files_of(spec):
    return dict(generate(spec))


def splits_of(root):
    splits = root.parse("scene_dataset_v1.0.json", "SceneDataset").scene_splits
    return {split: [Scene(root, path) for path in splits[split].filenames] for split in sorted(splits)}


@pytest.fixture(scope="module", params=[SMALL, LONG], ids=["small", "long"])
def scenes(request):
    return [scene for split in splits_of(Folder(files_of(request.param))).values() for scene in split]


def value(datum):
    return getattr(datum.datum, datum.datum.WhichOneof("datum_oneof"))


def xyz(point):
    return np.array([point.x, point.y, point.z])


def matrix(pose):
    quaternion = [pose.rotation.qx, pose.rotation.qy, pose.rotation.qz, pose.rotation.qw]
    assert abs(np.linalg.norm(quaternion) - 1) < 1e-12
    result = np.eye(4)
    result[:3, :3], result[:3, 3] = Rotation.from_quat(quaternion).as_matrix(), xyz(pose.translation)
    return result


def move(transform, points):
    return points @ transform[:3, :3].T + transform[:3, 3]


def half_size(box):
    return np.array([box.length, box.width, box.height]) / 2


def inside(box, points):
    return (abs(move(np.linalg.inv(matrix(box.pose)), points)) <= half_size(box)).all(axis=1)


def project(lens, points):
    return points[:, :2] / points[:, 2:] * (lens.fx, lens.fy) + (lens.cx, lens.cy)


def test_equal_specs_give_equal_bytes_and_seeds_differ():
    files = files_of(SMALL)
    assert list(generate(SMALL)) == list(files.items())
    assert list(files)[-1] == "scene_dataset_v1.0.json"
    archives = [zipfile.ZipFile(io.BytesIO(data)) for path, data in files.items() if path.endswith(".npz")]
    assert {entry.date_time for archive in archives for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
    other = dict(generate(replace(SMALL, scenes=1, seed=1)))
    assert not {data for path, data in other.items() if "/rgb/" in path} & set(files.values())


@pytest.mark.parametrize(("count", "sizes"), [(1, [1]), (2, [1, 1]), (3, [2, 1]), (7, [5, 2])])
def test_the_last_third_is_val(count, sizes):
    splits = splits_of(Folder(files_of(replace(SMALL, scenes=count, samples=1, every_kind=False))))
    assert {split: len(found) for split, found in splits.items()} == dict(enumerate(sizes))
    folders = [scene.folder.path for found in splits.values() for scene in found]
    assert folders == [f"scene_{i:03d}" for i in range(count)]


@pytest.mark.parametrize("change", [{"scenes": 0}, {"points": 3}, {"image_size": (64, 0)}])
def test_a_bad_spec_is_refused_by_name(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        DemoSpec(**change)


@pytest.mark.parametrize("spec", [SMALL, replace(SMALL, every_kind=False)], ids=["every kind", "boxes only"])
def test_every_file_is_referenced_and_parses_strictly(spec):
    root, seen = Folder(files_of(spec)), set()
    for scene in (scene for split in splits_of(root).values() for scene in split):
        scene.calibration()
        for datum in (datum for sample in scene.samples for datum in sample.values()):
            scene.folder.read(datum.filename if hasattr(datum, "filename") else datum.datum.filename)
        for source in [scene, scene.detector()] if spec.every_kind else [scene]:
            for key, number in TYPES.items():
                classes = source.classes(key) if number in source.message.ontologies else {}
                for datum in (d for sample in source.samples for d in sample.values() if number in d.annotations):
                    seen.add(number)
                    source.folder.read(path := datum.annotations[number])
                    if key in MESSAGES:
                        assert all(label.class_id in classes for label in source.labels(datum, key))
                    if key == "instance_segmentation_2d":
                        assert set(json.loads(source.folder.read(path[:-3] + "json"))) <= set(classes.values())
    if spec.every_kind:
        for split in root.parse("agents_v1.0.json", "Agents").agents_splits.values():
            for path in split.filenames:
                folder, group = root / posixpath.dirname(path), root.parse(path, "AgentGroup")
                folder.parse(group.agents_slices_file, "AgentsSlices")
                folder.parse(group.agent_tracks_file, "AgentTracks")
                folder.parse(f"feature_ontology/{group.feature_ontologies[1]}.json", "v2.FeatureOntology")
                folder.parse(f"ontology/{group.agent_ontologies[1]}.json", "v2.Ontology")
                (map_path,) = (name for name in root.files if name.startswith(f"{folder.path}/map_"))
                scene_map = root.parse(map_path, "SceneMap")
                assert len(scene_map.lanes) == len(scene_map.zones) == 2
    assert root.opened == set(root.files)
    declared = root.parse("scene_dataset_v1.0.json", "SceneDataset").metadata.available_annotation_types
    assert sorted(seen) == list(declared) == list(range(19 if spec.every_kind else 2))


def test_hash_names_are_true_and_sensor_files_differ():
    files = files_of(SMALL)
    named = {path: found[1] for path in files if (found := re.search(r"([0-9a-f]{40})\.json$", path))}
    assert len(named) > 30
    assert named == {path: hashlib.sha1(files[path]).hexdigest() for path in named}
    recorded = [data for path, data in files.items() if re.search("/(rgb|files|(radar_)?point_cloud)/", path)]
    assert len(set(recorded)) == len(recorded) == 3 * 5 * 5


def test_links_indices_and_times(scenes):
    for scene in scenes:
        samples = scene.message.samples
        assert {b.id.timestamp.ToMicroseconds() - a.id.timestamp.ToMicroseconds() for a, b in pairwise(samples)} == {
            100_000
        }
        for keys in zip(*(sample.datum_keys for sample in samples), strict=True):
            data = [scene.data[key] for key in keys]
            assert [datum.prev_key for datum in data] == ["", *keys[:-1]]
            assert [datum.next_key for datum in data] == [*keys[1:], ""]
            for index, (sample, datum) in enumerate(zip(samples, data, strict=True)):
                assert sample.id.index == datum.id.index == index
                lag = abs(datum.id.timestamp.ToMicroseconds() - sample.id.timestamp.ToMicroseconds())
                assert 0 < lag < 5000 if datum.datum.HasField("image") else lag == 0


def test_every_sensor_rides_on_one_smoothly_moving_car(scenes):
    for scene in scenes:
        calibration = scene.calibration()
        track = sorted(
            (datum.id.timestamp.ToMicroseconds(), tuple(vehicle[:3, 3]))
            for datum in scene.message.data
            if datum.id.name != "GPS" and datum.id.name != "RADAR"
            for vehicle in [matrix(value(datum).pose) @ np.linalg.inv(matrix(calibration[datum.id.name][1]))]
        )
        speeds = [np.linalg.norm(np.subtract(q, p)) / (b - a) * 1e6 for (a, p), (b, q) in pairwise(track)]
        assert 5 < min(speeds) <= max(speeds) < min(speeds) + 1e-3 < 15


def test_point_counts_are_the_points_inside(scenes):
    for scene in scenes:
        for source in (scene, scene.detector()):
            for sample in source.samples:
                cloud = scene.folder.array(sample["LIDAR"].filename)
                labels = source.labels(sample["LIDAR"], "bounding_box_3d")
                counts = [inside(label.box, cloud[:, :3]).sum() for label in labels]
                assert [label.num_points for label in labels] == counts
                assert sum(counts) > 0


def test_boxes_keep_apart_and_tracks_are_steady(scenes):
    for scene in scenes:
        tracks = defaultdict(list)
        for index, sample in enumerate(scene.samples):
            labels = scene.labels(sample["LIDAR"], "bounding_box_3d")
            poses = [matrix(sample["LIDAR"].pose) @ matrix(label.box.pose) for label in labels]
            for label, pose in zip(labels, poses, strict=True):
                tracks[label.instance_id, label.class_id].append((index, pose[:3, 3]))
            for (a, a_pose), (b, b_pose) in combinations(zip(labels, poses, strict=True), 2):
                relative = np.linalg.inv(a_pose) @ b_pose
                assert (abs(relative[:3, 3]) > half_size(a.box) + abs(relative[:3, :3]) @ half_size(b.box)).any()
        assert set(Counter(instance for instance, _ in tracks).values()) == {1}
        assert {instance >= 2**31 for instance, _ in tracks} == {False, True}
        assert any(track[0][0] > 0 for track in tracks.values())
        steps = [(j - i, np.linalg.norm(q - p)) for track in tracks.values() for (i, p), (j, q) in pairwise(track)]
        assert {gap for gap, _ in steps} == {1}
        assert min(step for _, step in steps) < 1e-9 < max(step for _, step in steps) < 1.1


@pytest.mark.parametrize("seed", range(4))
def test_each_split_has_every_class(seed):
    for split in splits_of(Folder(files_of(replace(SMALL, seed=seed, every_kind=False)))).values():
        for key, sensor in (("bounding_box_2d", "CAMERA_FRONT"), ("bounding_box_3d", "LIDAR")):
            ids = {label.class_id for s in split for sample in s.samples for label in s.labels(sample[sensor], key)}
            assert {split[0].classes(key)[i] for i in ids} == {"Car", "Truck", "Pedestrian", "Cyclist"}


def test_camera_boxes_are_the_lidar_boxes_seen_through_the_lens(scenes):
    signs = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
    for scene in scenes:
        calibration = scene.calibration()
        for sample, name in ((sample, name) for sample in scene.samples for name in ("CAMERA_FRONT", "CAMERA_LEFT")):
            image, lidar = sample[name], sample["LIDAR"]
            assert scene.folder.image(image.filename).shape == (image.height, image.width, image.channels)
            originals = {label.instance_id: label.box for label in scene.labels(lidar, "bounding_box_3d")}
            pairs = zip(scene.labels(image, "bounding_box_2d"), scene.labels(image, "bounding_box_3d"), strict=True)
            for flat, solid in pairs:
                in_world = matrix(lidar.pose) @ matrix(originals[flat.instance_id].pose)
                assert abs(matrix(image.pose) @ matrix(solid.box.pose) - in_world).max() < 1e-9
                found = np.array([[flat.box.x, flat.box.y], [flat.box.x + flat.box.w, flat.box.y + flat.box.h]])
                size = (image.width, image.height)
                assert flat.area == flat.box.w * flat.box.h > 0
                assert (found >= 0).all() and (found <= size).all()
                corners = project(calibration[name][0], move(matrix(solid.box.pose), signs * half_size(solid.box)))
                if (corners >= 0).all() and (corners <= size).all():
                    assert abs(found - [corners.min(axis=0), corners.max(axis=0)]).max() < 2


def test_dense_labels_agree_with_the_geometry(scenes):
    for scene in scenes:
        names, lens = scene.classes("semantic_segmentation_2d"), scene.calibration()["CAMERA_FRONT"][0]
        ids = {name: i for i, name in names.items()}
        dense = [i for i, sample in enumerate(scene.samples) if TYPES["depth"] in sample["CAMERA_FRONT"].annotations]
        assert dense == list(range(0, len(scene.samples), 10))
        for index in dense:
            image, lidar = scene.samples[index]["CAMERA_FRONT"], scene.samples[index]["LIDAR"]
            depth = scene.folder.array(image.annotations[TYPES["depth"]])
            classes = scene.folder.image(image.annotations[TYPES["semantic_segmentation_2d"]])
            assert ((depth == 0) == (classes == ids["Sky"])).all()
            rows, _ = np.nonzero(road := classes == ids["Road"])
            assert depth[road] * (rows + 0.5 - lens.cy) / lens.fy == pytest.approx(1.65, abs=1e-5)
            path = image.annotations[TYPES["instance_segmentation_2d"]]
            painted = np.full_like(classes, 255)
            for name, segments in json.loads(scene.folder.read(path[:-3] + "json")).items():
                indices = [segment["index"] for segment in (segments if isinstance(segments, list) else [segments])]
                painted[np.isin(scene.folder.image(path), indices)] = ids[name]
            assert (painted == classes).all()
            cloud = scene.folder.array(lidar.filename)[:, :3]
            point_classes = scene.folder.array(lidar.annotations[TYPES["semantic_segmentation_3d"]])
            instances = scene.folder.array(lidar.annotations[TYPES["instance_segmentation_3d"]])
            assert cloud[point_classes == ids["Road"], 2] == pytest.approx(-1.9, abs=0.01)
            for label in scene.labels(lidar, "bounding_box_3d"):
                assert (inside(label.box, cloud) == (instances == label.instance_id)).all()
                assert (point_classes[instances == label.instance_id] == label.class_id).all()


def test_each_pedestrian_has_a_whole_skeleton_inside_its_box(scenes):
    for source in (source for scene in scenes for source in (scene, scene.detector())):
        names, classes = source.classes("key_point_3d"), source.classes("bounding_box_3d")
        for lidar in (sample["LIDAR"] for sample in source.samples):
            people = defaultdict(dict)
            joints = source.labels(lidar, "key_point_3d")
            for joint in joints:
                people[joint.key][names[joint.class_id]] = xyz(joint.point)
            labels = source.labels(lidar, "bounding_box_3d")
            boxes = {str(label.instance_id): label.box for label in labels if classes[label.class_id] == "Pedestrian"}
            assert people.keys() == boxes.keys()
            assert {joint.attributes["occluded"] for joint in joints} == {"true", "false"}
            for key, person in people.items():
                assert person.keys() == JOINTS
                assert inside(boxes[key], np.array(list(person.values()))).all()
                assert (person["left_hip"] - person["right_hip"]) @ matrix(boxes[key].pose)[:3, 1] > 0.1


def test_the_detector_is_mostly_close_but_never_exact(scenes):
    is_right = []
    for scene in scenes:
        detector = scene.detector()
        for truth, guess in zip(scene.samples, detector.samples, strict=True):
            labels = scene.labels(truth["LIDAR"], "bounding_box_3d")
            for a, b in zip(labels, detector.labels(guess["LIDAR"], "bounding_box_3d"), strict=True):
                assert a.instance_id == b.instance_id
                off = np.linalg.norm(xyz(a.box.pose.translation) - xyz(b.box.pose.translation))
                assert 0 < off < 2.6
                is_right.append(off < 0.2 and a.class_id == b.class_id)
    assert 0.8 < np.mean(is_right) < 1


def test_radar_covariances_are_positive_definite_and_the_lead_car_moves(scenes):
    for scene in scenes:
        for radar in (sample["RADAR"] for sample in scene.samples):
            returns = scene.folder.array(radar.filename)
            assert list(radar.point_format) == [*range(7), *range(9, 18)]
            covariance = returns[:, 7:].reshape(len(returns), 3, 3)
            assert (covariance == covariance.transpose(0, 2, 1)).all()
            assert (np.linalg.eigvalsh(covariance) > 0).all()
            assert 6.5 < returns[:, 3].max() < 9.5


def test_agents_are_the_lidar_boxes_by_sample_and_by_instance(scenes):
    root = Folder(scenes[0].folder.files)
    splits = root.parse("agents_v1.0.json", "Agents").agents_splits
    for scene, path in zip(scenes, (path for s in sorted(splits) for path in splits[s].filenames), strict=True):
        group = root.parse(path, "AgentGroup")
        slices = scene.folder.parse(group.agents_slices_file, "AgentsSlices").agents_slices
        for sample, found in zip(scene.samples, slices, strict=True):
            agents = [snapshot.agent_snapshot_3D for snapshot in found.agent_snapshots]
            labels = scene.labels(sample["LIDAR"], "bounding_box_3d")
            assert [(a.instance_id, a.box) for a in agents] == [(label.instance_id, label.box) for label in labels]
        tracks = scene.folder.parse(group.agent_tracks_file, "AgentTracks").agent_tracks
        by_sample, by_instance = (
            sorted(snapshot.SerializeToString() for part in parts for snapshot in part.agent_snapshots)
            for parts in (slices, tracks)
        )
        assert by_sample == by_instance
