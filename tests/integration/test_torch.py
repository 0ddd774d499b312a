"""Real PyTorch trains from our exports, and pycocotools loads an index, as the examples and docs/training.md say."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from support import datasets
from support.datasets import nth_file
from support.jobs import scenebeam
from support.protos import ROOT
from support.waymo import METADATA
from support.waymo_synthetic import write_motion

PYTHON = ROOT / ".tools/torch/bin/python"
EXPORTS = {
    "parquet": "--layout samples --sensors camera_front,lidar",
    "tfrecord": "--format tfrecord --sensors camera_front,lidar",
    "every_kind": "--layout samples --split val",
}
TRAIN = [[f"scene_{scene:03d}", sample] for scene in range(2) for sample in range(5)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """One sweep of val has fewer points than the others."""
    source = datasets.write(tmp_path_factory.mktemp("torch") / "dataset")
    sweep = nth_file(source, "point_cloud/LIDAR", 1, 2)
    np.savez(sweep, data=np.load(sweep)["data"][:7])
    return source


@pytest.fixture(scope="module")
def seen(source):
    if not PYTHON.exists():
        pytest.skip("needs `make test-torch`")
    folder = source.parent
    for name, options in EXPORTS.items():
        scenebeam("export", source, "-o", folder / name, *options.split())
    scenebeam("index", source, "-o", folder / "index")
    (folder / "windows").symlink_to("every_kind")
    (folder / "path").mkdir()
    (folder / "path/scenebeam").symlink_to(ROOT)
    loopback = "lo" if os.uname().sysname == "Linux" else "lo0"
    environment = os.environ | {
        "PYTHONPATH": str(folder / "path"),
        "GLOO_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": "1",
    }
    command = [PYTHON, Path(__file__).with_name("torch_probe.py"), ROOT]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    return pickle.loads((folder / "seen.pickle").read_bytes())


def objects_in(path):
    return json.loads(path.read_text())["annotations"]


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_two_ranks_resume_in_mid_epoch_and_no_sample_is_lost_or_repeated(seen, format_):
    """An epoch is three steps for each rank, and both failed after the first of the second."""
    steps = seen[format_]
    epochs = [[sample for step in steps if step["epoch"] == epoch for sample in step["samples"]] for epoch in range(3)]
    assert [sorted(samples) for samples in epochs] == [TRAIN] * 3
    assert TRAIN != epochs[0] != epochs[1] != epochs[2]
    assert [step["rank"] for step in steps] == [0] * 9 + [1] * 9
    assert [step["samples"] for step in steps] == [step["samples"] for step in seen["unbroken"]]
    assert [step["loss"] for step in steps] == pytest.approx([step["loss"] for step in seen["unbroken"]])


def test_the_model_learns(seen):
    first, _, last = (sum(step["loss"] for step in seen["unbroken"] if step["epoch"] == epoch) for epoch in range(3))
    assert last < first


def test_every_kind_is_batched_into_tensors_by_a_worker(seen, source):
    camera, lidar = (seen["every_kind"][name] for name in ("camera_front", "lidar"))
    assert lidar["point_count"]["tensor"][1] == 7
    for sample in range(5):
        pixels = Image.open(nth_file(source, "rgb/CAMERA_FRONT", sample, 2))
        assert_array_equal(camera["rgb"]["tensor"][sample], pixels)
        points = lidar["point_cloud"]["tensor"][sample][lidar["point_mask"]["tensor"][sample]]
        assert_array_equal(points, np.load(nth_file(source, "point_cloud/LIDAR", sample, 2))["data"][:, :3])
        boxes = lidar["bounding_box_3d"]
        stored = objects_in(nth_file(source, "bounding_box_3d/LIDAR", sample, 2))
        lengths = boxes["length"]["tensor"][sample][boxes["mask"]["tensor"][sample]]
        assert lengths.tolist() == [item["box"]["length"] for item in stored] != []
    masks = camera["semantic_segmentation_2d"]["values"]  # Only the first sample has one.
    assert (masks[0]["tensor"].shape, masks[1:]) == ((48, 64), [None] * 4)
    assert seen["every_kind"]["radar"]["covariance"]["tensor"].shape[2:] == (3, 3)


def test_the_pages_loader_gives_tensors(seen):
    images, points, classes = (value["tensor"] for value in seen["page"].values())
    assert (images.shape[1:], points.shape[1:], classes.min() >= 1) == ((48, 64, 3), (3,), True)


def test_pycocotools_loads_the_sources_boxes(seen, source):
    scene = json.loads(datasets.scene_file(source, 2).read_text())
    ontology = json.loads((source / f"scene_002/ontology/{scene['ontologies']['0']}.json").read_text())
    names = {item.get("id", 0): item["name"] for item in ontology["items"]}
    wanted = {}
    for image in (image for name in ("CAMERA_FRONT", "CAMERA_LEFT") for image in datasets.datums_of(scene, name)):
        stored = objects_in(source / "scene_002" / image["annotations"]["0"])
        boxes = [(names[item["class_id"]], [item["box"][key] for key in "xywh"]) for item in stored]
        wanted[f"scene_002/{image['filename']}"] = (64, 48), [(name, box, box[2] * box[3]) for name, box in boxes]
    assert seen["coco"] == wanted
    assert any(boxes for _, boxes in wanted.values())


def test_the_occupancy_example_goes_from_motion_records_to_a_score(tmp_path):
    """Half of the vehicles are parked, so a network that has learnt anything is far above chance, which is 0.02."""
    if not PYTHON.exists():
        pytest.skip("needs `make test-torch`")
    assert not list(PYTHON.parents[1].glob("lib/*/site-packages/tensorflow"))
    training, validation = sorted(write_motion(tmp_path / "motion", training=8, validation=2, agents=64).iterdir())
    (tmp_path / "entry.json").write_text(json.dumps(METADATA))
    (tmp_path / "scenebeam").symlink_to(ROOT)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PATH": path, "OMP_NUM_THREADS": "1"}
    command = [PYTHON, ROOT / "examples/occupancy.py", training, validation, "entry.json", "out", "--epochs", "10"]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    assert "Checked" in ran.stdout
    assert "Mean of 2 scenarios" in ran.stdout
    assert json.loads((tmp_path / "out/scores/metrics.json").read_text())["vehicles_observed_auc"] > 0.08, ran.stdout
