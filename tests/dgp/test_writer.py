"""The writer's files, read with protobuf, NumPy and Pillow, and then again with our reader."""

import hashlib
import io
import json
import math

import numpy as np
import pytest
from google.protobuf import json_format
from PIL import Image

from scenebeam.core.dgp.kinds import KINDS
from scenebeam.core.dgp.writer.messages import text_metadata
from scenebeam.core.dgp.writer.sample import dense_labels, encode_sample, object_labels
from scenebeam.core.dgp.writer.scene import DatasetInfo, ListedScene, encode_dataset, encode_scene
from scenebeam.core.errors import DataError, MissingFileError
from scenebeam.core.model.camera import Calibration, Camera
from scenebeam.core.model.dense import Dense, Instance
from scenebeam.core.model.labels import LabelFile, Ontology, OntologyClass
from scenebeam.core.model.objects import Box2D, Box3D, Figure, Object, Vertex
from scenebeam.core.model.pose import Pose
from scenebeam.core.model.sample import Cloud, Datum, Frame, LoadedSample, Sample, SceneInfo
from scenebeam.core.schema import POOL, message_class

CLASSES = Ontology([OntologyClass(3, "Car", True, "", (1, 2, 3)), OntologyClass(7, "Road", False, "", (4, 5, 6))])
FLAT, SOLID = (Vertex(1, -2), Vertex(3, 4)), (Vertex(0.5, 1, 2), Vertex(3, 4, 0.1))
NOTES = {"class_id": 3, "attributes": {"colour": "red"}}
OBJECTS = {
    "bounding_box_2d": Box2D(**NOTES, instance_id=2**32 - 1, x=-1, y=2, width=3, height=4, area=9, iscrowd=True),
    "bounding_box_3d": Box3D(
        **NOTES, pose=Pose.turned(1, 2, 3, 4), length=5, width=6, height=7, occlusion=2, num_points=8, pose_frame="a"
    ),
    "classification": Object(**NOTES),
    "key_point_2d": Figure(**NOTES, vertices=FLAT[:1], key="k"),
    "key_point_3d": Figure(**NOTES, vertices=SOLID[:1], key="k"),
    "key_line_2d": Figure(**NOTES, vertices=FLAT, key="k"),
    "key_line_3d": Figure(**NOTES, vertices=SOLID, covariance=tuple(map(float, range(12)))),
    "polygon_2d": Figure(**NOTES, vertices=FLAT),
    "polygon_3d": Figure(**NOTES, vertices=SOLID),
}


def strictly(data, message):
    return json_format.Parse(data, message_class(f"dgp.proto.{message}")(), descriptor_pool=POOL)


def read_back(labels):
    def sidecar(_):
        if labels.dense.sidecar is None:
            raise MissingFileError
        return labels.dense.sidecar

    return labels.kind.load(LabelFile(f"/{labels.url}", labels.encoded, labels.ontology, sidecar, []), None)


@pytest.mark.parametrize("key", [key for key, kind in KINDS.items() if kind.read_objects])
def test_objects_are_valid_and_come_back(key):
    labels = object_labels(KINDS[key], [OBJECTS[key]], CLASSES)
    assert strictly(labels.encoded, KINDS[key].message).annotations[0].attributes == {"colour": "red"}
    assert read_back(labels).objects == [OBJECTS[key]]


def test_numbers_that_are_not_finite_stay_so():
    box = Box3D(pose=Pose(math.nan, np.float32(0.5)), length=math.inf, width=-math.inf, height=1)
    labels = object_labels(KINDS["bounding_box_3d"], [box], CLASSES)
    stored = strictly(labels.encoded, "BoundingBox3DAnnotations").annotations[0].box
    assert math.isnan(stored.pose.translation.x)
    assert (stored.pose.translation.y, stored.length, stored.width) == (0.5, math.inf, -math.inf)


def car(index):
    return Instance(instance_id=index, class_id=3, size=0, attributes={"n": str(index)})


def road(index):
    return Instance(instance_id=index, class_id=7, size=0)


@pytest.mark.parametrize(
    ("key", "dense"),
    [
        ("semantic_segmentation_2d", Dense(np.array([[3, 7, 255]]))),
        ("semantic_segmentation_2d", Dense(np.array([[3, 300]]))),
        ("instance_segmentation_2d", Dense(np.array([[0, 1, 70_000]]))),
        ("instance_segmentation_2d", Dense(np.array([[1, 1, 5]]), instances=[car(1), car(2)], stuff=[road(5)])),
        ("depth", Dense(np.array([[0, 1.5]], np.float32))),
        ("semantic_segmentation_3d", Dense(np.array([3, 7, 7], np.uint8))),
        ("semantic_segmentation_3d", Dense(np.array([3, 7]), point_index=np.array([9, 4]))),
        ("instance_segmentation_3d", Dense(np.array([0, 2, 2]))),
        ("instance_segmentation_3d", Dense(np.array([0, 2, 2]), instances=[car(2)])),
    ],
)
def test_dense_labels_are_what_their_file_gives(key, dense):
    labels = dense_labels(KINDS[key], dense, CLASSES)
    made, found = labels.dense, read_back(labels).dense
    assert found.values.tolist() == dense.values.tolist()
    assert (found.class_sizes, found.instances, found.stuff) == (made.class_sizes, made.instances, made.stuff)
    assert np.array_equal(found.point_index, made.point_index)


def test_two_segments_of_one_class_of_stuff_become_one():
    dense = Dense(np.array([[1, 5, 6]]), instances=[car(1)], stuff=[road(5), road(6)])
    labels = dense_labels(KINDS["instance_segmentation_2d"], dense, CLASSES)
    assert np.asarray(Image.open(io.BytesIO(labels.encoded))).tolist() == [[1, 5, 5]]
    assert json.loads(labels.dense.sidecar) == {
        "Car": [{"index": 1, "attributes": {"n": "1"}}],
        "Road": {"index": 5, "attributes": {}},
    }


@pytest.mark.parametrize("ids", [[[2**24]], [[-1]], [[0.5]], [1]])
def test_a_mask_that_png_cannot_hold_is_refused(ids):
    with pytest.raises(DataError, match=r"a PNG holds|whole numbers"):
        dense_labels(KINDS["semantic_segmentation_2d"], Dense(np.array(ids)), CLASSES)


def frame(sensor="RADAR", type_="radar_point_cloud", payload=None, path="", labels=(), **fields):
    datum = Datum(sample=0, sensor=sensor, type=type_, timestamp=1, pose=Pose(1.0), path=path, **fields)
    return Frame(datum, "", payload, list(labels))


def encoded(*frames, position=0, calibrations=None):
    sample = Sample(position=position, timestamp=position, datums=[item.datum for item in frames])
    return encode_sample(LoadedSample(sample, list(frames)), calibrations or {})


def test_a_cloud_is_a_plain_array_unless_that_would_lose_digits():
    channels = {"X": np.array([0.1], np.float16), "Y": np.array([2], np.uint8), "AGE": np.array([2**31 - 1], np.int32)}
    entry, files = encoded(frame(payload=Cloud(channels), path="radar/1.pcd"))
    assert np.load(io.BytesIO(files["radar/1.npz"]))["data"].tolist() == [[float(np.float16(0.1)), 2, 2**31 - 1]]
    value = entry.datums[0].value
    assert (value["point_format"], value["point_fields"]) == (["X", "Y"], ["X", "Y", "AGE"])
    _, files = encoded(frame(payload=Cloud(channels | {"TIMESTAMP": np.array([2**60 + 1])}), path="radar/1.npz"))
    assert np.load(io.BytesIO(files["radar/1.npz"]))["data"]["TIMESTAMP"].tolist() == [2**60 + 1]


@pytest.mark.parametrize(
    "path", ["", "a.json", "/pool/a.json", "s3://b/a.json", "../x/a.json", "Ontology/a.json", "autolabels/m/scene.json"]
)
def test_a_path_that_leaves_the_scene_or_has_a_meaning_there_is_replaced(path):
    _, files = encoded(frame("../GPS", "file_datum", b"{}", path))
    name = hashlib.sha1(b"{}").hexdigest() + (".json" if path else "")
    assert files == {f"files/%2E%2E%2FGPS/{name}": b"{}"}


def test_a_name_that_is_a_wrong_hash_is_put_right():
    labels = object_labels(KINDS["classification"], [], CLASSES, url=f"labels/{'0' * 40}.json")
    assert list(encoded(frame(labels=[labels]))[1]) == [f"labels/{hashlib.sha1(labels.encoded).hexdigest()}.json"]


def test_a_scene_is_numbered_and_linked_and_keeps_a_datum_without_its_file():
    boxes = object_labels(KINDS["bounding_box_2d"], [OBJECTS["bounding_box_2d"]], CLASSES)
    camera = frame("CAM", "image", None, "rgb/absent.jpg", [boxes], width=8, height=4, key="same")
    lens = {"cam": Calibration("CAM", Pose(2.0), Camera(fx=5, fy=5, k1=0.25))}
    samples = [encoded(camera, position=position, calibrations=lens) for position in (4, 9)]
    info = SceneInfo(name="a", metadata={"source": text_metadata({"location": "boston"})})
    entry, files = encode_scene(info, [sample for sample, _ in samples], [("", boxes.kind, CLASSES)])

    scene = strictly(files[entry.path], "Scene")
    first, second = scene.data
    assert [(sample.id.index, *sample.datum_keys) for sample in scene.samples] == [(0, "same"), (1, second.key)]
    assert (first.prev_key, first.next_key, second.prev_key, second.next_key) == ("", second.key, "same", "")
    assert second.key != "same"
    image = first.datum.image
    assert (image.filename, image.width, image.pose.translation.x) == ("rgb/absent.jpg", 8, 1)
    calibration = f"calibration/{scene.samples[0].calibration_key}.json"
    assert samples[0][1].keys() == {image.annotations[0], calibration}
    assert strictly(samples[0][1][calibration], "SampleCalibration").intrinsics[0].k1 == 0.25
    assert json.loads(files[entry.path])["metadata"]["source"]["attributes"] == {"location": "boston"}

    listed = [ListedScene("a", ("unsplit", "train", "split_9"), entry)]
    (index,) = encode_dataset(DatasetInfo(), listed).values()
    splits = strictly(index, "SceneDataset").scene_splits
    assert {n: list(split.filenames) for n, split in splits.items()} == {n: [f"a/{entry.path}"] for n in (0, 9)}
