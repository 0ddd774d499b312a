import io
import json
import re

import numpy as np
import pytest
from google.protobuf import json_format
from PIL import Image

from scenebeam.core.schema import message_class
from support import tiny
from support.datasets import INDEX, editing, nth_file, scene_file
from support.encode import npz, picture
from support.jobs import scenebeam
from support.shared import shared
from support.tiny import box, boxes, datum

CLOUD = ("c.npz", npz(data=np.zeros((1, 3))))
IMAGE = ("i.png", picture(np.zeros((1, 1), np.uint8)))


def stats(source, out, *options):
    scenebeam("stats", source, "-o", out, *options)
    return json.loads((out / "statistics.json").read_text())


def assert_moments(found, expected):
    assert found["mean"][: len(expected["mean"])] == pytest.approx(expected["mean"], abs=1e-6)
    assert found["stddev"][: len(expected["mean"])] == pytest.approx(expected["stddev"], abs=1e-6)


def assert_matches(found, expected):
    if "pixels" in expected:
        assert (found["images"]["count"], found["images"]["pixels"]) == (
            expected["pixels"]["images"],
            expected["pixels"]["pixels"],
        )
        assert_moments(found["images"], expected["pixels"])
    if "points" in expected:
        assert (found["point_clouds"]["count"], found["point_clouds"]["points"]) == (
            expected["points"]["clouds"],
            expected["points"]["points"],
        )
        assert_moments(found["point_clouds"], expected["points"])
    for key, counts in expected.get("class_counts", {}).items():
        assert found["classes"][key] == counts
    for camera, pixels in expected.get("pixels_by_camera", {}).items():
        assert_moments(found["sensors"][camera]["images"], pixels)
    for name, counts in expected.get("class_counts_by_sensor", {}).items():
        key, sensor = name.split("/")
        assert {label: n for label, n in found["sensors"][sensor]["classes"][key].items() if n} == counts
    for key, number in expected.get("distinct_instances", {}).items():
        assert found["tracks"][key] == sum(found["histograms"][key]["track_length"]["counts"]) == number


@pytest.mark.parametrize(
    "name",
    [
        "test_scene/scene_01",
        "test_scene/scene_02",
        "associate_2d_to_3d_scene/scene_01",
        *(f"synthetic/mixed/{n}" for n in ("full", "gaps", "short")),
    ],
)
def test_scene_matches_the_reference(name, out):
    expected = json.loads(shared("dgp/expected/statistics.json").read_text())[name]
    found = stats(
        shared(f"dgp/{'expected' if name.startswith('synthetic') else 'data'}/{name}"), out, "--on-error", "skip"
    )
    assert found["all"]["samples"] == expected["scene_statistics"]["num_samples"]
    assert_matches(found["all"], expected)


def test_real_dataset_matches_the_reference_and_counts_shared_scenes_once(out):
    expected = json.loads(shared("dgp/expected/statistics.json").read_text())
    found = stats(shared("dgp/data/test_scene"), out, "--unit-size", "3MB")
    assert found["all"] == found["splits"]["train"] == found["splits"]["val"]
    assert (found["all"]["scenes"], found["all"]["samples"]) == (2, 6)
    assert_matches(found["all"], expected["test_scene:train"])
    per_scene = json.loads((out / "dgp_scene_statistics.json").read_text())
    message = json_format.ParseDict(per_scene["scene_02"], message_class("dgp.proto.DatasetStatistics")())
    assert (message.image_statistics.count, message.pointcloud_statistics.count) == (18, 3)
    assert list(message.image_statistics.stddev) == pytest.approx(expected["test_scene/scene_02"]["pixels"]["stddev"])
    whole = json.loads((out / "dgp_dataset_statistics.json").read_text())
    assert whole["image_statistics"]["mean"] == found["all"]["images"]["mean"]


def test_any_image_counts_as_rgb_weighted_by_pixels(tmp_path, out):
    random = np.random.default_rng(0)
    noise = lambda *shape: random.integers(0, 256, shape, np.uint8)  # noqa: E731
    files = {
        "a.JPG": picture(noise(9, 17, 3), "JPEG"),
        "b.jpeg": picture(noise(30, 8), "JPEG"),
        "c.png": picture(noise(4, 4, 4)),
        "d.png": picture(Image.fromarray(noise(12, 5, 3)).quantize(7), transparency=bytes(range(7))),
        "e.png": picture(noise(3, 20, 2)),
    }
    tiny.scene(tmp_path / "s", *([datum("CAM", file=file)] for file in files.items()))
    pixels = np.concatenate(
        [np.asarray(Image.open(io.BytesIO(d)).convert("RGBA"))[..., :3].reshape(-1, 3) for d in files.values()]
    )
    images = stats(tmp_path / "s", out)["all"]["images"]
    assert (images["count"], images["pixels"]) == (5, len(pixels))
    assert images["mean"] == pytest.approx(pixels.mean(0), abs=1e-11)
    assert images["stddev"] == pytest.approx(pixels.std(0), abs=1e-11)


def test_boxes_count_once_from_lidars_or_else_cameras(tmp_path, out):
    tiny.scene(
        tmp_path / "s",
        [
            datum("L1", "point_cloud", CLOUD, boxes("1.json", box(1), box(2, 9))),
            datum("L2", "point_cloud", CLOUD, boxes("2.json", box(2, 9), box(3))),
            datum("C1", "image", IMAGE, boxes("3.json", box(1), box(4))),
        ],
        [
            datum("L1", "point_cloud", CLOUD),
            datum("C1", "image", IMAGE, boxes("4.json", box(1), box(5, 77))),
            datum("C2", "image", IMAGE, boxes("5.json", box(1))),
        ],
        [datum("L1", "point_cloud", CLOUD)],
    )
    found = stats(tmp_path / "s", out)["all"]
    assert found["classes"]["bounding_box_3d"] == {"Car": 3, "Person": 1, "Road": 0, "Sign": 0, "unknown_77": 1}
    assert found["sensors"]["C1"]["classes"]["bounding_box_3d"]["Car"] == 3
    assert found["coverage"]["bounding_box_3d"] == {"labelled": 2, "total": 3, "share": 2 / 3}
    assert found["sensors"]["L1"]["coverage"]["bounding_box_3d"]["labelled"] == 1
    assert found["histograms"]["bounding_box_3d"]["objects_per_frame"]["counts"][:4] == [0, 0, 1, 1]
    assert found["box_sizes"]["Car"] == {"count": 3, "mean": [4, 2, 1.5], "stddev": [0, 0, 0]}


def test_boxes_without_ids_are_told_apart_by_place(tmp_path, out):
    left = {"pose": {"translation": {"y": 1}, "rotation": {"qw": 1}}}
    tiny.scene(
        tmp_path / "s",
        [
            datum("L1", "point_cloud", CLOUD, boxes("1.json", box(0, at=(5, 1, 0)), box(0, at=(9, 0, 0)))),
            datum("L2", "point_cloud", CLOUD, boxes("2.json", box(0, at=(5, 0, 0)), box(0, at=(20, 0, 0))), **left),
        ],
    )
    assert stats(tmp_path / "s", out)["all"]["classes"]["bounding_box_3d"]["Car"] == 3


def test_histograms_of_boxes(tmp_path, out):
    near, far = {**box(1, at=(3, 4, 0)), "num_points": 7}, box(2, at=(0, 30, 40), size=(11, 2, 3))
    tiny.scene(
        tmp_path / "s",
        [datum("L", "point_cloud", CLOUD, boxes("1.json", near, far))],
        [datum("L", "point_cloud", CLOUD, boxes("2.json", near))],
    )
    histograms = stats(tmp_path / "s", out)["all"]["histograms"]["bounding_box_3d"]
    filled = {name: {edge: n for edge, n in zip(*h.values(), strict=True) if n} for name, h in histograms.items()}
    assert filled == {
        "length": {4: 2, 10: 1},
        "width": {2: 3},
        "height": {1.5: 2, 3: 1},
        "range": {0: 2, 50: 1},
        "points_per_box": {0: 1, 5: 2},
        "objects_per_frame": {1: 1, 2: 1},
        "track_length": {1: 1, 2: 1},
    }


def test_splits_add_up_and_selection_narrows(dataset, out, tmp_path):
    with editing(dataset / INDEX) as index:
        index["scene_splits"]["1"]["filenames"].append(index["scene_splits"]["0"]["filenames"][0])
    found = stats(dataset, out)
    assert [part["samples"] for part in (found["all"], *found["splits"].values())] == [15, 10, 10]
    assert found["all"]["radar_point_clouds"]["count"] == found["all"]["files"]["count"] == 15
    assert sum(found["all"]["class_pixels"]["semantic_segmentation_2d"].values()) == 3 * 2 * 64 * 48
    assert sum(found["all"]["autolabels"]["detector/bounding_box_3d"].values()) > 0
    narrow = stats(
        dataset, tmp_path / "narrow", "--sensors", "camera_left", "--annotations", "Bounding_Box_2D", "--split", "val"
    )
    assert list(narrow["all"]["sensors"]) == ["CAMERA_LEFT"]
    assert list(narrow["all"]["classes"]) == ["bounding_box_2d"]
    assert narrow["all"]["images"] == found["splits"]["val"]["sensors"]["CAMERA_LEFT"]["images"]


def test_the_page_and_the_json_say_what_was_skipped(plain, out):
    assert "skipped" not in stats(plain, out, "--on-error", "skip")
    nth_file(plain, "rgb/CAMERA_FRONT").unlink()
    scene_file(plain, 1).write_text("{")
    for _ in "read", "reused":
        found = stats(plain, out, "--on-error", "skip", "--unit-size", "100KB")
        assert found["skipped"] == {"items": 2, "by_role": {"image": 1, "scene": 1}}
        assert "Skipped 2 bad items" in (out / "report.html").read_text()


def test_boxes_without_ids_are_told_apart_by_their_place(tmp_path, out):
    """Both cameras see the car 7 and a car without an id, which is not the same one."""
    cameras = [
        datum(
            name, file=IMAGE, labels=boxes(f"{name}.json", box(7), box(0, at=(x, 0, 0))), pose={"rotation": {"qw": 1}}
        )
        for name, x in (("A", 10), ("B", 40))
    ]
    whole = stats(tiny.scene(tmp_path / "scene", cameras), out)["all"]
    assert (whole["classes"]["bounding_box_3d"]["Car"], whole["tracks"]) == (3, {"bounding_box_3d": 1})


def test_a_divided_scene_and_its_tracks_count_once_and_the_page_keeps_its_date(tmp_path, out):
    samples = ([datum("L", "point_cloud", CLOUD, boxes(f"{n}.json", box(7)))] for n in range(3))
    source = tiny.scene(tmp_path / "data/a", *samples).parent
    (only := tmp_path / "only.csv").write_text("scene,sample,split\na,,train\na,1,val\n")
    found = stats(source, out, "--only", only)
    counts = [(part["scenes"], part["samples"], part["tracks"]) for part in (found["all"], *found["splits"].values())]
    assert counts == [(1, samples, {"bounding_box_3d": 1}) for samples in (3, 2, 1)]

    page = out / "report.html"
    page.write_bytes(earlier := re.sub(rb"<time>.*?</time>", b"<time>2020-01-02</time>", page.read_bytes()))
    stats(source, out, "--only", only)
    assert page.read_bytes() == earlier
    only.write_text("scene,sample,split\na,,train\n")
    assert stats(source, out, "--only", only)["all"] == found["all"]
    assert b"2020-01-02" not in page.read_bytes()


@pytest.mark.parametrize(
    ("type_", "file", "rotation", "centre"),
    [
        ("point_cloud", CLOUD, {"qw": 0.5**0.5, "qz": -(0.5**0.5)}, (-10, -21, 0)),
        ("image", IMAGE, {"qw": 0.5, "qx": -0.5, "qy": -0.5, "qz": 0.5}, (10, 0, 21)),
    ],
    ids=["a lidar whose x is to the right, as in nuScenes", "a rear camera"],
)
def test_the_view_from_above_is_in_the_vehicles_frame(type_, file, rotation, centre, tmp_path, out):
    """The box is 20 m behind the vehicle and 10 m to its left, in a cell of 3 x 3 m."""
    scene = tiny.scene(tmp_path / "scene", [datum("S", type_, file, boxes("b.json", box(1, at=centre)))])
    extrinsics = {"rotation": rotation, "translation": {"x": 1}}
    tiny.put(scene / "calibration/rig.json", {"names": ["S"], "extrinsics": [extrinsics]})
    with editing(scene / "scene.json") as message:
        message["samples"][0]["calibration_key"] = "rig"
    stats(scene, out)
    assert re.findall(r'class="heat\d" d="(M[^"]+)"', (out / "report.html").read_text()) == ["M-12 18h3v3h-3z"]
