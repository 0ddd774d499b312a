"""TensorFlow, Hugging Face datasets and Polars load our exports as docs/training.md says."""

import json
import os
import pickle
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from scenebeam.runners.cli import STEPS
from support import datasets
from support.datasets import datums_of, editing, nth_file, scene_file
from support.jobs import scenebeam
from support.shared import shared

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/training.md"
PYTHON = ROOT / ".tools/readers/bin/python"
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
LAYOUTS = ("tables", "samples", "frames")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


@pytest.fixture(scope="module")
def source(folder):
    """A small stand-in for the demo's dataset. In val, one image is a PNG with alpha and sample 4 lacks the radar."""
    source = datasets.write(folder / "scenebeam-demo/dataset")
    image = nth_file(source, "rgb/CAMERA_LEFT", 1, 2)
    Image.open(image).convert("RGBA").save(image, "PNG")
    with editing(scene_file(source, 2)) as scene:
        radar = {item["key"] for item in scene["data"] if item["id"]["name"] == "RADAR"}
        scene["samples"][4]["datum_keys"] = [key for key in scene["samples"][4]["datum_keys"] if key not in radar]
    return source


@pytest.fixture(scope="module")
def seen(folder, source):
    if not PYTHON.exists():
        pytest.skip("needs `make test-readers`")
    lines = [line.format(out="scenebeam-demo") for line in STEPS if "/shards" in line]
    lines += re.findall(r"^scenebeam (export .*)", PAGE.read_text().replace("\\\n", ""), re.MULTILINE)
    lines += ["export scenebeam-demo/dataset -o every_kind --format tfrecord"]
    lines += [f"export scenebeam-demo/dataset -o parquet_{layout} --layout {layout}" for layout in LAYOUTS]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in lines:
            scenebeam(*shlex.split(line))
        scenebeam("export", shared("dgp/data/test_scene"), "-o", "real", "--format", "tfrecord", "--split", "val")
    environment = os.environ | OFFLINE | {"HF_HOME": str(folder / "cache")}
    command = [PYTHON, Path(__file__).with_name("readers_probe.py"), PAGE]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    return pickle.loads((folder / "seen.pickle").read_bytes())


def pixels_in(path):
    return np.asarray(Image.open(path).convert("RGB"))


def objects_in(path):
    return json.loads(path.read_text())["annotations"]


def boxes_in(path):
    boxes = [item["box"] for item in objects_in(path)]
    centres = ([box["pose"]["translation"][axis] for axis in "xyz"] for box in boxes)
    return [[*centre, box["length"], box["width"], box["height"]] for centre, box in zip(centres, boxes, strict=True)]


def test_the_pages_snippets_get_the_sources_values(seen, source):
    assert_array_equal(seen["image"], pixels_in(nth_file(source, "rgb/CAMERA_FRONT")), strict=True)
    assert_array_equal(seen["points"], np.load(nth_file(source, "point_cloud/LIDAR"))["data"][:, :3])
    assert seen["boxes"].tolist() == boxes_in(nth_file(source, "bounding_box_3d/LIDAR")) != []
    assert seen["picture"] == pixels_in(nth_file(source, "rgb/CAMERA_FRONT", 1, 2)).tobytes()
    counts = {sample: len(objects_in(nth_file(source, "bounding_box_3d/LIDAR", sample, 2))) for sample in (1, 2, 3, 4)}
    assert seen["counts"] == [("scene_002", sample, count) for sample, count in counts.items()]


def test_tensorflow_parses_every_kind_and_what_is_absent(seen, source):
    first, *_, last = seen["every_kind"]
    depth = np.load(nth_file(source, "depth/CAMERA_LEFT", 0, 2))["data"]
    assert_array_equal(first["camera_left/depth/values"].reshape(depth.shape), depth)
    assert first["gps/file_datum/encoded"] == nth_file(source, "files/GPS", 0, 2).read_bytes()
    lines = objects_in(nth_file(source, "key_line_3d/LIDAR", 0, 2))
    assert first["lidar/key_line_3d/x/count"].tolist() == [len(line["vertices"]) for line in lines] != []
    assert (first["radar/sensor"], first["radar/pose"].shape) == (b"RADAR", (4, 4))
    assert (last["radar/sensor"], last["radar/pose"].shape) == (b"", (0, 4))


def test_tensorflow_gets_detection_boxes(seen, source):
    assert len(seen["detection"]) == 10
    for record in seen["detection"]:
        sensor, sample = record["sensor"].decode(), record["sample"]
        assert_array_equal(record["image/pixels"], pixels_in(nth_file(source, f"rgb/{sensor}", sample, 2)))
        boxes = [item["box"] for item in objects_in(nth_file(source, f"bounding_box_2d/{sensor}", sample, 2))]
        wanted = np.reshape([(b["x"], b["y"], b["x"] + b["w"], b["y"] + b["h"]) for b in boxes], (-1, 4))
        found = np.column_stack([record[f"image/object/bbox/{edge}"] for edge in ("xmin", "ymin", "xmax", "ymax")])
        assert_allclose(found * (64, 48, 64, 48), wanted, atol=1e-4)
    assert any(len(record["image/object/class/label"]) for record in seen["detection"])


def test_tensorflow_gets_real_pixels_points_and_boxes(seen):
    assert len(seen["real"]) >= 3
    for record in seen["real"]:
        home = shared("dgp/data/test_scene") / record["scene"].decode()
        scene = json.loads(next(home.glob("scene_*.json")).read_text())
        camera, lidar = (datums_of(scene, name)[record["sample"]] for name in ("CAMERA_01", "LIDAR"))
        assert_array_equal(record["camera_01/image/pixels"], pixels_in(home / camera["filename"]))
        assert_array_equal(record["lidar/point_cloud/z"], np.load(home / lidar["filename"])["data"][:, 2])
        found = [record[f"lidar/bounding_box_3d/{name}"] for name in ("x", "y", "z", "length", "width", "height")]
        assert np.column_stack(found).tolist() == boxes_in(home / lidar["annotations"]["1"])
        assert record["lidar/pose"][:3, 3].tolist() == [lidar["pose"]["translation"][axis] for axis in "xyz"]


@pytest.mark.parametrize("reader", [0, 1], ids=["datasets", "polars"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_parquet_table_loads_whole(seen, folder, source, layout, reader):
    tables = {name: found[reader] for name, found in seen.items() if name.startswith(f"parquet_{layout}/")}
    assert len(tables) >= (30 if layout == "tables" else 5)
    for name, found in tables.items():
        stored = [row for path in sorted((folder / name).iterdir()) for row in pq.ParquetFile(path).read().to_pylist()]
        assert found == stored, name
    first = tables[f"parquet_{layout}/{'images' if layout == 'tables' else layout}"][0]
    datum = first.get("camera_front", first)
    assert datum.get("image", datum)["encoded"] == nth_file(source, "rgb/CAMERA_FRONT").read_bytes()


@pytest.mark.parametrize(
    ("out", "column", "in_a_scene"),
    [
        ("parquet_samples", "lidar", 5),
        ("parquet_frames", "image", 25),
        ("parquet_tables", "key", 25),
        ("every_kind", "shard", 5),
    ],
)
def test_the_card_gives_the_records_by_split(seen, out, column, in_a_scene):
    """A scene has five samples of five sensors, but for the one radar scan that val lacks."""
    found = seen["cards"][out, None]
    assert {split: Counter(scenes) for split, (_, scenes) in found.items()} == {
        "train": {"scene_000": in_a_scene, "scene_001": in_a_scene},
        "val": {"scene_002": in_a_scene - (in_a_scene == 25)},
    }
    assert column in found["train"][0]
    assert seen["cards"][out, "scenes"]["val"][1] == ["scene_002"]
