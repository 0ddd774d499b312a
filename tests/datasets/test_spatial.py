"""Poses, cameras and boxes, against SciPy and arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from scenebeam.core.datasets import (
    BoundingBox2D,
    BoundingBox3D,
    Camera,
    KeyPoint3D,
    Pose,
    Quaternion,
    generate_depth_map,
)
from scenebeam.core.errors import UsageError

LEFT = Pose([0.5**0.5, 0, 0, 0.5**0.5], [10, 0, 0])


def test_poses_compose_as_their_matrices_do():
    random = np.random.default_rng(0)
    rotations, points = Rotation.from_rotvec(random.normal(size=(2, 3))), random.normal(size=(5, 3))
    first, second = (Pose(np.roll(rotation.as_quat(), 1), random.normal(size=3)) for rotation in rotations)
    assert_allclose(first * points, rotations[0].apply(points) + first.tvec)
    assert_allclose((first * second).matrix, first.matrix @ second.matrix)
    assert_allclose(first.inverse().matrix, np.linalg.inv(first.matrix), atol=1e-15)
    assert_allclose(Pose.from_matrix(first.matrix.astype(np.float32)).matrix, first.matrix, atol=1e-6)
    assert_allclose(Camera(np.eye(3), p_cw=first).rodrigues.ravel(), rotations[0].as_rotvec())
    assert Pose.load(first.to_proto()) == first != second


def test_labels_move_with_a_pose():
    moved = LEFT * BoundingBox3D(Pose(tvec=[1, 0, 0]), np.array([2.0, 4, 6]), instance_id=7)
    assert_allclose(moved.corners[[0, 6]], [(9, 3, 3), (11, -1, -3)])
    assert moved.instance_id == 7
    point = LEFT * KeyPoint3D(np.array([1.0, 0, 0]), cov6=np.array([4.0, 0, 0, 1, 0, 9]))
    assert_allclose([*point.xyz, *point.cov6], [10, 1, 0, 1, 0, 0, 4, 0, 9], atol=1e-12)


class ForeignPose:
    """Behaves as dgp's does: it multiplies only its own class, and refuses to be on the right."""

    quat, tvec, reference_coordinate_system = Quaternion(axis=[0, 0, 1], degrees=90), np.float32([0, 1, 0]), ""

    def __mul__(self, other):
        return NotImplemented

    def __rmul__(self, other):
        raise NotImplementedError


def test_a_pose_of_dgp_stands_on_either_side():
    theirs, ahead = ForeignPose(), Pose(tvec=[2, 0, 0])
    assert_allclose([(ahead * theirs).tvec, (theirs * ahead).tvec], [(2, 1, 0), (0, 3, 0)], atol=1e-12)
    assert_allclose((theirs * BoundingBox3D(ahead)).pose.tvec, (0, 3, 0), atol=1e-12)
    assert_allclose((theirs * KeyPoint3D([2, 0, 0])).xyz, (0, 3, 0), atol=1e-12)
    assert BoundingBox3D(theirs).pose == Camera(np.eye(3), p_cw=theirs).p_cw == theirs
    with pytest.raises(TypeError):
        2 * ahead


def test_intersection_over_union():
    first, second, apart = (BoundingBox2D(np.array([x, 0, 2, 2], np.float32)) for x in (0, 1, 5))
    assert (first.intersection_over_union(second), first.intersection_over_union(apart)) == (pytest.approx(1 / 3), 0)


@pytest.mark.parametrize(
    ("distortion", "x"),
    [
        (None, 1),
        ({"k1": 0.1, "k3": 0.2, "k4": 0.3}, 1),
        ([0.1, 0, 0, 0.01, 0], 1.13),
        ([0, 0, 0, 0, 0, 0.25, 0, 0], 0.8),
        ({"fisheye": 1, "k1": 0.1}, np.pi / 4 + 0.1 * (np.pi / 4) ** 3),
    ],
)
def test_projection(distortion, x):
    camera = Camera.from_params(100, 200, 30, 20, Pose(tvec=[0, 0, 1]), distortion)
    assert_allclose(camera.project([[2, 0, 1], [0, 0, 1]]), [[30 + 100 * x, 20], [30, 20]])


@pytest.mark.parametrize("lens", [{"k1": -0.2, "p1": 0.01}, {"k1": 0.4, "k2": -0.1}, {"fisheye": 1, "k1": -0.02}])
def test_rays_go_back_through_the_lens(lens):
    camera = Camera.from_params(100, 200, 30, 20, distortion=lens)
    rays = np.column_stack([np.random.default_rng(0).uniform(-0.8, 0.8, (50, 2)), np.ones(50)])
    assert_allclose(camera.unproject(camera.project(rays)), rays, atol=1e-6)
    assert np.isnan(camera.unproject([[1e5, 20]])).all()


def test_depth_and_frustum_go_through_the_lens():
    """x / z = 1 is column 13 of a pinhole, and with k1 = -0.25 column 10.5. At x / z = 2 that polynomial gives 0."""
    camera = Camera.from_params(10, 10, 3, 2, Pose(tvec=[0, 0, 1]), {"k1": -0.25})
    depth = generate_depth_map(camera, np.array([[2, 0, 1], [5, 0, 4], [4, 0, 1], [0, 0, -3]]), (4, 12))
    assert (depth.dtype, np.argwhere(depth).tolist(), depth[2, 10]) == (np.float32, [[2, 10]], 2)
    assert camera.in_frustum([[1, 0, 1], [2, 0, 1]], 4, 12).tolist() == [True, False]
    assert not generate_depth_map(camera, np.empty((0, 3)), (4, 12)).any()


@pytest.mark.parametrize(("distortion", "words"), [({"kl": 1}, "no distortion parameter"), ([1, 2, 3], "not 3")])
def test_a_distortion_that_cannot_be_read_is_refused(distortion, words):
    with pytest.raises(UsageError, match=words):
        Camera(np.eye(3), distortion)


def test_rays_frustum_and_scaling():
    camera = Camera.from_params(100, 200, 30, 20)
    assert_allclose(camera.unproject([[130, 420]]), [[1, 2, 1]])
    assert camera.in_frustum([[0, 0, 1], [0, 0, -1], [1, 0, 1]], 40, 60).tolist() == [True, False, False]
    assert Camera.scale_intrinsics(camera.K, 0.5, 2).tolist() == [[50, 0, 14.75], [0, 400, 40.5], [0, 0, 1]]
    with pytest.raises(UsageError, match="Parallel Domain fisheye"):
        Camera(np.eye(3), {"fisheye": 3}).project([[0, 0, 1]])
