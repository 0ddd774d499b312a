import gzip
import os
import shlex
import shutil

import numpy as np
import pytest

from scenebeam.core.datasets import SynchronizedSceneDataset
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.errors import DataError, UsageError
from support import tiny
from support.datasets import INDEX, editing, scene_file
from support.encode import npz
from support.jobs import scenebeam

ALL = {"scene_000": ("train",), "scene_001": ("train",), "scene_002": ("val",)}
LOOSE = dict.fromkeys(ALL, ("unsplit",))


def found(location, selection=None, **source):
    return {ref.name: ref.splits for ref in find_scenes(Source(str(location), **source), selection).scenes}


def test_folder_and_index_of_any_name_are_one_source(plain):
    index = (plain / INDEX).rename(plain / "DDAD.JSON")
    (plain / "notes.json").write_text("{not json")
    assert found(plain) == found(index) == found(f"file://{plain}/") == found(plain.parent) == ALL
    assert find_scenes(Source(str(plain))).location == str(index)


def test_scenes_without_an_index(plain):
    (plain / INDEX).unlink()
    assert found(plain) == found(plain / "*") == found(plain / "**/scene_*.json") == LOOSE
    assert found(plain / "scene_001") == found(scene_file(plain, 1)) == {"scene_001": ("unsplit",)}
    assert list(found(plain / "scene_00[02]/*.json")) == ["scene_000", "scene_002"]


def test_brackets_in_a_real_name_are_no_glob(plain):
    odd = plain.rename(plain.with_name("données [v1]"))
    assert found(odd) == ALL
    assert found(odd / "scene_0*/scene_*.json") == LOOSE


def test_two_indexes_are_ambiguous(plain):
    shutil.copy(plain / INDEX, plain / "other.json")
    with pytest.raises(UsageError, match=f"(?s)ambiguous.*other.json.*{INDEX}"):
        found(plain)


def small_dataset(folder, splits, classes=tiny.CLASSES):
    """Each split has one scene, with a box of the raw class 9."""
    lidar = tiny.datum("top", "point_cloud", ("a.npz", npz(data=np.ones((1, 3)))), tiny.boxes("a.json", tiny.box(1, 9)))
    for split in splits:
        tiny.scene(folder / f"s{split}", [lidar], ontology={"items": classes})
    tiny.put(folder / INDEX, {"scene_splits": {split: {"filenames": [f"s{split}/scene.json"]} for split in splits}})


def test_a_glob_of_datasets_has_all_their_scenes_in_their_splits(tmp_path):
    small_dataset(tmp_path / "a", [0])
    small_dataset(tmp_path / "b", [0, 1])
    expected = {"a/s0": ("train",), "b/s0": ("train",), "b/s1": ("val",)}
    assert found(tmp_path / "*" / INDEX) == found(tmp_path / "*") == found(tmp_path / "**/scene*.json") == expected
    assert list(found(tmp_path / "*", Selection(["val"]))) == ["b/s1"]
    assert list(found(tmp_path / "*", Selection(limit=1))) == ["a/s0", "b/s1"]
    assert find_scenes(Source(str(tmp_path / "*"))).scenes[0].roots == (str(tmp_path / "a"),)
    with pytest.raises(UsageError, match="or all with a quoted glob"):
        found(tmp_path)
    tiny.put(tmp_path / "a" / INDEX, {"scene_splits": {0: {"filenames": ["s0/scene.json"] * 2}}})
    scenebeam("audit", tmp_path / "[ab]", "-o", tmp_path / ".audit", "--fail-on", "never")
    assert "train lists s0/scene.json 2 times" in (tmp_path / ".audit/audit.json").read_text()
    tiny.put(tmp_path / "a" / INDEX, {"scene_splits": {1: {"filenames": ["../b/s0/scene.json"]}}})
    with pytest.raises(UsageError, match="two of these list"):
        found(tmp_path / "*", allow_roots=[str(tmp_path)])


@pytest.mark.parametrize(
    "classes", [tiny.CLASSES[2:], [*tiny.CLASSES, {"id": 400, "name": "Bus stop", "isthing": True}]]
)
def test_scenes_of_different_ontologies_are_one_dataset_only_with_the_advised_classes(tmp_path, out, classes):
    small_dataset(tmp_path / "all/a", [0])
    small_dataset(tmp_path / "all/b", [0], classes)
    command = "export", tmp_path / "all/*", "-o", out, "--format", "dgp"
    advice = shlex.split(scenebeam(*command, expect=1).err.splitlines()[-1])
    assert not (out / INDEX).exists()
    assert "no class named Persn" in scenebeam(*command, "--classes", "Persn,Car", expect=2).err
    scenebeam(*command, *advice)
    items = SynchronizedSceneDataset(out, "train", requested_annotations=["bounding_box_3d"])
    assert [(r["scene"], *r["bounding_box_3d"].class_ids) for ((r,),) in items] == [("a/s0", 2), ("b/s0", 2)]


def test_two_versions_of_a_scene_are_never_both_read_by_accident(plain):
    first = scene_file(plain)
    with editing(shutil.copy(first, first.with_name(f"scene_{'a' * 40}.json"))) as scene:
        scene["description"] = "saved again"
        del scene["samples"][-1], scene["data"][-1]
    for source in first.parent, plain / "scene_00[01]", plain / "*/scene*.json", plain / "*/scene_*.json":
        with pytest.raises(UsageError, match=r"two versions of one scene\. Name the one") as error:
            found(source)
        assert "glob" not in str(error.value)
    assert found(first) == {"scene_000": ("unsplit",)}
    assert found(plain) == ALL


def test_different_scenes_in_one_folder_are_read_by_a_glob(tmp_path):
    names = [f"scene_{letter * 40}.json" for letter in "ab"]
    for name in names:
        (tiny.scene(tmp_path, [tiny.datum("camera", file=(f"{name}.png", None))]) / "scene.json").rename(
            tmp_path / name
        )
    with pytest.raises(UsageError, match="or all with a quoted glob"):
        found(tmp_path)
    assert list(found(tmp_path / "*.json")) == names


@pytest.mark.parametrize("renamed", ["", "scene_001", "scene_001/autolabels/detector"])
def test_a_folder_name_that_is_not_utf8_is_named(dataset, out, renamed):
    for index in dataset.glob("*.json"):
        index.unlink()
    odd = (dataset / renamed).rename((dataset / renamed).with_name(os.fsdecode(b"caf\xe9")))
    message = scenebeam("index", dataset if renamed else odd, "-o", out, expect=2).err
    assert "caf\\xe9" in message
    assert "not UTF-8" in message


def test_selection_of_splits_and_limit(plain):
    assert found(plain, Selection(splits="VAL")) == {"scene_002": ("val",)}
    assert list(found(plain, Selection(limit=1))) == ["scene_000", "scene_002"]
    with pytest.raises(UsageError, match="no split named test; the dataset has: train, val"):
        found(plain, Selection(splits="test"))


def test_windows_separators_and_repeats(plain):
    with editing(plain / INDEX) as index:
        names = index["scene_splits"]["0"]["filenames"]
        names += [names[0].replace("/", "\\"), "./" + names[1]]
    assert found(plain) == ALL


def test_index_elsewhere_needs_its_root(plain, tmp_path):
    index = (plain / INDEX).rename(tmp_path / "index.json")
    scenes = find_scenes(Source(str(index), dataset_root=str(plain))).scenes
    assert scenes[0].url == str(scene_file(plain))


@pytest.mark.parametrize(
    ("name", "error"), [("absent", "does not exist"), ("scene_000/calibration", "no DGP"), ("x*", "no DGP")]
)
def test_nothing_there(plain, name, error):
    with pytest.raises(UsageError, match=error):
        found(plain / name)


@pytest.mark.parametrize("name", ["", "v1.0-mini"])
def test_nuscenes_tables_are_sent_to_convert(tmp_path, name):
    for table in "scene", "sample", "sample_data":
        tiny.put(tmp_path / f"v1.0-mini/{table}.json", [{"token": "a"}])
    with pytest.raises(UsageError, match="run `scenebeam convert`"):
        found(tmp_path / name)


@pytest.mark.parametrize("name", [INDEX, "ddad.json"])
def test_broken_index_is_never_passed_over(plain, name):
    (plain / INDEX).rename(plain / name).write_text('{"scene_splits": ')
    with pytest.raises(DataError, match=f"{name}: is not valid JSON"):
        found(plain)


def test_url_with_a_secret_is_refused_without_repeating_it():
    with pytest.raises(UsageError) as error:
        Source("s3://key:hunter2@bucket/data")
    assert "hunter2" not in str(error.value)


def test_an_output_among_scenes_is_no_scene(plain):
    (plain / INDEX).unlink()
    scenebeam("index", plain, "-o", plain / "out", "--limit", 1)
    (plain / "counts.json").write_text('{"scenes": 3, "samples": 15}')
    assert found(plain) == found(plain / "**/*.json") == LOOSE
    with pytest.raises(UsageError, match="no DGP"):
        found(plain / "out")


def test_a_glob_takes_no_autolabels_for_scenes(tmp_path):
    for folder in "a", "a/autolabels/model", "b":
        tiny.scene(tmp_path / folder, [tiny.datum("camera")])
    assert list(found(tmp_path / "**/scene.json")) == ["a", "b"]
    assert list(found(tmp_path / "a/autolabels/*")) == ["model"]


def test_a_mistyped_root_is_wrong_usage(plain, tmp_path):
    models = tmp_path / "models"
    (models / "scene_002/autolabels").mkdir(parents=True)
    assert found(plain, Selection(splits="train"), autolabel_root=str(models))
    for wrong in tmp_path / "absent", models / "scene_002":
        with pytest.raises(UsageError, match="has no scene's folder, such as scene_000/autolabels/"):
            found(plain, autolabel_root=str(wrong))
    with pytest.raises(UsageError, match=r"the dataset root .*absent does not exist"):
        found(plain, dataset_root=str(tmp_path / "absent"))


def test_an_archive_is_wrong_usage_and_not_bad_data(tmp_path):
    (tmp_path / "ddad.tar.gz").write_bytes(gzip.compress(b"{}"))
    with pytest.raises(UsageError, match="or an unpacked folder"):
        found(tmp_path / "ddad.tar.gz")


@pytest.mark.parametrize("name", ["scene_dataset.bin", f"a/scene_{'0' * 40}.bin"])
def test_a_folder_of_parallel_domains_binary_form_is_named_as_that(tmp_path, name):
    tiny.put(tmp_path / name, b"\x0a\x00")
    with pytest.raises(DataError, match=f"{name}: is binary protobuf"):
        found(tmp_path)
