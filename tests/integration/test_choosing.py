"""The options through the commands."""

import json

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from PIL import Image, ImageFilter

from scenebeam.core.datasets import open_export
from scenebeam.core.dgp.selection import Selection
from scenebeam.transforms import ListScenes, ReadSamples
from support import defects
from support.jobs import manifest, rows, scenebeam
from support.shared import shared


def places(out, table):
    return [
        (row["split"], row["scene"][-1], row["sample"]) for row in rows(out, table, "distinct split, scene, sample")
    ]


def test_index_has_only_the_chosen_and_redoes_only_what_a_list_changes(pristine, out, tmp_path):
    listed = tmp_path / "list.csv"
    listed.write_text("scene,sample,split\nscene_000,1,\nscene_000,3,val\nscene_002,0,\n")
    command = "index", pristine, "-o", out, "--only", listed, "--unit-size", "64KB"
    assert "--only keeps 2 of 3 scenes, and in 2 of those just 3 samples" in scenebeam(*command).out
    for table in ("samples", "bounding_box_3d", "agent_slices"):
        assert places(out, table) == [("train", "0", 1), ("val", "0", 3), ("val", "2", 0)]
    assert manifest(out)["binding"]["--only"] == str(listed)

    receipts = set((out / "_work/receipts").iterdir())
    listed.write_text("scene,sample,split\nscene_002,0,\nscene_000,3,val\nscene_000,2,\n")
    scenebeam(*command)
    assert places(out, "samples") == [("train", "0", 2), ("val", "0", 3), ("val", "2", 0)]
    assert 0 < len(receipts & set((out / "_work/receipts").iterdir())) < len(receipts)

    listed.write_text("scene,sample\nscene_000,5\nscene_002,0\n")
    assert "sample 5 of scene_000, but its samples are 0 to 4" in scenebeam(*command, expect=2).err


def test_a_list_is_read_when_the_job_runs_so_it_is_not_in_the_graph(plain, tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        samples = pipeline | ListScenes(plain, Selection(only=tmp_path / "later.csv")) | ReadSamples()
        found = samples | beam.MapTuple(lambda ref, loaded: (ref.name, loaded.sample.position))
        assert_that(found, equal_to([("scene_001", 4)]))
        (tmp_path / "later.csv").write_text("scene,sample\nscene_001,4\n")


def test_stats_counts_the_chosen(plain, out):
    scenebeam("stats", plain, "-o", out, "--every", "3")
    assert json.loads((out / "statistics.json").read_text())["all"]["samples"] == 3 * len([0, 3])


def test_context_draws_on_the_unchosen_but_not_on_the_excluded_or_another_split(plain, out, tmp_path):
    defects.dangling_key(plain)
    defects.image(plain).unlink()
    (tmp_path / "only.csv").write_text(
        "scene,sample,split\nscene_000,1,\nscene_000,3,\nscene_000,4,\nscene_001,2,val\nscene_001,3,\n"
    )
    (tmp_path / "not.csv").write_text("scene,sample\nscene_000,2\n")
    lists = "--only", tmp_path / "only.csv", "--exclude", tmp_path / "not.csv"
    scenebeam("export", plain, "-o", out, "--layout", "samples", "--backward-context", "1", *lists)
    assert places(out, "samples") == [("train", "0", 1), ("train", "0", 4), ("val", "1", 2)]
    assert places(out, "left_out") == [("train", "0", 3), ("train", "1", 3)]


def test_every_kind_is_resized_and_mapped_as_pillow_and_arithmetic_say(pristine, tmp_path):
    options = "--layout", "frames", "--limit", "1", "--split", "train", "--sensors", "camera_front,lidar"
    changes = "--resize", "32", "--class-map", "car=Vehicle,Truck=Vehicle,Pedestrian=ignore"
    refusal = scenebeam("export", pristine, "-o", tmp_path / "after", *options, *changes, expect=2).err
    assert "cannot resize motion_vectors_2d" in refusal
    options += "--annotations", refusal.split("--annotations ")[1].strip()
    scenebeam("export", pristine, "-o", tmp_path / "before", *options)
    scenebeam("export", pristine, "-o", tmp_path / "after", *options, *changes, "--format", "tfrecord")

    def halved(values):
        return np.asarray(Image.fromarray(values.astype(np.float32)).resize((32, 24), Image.Resampling.NEAREST))

    seen = set()
    for before, after in zip(open_export(tmp_path / "before"), open_export(tmp_path / "after"), strict=True):
        names = list(before["bounding_box_3d"]["class_name"])
        seen |= set(names)
        mapped = [name.replace("Car", "Vehicle").replace("Truck", "Vehicle") for name in names if name != "Pedestrian"]
        assert list(after["bounding_box_3d"]["class_name"]) == mapped
        assert list(after["bounding_box_3d"]["contiguous_id"]) == [1 if name == "Vehicle" else 2 for name in mapped]
        if before["sensor"] == "CAMERA_FRONT":
            assert after["rgb"].shape == (24, 32, 3)
            kept = np.array(before["bounding_box_2d"]["class_name"]) != "Pedestrian"
            assert after["bounding_box_2d"]["x"] == pytest.approx(before["bounding_box_2d"]["x"][kept] / 2, abs=0.5)
        if before["depth"]:
            seen.add("depth")
            # Car, Truck, Pedestrian, Cyclist and five kinds of stuff.
            training_ids = np.array([0, 0, 255, 1, 2, 3, 4, 5, 6] + [255] * 247)
            masks = (frame["semantic_segmentation_2d"]["values"] for frame in (before, after))
            assert np.array_equal(halved(training_ids[next(masks)]), next(masks))
            assert np.array_equal(halved(before["depth"]["values"]), after["depth"]["values"])
            instances = before["instance_segmentation_2d"]["values"]
            instances = np.where(before["semantic_segmentation_2d"]["values"] == 2, 0, instances)
            assert np.array_equal(halved(instances), after["instance_segmentation_2d"]["values"])
    assert seen >= {"Car", "Truck", "Pedestrian", "depth"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--layout frames --class-map Tram=Vehicle", "no class named Tram; the dataset has: Building, Car"),
        ("--resize 640", "for --resize, use --layout samples or frames"),
        ("--layout frames --class-map Car=A --class-map Car=B", "gives Car two names"),
        ("--only a --only b", "takes one list"),
        ("--only absent.csv", "absent.csv: no such file"),
    ],
)
def test_a_wrong_option_is_refused(pristine, out, options, cause):
    assert cause in scenebeam("export", pristine, "-o", out, *options.split(), expect=2).err


def test_an_image_that_is_not_as_declared_is_not_resized(plain, out):
    defects.image_size(plain)
    ran = scenebeam("export", plain, "-o", out, "--layout", "frames", "--resize", "32", "--limit", "1", expect=1)
    assert "but is declared as" in ran.err


def test_three_commands_export_the_real_samples_with_people_resized_and_mapped(out, tmp_path):
    """No sample of it has more than one person."""
    source = shared("dgp/data/test_scene")
    enough = "select scene, sample from bounding_box_3d where class_name = 'Person'"
    enough += " group by all having count(distinct instance_id) >= 1"
    scenebeam("index", source, "-o", tmp_path / "index")
    scenebeam("query", tmp_path / "index", enough, "-o", tmp_path / "people.csv")
    changes = "--resize", "640x384", "--class-map", "Car=Vehicle,Truck=Vehicle", "--generate-depth-from-datum", "lidar"
    scenebeam("export", source, "-o", out, "--layout", "samples", "--only", tmp_path / "people.csv", *changes)

    def stored_classes(folder, position):
        """By instance, from the scene's own files."""
        names = {item.get("id", 0): item["name"] for item in load(next(folder.glob("ontology/*")))["items"]}
        files = (sorted(sensor.iterdir())[position] for sensor in (folder / "bounding_box_3d").iterdir())
        boxes = (box for file in files for box in load(file)["annotations"])
        return {box["instance_id"]: names[box.get("class_id", 0)] for box in boxes}

    stored = {(folder.name, n): stored_classes(folder, n) for folder in source.glob("scene_0*") for n in range(3)}
    expected = {key for key, classes in stored.items() if list(classes.values()).count("Person") >= 1}
    records = {(record["scene"], record["sample"]): record for record in open_export(out)}
    assert records.keys() == expected
    assert 0 < len(expected) < len(stored)
    changed = {"resize": [640, 384], "class_map": {"Car": "Vehicle", "Truck": "Vehicle"}}
    assert load(out / "features.json")["changes"] == manifest(out)["settings"]["changes"] == changed

    for key, record in records.items():
        boxes, renamed = record["lidar"]["bounding_box_3d"], changed["class_map"]
        names = [stored[key][instance] for instance in boxes["instance_id"].tolist()]
        assert list(boxes["class_name"]) == [renamed.get(name, name) for name in names]
        assert "Vehicle" in list(boxes["class_name"])
        assert_same_content(record, source)


def load(path):
    return json.loads(path.read_text())


def assert_same_content(record, source):
    """The lidar's points land on the same colours in the source's image and in the record's."""
    camera, lidar = record["camera_01"], record["lidar"]
    calibration = load(next((source / record["scene"]).glob("calibration/*")))
    stored = calibration["intrinsics"][calibration["names"].index("CAMERA_01")]
    motion = np.linalg.inv(camera["pose"]) @ lidar["pose"]
    points = lidar["point_cloud"] @ motion[:3, :3].T + motion[:3, 3]
    rays = points[points[:, 2] > 1] / points[points[:, 2] > 1, 2:]
    before = rays[:, :2] * (stored["fx"], stored["fy"]) + (stored["cx"], stored["cy"])
    after = (rays @ camera["intrinsics"].T)[:, :2]
    image = Image.open(source / camera["file"])
    assert after == pytest.approx((before + 0.5) * (640, 384) / image.size - 0.5)

    seen = ((after > 3) & (after < (636, 380))).all(axis=1)
    blurred = np.asarray(image.filter(ImageFilter.BoxBlur(1)), float)

    def error(shift):
        (x, y), (u, v) = before[seen].round().astype(int).T, (after[seen] + shift).round().astype(int).T
        return np.abs(blurred[y, x] - camera["rgb"][v, u]).mean()

    assert seen.sum() > 100
    assert error((0, 0)) < min(8, *map(error, [(1, 0), (-1, 0), (0, 1), (0, -1)]))
    assert camera["generated_depth"].shape == camera["rgb"].shape[:2] == (384, 640)
    pixels = ((np.floor(before[seen]) + 0.5) * (640, 384) / image.size).astype(int)
    assert (camera["generated_depth"][tuple(pixels.T[::-1])] > 0).all()
