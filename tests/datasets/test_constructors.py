"""Labels, annotations and ontologies that a program builds itself, with dgp's arguments in dgp's order."""

import importlib
import re

import numpy as np
import pytest
from google.protobuf import json_format

from scenebeam.core import datasets as api
from scenebeam.core.errors import UsageError
from scenebeam.core.schema import message_class
from support import tiny
from support.protos import ROOT

RED = (255, 0, 0)
V2 = json_format.ParseDict({"items": tiny.CLASSES}, message_class("dgp.proto.v2.Ontology")())
THINGS = api.BoundingBoxOntology(V2)


@pytest.mark.parametrize(
    ("label_class", "shape"),
    [
        (api.BoundingBox2D, [np.ones(4)]),
        (api.BoundingBox3D, [api.Pose(), np.ones(3)]),
        (api.InstanceMask2D, [np.ones((2, 2), bool)]),
        (api.KeyPoint2D, [np.ones(2)]),
        (api.KeyPoint3D, [np.ones(3)]),
        (api.KeyLine2D, [np.ones((5, 2))]),
        (api.KeyLine3D, [np.ones((5, 3))]),
    ],
)
def test_class_instance_colour_and_attributes_follow_the_shape(label_class, shape):
    label = label_class(*shape, 3, 77, RED, {"parked": "yes"})
    assert (label.class_id, label.instance_id, label.color, label.attributes) == (3, 77, RED, {"parked": "yes"})
    assert label == label_class(*shape, 3, 77, RED, {"parked": "yes"}) != label_class(*shape)
    assert label_class(*shape).class_id == 1


def test_a_3d_boxs_other_arguments():
    box = api.BoundingBox3D(api.Pose(), np.ones(3), 2, 77, RED, None, 40, 1, 0.5)
    (stored,) = api.BoundingBox3DAnnotationList(THINGS, boxlist=[box]).to_proto().annotations
    assert (stored.class_id, stored.instance_id, stored.num_points) == (9, 77, 40)
    assert (stored.box.occlusion, stored.box.truncation) == (1, 0.5)


def test_a_2d_box_by_its_corners():
    box = api.BoundingBox2D(np.float32([10, 20, 40, 80]), 3, mode="ltrb")
    assert (box.class_id, box.ltwh.tolist(), box.area) == (3, [10, 20, 30, 60], 1800)
    box.w = 5
    listed = api.BoundingBox2DAnnotationList(ontology=THINGS, boxlist=[box])
    assert (listed.ltrb.tolist(), listed.class_names) == ([[10, 20, 15, 80]], ["Sign"])


@pytest.mark.parametrize(
    "build",
    [
        lambda: api.BoundingBox2D(np.ones(4), mode="xyxy"),
        lambda: api.BoundingBox2D(np.ones(5)),
        lambda: api.BoundingBox3D(api.Pose(), np.ones(2)),
        lambda: api.KeyPoint2D(np.ones(3)),
        lambda: api.KeyLine3D(np.ones(3)),
        lambda: api.PanopticSegmentation2DAnnotation(THINGS, np.array([[70_000]]), {}),
        lambda: api.PanopticSegmentation2DAnnotation(THINGS, np.array([[1]]), {"Cat": []}),
    ],
)
def test_what_makes_no_label_is_refused(build):
    with pytest.raises(UsageError):
        build()


def test_points_and_lines():
    points = api.KeyPoint2DAnnotationList(THINGS, pointlist=[api.KeyPoint2D(np.float32([4, 5]), 2)])
    lines = api.KeyLine3DAnnotationList(THINGS, linelist=[api.KeyLine3D(np.float32([[1, 2, 3], [4, 5, 6]]))])
    assert (points[0].to_proto().y, [vertex.z for vertex in lines[0].to_proto()]) == (5, [3, 6])
    for listed in (points, lines):
        loaded = type(listed).load(json_format.MessageToJson(listed.to_proto()).encode(), THINGS)
        assert (loaded[0].coordinates.tolist(), loaded.class_ids) == (listed[0].coordinates.tolist(), listed.class_ids)


def test_an_ontology_from_either_message():
    old = message_class("dgp.proto.Ontology")(name_to_id={"Car": 0, "Road": 5}, isthing={0: True})
    assert THINGS.contiguous_id_to_name == {1: "Car", 2: "Person", 3: "Sign"}
    assert api.BoundingBoxOntology(ontology_pb2=old).contiguous_id_to_name == {1: "Car"}
    assert api.SemanticSegmentationOntology(old).class_id_to_contiguous_id == {0: 0, 5: 1}
    assert api.BoundingBoxOntology(THINGS.to_proto()) == THINGS


def test_masks():
    segments = {"Person": [{"index": 7, "attributes": {"pose": "seated"}}], "Road": 255}
    panoptic = api.PanopticSegmentation2DAnnotation(THINGS, np.uint16([[7, 255]]), segments)
    assert (panoptic.instances.tolist(), panoptic.class_ids.tolist()) == ([[[True, False]]], [2])
    again = api.PanopticSegmentation2DAnnotation.from_masklist(panoptic.masklist, THINGS)
    assert (again.panoptic_image.tolist(), again.index_to_label) == ([[7, 255]], {"Person": segments["Person"]})
    with pytest.raises(UsageError, match="overlap"):
        api.PanopticSegmentation2DAnnotation.from_masklist(panoptic.masklist * 2, THINGS)
    classes = api.SemanticSegmentation2DAnnotation(THINGS, segmentation_image=np.uint8([[1]]))
    assert classes.label.tolist() == [[1]]


def test_every_import_in_the_manuals_table_works():
    rows = re.findall(r"^\| `(dgp\.[\w.*]+)` \| (`.*?) \|", (ROOT / "docs/dgp-datasets.md").read_text(), re.MULTILINE)
    assert len(rows) == 9
    for theirs, names in rows:
        ours = theirs.replace("dgp", "scenebeam.core") if theirs.startswith("dgp.datasets") else api.__name__
        for name in re.findall(r"`(\w+)`", names):
            assert getattr(importlib.import_module(ours), name) is getattr(api, name)
