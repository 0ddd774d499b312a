"""`scenebeam diff` on planted edits, whose counts are known from the planting."""

import copy
import json
import random
import shutil
from collections import Counter

import pytest

from support import datasets, stored, tiny
from support.datasets import editing
from support.detections import NAMES, rectangle, solid, write_scene
from support.jobs import contents, rows, scenebeam


def diff(tmp_path, old, new, *options):
    """Of two datasets."""
    for side, source in ("old", old), ("new", new):
        scenebeam("index", source, "-o", tmp_path / f"{side}-index", "--replace")
    ran = scenebeam("diff", tmp_path / "old-index", tmp_path / "new-index", "-o", tmp_path / "diff", *options)
    return rows(tmp_path / "diff", "changes"), ran.out


def plant(box, change, is_3d):
    if change == "moved":
        (box["box"]["pose"]["translation"] if is_3d else box["box"])["x"] += 1
    elif change == "resized":
        box["box"]["length" if is_3d else "w"] += 2
    elif change == "reclassified":
        box["class_id"] = NAMES[NAMES.index(box["class_id"]) - 1]
    else:
        box["attributes"] = {"parked": "true"}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 9))])
def test_planted_edits_are_counted_exactly(tmp_path, seed):
    """Some boxes have ids and some have twins. Files are shuffled, and the new ontologies number the classes anew."""
    dice, planted = random.Random(seed), Counter()
    for scene, is_3d in ("solids", True), ("rectangles", False), ("more", True):
        old, new = [], []
        for sample in range(6):
            was, now = [], []
            for place in range(dice.randrange(25)):
                name, id_ = dice.choice(NAMES), dice.choice([0, place + 1])
                box = (
                    solid(10 * place, 0, name, id_)
                    if is_3d
                    else rectangle(50 * place, 0, 30, 30, name, instance_id=id_)
                )
                changes = dice.choice([[], [], ["added"], ["removed"], None, None])
                changes = dice.sample(["moved", "resized", "reclassified", "edited"], 2) if changes is None else changes
                edited, copies = copy.deepcopy(box), 2 if dice.random() < 0.1 else 1
                for change in set(changes) - {"added", "removed"}:
                    plant(edited, change, is_3d)
                was += [box] * copies * (changes != ["added"])
                now += [edited] * copies * (changes != ["removed"])
                planted.update((scene, sample, change, edited["class_id"], id_) for change in changes * copies)
            old.append(was)
            new.append(dice.sample(now, len(now)))
        write_scene(tmp_path / "a" / scene, old, [], is_3d)
        write_scene(tmp_path / "b" / scene, new, [], is_3d, names=NAMES[::-1])
        for side in "ab":
            shutil.rmtree(tmp_path / side / scene / "autolabels")
    found, summary = diff(tmp_path, tmp_path / "a", tmp_path / "b")
    boxes = [row for row in found if row["item"] == "box"]
    assert (
        Counter(tuple(map(row.get, ("scene", "sample", "change", "class_name", "instance_id"))) for row in boxes)
        == planted
    )
    assert {row["new_x"] - row["old_x"] for row in boxes if row["change"] == "moved"} == {1}
    assert {row["new"] for row in boxes if row["change"] == "edited"} == {'{"attributes":{"parked":"true"}}'}
    sums = [[int(n) for n in line.split("|")[2:-1]] for line in summary.splitlines() if "All classes" in line]
    assert all(new == old + added - removed for old, new, added, removed, *_ in sums)
    assert sum(sum(row[2:]) for row in sums) == planted.total()
    scenebeam("diff", tmp_path / "old-index", tmp_path / "new-index", "-o", tmp_path / "cut", "--unit-size", "1")
    assert contents(tmp_path / "cut") == contents(tmp_path / "diff")


def test_a_copy_has_no_changes_and_each_other_change_is_one_row(tmp_path, plain):
    copied = tmp_path / "copy"
    scenebeam("export", plain, "-o", copied, "--format", "dgp")
    found, summary = diff(tmp_path, plain, copied)
    assert found == [] and "No changes." in summary

    shutil.rmtree(copied)
    shutil.copytree(plain, copied)
    with editing(next(copied.glob("scene_dataset*.json"))) as dataset:
        paths = sorted(path for split in dataset["scene_splits"].values() for path in split["filenames"])
        dataset["scene_splits"] = {
            "0": {"filenames": paths[:1]},
            "1": {"filenames": paths[:1]},
            "2": {"filenames": paths[1:2]},
        }
    with editing(copied / paths[0]) as scene:
        del scene["samples"][1]
        last = next(each for each in reversed(scene["data"]) if "point_cloud" in each["datum"])
        last["datum"]["point_cloud"]["pose"]["translation"]["x"] += 5
    with editing(next((copied / "scene_001/calibration").iterdir())) as calibration:
        calibration["intrinsics"][0]["fx"] += 1
    with editing(next((copied / "scene_001/ontology").iterdir())) as ontology:
        ontology["items"].append({"id": 99, "name": "Tram", "isthing": True})
    in_camera = json.loads(min((copied / "scene_001/bounding_box_3d/CAMERA_FRONT").iterdir()).read_text())
    edited_id = in_camera["annotations"][0]["instance_id"]
    for file in (copied / "scene_001/bounding_box_3d").glob("*/*"):
        with editing(file) as labels:
            for box in labels["annotations"]:
                box["box"]["height"] += box["instance_id"] == edited_id
    found, summary = diff(tmp_path, plain, copied)
    others = Counter((row["scene"], row["item"], row["change"]) for row in found if row["item"] != "box")
    assert others == {
        ("scene_000", "scene", "resplit"): 1,
        ("scene_000", "sample", "removed"): 1,
        ("scene_000", "pose", "moved"): 1,
        ("scene_001", "scene", "resplit"): 1,
        ("scene_001", "calibration", "edited"): 1,
        ("scene_001", "class", "added"): 2,
        ("scene_002", "scene", "removed"): 1,
    }
    boxes = {
        scene: [row for row in found if (row["scene"], row["item"]) == (scene, "box")]
        for scene in ("scene_000", "scene_001")
    }
    assert {(row["change"], row["old_sample"]) for row in boxes["scene_000"]} == {("removed", 1)}
    assert [(row["change"], row["sensor"], row["sample"]) for row in boxes["scene_001"]] == [
        ("resized", "LIDAR", sample) for sample in range(datasets.PLAIN.samples)
    ]
    assert "- 2 scenes resplit" in (tmp_path / "diff/summary.md").read_text() and "- 2 classes added" in summary


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_tables_of_earlier_releases_equal_a_new_index(tmp_path, out, version):
    shutil.unpack_archive(stored.FOLDER / f"{version}.zip", tmp_path)
    scenebeam("index", tmp_path / "dataset", "-o", tmp_path / "index", "--sensors", "camera_front,lidar")
    summary = scenebeam("diff", tmp_path / "tables", tmp_path / "index", "-o", out).out
    assert "No changes.\n\nNot compared: images, point_clouds." in summary
    assert "lacks the tables" in scenebeam("diff", tmp_path / "stats", tmp_path / "index", "-o", out, expect=2).err
    shard = next((tmp_path / "tables/datums").iterdir())
    shard.write_bytes(bytes(shard.stat().st_size))
    assert "is damaged" in scenebeam("diff", tmp_path / "tables", tmp_path / "index", "-o", out, expect=1).err


def test_two_indices_without_scenes_are_refused(tmp_path, out):
    tiny.put(tmp_path / "dataset/a/scene.json", b"{")
    scenebeam("index", tmp_path / "dataset", "-o", index := tmp_path / "index", "--on-error", "skip")
    assert "nothing to compare" in scenebeam("diff", index, index, "-o", out, expect=2).err
