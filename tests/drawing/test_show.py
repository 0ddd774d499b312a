"""`scenebeam show`, and the geometry under it."""

import re

import cv2
import numpy as np
import pytest
from PIL import Image

from scenebeam.core.dgp.inputs import SceneSource
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.dgp.writer.messages import text_metadata
from scenebeam.core.drawing.canvas import Canvas, Pen, Viewport, project_lines, shortened
from scenebeam.core.drawing.panels import CameraView, draw_above
from scenebeam.core.drawing.sheet import draw_sample
from scenebeam.core.drawing.subject import Subject
from scenebeam.core.model.camera import Camera
from scenebeam.core.model.changes import Changes
from support import datasets, defects, tiny
from support.datasets import editing
from support.detections import rectangle, solid, write_scene
from support.jobs import scenebeam


def subject_of(root, sample=2, **selection):
    return Subject(Scene(find_scenes(Source(str(root))).scenes[0]), sample, Selection(**selection))


def test_a_line_that_crosses_the_cameras_plane_is_cut_there():
    line = np.array([[(1.0, 0, 4), (1, 0, -4)], [(0, 0, -1), (1, 1, -2)], [(0, 0, 1), (np.nan, 0, 1)]])
    across, down = project_lines(line, Camera(fx=100, fy=100, cx=49.5, cy=39.5)).reshape(-1, 2).T
    assert (across.min(), across.max()) == pytest.approx((50 + 100 / 4, 50 + 100 / 0.01))
    assert down == pytest.approx(40)


def test_a_line_bends_as_opencvs_fisheye_bends_it():
    ends, distortion = np.array([(-6.0, 2, 3), (6, 2, 3)]), {"k1": 0.05, "k2": -0.01, "k3": 0.0, "k4": 0.0}
    lens = Camera(fx=300, fy=300, cx=400, cy=300, fisheye=1, **distortion)
    points, still = np.linspace(*ends, 50)[None], np.zeros(3)
    across, down = cv2.fisheye.projectPoints(points, still, still, lens.matrix, np.array([*distortion.values()]))[0][
        0
    ].T
    drawn = project_lines(ends[None], lens).reshape(-1, 2) - 0.5
    assert np.ptp(down) > 50
    assert np.interp(across, *drawn.T) == pytest.approx(down, abs=0.1)


def test_a_line_is_drawn_where_it_is_however_far_its_ends_are():
    canvas = Canvas(Viewport((40, 20), np.array([100.0, 50.0]), 2.0))
    canvas.lines(np.array([[(-1e9, 55.0), (1e9, 55.0)]]), Pen((255, 0, 0), 2))
    assert set(np.argwhere(np.array(canvas.finish())[..., 0] > 150)[:, 0]) <= {9, 10}
    assert np.array(canvas.finish())[10, :, 0].min() > 200


def test_the_lidars_boxes_land_on_each_cameras_own_2d_boxes(pristine):
    subject, matched = subject_of(pristine, annotations="bounding_box_2d,bounding_box_3d"), 0
    for frame in subject.frames_of("image"):
        view = CameraView(subject, frame)
        seen = [view.whole(view.size).visible(view.see(solid.lines)).reshape(-1, 2) for solid in subject.outlines_3d]
        bounds = np.array([(*places.min(axis=0), *places.max(axis=0)) for places in seen if len(places)])
        for flat in frame.find("bounding_box_2d").objects:
            if flat.x > 0 and flat.x + flat.width < view.size[0]:
                assert np.abs(bounds - flat.edges).max(axis=1).min() < 1.5
                matched += 1
    assert matched >= 3


def test_from_above_ahead_is_up_and_left_is_left(plain):
    with defects.boxes(plain) as (listed, _):
        del listed[1:]
        listed[0]["box"]["pose"]["translation"] = {"x": 30, "y": 10}
    subject = subject_of(plain, sensors="lidar")
    mount = subject.calibrations["lidar"].extrinsics
    image = np.array(draw_above(subject, Viewport((400, 400), np.array([-50.0, -50.0]), 4)).finish(), int)
    ink = np.argwhere(np.abs(image - next(iter(subject.colours.values()))).max(axis=2) < 40)
    middle = (ink.min(axis=0) + ink.max(axis=0)) / 2
    assert middle == pytest.approx((200 - 4 * (30 + mount.x), 200 - 4 * (10 + mount.y)), abs=2)


def test_what_cannot_be_drawn_is_said(plain):
    with defects.calibration(plain) as calibration:
        calibration["intrinsics"][calibration["names"].index(defects.LEFT)]["fisheye"] = 3
    defects.image(plain).write_bytes(b"")
    with defects.boxes(plain) as (listed, _):
        listed[0]["box"]["length"] = "NaN"
        listed[1]["box"]["pose"]["translation"]["x"] = 5000
    subject = subject_of(plain)
    draw_sample(subject, 600)
    notes = "\n".join(subject.notes)
    assert "CAMERA_LEFT: nothing 3D is drawn, since the camera model Parallel Domain fisheye" in notes
    assert f"{defects.image(plain).name}: is empty" in notes
    assert "what is not finite is not drawn" in notes
    assert "leaves out 1 of the labels" in notes


def test_a_name_is_spelled_in_the_fonts_letters_and_keeps_both_its_ends():
    assert shortened("Fußgänger\n", 14, 200) == "Fussganger"
    assert re.fullmatch(r"CAM\w*\.\.\.\w*_07", shortened(f"CAM{'X' * 5000}_07", 14, 200))


def test_long_names_of_cameras_keep_the_part_in_which_they_differ(tmp_path):
    names = [f"{'A_LONG_PREFIX_' * 4}{side}{'_A_LONG_SUFFIX' * 4}" for side in ("LEFT", "RIGHT")]
    subject = subject_of(tiny.scene(tmp_path / "a", [tiny.datum(name) for name in names]), 0)
    left, right = (CameraView(subject, frame).panel((240, 150)) for frame in subject.frames)
    assert left.tobytes() != right.tobytes()


def test_a_far_box_is_left_out_from_above_and_shared_colours_are_told_of(tmp_path):
    listed = [tiny.box(n + 1, n, (10 + n if n else 250, 0, 0)) for n in range(13)]
    ontology = {"items": [{"id": n, "name": f"kind {n}", "isthing": True} for n in range(13)]}
    lidar = tiny.datum("top", "point_cloud", labels=tiny.boxes("a.json", *listed))
    draw_sample(subject := subject_of(tiny.scene(tmp_path / "a", [lidar], ontology=ontology), 0), 600)
    assert subject.notes[-2:] == [
        "The view from above leaves out 1 of the labels, over 80 m away",
        "There are more classes than colours, so the 13 classes share colours",
    ]


def test_the_default_sample_has_cameras_and_labels_and_a_token_finds_its_scene(tmp_path):
    lidar, camera = tiny.datum("top", "point_cloud", labels=tiny.boxes("a.json")), tiny.datum("front")
    tiny.scene(tmp_path / "all/a", [camera])
    with editing(tiny.scene(tmp_path / "all/b", [lidar, camera], [camera], [lidar], [lidar]) / "scene.json") as scene:
        scene["samples"][3]["metadata"] = {"source": text_metadata({"token": "315966265259836000"})}
    command = "show", tmp_path / "all", "-o", tmp_path / "a.jpg"
    assert scenebeam(*command).out.startswith("Drew sample 0 of b ")
    assert scenebeam(*command, "--sample", "315966265259836000").out.startswith("Drew sample 3 of b ")
    assert "no selected scene has a sample with the token top" in scenebeam(*command, "--sample", "top", expect=2).err


def test_the_command_draws_the_middle_of_the_first_scene_and_a_model_only_if_asked(pristine, tmp_path):
    assert "sample 2 of scene_000" in scenebeam("show", pristine, "-o", tmp_path / "new/a.PNG").out
    ran = scenebeam("show", pristine, "-o", tmp_path / "b.jpg", "--scene", "SCENE_001", "--autolabels", "detector")
    assert ran.out == f"Drew sample 2 of scene_001 in {tmp_path / 'b.jpg'}\n"
    first, second = Image.open(tmp_path / "new/a.PNG"), Image.open(tmp_path / "b.jpg")
    assert (first.format, second.format) == ("PNG", "JPEG")
    assert second.height > first.height  # The legend has a line for the model.


def test_no_file_of_the_source_is_overwritten_under_any_name(plain, tmp_path):
    image = datasets.nth_file(plain, "rgb/CAMERA_LEFT", 2)
    before, link, alias = image.read_bytes(), tmp_path / "link.png", tmp_path / "alias"
    link.symlink_to(image)
    alias.symlink_to(plain)
    for name in image, link, alias / image.relative_to(plain):
        assert "a file of the source" in scenebeam("show", plain, "-o", name, "--split", "val", expect=2).err
    assert image.read_bytes() == before
    for name in ["mine.png", "mine.jpg"] * 2:
        scenebeam("show", plain, "-o", plain / name, "--sensors", "lidar")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scene scene_01", "no scene named scene_01 among the 3 selected; the nearest are: scene_001"),
        ("--scene scene_000 --split val", "no scene named scene_000 among the 1 selected"),
        ("--sample 5", "its samples are 0 to 4"),
        ("--sample -1", "its samples are 0 to 4"),
        ("--sensors lidr", "no sensor named lidr"),
        ("--autolabels yolo", "no autolabel named yolo"),
        ("-o picture.gif", "must end in .png or .jpg"),
    ],
)
def test_wrong_usage_is_named(options, message, pristine, tmp_path):
    ran = scenebeam("show", pristine / datasets.INDEX, "-o", tmp_path / "a.png", *options.split(), expect=2)
    assert message in ran.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_3d", [True, False])
def test_predictions_have_their_class_and_score_and_errors_are_marked(tmp_path, is_3d):
    def box(at, name="Car", score=None):
        return solid(10 * at, name=name, score=score) if is_3d else rectangle(50 * at, 0, 40, 40, name, score)

    found = [box(1, "auto", 0.9), box(2, "auto", 0.2), box(4, "auto", 0.75), box(5, "Tram", 0.8)]
    source = write_scene(tmp_path, [[box(1), box(2), box(3, "Sign")]], [found], is_3d, model_names=("auto", "Tram"))

    def marks(least):
        inputs = SceneSource(source=Source(str(source)), selection=Selection(autolabels="net"))
        [ref] = inputs.with_listings(inputs.find(), "")
        subject = Subject(Scene(ref), 0, inputs.selection, least, Changes(class_map={"auto": "car"}))
        outlines = subject.outlines_3d if is_3d else subject.outlines_2d(subject.frames[0])
        assert "Tram: not judged" in subject.notes[-1]
        return {item.caption: item.is_error for item in outlines if item.caption}, np.array(draw_sample(subject, 700))

    always = {"auto 0.90": False, "auto 0.75": True, "Tram 0.80": False}
    assert marks(0.2)[0] == always | {"auto 0.20": False}
    captions, pixels = marks(0.5)
    assert captions == always | {"missed Car": True}
    for colour in (255, 70, 70), (255, 196, 84):
        assert (np.abs(pixels[: -5 * 24].astype(int) - colour).max(axis=2) < 30).sum() > 10
    assert "--autolabels" in scenebeam("show", source, "-o", tmp_path / "a.png", "--min-score", "0.5", expect=2).err
