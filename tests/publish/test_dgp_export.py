"""`export --format dgp`. Its files are read as JSON, with DuckDB, or by an audit."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from scenebeam.core.publish.staging import scene_folder
from support import datasets, defects
from support.datasets import INDEX, datums_of, editing, nth_file, scene_file
from support.jobs import manifest, rows, scenebeam, snapshot
from support.published import export, scenes_of


def dataset_files(out):
    return {file["path"]: (out / file["path"]).read_bytes() for file in manifest(out)["files"]}


def test_a_copy_of_the_demo_is_the_demo_and_is_kept_up_to_date(dataset, out):
    export(dataset, out, "--unit-size", "200KB")
    assert dataset_files(out) == snapshot(dataset)
    assert {path.stat().st_nlink for path in dataset.rglob("*") if path.is_file()} == {1}

    with editing(path := nth_file(dataset, "bounding_box_2d/CAMERA_FRONT", 1)) as labels:
        labels["annotations"][0]["class_id"] = 4
    again = export(dataset, out, "--unit-size", "200KB")
    assert "; 0 of" not in again.out
    assert (out / path.relative_to(dataset)).read_bytes() == path.read_bytes()
    scenebeam("verify", out)


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    """A dataset with flaws that writing it afresh mends, or that are skipped, and its copy."""
    source, out = (tmp_path_factory.mktemp(name) for name in ("untidy", "tidy"))
    datasets.write(source, datasets.PLAIN)
    stale = "stale_statistics", "stale_statistics__dataset"
    for plant in "broken_link", "constant_index", "unreferenced_file", *stale:
        defects.DEFECTS[plant][0](source)
    with editing(scene_file(source)) as scene:
        scene["data"].append({**scene["data"][0], "key": "spare"})
        lidar = datums_of(scene, "LIDAR")[0]
        (source / "pool").mkdir()
        shutil.move(source / "scene_000" / lidar["filename"], source / "pool/0.npz")
        lidar["filename"] = "../pool/0.npz"
    with editing(source / INDEX) as index:
        index["scene_splits"]["0"]["filenames"].reverse()
        index["scene_splits"]["1"]["filenames"].append("hollow/scene.json")
    (source / "hollow").mkdir()
    (source / "hollow/scene.json").write_text('{"name": "hollow", "samples": []}')
    image = nth_file(source, "rgb/CAMERA_LEFT", 1, 2)
    image.write_bytes(image.read_bytes()[:-200])
    return source, out, export(source, out, "--on-error", "skip", "--unit-size", "60KB")


def test_indices_links_and_hash_names_come_out_right(untidy):
    source, out, _ = untidy
    scenes = scenes_of(out)
    assert list(scenes) == [("0", "scene_001"), ("0", "scene_000"), ("1", "scene_002")]
    scene = scenes["0", "scene_000"]
    assert [sample["id"]["index"] for sample in scene["samples"]] == list("01234")
    front = [datum for datum in scene["data"] if datum["id"]["name"] == "CAMERA_FRONT"]
    assert [datum["next_key"] for datum in front] == [*(datum["key"] for datum in front[1:]), ""]
    assert len(scene["data"]) == 15
    assert not list(out.rglob("spare.jpg"))
    assert scene_file(out).name == f"scene_{hashlib.sha1(scene_file(out).read_bytes()).hexdigest()}.json"
    pooled = (source / "pool/0.npz").read_bytes()
    assert datums_of(scene, "LIDAR")[0]["filename"] == f"point_cloud/LIDAR/{hashlib.sha1(pooled).hexdigest()}.npz"


def test_stored_statistics_are_measured_again(untidy):
    _, out, _ = untidy
    scenes = scenes_of(out)
    assert "statistics" not in scenes["0", "scene_001"]
    whole = json.loads((out / INDEX).read_text())["metadata"]
    for holder, pattern, images in (scenes["0", "scene_000"], "scene_000/rgb/*/*", 10), (whole, "*/rgb/*/*", 29):
        pixels = np.array([Image.open(path) for path in out.glob(pattern)]).reshape(-1, 3)
        stored = holder["statistics"]["image_statistics"]
        assert int(stored["count"]) == images
        assert [*stored["mean"], *stored["stddev"]] == pytest.approx([*pixels.mean(0), *pixels.std(0)], abs=0.05)


def test_what_is_left_out_is_told(untidy):
    _, out, ran = untidy
    assert rows(out, "rejected", "scene, sample, sensor") == [
        {"scene": "scene_002", "sample": 1, "sensor": "CAMERA_LEFT"}
    ]
    assert [len(sample["datum_keys"]) for sample in scenes_of(out)["1", "scene_002"]["samples"]] == [3, 2, 3, 3, 3]
    assert "Left out 1 scene without samples, with any agents: hollow" in ran.out


@pytest.mark.parametrize("inside", ["", INDEX, "scene_000", "scene_*"])
def test_a_dataset_is_never_replaced_by_a_job_that_reads_it(untidy, inside):
    _, out, _ = untidy
    assert "which this job reads" in export(out / inside, out, "--replace", expect=2).err


def test_a_hole_or_a_change_of_split_ends_a_scene_and_agents_and_changes_follow(pristine, tmp_path, out):
    (only := tmp_path / "only.csv").write_text("scene,sample,split\nscene_000,,train\nscene_000,4,test\n")
    (exclude := tmp_path / "exclude.csv").write_text("scene,sample\nscene_000,1\n")
    kinds = "bounding_box_2d,bounding_box_3d,instance_segmentation_2d"
    changes = "--resize", "32x24", "--class-map", "Truck=Car", "--annotations", kinds
    export(pristine, out, "--only", only, "--exclude", exclude, *changes, "--unit-size", "40KB")

    scenes, source = scenes_of(out), json.loads(scene_file(pristine).read_text())
    stretches = {("0", "scene_000"): [0], ("0", "scene_000_from_2"): [2, 3], ("2", "scene_000_from_4"): [4]}
    assert list(scenes) == list(stretches)
    for (split, name), positions in stretches.items():
        scene, folder = scenes[split, name], out / name
        ids = [source["samples"][old]["id"] | {"index": str(new)} for new, old in enumerate(positions)]
        assert (scene["name"], [sample["id"] for sample in scene["samples"]]) == (name, ids)
        assert scene["data"][0]["prev_key"] == scene["data"][-1]["next_key"] == ""
        slices = json.loads(next(folder.glob("agent/agents_slices_*")).read_text())["agents_slices"]
        assert [found["slice_id"] for found in slices] == ids
        assert {s["agent_snapshot_3D"]["class_id"] for s in slices[0]["agent_snapshots"]} == {0, 7, 12}
        assert [path.name for path in folder.glob("map_*")] == [path.name for path in pristine.glob("*0/map_*")]
        assert (folder / "autolabels/detector/scene.json").exists()
        assert not [file for file in folder.rglob("*.json") if '"Truck"' in file.read_text()]

    front, lidar = (datums_of(scenes["0", "scene_000"], sensor)[0] for sensor in ("CAMERA_FRONT", "LIDAR"))
    image, mask = (out / "scene_000" / path for path in (front["filename"], front["annotations"]["4"]))
    assert Image.open(image).size == Image.open(mask).size == (front["width"], front["height"]) == (32, 24)
    assert image.stem == hashlib.sha1(image.read_bytes()).hexdigest()
    assert "Car" in json.loads(mask.with_suffix(".json").read_text())
    assert lidar["filename"] == datums_of(source, "LIDAR")[0]["filename"]
    before, after = (json.loads(nth_file(root, "calibration").read_text())["intrinsics"][0] for root in (pristine, out))
    assert (after["fx"], after["cx"]) == (before["fx"] / 2, 15.75)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layout", "frames"], "takes no --layout"),
        (["--class-map", "Lorry=Car"], "no class named Lorry"),
        (["--resize", "32"], "cannot resize motion_vectors_2d"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(pristine, out, options, message):
    assert message in export(pristine, out, *options, expect=2).err
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("drives/000150", "drives/000150"),
        ("../../pool/a", "pool/a"),
        ("s3://bucket/a", "s3%3A/bucket/a"),
        ("all/scene_1.json", "all/scene_1"),
        ("_work/a", "scene__work/a"),
        ("Rejected", "scene_Rejected"),
    ],
)
def test_a_scene_stays_inside_out_and_off_its_own_files(name, folder):
    assert scene_folder(name) == folder
