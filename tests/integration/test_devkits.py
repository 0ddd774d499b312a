"""The official devkits read generated folders, and the dataset classes give the same from their conversions."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial import KDTree

from scenebeam.core.datasets import open_export
from scenebeam.core.datasets.synchronized_dataset import SynchronizedSceneDataset
from support.foreign import AV2_CAMERAS, write_av2, write_nuscenes
from support.jobs import rows, scenebeam
from support.protos import ROOT
from support.shared import shared

BOXES = "bounding_box_3d"


def add_returns_that_the_devkit_drops(source):
    """Lidar points around the edge of the vehicle's roof, and a radar return in each unusual state."""
    random = np.random.default_rng(0)
    for path in sorted(source.rglob("*.pcd.bin")):
        points = np.fromfile(path, "<f4").reshape(-1, 5)
        points[:100, :3] = random.uniform([-1.3, -1.3, -0.4], [1.3, 1.3, -0.2], (100, 3))
        points.tofile(path)
    for path in source.rglob("*.pcd"):
        header, mark, data = path.read_bytes().partition(b"DATA binary\n")
        lines = {name: values for name, *values in map(str.split, header.decode().splitlines())}
        formats = [kind.lower() + size for kind, size in zip(lines["TYPE"], lines["SIZE"], strict=True)]
        data = bytearray(data)
        returns = np.frombuffer(data, list(zip(lines["FIELDS"], formats, strict=True)), int(lines["POINTS"][0]))
        returns["invalid_state"][0], returns["dyn_prop"][1], returns["ambig_state"][2] = 4, 7, 1
        path.write_bytes(header + mark + data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devkits")
    source = write_nuscenes(folder / "nuscenes", 3)
    add_returns_that_the_devkit_drops(source)
    scenebeam("convert", source, "-o", folder / "nuscenes-dgp", "--sweeps", "--workers", 2)
    scenebeam("index", folder / "nuscenes-dgp", "-o", folder / "index")
    scenebeam("convert", write_av2(folder / "av2"), "-o", folder / "av2-dgp")
    return folder


@pytest.fixture(scope="module")
def official(folder):
    probe = [ROOT / ".tools/devkits/bin/python", Path(__file__).with_name("devkits_probe.py")]
    subprocess.run([*probe, folder / "nuscenes", folder / "av2/val", folder / "official.json"], check=True)
    return json.loads((folder / "official.json").read_text())


def items(folder, sensors, annotations=(BOXES,), splits=("train", "val"), **settings):
    """Each item's records, by sensor."""
    datasets = [SynchronizedSceneDataset(str(folder), split, sensors, annotations, **settings) for split in splits]
    return [{r["datum_name"]: r for r in dataset[n][0]} for dataset in datasets for n in range(len(dataset))]


def assert_same_points(ours, theirs, tolerance):
    """In any order."""
    assert len(ours) == len(theirs)
    assert max(KDTree(ours).query(theirs)[0].max(), KDTree(theirs).query(ours)[0].max()) < tolerance


def project(lidar, camera):
    points = (camera["pose"].inverse() * lidar["pose"]) * lidar["point_cloud"]
    return (points @ camera["intrinsics"].T)[:, :2] / points[:, 2:], points[:, 2]


def test_nuscenes_key_frames(folder, official):
    sensors = ["lidar_top", "cam_front", "cam_front_left", "radar_front"]
    found = items(folder / "nuscenes-dgp", sensors)
    assert [str(item["LIDAR_TOP"]["timestamp"]) for item in found] == list(official["nuscenes"])
    for item, sample in zip(found, official["nuscenes"].values(), strict=True):
        for name in ("LIDAR_TOP", "CAM_FRONT", "CAM_FRONT_LEFT"):
            boxes, theirs = item[name][BOXES], sample["sensors"][name]
            assert [box.attributes["token"] for box in boxes] == list(theirs["corners"])
            assert list(boxes.class_names) == theirs["classes"]
            for box in boxes:
                assert_same_points(box.corners, theirs["corners"][box.attributes["token"]], 1e-5)
        for name in ("CAM_FRONT", "CAM_FRONT_LEFT"):
            camera, theirs = item[name], sample["sensors"][name]
            assert np.array_equal(camera["rgb"], Image.open(theirs["path"]))
            assert_allclose(camera["intrinsics"], theirs["matrix"], atol=1e-4)
            pixels, depths = project(item["LIDAR_TOP"], camera)
            seen = (depths > 1) & ((pixels > 1) & (pixels < np.subtract(camera["rgb"].size, 1))).all(axis=1)
            assert seen.sum() > 50
            # The devkit takes points through the world frame in float32.
            assert_allclose(pixels[seen], theirs["pixels"], atol=0.2)
            assert_allclose(depths[seen], theirs["depths"], atol=1e-3)
        radar, returns = item["RADAR_FRONT"], np.array(sample["sensors"]["RADAR_FRONT"]["returns"])
        assert np.array_equal(radar["point_cloud"], returns[:, :3])
        assert np.array_equal(radar["velocity"][:, :2], returns[:, 8:10])
        assert np.array_equal(radar["channels"]["RCS_DBSM"], returns[:, 5])


def test_nuscenes_ten_sweeps(folder, official):
    found = items(folder / "nuscenes-dgp", ["cam_front", "lidar_top"], accumulation_context={"lidar_top": (9, 0)})
    assert len(found) == 4  # A scene's first key frame has no sweeps before it.
    for lidar in (item["LIDAR_TOP"] for item in found):
        theirs = np.array(official["nuscenes"][str(lidar["timestamp"])]["ten_sweeps"])
        assert_same_points(np.column_stack([lidar["point_cloud"], lidar["extra_channels"][:, 0]]), theirs, 1e-4)


def test_accumulated_radar_has_the_returns_that_the_devkit_keeps(folder, official):
    found = items(folder / "nuscenes-dgp", ["radar_front"], accumulation_context={"radar_front": (1, 0)})
    sweeps = [sample["sensors"]["RADAR_FRONT"] for sample in official["nuscenes"].values()]
    for item, theirs in zip(found, sweeps[1:3] + sweeps[4:], strict=True):
        radar = item["RADAR_FRONT"]
        assert len(theirs["one_sweep"]) == len(theirs["returns"]) - 3
        own = radar["point_cloud"][radar["accumulation_offset_t"] == 0]
        assert_same_points(own, np.array(theirs["one_sweep"])[:, :3], 1e-4)


def test_an_export_has_ten_sweeps_beside_the_cameras(folder, official):
    options = ["--layout", "samples", "--only-annotated-datums", "--accumulation-context", "lidar_top:9:0"]
    scenebeam("export", folder / "nuscenes-dgp", "-o", folder / "export", *options)
    records = list(open_export(str(folder / "export")))
    assert [record["cam_front"]["rgb"].shape for record in records] == [(180, 320, 3)] * 6
    for record in records:
        theirs = np.array(official["nuscenes"][str(record["timestamp"])]["ten_sweeps"])
        assert_same_points(record["lidar_top"]["point_cloud"], theirs[:, :3], 1e-4)


def test_real_key_frames_become_records_and_a_results_file_that_the_devkit_scores(tmp_path):
    """The tables are real. They come without lidar files, so each sweep is given one point."""
    source = shutil.copytree(shared("sources/data/nuscenes/rebuilt-mini-val"), tmp_path / "nuscenes")
    for row in json.loads((source / "v1.0-mini/sample_data.json").read_text()):
        if "LIDAR" in row["filename"]:
            (source / row["filename"]).parent.mkdir(parents=True, exist_ok=True)
            np.full(5, 9, np.float32).tofile(source / row["filename"])
    scenebeam("convert", source, "-o", tmp_path / "dgp", "--sweeps", "--on-error", "skip")
    options = ["--sensors", "lidar_top", "--accumulation-context", "lidar_top:9:0", "--only-annotated-datums"]
    scenebeam(
        "export", tmp_path / "dgp", "-o", tmp_path / "out", "--layout", "samples", "--class-map", "nuscenes", *options
    )
    results = tmp_path / "results.json"
    subprocess.run(
        [sys.executable, ROOT / "examples/nuscenes_results.py", tmp_path / "out", "val", results], check=True
    )
    probe = [ROOT / ".tools/devkits/bin/python", Path(__file__).with_name("detection_probe.py")]
    subprocess.run([*probe, source, results, tmp_path], check=True)
    official = json.loads((tmp_path / "official.json").read_text())

    lidars = {record["token"]: record["lidar_top"] for record in open_export(tmp_path / "out")}
    assert lidars.keys() == official["boxes"].keys() and len(lidars) == 81
    assert sorted(len(lidar["point_cloud"]) for lidar in lidars.values()) == [1, 1] + [10] * 79
    for token, lidar in lidars.items():
        boxes, theirs = lidar[BOXES], official["boxes"][token]
        assert lidar["channels"]["X"].dtype == np.float32
        assert [attributes["token"] for attributes in boxes["attributes"]] == list(theirs)
        assert [official["classes"][number - 1] for number in boxes["contiguous_id"]] == [
            box[0] for box in theirs.values()
        ]
        ours = np.column_stack([boxes[name] for name in ("yaw", "velocity_x", "velocity_y", "velocity_z")])
        # The devkit subtracts times in seconds, which float64 holds to a quarter of a microsecond.
        assert_allclose(ours, [box[1:] for box in theirs.values()], rtol=0, atol=1e-5)
    # The labels are the predictions. Those with no points count as false, so precision is not quite 1.
    metrics = official["metrics"]
    errors = metrics["label_tp_errors"]["car"]
    assert metrics["mean_dist_aps"]["car"] > 0.8
    assert max(errors[name] for name in ("trans_err", "scale_err", "vel_err")) < 1e-5 and errors["orient_err"] < 0.01


def test_nuscenes_lidarseg(folder, official):
    found = rows(folder / "index", "semantic_segmentation_3d", "epoch_us(timestamp) as time, classes")
    assert len(found) == 6
    for row in found:
        names = official["nuscenes"][str(row["time"])]["point_classes"]
        assert {item["class_name"]: item["points"] for item in row["classes"]} == {n: names.count(n) for n in names}


def test_argoverse_2(folder, official):
    found = items(folder / "av2-dgp", ["lidar", *AV2_CAMERAS], splits=["val"])
    for item, theirs in zip(found, official["av2"], strict=True):
        lidar = item["LIDAR"]
        channels = [lidar["channels"][name] for name in ("X", "Y", "Z", "INTENSITY", "RING", "OFFSET_NS")]
        assert np.array_equal(np.column_stack(channels), theirs["points"])
        assert_allclose(lidar["pose"].matrix, theirs["pose"], atol=1e-9)
        assert list(lidar[BOXES].class_names) == theirs["classes"]
        assert [box.num_points for box in lidar[BOXES]] == theirs["counts"]
        for box, corners in zip(lidar[BOXES], theirs["corners"], strict=True):
            assert_same_points(box.corners, corners, 1e-5)
        for name, camera in theirs["cameras"].items():
            assert item[name]["timestamp"] == int(Path(camera["path"]).stem) // 1000
            assert np.array_equal(item[name]["rgb"], Image.open(camera["path"]))
            assert len(camera["pixels"]) > 20
            assert_allclose(project(lidar, item[name])[0][camera["seen"]], camera["pixels"], atol=0.05)


@pytest.mark.parametrize("name", ["nuscenes-dgp", "av2-dgp"])
def test_the_audit_finds_nothing(folder, name):
    assert "No errors or warnings" in scenebeam("audit", folder / name, "-o", folder / f"{name}-audit").out
