import shutil

import pytest

from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.versions import newer_datasets, same_dataset
from support.datasets import INDEX, editing
from support.jobs import manifest, scenebeam


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("scene_dataset_v1.0.json", "scene_dataset_v1.1.json", True),
        ("scene_dataset_v1.0.json", "Scene_Dataset_V2.JSON", True),
        ("ddad.json", "ddad_v2.json", True),
        ("ddad-1.0_mini.json", "ddad-1.10.2_mini.json", True),
        ("ddad_v1.0.json", "ddad_v1.0_mini.json", False),
        ("ddad_v1.0.json", "other/ddad_v1.1.json", False),
        ("part_1.json", "part_2.json", False),
        ("nav1.json", "nav2.json", False),
        ("data_v1.0", "data_v1.1", False),
    ],
)
def test_only_the_version_may_differ(one, other, same):
    assert same_dataset(f"s3://b/{one}", f"s3://b/{other}") == same_dataset(f"/{other}", f"/{one}") == same


def test_newer_versions_are_in_the_order_of_their_numbers(tmp_path):
    for name in "d_v1.2", "d_v1.9", "d_v1.10", "d_v1.1", "agents_v3":
        (tmp_path / f"{name}.json").write_text("{}")
    assert newer_datasets(f"{tmp_path}/d_v1.2.json") == [f"{tmp_path}/d_v1.9.json", f"{tmp_path}/d_v1.10.json"]
    assert newer_datasets(f"{tmp_path}/d_v1.10.json") == newer_datasets(str(tmp_path)) == []


def test_a_scene_knows_the_splits_that_are_not_selected(plain):
    with editing(plain / INDEX) as index:
        index["scene_splits"]["0"]["filenames"] += index["scene_splits"]["1"]["filenames"]
    (ref,) = find_scenes(Source(str(plain)), Selection(splits="val")).scenes
    assert (ref.splits, ref.all_splits) == (("val",), ("train", "val"))


@pytest.mark.parametrize("job", ["index", "audit"])
def test_a_new_version_continues_in_a_job(plain, out, job):
    command = job, "-o", out, "--split", "val", "--sensors", "lidar"
    scenebeam(*command, plain / INDEX)
    newer = shutil.copy(plain / INDEX, plain / "scene_dataset_v1.1.json")
    scenebeam(*command, newer)
    assert manifest(out)["binding"]["source"] == str(newer)
    scenebeam(*command, shutil.copy(newer, plain / "other_v1.1.json"), expect=2)
