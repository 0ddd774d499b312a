"""Real samples of nuScenes and Argoverse 2 give what their devkits gave, through `index` and the dataset classes."""

import json
import shutil
from collections import Counter
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from scenebeam.core.datasets.synchronized_dataset import SynchronizedSceneDataset
from scenebeam.core.model.pose import Pose
from support.foreign import edited, read, write_nuscenes
from support.jobs import rows, scenebeam
from support.shared import shared
from support.waymo import METADATA

BOXES = "bounding_box_3d"
LOG = "7fab2350-7eaf-3b7e-a39d-6937a4c1bede"
POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")


def expected(name):
    return json.loads(shared(f"sources/expected/{name}.json").read_text())


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """The DGP dataset of a sample. Most lack some of their sensor files."""

    @cache
    def convert(name, *options):
        out = tmp_path_factory.mktemp("converted") / "dgp"
        scenebeam("convert", shared(f"sources/data/{name}"), "-o", out, "--on-error", "skip", *options)
        return out

    return convert


def index_of(dataset):
    scenebeam("index", dataset, "-o", dataset.with_name("index"))
    return dataset.with_name("index")


def assert_pose(ours, position, quaternion):
    assert_allclose(ours[:3], position, rtol=0, atol=1e-6)
    assert_allclose(np.sign(np.dot(ours[3:], quaternion)) * np.array(ours[3:]), quaternion, rtol=0, atol=1e-7)


def of_row(row, prefix=""):
    return [row[prefix + name] for name in POSE]


def of_pose(pose):
    return [*pose.tvec, *pose.quat.elements]


def assert_projection(lidar, camera, theirs, count_seen):
    points = (camera["pose"].inverse() * lidar["pose"]) * lidar["point_cloud"]
    pixels = (points @ camera["intrinsics"].T)[:, :2] / points[:, 2:]
    assert count_seen(pixels, points[:, 2], np.array(camera["rgb"].size)).sum() == theirs["count"]
    for point in theirs["points"]:
        assert_allclose(pixels[point["index"]], point["uv"], rtol=0, atol=0.05)
        assert points[point["index"], 2] == pytest.approx(point["depth"], abs=1e-3)


def points_in(box, points):
    return int((np.abs(box.pose.inverse() * points) <= np.array(box.sizes)[[1, 0, 2]] / 2).all(axis=1).sum())


def assert_sample(index, scene, position, sample):
    """One nuScenes key frame, in the tables of `index`."""
    here = f"scene = '{scene}' and sample = {position}"
    datums = {row["sensor"]: row for row in rows(index, "datums", "*, epoch_us(timestamp) as time", here)}
    boxes = rows(index, BOXES, where=here)
    mounts = {row["sensor"]: row for row in rows(index, "calibrations", where=f"scene = '{scene}'")}
    (ours,) = rows(index, "samples", "epoch_us(timestamp) as time, metadata", here)
    assert ours["time"] == sample["timestamp"]
    assert sample.get("token", sample.get("sample")) in ours["metadata"]
    assert datums.keys() >= sample["sensors"].keys()
    for name, theirs in sample["sensors"].items():
        datum, mount = datums[name], mounts[name]
        assert datum["time"] == theirs["timestamp"]
        assert json.loads(datum["metadata"])["source"]["attributes"]["filename"] == theirs["file"]
        assert_pose(of_row(datum, "pose_"), *theirs["world_from_sensor"].values())
        vehicle = Pose(*of_row(datum, "pose_")) @ Pose(*of_row(mount)).inverse()
        assert_pose(vehicle, *theirs["world_from_ego"].values())
        if "ego_from_sensor" in theirs:
            assert_pose(of_row(mount), *theirs["ego_from_sensor"].values())
        matrix = np.array([[mount["fx"], 0, mount["cx"]], [0, mount["fy"], mount["cy"]], [0, 0, 1]])
        if "K" in theirs:
            assert_allclose(matrix, theirs["K"], rtol=0, atol=1e-6)
        by_token = {dict(map(dict.values, b["attributes"]))["token"]: b for b in boxes if b["sensor"] == name}
        assert len(by_token) == theirs["box_count"]
        for box in theirs.get("boxes", ()):
            row = by_token[box["token"]]
            assert_pose(of_row(row), box["centre"], box["wxyz"])
            assert_allclose([row["width"], row["length"], row["height"]], box["width_length_height"], atol=1e-6)
            assert (row["class_name"], row["num_points"]) == (
                box["category"],
                box.get("num_lidar_pts", row["num_points"]),
            )
            if "centre_px" in box:
                assert_allclose((matrix @ of_row(row)[:3])[:2] / row["z"], box["centre_px"], rtol=0, atol=0.05)


@pytest.mark.parametrize("name", ["rebuilt-scene-0061", "tier4-perception-eval"])
def test_a_whole_key_frame(converted, name):
    theirs, dataset = expected(name.removeprefix("rebuilt-")), converted(f"nuscenes/{name}")
    assert_sample(index_of(dataset), "scene-0061", 0, theirs)
    sensors = theirs["sensors"]
    (records,) = SynchronizedSceneDataset(str(dataset), "train", list(sensors), [BOXES])[0]
    records = {record["datum_name"]: record for record in records}
    lidar, stored = records["LIDAR_TOP"], sensors["LIDAR_TOP"]
    points = np.column_stack([lidar["point_cloud"], lidar["extra_channels"]]).astype(float)
    near = np.linalg.norm(points[:, :3], axis=1) < 1
    assert (len(points), near.sum()) == (stored["points"]["count"], stored["points"]["within_1m_of_sensor"])
    for key, ours in {"first": points[:3], "min": points.min(0), "max": points.max(0), "mean": points.mean(0)}.items():
        assert_allclose(ours, stored["points"][key], rtol=0, atol=1e-6)
    counts = [box["points_in_box"] for box in stored["boxes"]]
    assert [points_in(box, points[:, :3]) for box in lidar[BOXES]] == [box.num_points for box in lidar[BOXES]] == counts

    def seen(pixels, depths, size):
        return (depths > 1) & ((pixels > 1) & (pixels < size - 1)).all(axis=1)

    for sensor, camera in sensors.items():
        assert_pose(of_pose(records[sensor]["pose"]), *camera["world_from_sensor"].values())
        if "projection" in camera:
            assert_projection(lidar, records[sensor], camera["projection"], seen)
            (image,) = dataset.glob(f"scene-0061/rgb/{sensor}/*")
            assert image.read_bytes() == shared(f"sources/data/nuscenes/{name}/{camera['file']}").read_bytes()


def test_two_whole_scenes(converted):
    theirs, index = expected("mini-val"), index_of(converted("nuscenes/rebuilt-mini-val", "--sweeps"))
    boxes = rows(index, BOXES, "split, scene, class_name, instance_id, num_points", "sensor = 'LIDAR_TOP'")
    assert Counter(box["class_name"] for box in boxes) == theirs["classes"]
    assert sum(box["num_points"] == 0 for box in boxes) == theirs["boxes_without_lidar_points"]
    assert len({(box["scene"], box["instance_id"]) for box in boxes}) == theirs["counts"]["instance"]
    assert len(rows(index, "datums", "key")) == theirs["counts"]["sample_data"]
    key_frames = rows(index, "samples", "scene, sample, split", "metadata is not null")
    assert (len(key_frames), {row["split"] for row in key_frames}) == (theirs["counts"]["sample"], {"val"})
    for row, sample in zip(key_frames, theirs["scenes"]["scene-0103"], strict=False):
        assert_sample(index, "scene-0103", row["sample"], sample)


def test_nuscenes_and_the_real_dgp_scenes_become_one_dataset(converted, tmp_path, out):
    shutil.copytree(converted("nuscenes/rebuilt-scene-0061"), tmp_path / "all/nuscenes")
    shutil.copytree(shared("dgp/data/test_scene"), tmp_path / "all/tri")
    command = "export", tmp_path / "all/*/scene_dataset*.json", "-o", out, "--format", "dgp"
    assert "the training id 1 of bounding_box_3d" in scenebeam(*command, expect=1).err
    scenebeam(*command, "--class-map", "vehicle.car=Car,human.*=Person", "--classes", "Person,Car")
    found = Counter()
    lidars = (SynchronizedSceneDataset(str(out), "train", [name], [BOXES]) for name in ("lidar", "lidar_top"))
    for (records,) in (item for dataset in lidars for item in dataset):
        boxes = records[0][BOXES]
        found.update(
            (records[0]["scene"].partition("/")[0], *ids)
            for ids in zip(boxes.class_ids, boxes.class_names, strict=True)
        )
    scenebeam("index", tmp_path / "all/*", "-o", tmp_path / "index", "--split", "train")
    stored = Counter()
    for row in rows(tmp_path / "index", BOXES, "scene, class_name", "sensor_type = 'point_cloud'"):
        if (name := row["class_name"]) in ("Car", "vehicle.car", "Person") or name.startswith("human."):
            stored[row["scene"].partition("/")[0], *((2, "Car") if name.endswith("ar") else (1, "Person"))] += 1
    assert found == stored and len(found) == 4


def test_radar(tmp_path):
    for name, theirs in expected("radar").items():
        with edited(write_nuscenes(tmp_path), "sample_data") as data:
            next(row for row in data if "RADAR" in row["filename"])["filename"] = name
        shutil.copyfile(shared(f"sources/data/nuscenes/radar-files/{name}"), tmp_path / name)
        scenebeam("convert", tmp_path, "-o", tmp_path / "dgp", "--split", "train")
        channels = SynchronizedSceneDataset(str(tmp_path / "dgp"), "train", ["radar_front"])[0][0][0]["channels"]
        order = "X Y Z DYN_PROP ID RCS_DBSM VX VY V_X V_Y IS_QUALITY_VALID AMBIG_STATE X_RMS Y_RMS INVALID_STATE PDH0"
        returns = np.column_stack([channels[key] for key in [*order.split(), "VX_RMS", "VY_RMS"]]).astype(float)
        usual = (channels["INVALID_STATE"] == 0) & (channels["AMBIG_STATE"] == 3) & (channels["DYN_PROP"] < 7)
        assert (len(returns), usual.sum()) == (theirs["unfiltered"], theirs["default_filters"])
        assert_allclose(returns[:2], theirs["first"], rtol=0, atol=1e-5)
        assert_allclose(returns.sum(axis=0), theirs["column_sums"], rtol=0, atol=1e-5)


def test_lyft_and_t4_are_read():
    lyft, toy_folder = read(shared("sources/data/nuscenes/lyft-sample")), shared("sources/data/nuscenes/t4-toy")
    assert ["--point-format" in problem.reason for problem in read(toy_folder).problems] == [True] * 3
    toy = read(toy_folder, point_format="x,y,z,intensity")  # Its sweeps have four columns, against T4's format.
    ((sample,),) = lyft.samples.values()
    assert (len(sample), len(sample["LIDAR_TOP"].boxes())) == (10, 4)
    assert [problem.fault for problem in lyft.problems] == ["missing"] * 10
    assert ([len(sample["LIDAR_TOP"].boxes()) for sample in toy.samples["minimal_test_scene"]], toy.problems) == (
        [2, 2, 0],
        [],
    )


def test_argoverse_2_labels_and_calibration(converted):
    theirs, index = expected("av2-7fab2350"), index_of(converted("av2"))
    here = f"scene = '{LOG}'"
    boxes = rows(index, BOXES, "sample, class_name, instance_id, num_points", here)
    assert Counter(box["class_name"] for box in boxes) == theirs["classes"]
    assert len({box["instance_id"] for box in boxes}) == theirs["counts"]["tracks"]
    assert sum(box["num_points"] == 0 for box in boxes) == theirs["counts"]["boxes_without_points"]
    assert (
        json.loads(rows(index, "scenes", where=here)[0]["metadata"])["source"]["attributes"]["location"]
        == theirs["city"]
    )
    counts = Counter(box["sample"] for box in boxes)
    datums = rows(index, "datums", "sample, epoch_us(timestamp) as time, metadata, columns('^pose_')", here)
    for datum, frame in zip(datums, theirs["frames"], strict=True):
        assert (datum["time"], counts[datum["sample"]]) == (int(frame["timestamp_ns"]) // 1000, frame["box_count"])
        assert frame["timestamp_ns"] in datum["metadata"]
        assert_pose(of_row(datum, "pose_"), *frame["city_from_ego"].values())
    mounts = {row["sensor"]: row for row in rows(index, "calibrations", where=here)}
    for name, pose in theirs["ego_from_sensor"].items():
        assert_pose(of_row(mounts[name]), *pose.values())
    for name, camera in theirs["cameras"].items():
        (fx, _, cx), (_, fy, cy), _ = camera["K"]
        assert_allclose([mounts[name][key] for key in ("fx", "fy", "cx", "cy", "k1")], [fx, fy, cx, cy, 0], atol=1e-6)


def test_argoverse_2_sweeps_and_cameras(tmp_path):
    theirs = expected("av2-7fab2350")
    log = shutil.copytree(shared(f"sources/data/av2/val/{LOG}"), tmp_path / "val" / LOG, copy_function=shutil.copyfile)
    cameras = sorted({name for sweep in theirs["sweeps"] for name in sweep.get("projection", ())})
    for name in cameras:
        (log / "sensors/cameras" / name).mkdir(parents=True)
        blank = Image.new("RGB", (theirs["cameras"][name]["width"], theirs["cameras"][name]["height"]))
        for sweep in theirs["sweeps"]:
            blank.save(log / f"sensors/cameras/{name}/{sweep['assumed_camera_timestamp_ns']}.jpg")
    scenebeam("convert", log, "-o", tmp_path / "dgp", "--on-error", "skip")
    dataset = SynchronizedSceneDataset(str(tmp_path / "dgp"), "val", ["lidar", *cameras], [BOXES])
    calibrations = read(log).outlines[LOG].moments[0].calibrations
    assert len(dataset) == len(theirs["sweeps"])

    def seen(pixels, depths, size):
        return (depths > 0) & ((pixels >= 0) & (pixels < size - 1)).all(axis=1)

    for position, sweep in enumerate(theirs["sweeps"]):
        records = {record["datum_name"]: record for record in dataset[position][0]}
        lidar = records["LIDAR"]
        points = lidar["point_cloud"]
        assert len(points) == sweep["points"]["count"]
        assert_allclose([*points[:3], points.mean(0)], [*sweep["points"]["first"], sweep["points"]["mean"]], atol=1e-6)
        for ours, box in zip(lidar[BOXES], sweep["boxes_ego"], strict=True):
            assert_pose(of_pose(ours.pose), box["centre"], box["wxyz"])
            assert_allclose(np.array(ours.sizes)[[1, 0, 2]], box["length_width_height"], atol=1e-6)
            assert ours.attributes["track_uuid"] == box["track"]
            assert points_in(ours, points) == ours.num_points == box["points_in_box"]
        for name, pose in sweep.get("city_from_sensor", {}).items():
            assert_pose(Pose(*of_pose(lidar["pose"])) @ calibrations[name].extrinsics, *pose.values())
        for name in theirs["ego_from_sensor"]:
            for ours, box in zip(lidar[BOXES], sweep.get(f"boxes_{name}", ()), strict=False):
                assert_pose(
                    calibrations[name].extrinsics.inverse() @ Pose(*of_pose(ours.pose)), box["centre"], box["wxyz"]
                )
        for name, projection in sweep.get("projection", {}).items():
            assert_projection(lidar, records[name], projection, seen)


@pytest.mark.parametrize(
    ("source", "others"),
    [
        (["av2"], {("duplicate-object", LOG): 156}),
        (["nuscenes/rebuilt-mini-val"], {}),
        (["nuscenes/rebuilt-mini-val", "--sweeps"], {("time-gap", "scene-0103"): 1}),  # It lacks one sweep.
        (["nuscenes/rebuilt-scene-0061"], {}),
        (["nuscenes/tier4-perception-eval"], {}),
        (["nuscenes/lyft-sample"], {}),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_the_audit_finds_what_is_really_wrong_and_no_more(converted, tmp_path, source, others):
    dataset = converted(*source)
    scenebeam("audit", dataset, "-o", tmp_path, "--fail-on", "never")
    found = Counter()
    for row in json.loads((tmp_path / "audit.json").read_text())["findings"]:
        if row["severity"] in ("error", "warning"):
            found["missing" if row["check"] == "missing-file" else (row["check"], row["scene"])] += row["count"]
    absent = len(rows(dataset, "rejected")) if (dataset / "rejected").exists() else 0
    assert found == Counter(others | {"missing": absent})


def test_argoverse_2_goes_through_the_waymo_jobs_without_a_flag(converted, tmp_path):
    (tmp_path / "entry.json").write_text(json.dumps(METADATA))
    dataset, entry = converted("av2"), tmp_path / "entry"
    scenebeam("waymo", "occupancy", dataset, "--from", "labels", "-o", entry, "--metadata", tmp_path / "entry.json")
    scenebeam("waymo", "score", entry / "submission.tar.gz", "--truth", dataset, "-o", tmp_path / "scores")
    metrics = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert (metrics["vehicles_observed_iou"], metrics["vehicles_occluded_iou"]) == (1, 1)
    assert metrics["num_waypoints_with_observed_occupancy"] == 2 * 8
    assert metrics["vehicles_flow_epe"] < 0.5  # A submission's flow is rounded to whole cells.
