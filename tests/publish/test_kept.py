"""What a DGP copy keeps of fields that few datasets have, and what reruns of a written dataset leave."""

import json
import shutil

import numpy as np
import pytest

from scenebeam.core import storage
from scenebeam.core.errors import StorageError
from support import tiny
from support.datasets import INDEX, editing
from support.encode import npz, picture
from support.foreign import write_av2
from support.jobs import rows, scenebeam, snapshot
from support.published import export, scenes_of

NOTE = {"note": {"@type": "type.googleapis.com/dgp.proto.ParallelDomainSampleMetadata", "attributes": {"a": "b"}}}


def agent(sample, sensor="CAM"):
    state = {"class_id": 9, "instance_id": 1, "box": {"x": 8, "y": 4, "w": 16, "h": 8}, "area": 128}
    return {"agent_snapshot_2D": state, "slice_id": {"index": sample}, "raw_sensor_datum_id": {"name": sensor}}


@pytest.fixture
def rare(tmp_path):
    """Eight samples of a camera. An agent is in the first, in a camera that the last lacks, and in no sample."""
    image = picture(np.zeros((20, 40), np.uint8))
    samples = (
        [tiny.datum("CAM", file=(f"rgb/{n}.png", image), labels={14: (f"acts/{n}.json", {})}, width=40, height=20)]
        for n in range(8)
    )
    folder = tiny.scene(tmp_path / "rare/a", *samples)
    with editing(folder / "scene.json") as scene:
        scene["samples"][0] |= {"calibration_key": "c", "mood": "calm"}
        scene["samples"][7]["id"]["name"] = "last"
    tiny.put(folder / "calibration/c.json", {"names": ["CAM"], "extrinsics": [{"reference_coordinate_system": "rig"}]})
    track = {"class_id": 9, "instance_id": 1, "agent_snapshots": [agent(0), agent(7, "OTHER"), agent(99)]}
    tiny.put(folder / "agent/tracks.json", {"agent_tracks": [track], "metadata": NOTE})
    group = {"agent_tracks_file": "agent/tracks.json", "agent_ontologies": {0: "classes"}, "description": "walkers"}
    tiny.put(folder / "agents_0.json", group | {"metadata": NOTE})
    tiny.put(folder / "map_0.json", {"transforms": [{"sample_id": {"index": n}} for n in (0, 1, 99)]})
    index = {"metadata": {"bucket_path": {"value": "there"}}, "scene_splits": {0: {"filenames": ["a/scene.json"]}}}
    tiny.put(folder.parent / INDEX, index)
    return folder.parent


def only_file(out, pattern):
    (path,) = out.glob(pattern)
    return json.loads(path.read_text())


def test_rare_fields_are_kept_or_named_however_the_scene_is_cut(rare, out):
    ran = export(rare, out, "--resize", "20", "--class-map", "Person=Car", "--on-error", "skip", "--unit-size", "1")
    assert len(list((out / "_work/receipts").iterdir())) > 1
    (told,) = (line for line in ran.out.splitlines() if line.startswith("Not copied"))
    for words in "not define", "`name`", "extrinsics", "bucket_path", "agents' snapshots", "maps' transforms":
        assert words in told
    group, tracks = only_file(out, "a/agents_*"), only_file(out, "a/agent/agent_tracks_*")
    assert (group["description"], group["metadata"], tracks["metadata"]) == ("walkers", NOTE, NOTE)
    behaviours = only_file(out, f"a/ontology/{scenes_of(out)['0', 'a']['ontologies']['14']}.json")
    assert [item["name"] for item in behaviours["items"]] == [item["name"] for item in tiny.CLASSES]

    (state,) = (snapshot["agent_snapshot_2D"] for snapshot in tracks["agent_tracks"][0]["agent_snapshots"])
    assert (state["class_id"], state["box"], state["area"]) == (0, {"x": 4, "y": 2, "w": 8, "h": 4}, 32)
    (rejected,) = rows(out, "rejected")
    assert "2D box in sample 7" in rejected["reason"]


def test_what_is_said_of_samples_that_are_not_chosen_does_not_count(rare, out, tmp_path):
    export(rare, out, "--resize", "20", "--every", "2")
    scenebeam("index", rare, "-o", tmp_path / "index", "--every", "2")
    assert rows(tmp_path / "index", "map_transforms", "index") == [{"index": 0}]


def result(out):
    return {path: data for path, data in snapshot(out).items() if not path.startswith(("_work/", "_status"))}


def test_a_rerun_mends_a_killed_commit_and_follows_its_list(plain, out, tmp_path, monkeypatch):
    (exclude := tmp_path / "exclude.csv").write_text("scene,sample\nscene_000,1\n")
    options = "--exclude", exclude, "--unit-size", "100KB"
    export(plain, out, *options)
    first, promote = result(out), storage.promote

    def fail_at_the_end(staged, url, permit):
        if url.endswith(INDEX):
            raise StorageError("the storage is down")
        promote(staged, url, permit)

    exclude.write_text("scene,sample\nscene_000,3\nscene_001,\n")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "promote", fail_at_the_end)
        export(plain, out, *options, expect=3)
    assert list(out.glob("scene_000_from_4/scene_*"))
    exclude.write_text("scene,sample\nscene_000,1\n")
    planned = [line.split() for line in export(plain, out, *options, "--dry-run").out.splitlines()]
    assert [words[-1] for words in planned if words[0] == "reuse"] == ["scene_002"]
    export(plain, out, *options)
    assert result(out) == first


def test_a_converted_dataset_follows_its_source_and_can_be_changed(tmp_path, out):
    source = tmp_path / "av2"
    for log in "kept", "dropped":
        write_av2(source, log=log)
    scenebeam("convert", source, "-o", out)
    shutil.rmtree(source / "val/dropped")
    assert "1 of 1 work unit reused" in scenebeam("convert", source, "-o", out).out
    assert not (out / "dropped").exists()
    export(out, changed := tmp_path / "changed", "--resize", "32", "--class-map", "regular_vehicle=Car")
    (scene,) = scenes_of(changed).values()
    images = [datum["datum"]["image"] for datum in scene["data"] if "image" in datum["datum"]]
    assert {max(image["width"], image["height"]) for image in images} == {32}
    assert "Car" in [item["name"] for item in only_file(changed, "*/ontology/*")["items"]]
    assert scene["metadata"] == next(iter(scenes_of(out).values()))["metadata"]


def test_a_class_map_keeps_all_else_that_is_said_of_each_point(tmp_path, out):
    def point(index, class_id, **ids):
        place = {"x": index + 0.5, "y": -1.0, "z": 2.0}
        return {"class_id": class_id, "point_index": index, "point": place, "attributes": {"n": str(index)}, **ids}

    def instance_points(*rows):
        return [point(index, class_id, instance_id=instance) for index, class_id, instance in rows]

    car, road, person, sign = 0, 5, 9, 300
    semantic = [point(4, person), point(1, road), point(2, sign)]
    instances = instance_points((4, person, 7), (3, person, 7), (1, road, 0), (0, sign, 0), (2, sign, 8))
    labels = {3: ("s.json", {"annotations": semantic}), 5: ("i.json", {"annotations": instances})}
    cloud = "sweep.npz", npz(data=np.zeros((5, 3)))
    scene = tiny.scene(tmp_path / "scene", [tiny.datum("lidar", "point_cloud", cloud, labels)])

    export(scene, out, "--class-map", "Person=Car,Sign=ignore")

    def written(key):
        (path,) = out.glob(f"*/{key}/*/*.json")
        return json.loads(path.read_text())["annotations"]

    assert written("semantic_segmentation_3d") == [point(4, car), point(1, road), point(2, 255)]
    assert written("instance_segmentation_3d") == instance_points((4, car, 7), (3, car, 7), (1, road, 0))
