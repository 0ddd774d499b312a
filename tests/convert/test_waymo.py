"""Waymo Perception: the values that Waymo's package gives, generated segments, partial downloads and bad files."""

import hashlib
import json
import random
import shutil
import zlib
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scenebeam.core import storage
from scenebeam.core.convert.job import open_source
from scenebeam.core.convert.outline import SourceFiles
from scenebeam.core.errors import UsageError
from scenebeam.core.model.objects import VELOCITY_ATTRIBUTES
from support import perception
from support.jobs import contents, scenebeam
from support.perception import NAME, converted, frames, write_v1, write_v2
from support.shared import shared
from support.waymo import METADATA

DATA, EXPECTED = "sources/data/waymo-perception", "sources/expected/waymo-perception"
LASERS = {"TOP": 1, "SIDE_LEFT": 3}
INTRINSICS = ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3")
TO_OPENCV = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def numbers(text):
    return text and [float(word) for word in text.split(",")]


def labels_of(frame, key):
    return next((labels for labels in frame.labels if labels.kind.key == key), None)


def by_id(labels):
    return {item.attributes["id"]: item for item in labels.objects}


def joints(labels, box):
    figures = [item for item in labels.objects if item.key == str(box.instance_id)] if labels else []
    return {labels.ontology.label(item.class_id): item for item in figures}


def check_label(box, labels, expected):
    assert labels.ontology.label(box.class_id) == expected["type"]
    levels = [int(box.attributes.get(f"{task}_difficulty_level", 0)) for task in ("detection", "tracking")]
    assert levels == expected["difficulty"]


def check_boxes_3d(lidar, expected):
    labels = labels_of(lidar, "bounding_box_3d")
    boxes = by_id(labels)
    assert sorted(boxes) == sorted(each["id"] for each in expected)
    for each in expected:
        box = boxes[each["id"]]
        check_label(box, labels, each)
        close([*box.pose.position, *box.size], each["box"][:6], 1e-5)
        close(np.exp(1j * box.pose.yaw), np.exp(1j * each["box"][6]))
        apart = lidar.datum.pose.apply(box.corners)[:, None] - each["corners_world"]
        assert np.linalg.norm(apart, axis=2).min(axis=0).max() < 1e-5
        assert numbers(box.attributes["speed"]) == pytest.approx(each["speed"], abs=1e-9)
        velocity = [float(box.attributes[name]) for name in VELOCITY_ATTRIBUTES]
        close((lidar.datum.pose @ box.pose).rotation @ velocity, each["speed"])
        assert box.num_points == each["num_points"]
        assert box.attributes.get("num_top_lidar_points_in_box", "None") == str(each["num_top_points"])
        assert box.attributes.get("most_visible_camera_name") == each["most_visible_camera"]
        assert numbers(box.attributes.get("camera_synced_box")) == pytest.approx(each["camera_synced_box"], abs=1e-6)
        found = joints(labels_of(lidar, "key_point_3d"), box)
        assert found.keys() == each["keypoints"].keys()
        for name, (*place, occluded) in each["keypoints"].items():
            close(found[name].point, place, 1e-4)
            assert found[name].attributes["occluded"] == str(occluded).lower()
    return boxes


def check_boxes_2d(image, expected, boxes_3d):
    labels = labels_of(image, "bounding_box_2d")
    boxes = by_id(labels)
    assert sorted(boxes) == sorted(each["id"] for each in expected)
    for each in expected:
        box, (x, y, across, down) = boxes[each["id"]], each["box"]
        check_label(box, labels, each)
        close(box.edges, [x - across / 2, y - down / 2, x + across / 2, y + down / 2], 1)
        close(numbers(box.attributes["box"]), each["box"])
        partners = [name for name, other in boxes_3d.items() if other.instance_id == box.instance_id]
        assert partners == [*filter(None, [each["laser_object_id"]])]
        found = joints(labels_of(image, "key_point_2d"), box)
        assert found.keys() == each["keypoints"].keys()
        for name, (*place, occluded) in each["keypoints"].items():
            close(found[name].point[:2], place, 0.5)
            close(numbers(found[name].attributes["location"]), place, 1e-4)
            assert found[name].attributes["occluded"] == str(occluded).lower()


def check_image(image, camera, expected):
    assert (image.payload and hashlib.sha1(image.payload.encoded).hexdigest()) == expected["sha1"]
    close(image.datum.timestamp, expected["pose_timestamp"] * 1e6, 1)
    close(image.datum.pose.matrix, expected["world_from_camera_opencv"])
    close((image.datum.pose @ camera.extrinsics.inverse()).matrix, expected["world_from_vehicle"])
    points = image.datum.pose.inverse().apply(np.array(expected["world_points"]))
    close(points[:, 2], expected["depths"], 1e-4)
    close(camera.intrinsics.project(points), expected["pixels_global_shutter"], 0.01)


def check_scene(out, expected):
    scene, samples = converted(out, expected["segment"])
    assert scene.info.name == expected["segment"]
    details = scene.info.metadata["source"]["attributes"]
    assert all(details[name] == expected[name] for name in ("location", "weather", "time_of_day"))
    calibrations = scene.calibration(scene.sample(0).calibration_key)
    for name, lidar in expected["lidars"].items():
        close(calibrations[f"lidar_{name.lower()}"].extrinsics.matrix, lidar["vehicle_from_lidar"])
    for name, camera in expected["cameras"].items():
        _, extrinsics, intrinsics = calibrations[f"camera_{name.lower()}"]
        close(extrinsics.matrix, camera["vehicle_from_camera"] @ TO_OPENCV)
        assert [getattr(intrinsics, field) for field in INTRINSICS] == pytest.approx(camera["intrinsic"], rel=1e-6)
    for position, (sensors, frame) in enumerate(zip(samples, expected["frames"], strict=True)):
        lidar, time = sensors["LIDAR"], frame["timestamp_micros"]
        assert scene.sample(position).timestamp == lidar.datum.timestamp == time
        assert scene.sample(position).token == f"{expected['segment']}/{time}"
        close(lidar.datum.pose.matrix, frame["world_from_vehicle"])
        boxes_3d = check_boxes_3d(lidar, frame["boxes_3d"])
        for name, camera in expected["cameras"].items():
            image = sensors[f"CAMERA_{name}"]
            assert (image.datum.width, image.datum.height) == (camera["width"], camera["height"])
            direction = image.datum.metadata["source"]["attributes"]["rolling_shutter_direction"]
            assert int(direction) == camera["rolling_shutter_direction"]
            check_boxes_2d(image, frame["boxes_2d"][name], boxes_3d)
            if frame["images"]:
                check_image(image, calibrations[f"camera_{name.lower()}"], frame["images"][name])
            else:
                assert image.datum.pose is None
    return samples


@pytest.fixture(scope="module")
def segment_a(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waymo")
    for version in "v1", "v2":
        assert "val has 1 scene" in scenebeam("convert", shared(f"{DATA}/{version}"), "-o", folder / version).out
    return folder


def test_every_value_is_that_of_waymo_s_package_in_both_versions(segment_a):
    assert contents(segment_a / "v1") == contents(segment_a / "v2")
    expected = json.loads(shared(f"{EXPECTED}/segment-a.json").read_text())
    points = np.load(shared(f"{EXPECTED}/segment-a-points.npz"))
    for number, sensors in enumerate(check_scene(segment_a / "v2", expected)):
        lidar, counts = sensors["LIDAR"], expected["frames"][number]["point_counts"]
        cloud = lidar.payload
        assert cloud.points == np.sum(list(counts.values()))
        classes, instances = (labels_of(lidar, f"{kind}_segmentation_3d") for kind in ("semantic", "instance"))
        assert bool(classes) == bool(instances) == (number == 1)
        for name, return_ in ((name, return_) for name in counts for return_ in (1, 2)):
            own = (cloud.stack(["LASER", "RETURN"]) == (LASERS[name], return_)).all(axis=1)
            key = f"{number}.{name}.{return_}"
            close(cloud.stack()[own], points[f"{key}.xyz"], 1e-3)
            close(cloud.stack()[own], points[f"{key}.xyz_float32"], 0.02)
            close(cloud.stack(["INTENSITY", "ELONGATION", "NO_LABEL_ZONE"])[own], points[f"{key}.features"], 0)
            close(cloud.stack(["ROW", "COLUMN"])[own], points[f"{key}.pixel"], 0)
            if classes:
                found = np.stack([instances.dense.values[own].astype(int) - 1, classes.dense.values[own]], axis=1)
                assert (found == points.get(f"{key}.segmentation", (-1, 255))).all()


def test_a_converted_segment_scores_a_pem_of_0_against_its_source(segment_a, tmp_path):
    (tmp_path / "entry.json").write_text(json.dumps(METADATA))
    options = "--from", "labels", "--metadata", tmp_path / "entry.json"
    wrote = scenebeam("waymo", "keypoints", segment_a / "v2", "-o", tmp_path / "entry", *options)
    scored = scenebeam(
        "waymo", "score", tmp_path / "entry/submission.tar.gz", "--truth", shared(f"{DATA}/v2/validation"), "--json"
    )
    assert {group["value"] for group in json.loads(scored.out)["pem"]} == {0}
    assert "Waymo's" not in wrote.out + wrote.err + scored.err


def test_the_real_frames_convert_as_far_as_they_have_data(tmp_path):
    ran = scenebeam("convert", shared(f"{DATA}/real"), "-o", tmp_path / "out")
    assert "The dataset names point clouds that were missing or bad in the source (4 scenes)" in ran.out
    assert "camera_to_lidar_box_association, which the download lacks for 1 segment" in ran.out
    for expected in json.loads(shared(f"{EXPECTED}/real.json").read_text()).values():
        check_scene(tmp_path / "out", expected)
    _, samples = converted(tmp_path / "out", "10023947602400723454_1120_000_1140_000")
    files = [[labels for frame in sensors.values() for labels in frame.labels] for sensors in samples]
    assert {labels.kind.key for each in files for labels in each} == {"key_point_2d"}
    assert (len(files), sum(map(bool, files))) == (199, 50)
    assert sum(len(labels.objects) for each in files for labels in each) == 5291


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    return write_v2(tmp_path_factory.mktemp("download") / "training", frames())


def without(download, folder, *components):
    return shutil.copytree(download, folder / "training", ignore=shutil.ignore_patterns(*components))


def test_points_lie_on_the_floor_and_the_wall_in_any_version_and_order_of_rows(tmp_path):
    segment = list(frames(7))
    record_file = write_v1(tmp_path / "training", random.Random(0).sample(segment, 7))
    scenebeam("convert", record_file.rename(record_file.with_name("Renamed.TFRecord")), "-o", tmp_path / "v1")
    write_v2(tmp_path / "shuffled/training", segment, random.Random(1).shuffle, row_group_size=3)
    scenebeam("convert", tmp_path / "shuffled", "-o", tmp_path / "v2", "--from", "waymo")
    assert contents(tmp_path / "v1") == contents(tmp_path / "v2")
    for sensors, (_, arrays) in zip(converted(tmp_path / "v1")[1], segment, strict=True):
        lidar = sensors["LIDAR"]
        x, y, z = (lidar.datum.pose.apply(lidar.payload.stack()) - perception.CENTRE).T
        assert len(z) == sum(
            (each["lidar", return_][..., 0] > 0).sum() for each in arrays.values() for return_ in (1, 2)
        )
        assert np.minimum(abs(z), abs(np.hypot(x, y) - perception.RADIUS)).max() < 1e-4
        seen = by_id(labels_of(sensors["CAMERA_FRONT"], "bounding_box_2d"))["seen"]
        assert seen.instance_id == by_id(labels_of(lidar, "bounding_box_3d"))["walker_1"].instance_id


def read(source):
    """Each sample's frames by sensor, and the problems, without the cost of a job."""
    source, problems = open_source(str(source)), []
    (scene,) = source.find()
    with SourceFiles(scene.root, ()) as files:
        samples = source.outline(scene, files, "", problems.append).samples()
        return [{frame.datum.sensor: frame for frame in loaded.frames} for loaded, _ in samples], problems


@pytest.mark.parametrize(
    ("lacking", "on_lidar", "on_camera"),
    [
        ("camera_* lidar lidar_[cps]* stats vehicle_pose", "bounding_box_3d key_point_3d", ""),
        ("lidar* camera_box", "pose", "data pose key_point_2d"),
        ("*_box *_hkp", "data pose", "data pose"),
        ("camera_image *_hkp lidar_box", "data pose", "bounding_box_2d"),
        ("camera_image camera_calibration *_hkp lidar", "pose bounding_box_3d", "bounding_box_2d"),
        ("vehicle_pose lidar *_hkp camera_box", "bounding_box_3d", "data pose bounding_box_3d"),
    ],
)
def test_a_partial_download_converts_what_is_there(download, tmp_path, lacking, on_lidar, on_camera):
    (first, *_), problems = read(without(download, tmp_path, *lacking.split()))
    assert problems == []
    found = {
        name: {labels.kind.key for labels in frame.labels}
        | {part for part, value in (("data", frame.payload), ("pose", frame.datum.pose)) if value}
        for name, frame in first.items()
    }
    assert (found["LIDAR"], found.get("CAMERA_FRONT", set())) == (set(on_lidar.split()), set(on_camera.split()))
    if "bounding_box_3d" in on_camera:
        assert len(labels_of(first["CAMERA_FRONT"], "bounding_box_3d").objects) == 2


@pytest.mark.parametrize("component", ["lidar_calibration", "lidar_pose", "vehicle_pose", "camera_calibration"])
def test_data_that_cannot_be_placed_names_the_component_that_it_needs(download, tmp_path, component):
    source = without(download, tmp_path, component)
    assert {problem.path for problem in read(source)[1]} == {f"{source}/{component}/{NAME}.parquet"}


def changing(suffix, change):
    def edit(path):
        table = pq.ParquetFile(path).read()
        (name,) = (name for name in table.column_names if name.endswith(suffix))
        values = table[name].to_pylist()
        pq.write_table(table.drop_columns(name).append_column(name, pa.array(change(values))), path)

    return edit


@pytest.mark.parametrize(
    ("component", "damage", "message"),
    [
        ("lidar", lambda path: path.write_bytes(path.read_bytes()[:-99]), "is cut off"),
        ("stats", lambda path: path.write_bytes(b""), "is empty"),
        ("lidar_box", lambda path: shutil.copy(path.parent.parent / "stats" / path.name, path), "has no column"),
        ("lidar_box", changing("center.x", lambda values: [None, *values[1:]]), "walker_1 is invalid"),
        ("lidar_box", changing("object_id", lambda values: ["same"] * len(values)), "that of an earlier row"),
        ("camera_box", changing("size.x", lambda values: list(map(str, values))), "row 0 is invalid"),
        ("lidar_hkp", changing("location_m.y", lambda values: [each[1:] for each in values]), "differ in length"),
        ("lidar_hkp", changing("location_m.y", lambda values: [[None, *each[1:]] for each in values]), "key point"),
        ("lidar_hkp", changing("].type", lambda values: [[99, *each[1:]] for each in values]), "row 0 is invalid"),
        ("lidar", changing("1.values", lambda values: [each[4:] for each in values]), "whose shape is said to be"),
        ("vehicle_pose", changing("transform", lambda values: [[0.0] * 16, *values[1:]]), "invalid pose"),
        ("camera_image", changing("].image", lambda values: [b"text", *values[1:]]), "image"),
    ],
)
def test_a_bad_component_is_named_and_the_rest_can_be_had(download, tmp_path, component, damage, message):
    source = without(download, tmp_path)
    damage(path := source / component / f"{NAME}.parquet")
    samples, problems = read(source)
    assert {problem.path for problem in problems} == {str(path)}
    assert message in problems[0].reason
    assert len(samples) == 3 - (component == "vehicle_pose")
    files = [labels_of(sensors["LIDAR"], "bounding_box_3d") for sensors in samples]
    assert all(labels is None or labels.objects for labels in files)


def test_a_damaged_page_costs_only_the_images_from_there_on(download, tmp_path):
    path = without(download, tmp_path) / "camera_image" / f"{NAME}.parquet"
    pq.write_table(pq.ParquetFile(path).read(), path, 2, compression="none", write_page_checksum=True)
    data = bytearray(path.read_bytes())
    data[pq.ParquetFile(path).metadata.row_group(1).column(3).dictionary_page_offset + 900] ^= 1
    path.write_bytes(data)
    samples, problems = read(path.parents[1])
    assert [bool(sensors["CAMERA_FRONT"].payload) for sensors in samples] == [True, False, False]
    assert [problem.path for problem in problems] == [str(path)] * 2


def test_a_damaged_record_file_is_named_and_keeps_its_whole_frames(tmp_path):
    segment = list(frames())
    segment[0][0].lasers[0].ri_return2.range_image_compressed = zlib.compress(bytes(40 << 20), 1)
    path = write_v1(tmp_path / "testing", segment)
    path.write_bytes(path.read_bytes()[:-50])
    error = scenebeam("convert", path.parent, "-o", tmp_path / "out", expect=1).err
    assert f"{path}: cut short in record 2" in error
    assert f"{path}: has a range image that is damaged, or over" in error
    scenebeam("convert", path.parent, "-o", tmp_path / "out", "--on-error", "skip")
    assert [bool(sensors["LIDAR"].payload) for sensors in converted(tmp_path / "out")[1]] == [False, True]


def test_a_record_file_in_a_bucket_is_fetched_once(tmp_path, monkeypatch):
    path, fetched, open_file = write_v1(tmp_path / "training", frames()), [], storage.open_file
    storage.write(url := f"memory://{tmp_path.name}/training/{path.name}", path.read_bytes())

    @contextmanager
    def counting(opened):
        with open_file(opened) as file:
            if opened == url:
                file = Mock(wraps=file, read=lambda size, read=file.read: fetched.append(read(size)) or fetched[-1])
            yield file

    monkeypatch.setattr(storage, "open_file", counting)
    samples, problems = read(url)
    assert (problems, [bool(sensors["LIDAR"].payload) for sensors in samples]) == ([], [True] * 3)
    assert b"".join(fetched) == path.read_bytes()


def test_a_segment_that_is_there_twice_is_refused(download, tmp_path):
    write_v1(without(download, tmp_path / "both/v2").parents[1] / "v1/training", frames(1))
    assert "is there twice" in scenebeam("convert", tmp_path / "both", "-o", tmp_path / "out", expect=2).err


def test_payloads_cannot_be_referenced(download):
    with pytest.raises(UsageError, match="needs files to point at"):
        open_source(str(download), payloads="reference")
