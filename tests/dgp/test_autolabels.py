import json
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format
from PIL import Image

from scenebeam.core.datasets import SynchronizedSceneDataset
from scenebeam.core.dgp.autolabels import Prediction, write_autolabels
from scenebeam.core.dgp.inputs import SceneLister
from scenebeam.core.dgp.reader import read_samples
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.errors import UsageError
from scenebeam.core.model.dense import Dense, Instance
from scenebeam.core.model.objects import Box2D, Box3D
from scenebeam.core.model.pose import Pose
from scenebeam.core.schema import POOL, message_class
from support import tiny
from support.datasets import editing, nth_file, scene_file
from support.encode import npz
from support.jobs import scenebeam, snapshot
from support.protos import ROOT

CLASSES = ["Car", "Person"]
POINTS = "semantic_segmentation_3d"
BOX = Box2D(class_id=1, x=1, y=2, width=3, height=4)


def first_scene(dataset):
    return find_scenes(Source(str(dataset))).scenes[0]


def boxes(scene, sample=0, labels=(BOX,), scores=None, sensor="camera_front"):
    return Prediction(scene, sample, sensor, "bounding_box_2d", labels, scores)


def found(dataset, root, model="mine"):
    """The first scene's autolabels, by sample, sensor and key."""
    (ref,) = SceneLister(str(root), "").listed([first_scene(dataset)])
    scene = Scene(ref)
    return {
        (loaded.sample.position, frame.datum.sensor, labels.kind.key): labels
        for loaded in read_samples(scene, range(len(scene)), Selection(autolabels=model), lambda _: False, True)
        for frame in loaded.frames
        for labels in frame.labels
        if labels.model
    }


def test_boxes_and_masks_are_found_with_their_scores(pristine, out):
    scene, mask = first_scene(pristine), np.arange(48 * 64).reshape(48, 64) % 2
    solid = Box3D(class_id=np.int64(0), pose=Pose(np.float32(1.5)), length=4, width=2, height=1)
    instances = Dense(mask, instances=[Instance(instance_id=1, class_id=1, size=0)])
    predictions = [
        boxes(scene, 1, scores=np.array([0.25], np.float32)),
        boxes(scene, 2, []),
        Prediction(scene, 1, "LIDAR", "bounding_box_3d", [solid], [0.5]),
        Prediction(scene, 3, "CAMERA_LEFT", "semantic_segmentation_2d", mask),
        Prediction(scene, 3, "CAMERA_LEFT", "instance_segmentation_2d", instances, [0.75]),
    ]
    assert write_autolabels(predictions, out, "mine", CLASSES) == [f"{out}/scene_000/autolabels/mine/scene.json"]
    labels = found(pristine, out)
    described = {
        key: [(item.ontology.label(thing.class_id), thing.attributes["score"]) for thing in item.objects]
        for key, item in labels.items()
    }
    assert described == {
        (1, "CAMERA_FRONT", "bounding_box_2d"): [("Person", "0.25")],
        (2, "CAMERA_FRONT", "bounding_box_2d"): [],
        (1, "LIDAR", "bounding_box_3d"): [("Car", "0.5")],
        (3, "CAMERA_LEFT", "semantic_segmentation_2d"): [],
        (3, "CAMERA_LEFT", "instance_segmentation_2d"): [("Person", "0.75")],
    }
    assert np.array_equal(Image.open(labels[3, "CAMERA_LEFT", "semantic_segmentation_2d"].url), mask)
    before = snapshot(out)
    write_autolabels(reversed(predictions), out, "mine", CLASSES)
    assert snapshot(out) == before


def test_datums_keep_their_positions_for_dgp_even_if_no_sample_lists_them(plain, out):
    with editing(scene_file(plain)) as source:
        del source["samples"][0]
    (url,) = write_autolabels([boxes(first_scene(plain))], out, "mine", CLASSES)
    with open(url) as file:
        written = json_format.Parse(file.read(), message_class("dgp.proto.Scene")(), descriptor_pool=POOL)
    assert [datum.key for datum in written.data] == [datum["key"] for datum in source["data"]]
    assert [n for n, datum in enumerate(written.data) if datum.datum.image.annotations] == [3]


def test_writers_of_one_scene_at_the_same_time_lose_nothing(pristine, out):
    scene = first_scene(pristine)
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(lambda sample: write_autolabels([boxes(scene, sample)], out, "mine", CLASSES), range(5)))
    assert [sample for sample, _, _ in found(pristine, out)] == [0, 1, 2, 3, 4]


def test_calls_in_a_row_give_the_file_of_one_call_whatever_happens_between_them(plain, tmp_path):
    """Each call builds on what the last one wrote, unless the model's file or the source has changed since."""
    scene = first_scene(plain)

    def write(root, *samples):
        (url,) = write_autolabels([boxes(scene, sample) for sample in samples], tmp_path / root, "mine", CLASSES)
        return Path(url)

    def files(url):
        return {name: data for name, data in snapshot(url.parent).items() if not name.startswith(".")}

    earlier = write("steps", 0).read_bytes()
    write("steps", 1).write_bytes(earlier)
    assert files(write("steps", 2)) == files(write("once", 0, 2))
    shutil.rmtree(tmp_path / "steps")
    assert files(write("steps", 3)) == files(write("anew", 3))
    with editing(scene_file(plain)) as source:
        source["description"] = "changed"
    assert json.loads(write("steps", 4).read_text())["description"] == "changed"


def test_other_classes_must_replace_all_that_had_the_old_ones(pristine, out):
    scene = first_scene(pristine)
    write_autolabels([boxes(scene, 0)], out, "mine", CLASSES)
    with pytest.raises(UsageError, match="labels of other classes"):
        write_autolabels([boxes(scene, 1)], out, "mine", {1: "Bus"})
    write_autolabels([boxes(scene, 0), boxes(scene, 1)], out, "mine", {1: "Bus"})
    assert [labels.ontology.label(1) for labels in found(pristine, out).values()] == ["Bus", "Bus"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sample": 5}, "there are 5 samples"),
        ({"sensor": "front"}, "it has: CAMERA_FRONT, CAMERA_LEFT"),
        ({"scores": [1, 1]}, "2 scores for 1 objects"),
        ({"labels": [Box2D(class_id=2, x=0, y=0, width=1, height=1)]}, "no name for the class ids 2"),
        ({"labels": [Box2D(x=0, y=0, width=-1, height=1)]}, "expected a number from 0"),
        ({"labels": [Box2D(x=float("nan"), y=0, width=1, height=1)]}, "expected a whole number"),
        ({"labels": np.zeros((1, 4))}, "not an array"),
        ({"key": "bounding_box_3d"}, "a list of Box3D"),
        ({"key": "boxes"}, "there are: bounding_box_2d"),
        ({"key": "depth", "labels": np.zeros((64, 48))}, r"the image \(48, 64\)"),
        ({"key": POINTS, "labels": np.zeros(7, int)}, "labels points, which that sensor does not have"),
        ({"key": "depth", "sensor": "lidar", "labels": np.zeros((48, 64))}, "labels pixels, which that sensor"),
        ({"key": POINTS, "labels": Dense(np.zeros(2, int), point_index=np.arange(3))}, "3 point indices for 2 values"),
        ({"key": "depth", "labels": np.zeros((1, 48, 64))}, "not a height x width map"),
    ],
)
def test_a_wrong_prediction_is_named(pristine, out, changes, message):
    with pytest.raises(UsageError, match=message):
        write_autolabels([Prediction(**vars(boxes(first_scene(pristine))) | changes)], out, "mine", CLASSES)
    assert not list(out.rglob("scene.json"))


def test_two_scenes_or_predictions_never_share_a_place(plain, tmp_path, out):
    scene = first_scene(plain)
    twin = first_scene(shutil.copytree(plain / "scene_001", tmp_path / "other/scene_000"))
    with pytest.raises(UsageError, match="two different predictions"):
        write_autolabels([boxes(scene), boxes(scene, labels=[])], out, "mine", CLASSES)
    with pytest.raises(UsageError, match="would serve both"):
        write_autolabels([boxes(scene), boxes(twin)], out, "mine", CLASSES)
    write_autolabels([boxes(scene)], out, "mine", CLASSES)
    with pytest.raises(UsageError, match="would serve both"):
        write_autolabels([boxes(twin)], out, "mine", CLASSES)
    with pytest.raises(UsageError, match="a model's name"):
        write_autolabels([], out, "a/b", CLASSES)


@pytest.mark.parametrize("key", [POINTS, "instance_segmentation_3d"])
def test_point_labels_must_fit_their_cloud(tmp_path, out, key):
    cloud = tiny.datum("top", "point_cloud", ("point_cloud/top/0.npz", npz(data=np.ones((5, 3)))))
    scene = first_scene(tiny.scene(tmp_path / "a", [cloud]))

    def write(values, index=None):
        labels = Dense(np.ones(values, int), instances=[Instance(instance_id=1, size=0)], point_index=index)
        return write_autolabels([Prediction(scene, 0, "top", key, labels)], out, "mine", CLASSES)

    for wrong in 4, 6:
        with pytest.raises(UsageError, match=f"has {wrong} values, and the cloud 5 points"):
            write(wrong)
    with pytest.raises(UsageError, match="labels point 5, and the cloud has 5"):
        write(2, np.array([5, 0]))
    assert not list(out.rglob("scene.json"))
    assert write(5) == write(2, np.array([4, 0]))


def test_a_2d_box_gets_the_area_of_its_whole_pixels_unless_it_has_one(pristine, out):
    given = [BOX, Box2D(x=0, y=0, width=np.float32(2.6), height=4.4), Box2D(x=0, y=0, width=3, height=4, area=7)]
    write_autolabels([boxes(first_scene(pristine), labels=given)], out, "mine", CLASSES)
    (labels,) = found(pristine, out).values()
    assert [box.area for box in labels.objects] == [12, 12, 7]


def test_one_folder_is_never_read_for_two_scenes(tmp_path, out):
    """The two scenes have the same datum keys, and were recorded in different years."""
    for split in "train", "val":
        file = tiny.scene(tmp_path / f"d/{split}/0001", [tiny.datum("camera_front")]) / "scene.json"
    file.write_text(file.read_text().replace("2464", "2020"))
    splits = {number: {"filenames": [f"{name}/0001/scene.json"]} for number, name in enumerate(["train", "val"])}
    tiny.put(index := tmp_path / "d/dataset.json", {"scene_splits": splits})
    write_autolabels([boxes(first_scene(index))], out, "mine", CLASSES)
    job = "index", index, "-o", tmp_path / "index", "--autolabel-root", out
    assert "would serve both" in scenebeam(*job, expect=2).err
    assert "autolabels of another scene than val/0001" in scenebeam(*job, "--split", "val", expect=1).err
    scenebeam(*job, "--split", "train", "--replace")

    splits[0]["filenames"] += splits.pop(1)["filenames"]
    tiny.put(index, {"scene_splits": splits})
    with pytest.raises(UsageError, match="would serve both"):
        SynchronizedSceneDataset(str(index), requested_autolabels=["mine/bounding_box_2d"], autolabel_root=out)


def test_the_example(plain, out):
    pixels = np.full((48, 64, 3), 90, np.uint8)
    pixels[10:20, 30:34] = (250, 0, 0)
    Image.fromarray(pixels).save(nth_file(plain, "rgb/CAMERA_LEFT", 2), "PNG")
    runpy.run_path(ROOT / "examples/autolabel.py")["main"](str(plain), str(out), "--runner=FnApiRunner")
    labels = found(plain, out, "red")
    assert len(labels) == 10
    assert len(list(out.glob("*/autolabels/red/scene.json"))) == 3
    (box,) = json.loads(labels[2, "CAMERA_LEFT", "bounding_box_2d"].encoded)["annotations"]
    assert (box["box"], box["attributes"]) == ({"x": 30, "y": 10, "w": 4, "h": 10}, {"score": "1.0"})
