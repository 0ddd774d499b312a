"""Which records `export` writes, and into which shards."""

import io
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from scenebeam.core import tfrecord
from scenebeam.core.datasets import open_export
from scenebeam.core.schema import message_class
from support import datasets, tiny
from support.datasets import INDEX, editing, nth_file, scene_file
from support.encode import npz
from support.jobs import contents, manifest, rows, scenebeam
from support.tiny import box, boxes, datum

CLOUD = ("c.npz", npz(data=np.zeros((1, 3))))


def examples(out, folder):
    """Every record's features as lists."""
    found = []
    for path in sorted((out / folder).iterdir()):
        for data in tfrecord.read_records(io.BytesIO(path.read_bytes())):
            features = message_class("tensorflow.Example").FromString(data).features.feature
            found.append({name: list(getattr(f, f.WhichOneof("kind")).value) for name, f in features.items()})
    return found


def drop(dataset, sample, sensor):
    with editing(scene_file(dataset)) as scene:
        keys = {item["key"] for item in scene["data"] if item["id"]["name"] == sensor}
        scene["samples"][sample]["datum_keys"] = [k for k in scene["samples"][sample]["datum_keys"] if k not in keys]


def left_out(out):
    return {row["sample"]: row["reason"] for row in rows(out, "left_out", where="scene = 'scene_000'")}


def test_an_absent_sensor_is_null_unless_it_is_asked_for(plain, out):
    drop(plain, 2, "CAMERA_LEFT")
    scenebeam("export", plain, "-o", out, "--layout", "samples")
    assert len(rows(out, "samples", "sample")) == 15
    assert rows(out, "samples", "scene, sample", "camera_left is null") == [{"scene": "scene_000", "sample": 2}]
    assert rows(out, "left_out") == []

    options = "--sensors", "Camera_Left,lidar", "--backward-context", 1, "--replace"
    ran = scenebeam("export", plain, "-o", out, "--layout", "samples", *options)
    assert rows(out, "samples", "sample", "scene = 'scene_000'") == [{"sample": 1}, {"sample": 4}]
    assert left_out(out) == {
        0: "too few samples before or after it",
        2: "lacks camera_left",
        3: "its window would jump a sample that was left out",
    }
    assert "10 records" in ran.out and "Left out 5 samples" in ran.out


def test_bad_data_fails_the_run_or_takes_its_windows_with_it(plain, out):
    bad = nth_file(plain, "point_cloud/LIDAR", 2)
    bad.write_bytes(bad.read_bytes()[:50])
    options = "--format", "tfrecord", "--sensors", "lidar", "--accumulation-context", "lidar:1:0", "--limit", 1
    assert bad.name in scenebeam("export", plain, "-o", out, *options, expect=1).err
    assert not (out / "samples").exists()
    scenebeam("export", plain, "-o", out, *options, "--on-error", "skip", "--unit-size", "20kB")
    assert [key["sample"] for key in open_export(out, "train").keys()] == [0, 1, 4]  # noqa: SIM118
    assert [left_out(out)[sample] for sample in (2, 3)] == ["a datum that it needs was rejected"] * 2
    assert rows(out, "rejected", "sample, sensor") == [{"sample": 2, "sensor": "LIDAR"}]


def test_records_do_not_depend_on_how_scenes_are_cut(plain, tmp_path):
    drop(plain, 4, "CAMERA_LEFT")
    options = "--layout", "samples", "--forward-context", 1, "--accumulation-context", "lidar:1:0", "--limit", 1
    scenebeam("export", plain, "-o", tmp_path / "whole", *options)
    scenebeam("export", plain, "-o", tmp_path / "cut", *options, "--unit-size", "30kB")
    whole, cut = contents(tmp_path / "whole"), contents(tmp_path / "cut")
    assert {name for name in whole if whole[name] != cut[name]} == {"records"}
    shards = list((tmp_path / "cut/samples").iterdir())
    assert len(shards) > 2
    assert all(pq.read_schema(shard) == pq.read_schema(shards[0]) for shard in shards)


def test_a_new_sensor_gives_every_shard_its_column(tmp_path, out):
    tiny.scene(tmp_path / "d/a", [datum("L", "point_cloud", CLOUD)])
    scenebeam("export", tmp_path / "d", "-o", out, "--layout", "samples", "--unit-size", 1)
    tiny.scene(tmp_path / "d/b", [datum("Scene", "point_cloud", CLOUD), datum("top-1 é", "point_cloud", CLOUD)])
    scenebeam("export", tmp_path / "d", "-o", out, "--layout", "samples", "--unit-size", 1)
    names = ["split", "scene", "sample", "token", "timestamp", "l", "scene_", "top_1_é"]
    assert [pq.read_schema(shard).names for shard in (out / "samples").iterdir()] == [names, names]
    assert open_export(out).frame("b", 0, "TOP-1 É")["sensor"] == "top-1 é"


def test_shards_keep_near_their_size_when_records_outgrow_the_source(tmp_path, out):
    spec = datasets.DemoSpec(scenes=1, samples=24, image_size=(16, 16), points=300, every_kind=False)
    source, size = datasets.write(tmp_path / "d", spec), 200_000
    with editing(source / INDEX) as index:
        index["scene_splits"]["3"] = index["scene_splits"]["0"]
    options = "--sensors", "lidar", "--annotations", "none", "--accumulation-context", "lidar:4:0"
    scenebeam("export", source, "-o", out, "--format", "tfrecord", *options, "--shard-size", size, "--unit-size", "1GB")
    shards = [file for file in manifest(out)["files"] if file["path"].startswith("samples/")]
    assert len(shards) >= 8
    assert all(size / 4 < file["bytes"] < size * 1.75 for file in shards)
    found = [(record["split"], record["sample"]) for record in open_export(out)]
    assert found == [(split, sample) for split in ("train", "train_overfit") for sample in range(24)]
    scenebeam("verify", out)


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_channels_times_and_empty_labels_are_exact(tmp_path, out, format_):
    fields = [("X", "f4"), ("Y", "f4"), ("Z", "f8"), ("RING_ID", "u4"), ("TIMESTAMP", "u8"), ("ODD", "i2")]
    points = np.array([(n, 0.1, 1 / 3, n, 2**64 - 1 - n, -n) for n in range(3)], fields)
    tiny.scene(
        tmp_path / "s",
        [datum("L", "point_cloud", ("a.npz", npz(data=points)), boxes("a.json", box(2**32 - 1, 5, at=(1 / 3, 0, 0))))],
        [datum("L", "point_cloud", ("b.npz", npz(data=points[:0])), boxes("b.json"))],
        [datum("L", "point_cloud", CLOUD)],
    )
    scenebeam("export", tmp_path / "s", "-o", out, "--layout", "samples", "--format", format_)
    full, empty, unlabelled = (record["l"] for record in open_export(out))
    for name, found in zip(points.dtype.names, full["channels"].values(), strict=True):
        np.testing.assert_array_equal(found, points[name], strict=True)
    assert (full["timestamp"], full["pose"], full["extrinsics"]) == (15616458240027901, None, None)
    stuff = [full["bounding_box_3d"][name].tolist() for name in ("instance_id", "class_id", "contiguous_id", "x")]
    assert stuff == [[2**32 - 1], [5], [-1], [1 / 3]]
    assert (empty["point_cloud"].shape, empty["bounding_box_3d"]["x"].shape) == ((0, 3), (0,))
    assert unlabelled["bounding_box_3d"] is None


def test_camera_frames_have_the_object_detection_features(tmp_path, out):
    Image.new("RGB", (200, 100)).save(encoded := io.BytesIO(), "PNG")
    listed = [
        {"class_id": 9, "box": {"x": 50, "y": 10, "w": 100, "h": 40}, "iscrowd": True},
        {"class_id": 5, "box": {"x": 0, "y": 0, "w": 1, "h": 1}},
        {"class_id": 300, "box": {"x": -20, "y": 75, "w": 45, "h": 50}},
    ]
    classes = [*tiny.CLASSES[:3], {"id": 300, "name": 'A "sign"', "isthing": True}]
    camera = datum("C", "image", ("a.png", encoded.getvalue()), {0: ("a.json", {"annotations": listed})})
    tiny.scene(tmp_path / "s", [camera], ontology={"items": classes})
    scenebeam("export", tmp_path / "s", "-o", out, "--layout", "frames", "--format", "tfrecord")
    (example,) = examples(out, "frames")
    wanted = {
        "encoded": [encoded.getvalue()],
        "format": [b"png"],
        "width": [200],
        "height": [100],
        "filename": [b"a.png"],
        "object/bbox/xmin": [0.25, 0],
        "object/bbox/xmax": [0.75, 0.125],
        "object/bbox/ymin": [np.float32(0.1), 0.75],
        "object/bbox/ymax": [0.5, 1],
        "object/class/label": [2, 3],
        "object/class/text": [b"Person", b'A "sign"'],
        "object/is_crowd": [1, 0],
    }
    assert {name: example[f"image/{name}"] for name in wanted} == wanted
    assert example["bounding_box_2d/class_id"] == [9, 5, 300]
    names = ["Car", "Person", r"A \"sign\""]
    assert (out / "label_map.pbtxt").read_text() == "".join(
        f'item {{\n  id: {number}\n  name: "{name}"\n}}\n' for number, name in enumerate(names, 1)
    )
    described = json.loads((out / "features.json").read_text())
    assert described["format_version"] == 3
    assert example.keys() <= described["features"].keys()


def test_ignored_files_do_not_count_towards_a_shard(tmp_path, out):
    tiny.scene(tmp_path / "s", *([datum("C", "image", (f"rgb/C/{n}.png", bytes(100_000)))] for n in range(8)))
    options = "--layout", "frames", "--ignore-raw-datum", "Image", "--shard-size", "100kB"
    scenebeam("export", tmp_path / "s", "-o", out, *options)
    (shard,) = (out / "frames").iterdir()
    assert "image" not in pq.read_schema(shard).names
    assert [frame["rgb"] for frame in open_export(out)] == [None] * 8


def test_scenes_that_number_classes_differently_are_refused(tmp_path, out):
    labelled = [datum("L", "point_cloud", CLOUD, boxes("b.json", box(1, 9)))]
    tiny.scene(tmp_path / "d/a", labelled)
    tiny.scene(tmp_path / "d/b", labelled, ontology={"items": tiny.CLASSES[1:]})
    ran = scenebeam("export", tmp_path / "d", "-o", out, "--format", "tfrecord", expect=1)
    assert "id 1 of bounding_box_3d is Car in a and Person in b" in ran.err


def test_autolabels_come_from_their_root(dataset, tmp_path, out):
    shutil.move(dataset / "scene_002/autolabels", tmp_path / "models/scene_002/autolabels")
    options = "--split", "val", "--sensors", "lidar", "--autolabel-root", tmp_path / "models"
    scenebeam("export", dataset, "-o", out, "--layout", "frames", *options)
    stored = nth_file(tmp_path / "models", "autolabels/detector/bounding_box_3d/LIDAR", 3, number=2)
    wanted = [item["box"]["length"] for item in json.loads(stored.read_text())["annotations"]]
    assert open_export(out)[3]["detector/bounding_box_3d"]["length"].tolist() == wanted != []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--layout tables --format tfrecord", "Parquet only"),
        ("--backward-context 1", "need --layout samples"),
        ("--layout frames --generate-depth-from-datum lidar", "need --layout samples"),
        ("--layout samples --payloads reference", "needs --layout tables"),
        ("--layout samples --backward-context -1", "a whole number from 0"),
        ("--layout samples --backward-context 1000000000000", "the limit is 200"),
        ("--layout samples --backward-context 100000000000000000000", "the limit is 200"),
        ("--layout samples --accumulation-context lidar", "SENSOR:BACKWARD:FORWARD"),
        ("--layout samples --accumulation-context lidar:1:0,LIDAR:2:0", "twice"),
        ("--layout samples --accumulation-context lidar:1:0 --sensors radar", "not among --sensors"),
        ("--layout samples --transform-accumulated-box-points", "needs --accumulation-context"),
        ("--layout samples --generate-depth-from-datum camera_left --dry-run", "has: LIDAR, RADAR"),
    ],
)
def test_options_that_make_no_sense(pristine, out, options, words):
    assert words in scenebeam("export", pristine, "-o", out, *options.split(), expect=2).err
    assert not out.exists()
