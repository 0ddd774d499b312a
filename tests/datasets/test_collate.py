from collections import namedtuple

import numpy as np
from numpy.testing import assert_array_equal, assert_equal

from scenebeam.core.datasets import collate, open_export
from scenebeam.core.dgp.kinds import KINDS
from support.jobs import scenebeam


def batch_of(*records):
    return collate(records, as_tensor=np.asarray)


def sweep(points, boxes):
    """`boxes` are instance ids, or `None` where there are no labels."""
    cloud = np.arange(1.0, 3 * points + 1).reshape(points, 3)
    objects = boxes is not None and {
        "instance_id": np.array(boxes, np.uint64),
        "x": np.full(len(boxes), 0.5),
        "class_name": np.array(["Car"] * len(boxes), object),
        "attributes": [{"moving": "yes"}] * len(boxes),
    }
    return {
        "sensor": "LIDAR",
        "timestamp": 7,
        "pose": np.eye(4),
        "point_cloud": cloud,
        "channels": {"RING": np.ones(points, np.uint16)},
        "bounding_box_3d": objects or None,
        "model/semantic_segmentation_3d": {"file": "a.npz", "values": np.zeros(points, np.uint8)},
    }


def test_clouds_and_objects_are_padded_and_masked():
    batch = batch_of(sweep(2, [4, 2**64 - 2]), sweep(1, []), sweep(0, None))
    assert batch["point_cloud"].tolist() == [[[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [0, 0, 0]], [[0, 0, 0], [0, 0, 0]]]
    assert batch["point_mask"].tolist() == [[True, True], [True, False], [False, False]]
    assert batch["point_count"].tolist() == [2, 1, 0]
    assert_array_equal(batch["channels"]["RING"], np.array([[1, 1], [1, -1], [-1, -1]]), strict=True)
    assert batch["model/semantic_segmentation_3d"]["values"].tolist() == [[0, 0], [0, 255], [255, 255]]
    boxes = batch["bounding_box_3d"]
    assert boxes["count"].tolist() == [2, 0, -1]
    assert boxes["x"][boxes["mask"]].tolist() == [0.5, 0.5]
    assert boxes["instance_id"][0].view(np.uint64).tolist() == [4, 2**64 - 2]
    assert_equal(boxes["class_name"], [["Car", "Car"], [], None])
    assert boxes["attributes"] == [[{"moving": "yes"}] * 2, [], None]
    assert (batch["sensor"], batch["timestamp"].tolist(), batch["pose"].shape) == (["LIDAR"] * 3, [7] * 3, (3, 4, 4))


def test_a_batch_of_one_has_the_same_form():
    batch = batch_of({"lidar": sweep(2, None)})["lidar"]
    assert (batch["point_cloud"].shape, batch["point_mask"].shape) == ((1, 2, 3), (1, 2))
    assert (batch["bounding_box_3d"]["count"].tolist(), batch["bounding_box_3d"]["mask"].shape) == ([-1], (1, 0))


def form(batch):
    """The names in a batch, with the type and the number of axes of each tensor."""
    if isinstance(batch, dict):
        return {name: form(value) for name, value in batch.items()}
    return (batch.dtype, batch.ndim) if isinstance(batch, np.ndarray) else list


def test_a_batch_without_labels_has_the_fields_of_one_with_some(pristine, out):
    scenebeam("export", pristine, "-o", out, "--layout", "samples", "--split", "val")
    record, seen = open_export(out)[0], set()
    for datum in (value for value in record.values() if isinstance(value, dict)):
        for name in (name for name in datum if name.rpartition("/")[2] in KINDS):
            seen.add(name)
            assert form(batch_of({name: None}, {name: None})) == form(batch_of({name: datum[name]}, {name: None}))
    assert len(seen) > 15


def test_nothing_is_made_up_for_an_absent_sensor():
    batch = batch_of({"lidar": None, "radar": None}, {"lidar": sweep(1, [1]), "radar": None})
    assert batch["radar"] == [None, None]
    assert_equal(batch["lidar"]["pose"], [None, np.eye(4)])
    assert (batch["lidar"]["point_count"].tolist(), batch["lidar"]["timestamp"]) == ([-1, 1], [None, 7])


def test_images_are_stacked_only_if_they_have_one_size():
    small, large = {"rgb": np.ones((2, 3, 3), np.uint8)}, {"rgb": np.ones((4, 3, 3), np.uint8)}
    assert_array_equal(batch_of(small, small)["rgb"], np.ones((2, 2, 3, 3), np.uint8), strict=True)
    assert [image.shape for image in batch_of(small, large)["rgb"]] == [(2, 3, 3), (4, 3, 3)]


def test_the_tuples_that_a_transform_makes_keep_their_form():
    Pair = namedtuple("Pair", "image label")
    images, labels = batch_of((np.zeros(2), 1), (np.ones(2), 0))
    assert (images.tolist(), labels.tolist()) == ([[0, 0], [1, 1]], [1, 0])
    assert batch_of(Pair(0.5, "a"), Pair(1, "b")).image.tolist() == [0.5, 1]
