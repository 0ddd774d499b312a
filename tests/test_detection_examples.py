"""The examples that write other tools' files. That for nuScenes' results is tested with its devkit."""

import json
import math
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from support import tiny
from support.datasets import editing
from support.encode import npz
from support.jobs import scenebeam
from support.protos import ROOT

LEFT = {"qw": math.sqrt(0.5), "qz": math.sqrt(0.5)}


@pytest.fixture
def example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(ROOT / f"examples/{name}.py", run_name="__main__")

    return run


@pytest.fixture
def lidar_scene(tmp_path):
    """The lidar is 2 m up and looks left. Only the first sweep is labelled."""
    cloud, fields = ("a.npz", npz(data=np.array([[3.0, -10, -1, 7]]))), ["X", "Y", "Z", "INTENSITY"]
    labels = tiny.boxes("a.json", tiny.box(1, 9, (3, -10, -1)), tiny.box(2, 77))
    sweeps = ([tiny.datum("Top", "point_cloud", cloud, each, point_fields=fields)] for each in (labels, None))
    folder = tiny.scene(tmp_path / "scene", *sweeps)
    tiny.put(
        folder / "calibration/rig.json", {"names": ["Top"], "extrinsics": [{"translation": {"z": 2}, "rotation": LEFT}]}
    )
    with editing(folder / "scene.json") as scene:
        for sample in scene["samples"]:
            sample["calibration_key"] = "rig"
    return folder


def test_lidar_detectors(lidar_scene, out, tmp_path, example):
    scenebeam("export", lidar_scene, "-o", out, "--layout", "samples")
    for toolkit, z in ("openpcdet", 1.0), ("mmdetection3d", 0.25):
        example("lidar_detectors", out, "Top", folder := tmp_path / toolkit, toolkit)
        (file,) = (folder / "points").iterdir()
        points = np.load(file) if toolkit == "openpcdet" else np.fromfile(file, np.float32).reshape(-1, 4)
        assert_allclose(points, np.float32([[10, 3, 1, 7]]), atol=1e-6, strict=True)
        assert (folder / "labels/000000.txt").read_text() == f"10.0 3.0 {z} 4.0 2.0 1.5 1.5708 Person\n"
        assert (folder / "ImageSets/unsplit.txt").read_text() == "000000\n"


def test_coco_says_that_there_are_no_2d_boxes(lidar_scene, out, tmp_path, example):
    scenebeam("index", lidar_scene, "-o", out)
    with pytest.raises(SystemExit, match="has no 2D boxes"):
        example("coco", out, "unsplit", tmp_path / "coco.json")


def test_yolo(tmp_path, out, example):
    """One box leaves the image, and another lies outside it."""
    Image.new("RGB", (100, 50)).save(tmp_path / "a.png")
    file = "a.png", (tmp_path / "a.png").read_bytes()
    listed = [{"class_id": raw, "box": {"x": x, "y": 10, "w": 40, "h": 20}} for raw, x in [(9, 10), (0, -20), (0, 120)]]
    frames = [[tiny.datum("cam", file=file, labels=each)] for each in ({0: ("a.json", {"annotations": listed})}, None)]
    scenebeam("export", tiny.scene(tmp_path / "scene", *frames), "-o", out, "--layout", "frames")
    example("yolo", out, folder := tmp_path / "yolo")
    assert [path.read_bytes() for path in (folder / "images/unsplit").iterdir()] == [file[1]]
    assert_allclose(
        np.loadtxt(folder / "labels/unsplit/000000.txt"), [[1, 0.3, 0.4, 0.4, 0.4], [0, 0.1, 0.4, 0.2, 0.4]]
    )
    assert json.loads((folder / "data.yaml").read_text())["names"] == ["Car", "Person", "Sign"]


@pytest.mark.parametrize("name", ["coco", "lidar_detectors", "make_logs", "nuscenes_results", "toy_detector", "yolo"])
def test_without_arguments_an_example_shows_its_usage(name, example):
    with pytest.raises(SystemExit, match=f"{name}.py"):
        example(name)


def test_an_export_that_does_not_suit_an_example_ends_in_a_message(lidar_scene, out, tmp_path, example):
    scenebeam("export", lidar_scene, "-o", out, "--layout", "samples")
    target = tmp_path / "target"
    for arguments, words in [
        (("toy_detector", out, target), "needs the splits train and val, and .* has: unsplit"),
        (("nuscenes_results", out, "val", target), "no split named val"),
        (("nuscenes_results", out, "unsplit", target), "no field named lidar_top"),
        (("coco", out, "val", target), "no split named val"),
        (("lidar_detectors", out, "roof", target, "openpcdet"), "no field named roof"),
        (("lidar_detectors", out, "top", target, "detectron"), "Usage"),
        (("yolo", out, target), "no field named encoded"),
        (("make_logs", lidar_scene, target), "not an export"),
    ]:
        with pytest.raises(SystemExit, match=words):
            example(*arguments)
    assert not target.exists()
