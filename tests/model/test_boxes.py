import math

import numpy as np

from scenebeam.core.dgp.kinds import KINDS
from scenebeam.core.model.labels import BOXES_3D, Labels, Ontology
from scenebeam.core.model.objects import BOX_EDGES, Box2D, Box3D, Boxes, Boxes2D
from scenebeam.core.model.pose import Pose, Poses
from scenebeam.core.model.sample import Datum, Frame, distinct_boxes


def box(x, instance_id=0, yaw=0.0):
    return Box3D(instance_id=instance_id, pose=Pose.turned(yaw, x), length=4, width=2, height=1)


def frame(sensor, type_, x, *boxes):
    datum = Datum(sample=0, sensor=sensor, type=type_, timestamp=0, pose=Pose(x), path="")
    return Frame(datum, "", None, [Labels(KINDS[BOXES_3D], "", "", b"", Ontology(), datum.pose, boxes, None)])


def test_a_turned_box_has_its_length_along_its_heading():
    turned = box(10, yaw=math.pi / 2)
    np.testing.assert_allclose(turned.corners[[0, 6]], [(9, 2, 0.5), (11, -2, -0.5)], atol=1e-12)
    sides = sorted(round(math.dist(*turned.corners[list(edge)]), 9) for edge in BOX_EDGES)
    assert sides == [1] * 4 + [2] * 4 + [4] * 4
    assert turned.contains(np.array([(10, 1.9, 0), (11.9, 0, 0)])).tolist() == [True, False]


def test_cameras_share_a_box_by_its_id_or_else_by_its_place():
    left = frame("left", "image", 0, box(10, instance_id=5), box(20), box(30))
    right = frame("right", "image", 1, box(9.4, instance_id=5), box(19), box(50))
    found = [(listed.frame.datum.sensor, listed.box.pose.x) for listed in distinct_boxes([left, right])]
    assert found == [("left", 10), ("left", 20), ("left", 30), ("right", 50)]


def test_a_labelled_lidar_has_the_samples_own_boxes():
    camera = frame("front", "image", 0, box(10, instance_id=5))
    assert distinct_boxes([camera, frame("top", "point_cloud", 0)]) == []
    assert distinct_boxes([Frame(camera.datum, "", None, [])]) is None


def test_without_a_labelled_lidar_a_radars_boxes_are_copies_of_the_cameras():
    camera, radar = frame("front", "image", 0, box(10)), frame("bumper", "radar_point_cloud", 0, box(20))
    assert [listed.box.pose.x for listed in distinct_boxes([radar, camera])] == [10]
    assert [listed.box.pose.x for listed in distinct_boxes([radar])] == [20]


def test_two_boxes_that_one_camera_lists_alike_both_count():
    left, right = frame("left", "image", 0, box(10)), frame("right", "image", 0, box(10), box(10))
    assert [listed.frame.datum.sensor for listed in distinct_boxes([left, right])] == ["left", "right"]


def test_many_poses_give_what_each_does_alone():
    values = np.random.default_rng(0).normal(size=(2, 50, 7)).tolist()
    parents, children = ([Pose(*row) for row in rows] + [Pose(1, 2, 3, 0, 0, 0, 0)] for rows in values)
    together = Poses.of(parents) @ Poses.of(children)
    alone = [parent @ child for parent, child in zip(parents, children, strict=True)]
    expected = [(*pose, pose.yaw, pose.yaw) for pose in alone]
    np.testing.assert_array_equal(np.transpose([*together, together.yaw, together.yaws(np.False_)]), expected)
    assert Poses.of(parents).take(np.array([3, 3, 0])).yaw.tolist() == [parents[at].yaw for at in (3, 3, 0)]


def test_2d_boxes_as_arrays_give_back_the_same_boxes():
    crowd = Box2D(class_id=3, instance_id=2**32 - 1, x=-4, y=5, width=6, height=7, area=8, iscrowd=True)
    listed = [crowd, Box2D(attributes={"score": "0.5"}, x=1, y=2, width=3, height=4)]
    boxes = Boxes2D.of(listed)
    assert boxes.geometry.tolist() == [[-4, 5, 6, 7, 8, 1], [1, 2, 3, 4, 0, 0]]
    assert list(boxes) == listed
    assert list(Boxes2D.joined([boxes, Boxes2D.of([]), boxes]).take([3, 0])) == listed[::-1]


def test_boxes_as_arrays_agree_with_boxes_one_by_one():
    random = np.random.default_rng(0)
    listed = [
        Box3D(instance_id=n, num_points=2 * n, pose=Pose(*random.normal(size=7)), length=4 + n, width=2, height=1)
        for n in range(5)
    ]
    boxes, motion = Boxes.of(listed), Pose(*random.normal(size=7))
    assert list(boxes) == listed
    moved, expected = boxes.moved(motion), Boxes.of(box.moved(motion) for box in listed)
    np.testing.assert_allclose(moved.geometry, expected.geometry, rtol=0, atol=1e-14)
    assert list(moved.with_geometry(expected.poses)) == list(expected)
    assert list(Boxes.joined([boxes.take([3, 1]), Boxes.of([]), boxes.take([])])) == [listed[3], listed[1]]
    np.testing.assert_allclose(boxes.corners, [box.corners for box in listed], atol=1e-12)
    assert Boxes.of([]).moved(motion).corners.shape == (0, 8, 3)


def test_a_usable_box_is_a_solid_in_range():
    poses = [Pose(), Pose(x=np.nan), Pose(y=1e300), Pose(qw=0), Pose(qw=1e308, qx=1e308)]
    listed = [Box3D(pose=pose, length=4, width=2, height=1) for pose in poses]
    listed += [Box3D(pose=Pose(), length=length, width=2, height=1) for length in (0, -1, 1.7e308)]
    boxes = Boxes.of(listed)
    assert boxes.in_range.tolist() == [True, False, False, True, False, True, True, False]
    assert list(boxes.take(boxes.usable)) == listed[:1]


def test_boxes_that_have_only_their_geometry_can_be_taken():
    geometry = np.arange(30.0).reshape(3, 10)
    assert Boxes(geometry).take([2, 0]).centres.tolist() == [[20, 21, 22], [0, 1, 2]]
