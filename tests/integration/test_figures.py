"""The report's comparison of splits, its charts and its pictures of cameras, in Chromium."""

import base64
import io
import math

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy.spatial.transform import Rotation

from support import datasets, tiny
from support.audits import audit_steps
from support.browser import LAPTOP, PHONE, cells
from support.encode import npz, picture
from support.jobs import scenebeam

XYZ = {"point_format": ["X", "Y", "Z"]}
BEARINGS = {"FRONT_LEFT": 55, "FRONT": 0, "FRONT_RIGHT": -55, "BACK_LEFT": 110, "BACK": 180, "BACK_RIGHT": -110}
TURNED, FOCAL = "BACK_LEFT", 500


def index(root, train, val):
    paths = [{"filenames": [f"{name}/scene.json" for name in names]} for names in (train, val)]
    tiny.put(root / datasets.INDEX, {"scene_splits": dict(zip("01", paths, strict=True))})
    return root


def lidar(number, boxes, points=((1.0, 2, 3),), is_there=True):
    file = f"{number}.npz", npz(data=np.array(points)) if is_there else None
    return tiny.datum("LIDAR", "point_cloud", file, boxes and tiny.boxes(f"{number}.json", *boxes), **XYZ)


@pytest.fixture(scope="module")
def unlike(tmp_path_factory):
    """Train has 75 cars of 4 m and 25 people within 45 m, and one car at 280 m. Val has 4 cars of 8 m, past 70 m.

    Only the first of train's three sweeps exists, and none of val's four, of which two are labelled.
    """
    root, out = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("out")
    near = [tiny.box(n + 1, 9 * (n < 25), (5 + 0.4 * n, 0, 0)) for n in range(100)]
    train = [near[:50], near[50:], [tiny.box(999, 0, (280, 0, 0))]]
    tiny.scene(root / "a", *([lidar(n, boxes, is_there=n == 0)] for n, boxes in enumerate(train)))
    far = [tiny.box(n + 1, 0, (71 + n, 0, 0), (8, 2.6, 3)) for n in range(4)]
    tiny.scene(root / "b", *([lidar(n, boxes, is_there=False)] for n, boxes in enumerate([far[:2], far[2:], [], []])))
    for _ in range(2):
        audit_steps(index(root, "a", "b"), out)
    return out


def chart(page, title):
    return page.locator("#distributions figure", has_text=title)


def test_splits_are_side_by_side(unlike, open_report):
    page = open_report(unlike)
    assert cells(page, ".bars tr") == [
        ["Class", "train", "val", "All"],
        ["Car", "76 75.2%", "4 100%", "80 76.2%"],
        ["Person", "25 24.8%", "0 0%", "25 23.8%"],
    ]
    train, val = (bar.bounding_box()["width"] for bar in page.locator(".bars tr:has-text('Car') .bar").all())
    assert train / val == pytest.approx(76 / 101, abs=0.01)
    assert cells(page, ".sizes tr")[1] == ["Car", "train\nval", "4 ± 0\n8 ± 0", "2 ± 0\n2.6 ± 0", "1.5 ± 0\n3 ± 0"]
    assert ["bounding_box_3d", "100%", "50%"] in cells(page, ".coverage tr")
    overlaps = dict(cells(page, ".overlaps tr")[1:])
    assert [overlaps[f"{what} of 3D boxes"] for what in ("Classes", "Distance", "Length")] == ["75.2%", "0%", "0%"]
    assert page.locator("#shared").count() == 0


def test_each_split_has_its_histogram_on_the_same_axis(unlike, open_report):
    lengths = chart(open_report(unlike), "Length of 3D boxes")
    assert lengths.locator(".upright").all_inner_texts() == [
        "train peak at 4 to under 4.5: 101 boxes, 100%",
        "val peak at 8 to under 10: 4 boxes, 100%",
    ]
    train, val = (bar.bounding_box() for bar in lengths.locator(".histogram span").all())
    assert (val["x"] - train["x"]) / (val["width"] + 1) == pytest.approx(2, abs=0.05)
    assert train["height"] / val["height"] == pytest.approx(4, abs=0.1)


def test_scenes_in_two_splits_are_told_of(tmp_path, out, open_report):
    tiny.scene(tmp_path / "d/a", [lidar(0, [tiny.box(1)])])
    audit_steps(index(tmp_path / "d", "a", "a"), out)
    text = open_report(out).inner_text("#shared")
    assert "The splits list 2 scenes and 2 samples, but the dataset has 1 scene and 1 sample" in text


def test_values_need_no_mouse_and_whole_numbers_are_no_ranges(unlike, open_report):
    page = open_report(unlike, PHONE, has_touch=True)
    counts = chart(page, "3D boxes in a sample")
    counts.locator("summary").tap()
    assert cells(page, "#distributions details[open] tr") == [
        ["train", "val"],
        ["1", "1 33.3%", "0 0%"],
        ["2", "0 0%", "2 100%"],
        ["50 to 74", "2 66.7%", "0 0%"],
    ]
    tracks = chart(page, "Length of 3D tracks")
    bar, tick = (tracks.locator(part).first.bounding_box() for part in (".histogram div", ".histogram i"))
    assert tick["x"] + tick["width"] / 2 == pytest.approx(bar["x"] + bar["width"] / 2, abs=1)
    page.press("#trend-values summary", "Enter")
    assert [row[-2:] for row in cells(page, "#trend-values tr")] == [["Samples", "Objects"], ["7", "105"], ["7", "105"]]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE


def test_one_far_box_does_not_shrink_the_view_from_above(unlike, open_report):
    page = open_report(unlike)
    assert page.text_content(".heat text:last-of-type") == "75 m"
    assert page.inner_text("#beyond").startswith("Not drawn: 1 over 75 m away")


def test_missing_files_are_told_of_beside_means_and_pictures(unlike, open_report):
    page = open_report(unlike)
    assert page.inner_text(".sensor small") == "7 frames, 1 readable"
    assert page.get_attribute(".sample img", "alt").startswith("A whole sample of a,")
    assert page.inner_text("#fileless").startswith("There is no picture of b:")


def test_autolabels_widths_and_masks_without_classes_are_on_the_page(pristine, out, open_report):
    scenebeam("stats", pristine, "-o", out)
    page = open_report(out)
    page.click("#classes summary:has-text('autolabels')")
    found = pristine.glob("**/detector/bounding_box_3d/*/*.json")
    boxes = sum(path.read_text().count('"class_id"') for path in found)
    assert page.inner_text("#classes h3:has-text('detector/bounding_box_3d') small") == f"{boxes:,} objects"
    assert chart(page, "Width of 3D boxes").count() == 1
    masks = page.locator("#classes .card", has_text="instance_segmentation_3d")
    assert "give no classes" in masks.inner_text()
    assert "unknown" not in masks.inner_text()


def mounting(degrees):
    ahead = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
    quaternion = (Rotation.from_euler("z", degrees, degrees=True) * ahead).as_quat().tolist()
    return {"rotation": dict(zip(("qx", "qy", "qz", "qw"), quaternion, strict=True))}


def around(degrees, metres, height):
    return metres * math.cos(math.radians(degrees)), metres * math.sin(math.radians(degrees)), height


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    """Six cameras, listed by name. Each looks at a white pole, 3 degrees wide, that is 10 m away before a far wall.

    Only the pole ahead has a box. One camera's calibration is 3 degrees off.
    """
    root, out = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("out")
    image = np.zeros((360, 640, 3), np.uint8)
    image[:, 307:333] = 255
    points = [
        around(bearing + aside, 10, height) if abs(aside) <= 1 else around(bearing + aside, 30, 3 * height)
        for bearing in BEARINGS.values()
        for aside in np.arange(-6, 6.1, 0.5)
        for height in np.arange(-0.5, 0.6, 0.1)
    ]
    poses = {name: mounting(BEARINGS[name] + 3 * (name == TURNED)) for name in sorted(BEARINGS)}
    size = {"width": 640, "height": 360, "channels": 3}
    cameras = [tiny.datum(name, "image", ("a.png", picture(image)), pose=pose, **size) for name, pose in poses.items()]
    top = lidar(0, [tiny.box(1, 9, (10, 0, 0), (0.5, 0.5, 1.2))], points)
    top[-1]["pose"] = upright = {"rotation": {"qw": 1}}
    with datasets.editing(tiny.scene(root / "a", [top, *cameras]) / "scene.json") as scene:
        scene["samples"][0]["calibration_key"] = "rig"
    lens = {"fx": FOCAL, "fy": FOCAL, "cx": 319.5, "cy": 179.5}
    rig = {"names": ["LIDAR", *poses], "intrinsics": [{}, *[lens] * 6], "extrinsics": [upright, *poses.values()]}
    tiny.put(root / "a/calibration/rig.json", rig)
    for _ in range(2):  # The second run has its pictures from the first.
        audit_steps(index(root, "a", ""), out)
    return out


def test_cameras_are_laid_out_as_on_the_vehicle(ring, open_report):
    page = open_report(ring)
    places = {camera.inner_text(): camera.bounding_box() for camera in page.locator(".camera").all()}
    assert sorted(places, key=lambda name: (places[name]["y"], places[name]["x"])) == list(BEARINGS)
    assert places["FRONT"]["x"] == places["BACK"]["x"]
    assert page.inner_text("#unjudged").startswith("No check could judge the cameras' alignment")
    expect(page.locator("header a[href='#samples']")).to_be_visible()


@pytest.mark.parametrize(("width", "least"), [(LAPTOP, 1000), (PHONE, 320)])
def test_a_click_enlarges_a_camera_even_without_scripts(width, least, ring, open_report):
    page = open_report(ring, width, scripts=False)
    assert page.locator(".close-ups img:visible").count() == 0
    page.get_by_label("Enlarge FRONT", exact=True).click()
    assert least < page.locator(":popover-open > img").bounding_box()["width"] < width
    assert page.locator(".close-ups img:visible").first.bounding_box()["width"] > 300
    assert page.inner_text(":popover-open figcaption") == "Person at 10 m"
    page.click(":popover-open >> text=Close")
    assert page.locator(":popover-open").count() == 0


def test_only_the_turned_cameras_points_miss_their_pole(ring, open_report):
    misses = {}
    for camera in open_report(ring).locator(".camera").all():
        data = camera.locator(".close-ups img").first.get_attribute("src").partition(",")[2]
        red, green, _ = np.array(Image.open(io.BytesIO(base64.b64decode(data))), int).T
        points, pole = np.nonzero(green - red > 150)[0], np.flatnonzero(np.minimum(red, green)[:, 1] > 200)
        misses[camera.inner_text()] = abs(points.mean() - pole.mean()) / len(pole)
    assert misses == pytest.approx({name: float(name == TURNED) for name in BEARINGS}, abs=0.15)
