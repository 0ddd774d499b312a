"""Small inputs that are easy to misread, each through a whole job. The tool that writes them states each result."""

import json
import subprocess
import sys
import tarfile

import cv2
import numpy as np
import pytest
from PIL import Image

from scenebeam.core.datasets import open_export
from support.jobs import rows, scenebeam
from support.shared import shared
from support.waymo import METADATA


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    subprocess.run([sys.executable, shared("tools/awkward_inputs.py"), folder], check=True, capture_output=True)
    return folder


@pytest.fixture
def source(cases, request):
    """The case that the test is named after."""
    return cases / request.node.name.removeprefix("test_")


@pytest.fixture
def entry(tmp_path):
    (path := tmp_path / "entry.json").write_text(json.dumps(METADATA))
    return ["--metadata", path]


def findings(source, out):
    scenebeam("audit", source, "-o", out, "--fail-on", "never")
    return json.loads((out / "audit.json").read_text())["findings"]


def statistics(source, out):
    scenebeam("stats", source, "-o", out)
    return (out / "statistics.json").read_text()


def test_every_case_has_a_test(cases):
    assert {f"test_{case.name}" for case in cases.iterdir()} <= globals().keys()


def test_jpeg_lost_scan(source, out):
    assert [finding["check"] for finding in findings(source, out / "audit")] == ["damaged-file"]
    assert "premature end" in scenebeam("stats", source, "-o", out / "stats", expect=1).err


def test_mask_16_bit_rgb(source, out):
    pixels = json.loads(statistics(source, out))["all"]["class_pixels"]
    assert pixels == {"semantic_segmentation_2d": {"Road": 448, "Car": 256, "Person": 64}}


def test_instance_mask_grey_as_rgb(source, out):
    scenebeam("index", source, "-o", out)
    [row] = rows(out, "instance_segmentation_2d", "instances")
    assert {item["class_name"]: item["pixels"] for item in row["instances"]} == {"Car": 256, "Person": 64}


def test_fisheye_depth(source, out):
    scenebeam("export", source, "-o", out, "--layout", "samples", "--generate-depth-from-datum", "lidar")
    assert np.argwhere(open_export(str(out))[0]["cam"]["generated_depth"]).tolist() == [[12, 28]]


def test_boxes_without_ids(source, out):
    moving = ["--layout", "samples", "--accumulation-context", "lidar:1:0", "--transform-accumulated-box-points"]
    scenebeam("export", source, "-o", out / "export", *moving)
    points = open_export(str(out / "export")).sample("s0", 1)["lidar"]["point_cloud"]
    assert np.allclose(sorted(points.tolist()), [[10, 0, 0], [10, 0, 0.1], [40, 0, 0], [40, 0, 0.1]])
    scenebeam("index", source, "-o", out / "index")
    assert not list(out.glob("index/tracks/*.parquet")) or rows(out / "index", "tracks") == []


def test_exif_turned(source, out):
    [finding] = findings(source, out)
    assert finding["severity"] == "warning" and "EXIF" in finding["message"]


def test_ply_from_cloudcompare(source, out):
    scenebeam("export", source, "-o", out)
    assert rows(out, "point_clouds", "x, intensity") == [{"x": [1, 4], "intensity": [0.5, 0.25]}]


def test_pose_names_its_frame(source, out):
    scenebeam("index", source, "-o", out)
    assert rows(out, "datums", "pose_frame") == [{"pose_frame": "odom"}]


def test_parallel_domain_v0_normals(source, out):
    assert "key_point_2d" not in statistics(source, out / "stats")
    assert "key_point_2d" not in scenebeam("index", source, "-o", out / "index").out
    assert not (out / "index/key_point_2d").exists()
    assert "key_point_2d" not in str(rows(out / "index", "ontologies"))
    assert len(rows(out / "index", "surface_normals_2d")) == 1


def test_tiff_in_tfrecord(source, out):
    scenebeam("export", source, "-o", out, "--layout", "frames", "--format", "tfrecord")
    stored = b"".join(path.read_bytes() for path in out.rglob("*.tfrecord"))
    png = np.frombuffer(stored[stored.index(b"\x89PNG") :], np.uint8)
    assert np.array_equal(cv2.imdecode(png, cv2.IMREAD_COLOR)[..., ::-1], Image.open(source / "s0/rgb/cam/000.tiff"))


def test_not_what_it_seems(source, out):
    said = scenebeam("stats", source, "-o", out, expect=1).err
    assert "3 bad items" in said
    assert (said.count("is a Git LFS pointer"), said.count("is a headerless .bin cloud")) == (2, 1)


def test_link_to_a_private_file(source, out):
    assert f"--allow-root {source / 'private'}" in scenebeam("export", source / "data", "-o", out, expect=1).err


def test_scenes_link_to_each_other(source, out):
    said = scenebeam("index", source, "-o", out, "--dry-run").out
    true_size = sum(path.stat().st_size for path in source.glob("s?/scene.json")) / 1000
    largest = sum(path.stat().st_size for path in source.glob("s?/[cr]*/**/*.*")) / 1000 + true_size
    assert true_size - 0.1 <= float(said.partition("9 scenes, ")[2].partition(" kB")[0]) <= largest + 0.1


def test_boxes_share_one_pose(source, out):
    assert 0 < max(finding["count"] for finding in findings(source, out)) <= 1000


def test_waymo_id_from_bytes(source, out, entry):
    ran = scenebeam("waymo", "occupancy", source, "-o", out, *entry, expect=1)
    assert "1a2b3c4d5e6f7081" in ran.err.replace("b'1a2b3c4d5e6f7081'", "")


def test_waymo_frame_keys(source, out, entry):
    said = scenebeam("waymo", "keypoints", source, "-o", out, *entry, expect=1).err
    assert "1 bad item" in said and "000012" in said
    scenebeam("waymo", "keypoints", source, "-o", out, *entry, "--on-error", "skip")
    with tarfile.open(out / "submission.tar.gz") as archive:
        packed = b"".join(archive.extractfile(member).read() for member in archive if member.isfile())
    assert b"1234567890123456789_100_000_120_000" in packed and b"segment-" not in packed
