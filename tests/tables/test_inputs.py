"""Inputs that people really bring."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from support import tiny
from support.datasets import INDEX, datums_of, editing, nth_file, scene_file
from support.encode import npz
from support.jobs import contents, manifest, query, rows, scenebeam
from support.tiny import box, boxes, datum

CLOUD = ("c.npz", npz(data=np.zeros((1, 3))))


def test_far_times_large_ids_and_distant_poses_are_exact(tmp_path, out):
    pose = {"translation": {"x": 47_000.123456789, "y": -2}, "rotation": {"qz": 0.5**0.5, "qw": 0.5**0.5}}
    tiny.scene(
        tmp_path / "s", [datum("L", "point_cloud", CLOUD, boxes("b.json", box(2**32 - 1, 9, at=(10, 0, 1))), pose=pose)]
    )
    scenebeam("export", tmp_path / "s", "-o", out)
    for table in ("scenes", "samples", "datums", "bounding_box_3d", "point_clouds"):
        assert rows(out, table, "epoch_us(timestamp) as us") == [{"us": 15616458240027901}]
    (row,) = rows(out, "bounding_box_3d")
    assert (row["instance_id"], row["class_id"], row["contiguous_id"], row["class_name"]) == (2**32 - 1, 9, 2, "Person")
    assert [row[f"world_{name}"] for name in ("x", "y", "z", "yaw")] == pytest.approx(
        [47_000.123456789, 8, 1, np.pi / 2], abs=1e-11
    )
    assert rows(out, "datums", "pose_x") == [{"pose_x": 47_000.123456789}]


def test_only_position_and_the_keys_of_samples_decide(plain, tmp_path):
    scenebeam("export", plain, "-o", tmp_path / "clean")
    with editing(plain / INDEX) as index:
        del index["metadata"]
    with editing(scene_file(plain)) as scene:
        scene["name"] = ""
        for item in scene["samples"] + scene["data"]:
            item["id"]["index"] = "0"
        for item in scene["data"]:
            item.update(next_key="", prev_key="nothing")
        ghost = {
            "id": {"name": "LIDAR"},
            "datum": {"point_cloud": {"filename": "gone.npz", "annotations": {"1": "gone.json"}}},
        }
        scene["data"] = [{**ghost, "key": str(n)} for n in range(700)] + scene["data"][::-1]
    odd = plain.rename(tmp_path / "données [v1] *")
    scenebeam("export", odd, "-o", tmp_path / "out [1]")
    clean, found = contents(tmp_path / "clean"), contents(tmp_path / "out [1]")
    assert {name for name in clean if clean[name] != found[name]} == {"scenes", "datums"}
    assert len(found["datums"]) == len(clean["datums"])


def test_schema_is_the_same_in_every_shard(tmp_path, out):
    ring = ("c.npz", npz(data=np.ones((2, 5))))
    tiny.scene(tmp_path / "d/a", [datum("L", "point_cloud", CLOUD, boxes("b.json", box(1)))])
    labels = boxes("b.json", {**box(1, 77), "attributes": {"parked": "True"}})
    tiny.scene(
        tmp_path / "d/b",
        [datum("M", "point_cloud", ring, labels, point_fields=["x", "y", "z", "ring", "odd"], pose={})],
        metadata={"k": {}},
    )
    scenebeam("export", tmp_path / "d", "-o", out, "--unit-size", "1", "--shard-size", "1")
    for table in ("scenes", "datums", "bounding_box_3d", "point_clouds"):
        schemas = [pq.read_schema(path) for path in (out / table).iterdir()]
        assert len(schemas) > 1
        assert all(schema == schemas[0] for schema in schemas)
    found = rows(out, "point_clouds", "scene, ring, other_channels[1].floats")
    assert [tuple(row.values()) for row in found] == [("a", None, None), ("b", [1, 1], [1.0, 1.0])]


@pytest.fixture
def damaged(plain):
    cloud, image, label = (
        nth_file(plain, folder, 2, n)
        for n, folder in enumerate(["point_cloud/LIDAR", "rgb/CAMERA_LEFT", "bounding_box_3d/LIDAR"])
    )
    cloud.write_bytes(cloud.read_bytes()[:-100])
    image.unlink()
    label.write_text('{"annotations": [')
    return cloud, image, label


@pytest.mark.parametrize("job", ["stats", "export"])
def test_bad_files_are_all_named_and_nothing_is_committed(job, damaged, plain, out):
    ran = scenebeam(job, plain, "-o", out, "--unit-size", "40KB", expect=1)
    assert all(str(path) in ran.err for path in damaged)
    assert {path.name for path in out.iterdir()} == {"_work", "_status.json"}

    ran = scenebeam(job, plain, "-o", out, "--unit-size", "40KB", "--on-error", "skip")
    assert " read (" not in ran.out
    found = rows(out, "rejected", "path, sample, role, fault")
    kinds = [("point_cloud", "malformed"), ("image", "missing"), ("bounding_box_3d", "malformed")]
    assert [tuple(row.values()) for row in found] == [
        (str(p.relative_to(plain)), 2, *kind) for p, kind in zip(damaged, kinds, strict=True)
    ]


def test_rejected_labels_are_not_taken_for_zero_objects(damaged, plain, out):
    scenebeam("index", plain, "-o", out, "--on-error", "skip")
    assert len(rows(out, "rejected")) == 1
    assert rows(out, "datums", "scene, sample", "sensor = 'LIDAR' and len(annotations) = 0") == [
        {"scene": "scene_002", "sample": 2}
    ]


@pytest.mark.parametrize("unit_size", ["1GB", "20KB"])
def test_a_bad_file_of_the_whole_scene_is_rejected_once(plain, out, unit_size):
    scene_file(plain, 0).write_text("{")
    shutil.rmtree(plain / "scene_001/calibration")
    with editing(scene_file(plain, 2)) as scene:
        scene["samples"][3]["datum_keys"].append("nowhere")
    scenebeam("export", plain, "-o", out, "--on-error", "skip", "--unit-size", unit_size)
    found = [tuple(row.values()) for row in rows(out, "rejected", "scene, sample, role")]
    assert found == [("scene_000", None, "scene"), ("scene_001", None, "calibration"), ("scene_002", 3, "datum")]


def test_index_needs_no_sensor_files_and_reference_reads_none(plain, tmp_path):
    scenebeam("export", plain, "-o", tmp_path / "urls", "--payloads", "reference")
    first = rows(tmp_path / "urls", "images", "url, encoded")[0]
    assert first == {"url": str(nth_file(plain, "rgb/CAMERA_FRONT")), "encoded": None}
    shutil.rmtree(plain / "scene_000/rgb")
    assert (
        "10 bad items" in scenebeam("export", plain, "-o", tmp_path / "urls", "--payloads", "reference", expect=1).err
    )
    scenebeam("index", plain, "-o", tmp_path / "index")
    exported = contents(tmp_path / "urls")
    indexed = contents(tmp_path / "index")
    assert exported.keys() - indexed.keys() == {"images", "point_clouds"}
    assert [name for name in indexed if indexed[name] != exported[name]] == ["README.md"]


def test_tables_without_rows_still_have_a_shard(tmp_path, out):
    tiny.scene(tmp_path / "s", [datum("L", "point_cloud", CLOUD, boxes("b.json"))])
    scenebeam("export", tmp_path / "s", "-o", out, "--on-error", "skip")
    empty = {file["path"].split("/")[0] for file in manifest(out)["files"] if not file["rows"]}
    assert empty == {"README.md", "bounding_box_3d", "calibrations", "images", "rejected", "tracks"}
    assert query("select * from read_parquet(?)", f"{out}/bounding_box_3d/unsplit-*.parquet") == []
    assert rows(out, "datums", "annotations") == [{"annotations": ["bounding_box_3d"]}]


def test_rows_are_sorted_within_a_shard(dataset, out):
    scenebeam("export", dataset, "-o", out)
    for file in (file for file in manifest(out)["files"] if file["path"].endswith(".parquet")):
        table = pq.read_table(out / file["path"])
        keys = [
            tuple(row.values())
            for row in table.select([n for n in ("scene", "sample", "sensor") if n in table.column_names]).to_pylist()
        ]
        assert len(keys) == file["rows"]
        assert file["path"].startswith("agent_slices") or keys == sorted(keys)


def test_row_groups_are_bounded_by_bytes(tmp_path, out):
    cloud = ("c.npz", npz(np.savez, data=np.zeros((250_000, 3))))
    tiny.scene(tmp_path / "s", *([datum("L", "point_cloud", cloud)] for _ in range(7)))
    scenebeam("export", tmp_path / "s", "-o", out)
    metadata = pq.read_metadata(next((out / "point_clouds").iterdir()))
    assert max(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)) <= 3
    assert metadata.num_rows == 7


@pytest.mark.parametrize("path", ["{secret}", "../../secret/s.bin", "file://{secret}", "..\\..\\secret\\s.bin"])
def test_paths_that_leave_the_dataset_need_permission(dataset, tmp_path, out, path):
    tiny.put(secret := tmp_path / "secret/s.bin", b"private")
    with editing(scene_file(dataset)) as scene:
        datums_of(scene, "GPS")[0]["datum"]["filename"] = path.format(secret=secret)
    command = ["export", dataset, "-o", out, "--sensors", "gps"]
    assert f"--allow-root {secret.parent}" in scenebeam(*command, expect=1).err
    scenebeam(*command, "--allow-root", secret.parent)
    assert rows(out, "files", "sample", "encoded = 'private'") == [{"sample": 0}]


@pytest.mark.parametrize(
    ("option", "there"),
    [
        ("--sensors", "CAMERA_FRONT, CAMERA_LEFT, GPS, LIDAR, RADAR"),
        ("--annotations", "agent_behavior, bounding_box_2d"),
        ("--autolabels", "detector, detector/bounding_box_3d"),
    ],
)
def test_a_name_that_matches_nothing_lists_those_there_are(pristine, out, option, there):
    assert (
        f"named lidr; the dataset has: {there}" in scenebeam("index", pristine, "-o", out, option, "lidr", expect=2).err
    )
    assert not out.exists()
