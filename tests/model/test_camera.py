import cv2
import numpy as np
import pytest

from scenebeam.core.errors import DataError
from scenebeam.core.model.camera import Camera

MATRIX = {"fx": 900.0, "fy": 880.0, "cx": 640.0, "cy": 350.0}
OPENCV_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")
POINTS = np.random.default_rng(0).uniform((-4, -3, 6), (4, 3, 30), (200, 3))
STILL = np.zeros(3)


@pytest.mark.parametrize("terms", [0, 2, 4, 5, 8, 12, 14])
def test_the_standard_lens_is_opencvs(terms):
    values = np.array([-0.2, 0.05, 0.002, -0.003, 0.01, 0.03, -0.01, 0.004, 0.002, -0.001, 0.003, 0.001, 0.02, -0.03])
    values[terms:] = 0
    camera = Camera(**MATRIX, **dict(zip(OPENCV_ORDER, values.tolist(), strict=True)))
    expected, _ = cv2.projectPoints(POINTS, STILL, STILL, camera.matrix, values)
    np.testing.assert_allclose(camera.project(POINTS), expected[:, 0], atol=1e-9)


def test_the_fisheye_lens_is_opencvs():
    camera = Camera(**MATRIX, skew=9.0, fisheye=1, k1=-0.05, k2=0.01, k3=-0.002, k4=0.0003)
    points = np.vstack([POINTS * (5, 5, 1), (0, 0, 1)])
    terms = np.array([camera.k1, camera.k2, camera.k3, camera.k4])
    expected, _ = cv2.fisheye.projectPoints(points[None], STILL, STILL, camera.matrix, terms, alpha=0.01)
    np.testing.assert_allclose(camera.project(points), expected[0], atol=1e-9)


def test_a_point_beside_the_camera_does_not_fold_back_into_the_image():
    """r (1 - 0.25 r^2) peaks at r = 1.15, and is 0 again at r = 2, which is 63 degrees off the axis."""
    pixels = Camera(**MATRIX, k1=-0.25).project(np.array([(1.0, 0, 1), (2.0, 0, 1), (0, 0, -1), (0, np.inf, 1)]))
    np.testing.assert_array_equal(pixels, [(640 + 900 * 0.75, 350), *[(np.nan, np.nan)] * 3])


@pytest.mark.parametrize(
    ("lens", "name"),
    [
        ({"fisheye": 3}, "Parallel Domain fisheye"),
        ({"fisheye": 9}, "fisheye = 9"),
        ({"equirectangular": 1}, "equirectangular"),
        ({"xi": 0.5}, "double-sphere"),
        ({"w": 0.9}, "field-of-view"),
    ],
)
def test_another_lens_is_refused_by_name(lens, name):
    with pytest.raises(DataError, match=name):
        Camera(**MATRIX, **lens).project(POINTS)


def test_a_pixel_keeps_its_nearest_point():
    points = np.array([(0, 0, 9.0), (0, 0, 4.0), (2.0, 0, 2.0), (50.0, 0, 1.0)])
    assert Camera(fx=1, fy=1, cx=0.5, cy=0.5).depth(points, 1, 3).dense().tolist() == [[4, 2, 0]]


def test_resizing_keeps_a_point_on_the_same_content():
    camera = Camera(**MATRIX, skew=2.0, k1=-0.1)
    expected = (camera.project(POINTS) + 0.5) * (0.5, 0.25) - 0.5
    np.testing.assert_allclose(camera.resized(0.5, 0.25).project(POINTS), expected, atol=1e-9)
