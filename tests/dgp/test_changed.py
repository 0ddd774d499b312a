"""What `--resize` and `--class-map` make of whole label files."""

import json

import numpy as np
import pytest

from scenebeam.core.dgp.changed import change_sample
from scenebeam.core.dgp.reader import read_samples
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.errors import DataError
from scenebeam.core.export.assembly import Assembler, Recipe, by_sensor
from scenebeam.core.model.changes import Changes
from support import tiny
from support.datasets import editing
from support.encode import npz, picture
from support.published import export

IMAGE = "rgb/a.png", picture(np.zeros((20, 40), np.uint8))


def camera(labels):
    return tiny.datum("CAM", file=IMAGE, labels=labels, width=40, height=20)


def changed_sample(scene):
    return change_sample(scene, next(read_samples(scene, [0], scene.ref.selection)))


def changed_labels(folder, **changes):
    scene = Scene(find_scenes(Source(str(folder))).scenes[0], changes=Changes(**changes))
    loaded = changed_sample(scene)
    return {labels.kind.key: labels for frame in loaded.frames for labels in frame.labels}


@pytest.mark.parametrize("seed", range(10))
def test_a_rewritten_file_keeps_each_unknown_field_with_its_object(tmp_path, seed):
    rng = np.random.default_rng(seed)
    classes = [*rng.choice([0, 9, 300], 6).tolist(), 9]
    spelling = "classId" if seed % 2 else "class_id"

    def listed(fields):
        items = [{spelling: class_id, "score": n / 8, **fields(n)} for n, class_id in enumerate(classes)]
        return {"annotations": items, "tool": {"version": [1, None]}}

    segments = {}
    for n, class_id in enumerate(classes):
        name = {0: "Car", 9: "Person", 300: "Sign"}[class_id]
        segments.setdefault(name, []).append({"index": n + 1, "score": n / 8})
    tiny.put(tmp_path / "mask.json", segments)
    in_image = {
        0: ("boxes.json", listed(lambda n: {"box": {"x": 2 * n, "w": 4, "h": 4, "angle": n}})),
        4: ("mask.png", picture(rng.integers(8, size=(20, 40), dtype=np.uint8))),
        12: ("polygons.json", listed(lambda n: {"vertices": [{"x": 2, "angle": n}]})),
    }
    of_points = {
        number: (f"{number}.json", listed(lambda n, extra=extra: {"point_index": n, **extra(n)}))
        for number, extra in [(3, lambda _: {}), (5, lambda n: {"instance_id": n + 1})]
    }
    cloud = "a.npz", npz(data=np.ones((7, 3)))
    tiny.scene(tmp_path, [camera(in_image), tiny.datum("TOP", "point_cloud", cloud, of_points)])

    found = changed_labels(tmp_path / "scene.json", resize=20, class_map={"Sign": "ignore", "Person": "Car"})
    kept = [n for n, class_id in enumerate(classes) if class_id != 300]
    sidecar = json.loads(found.pop("instance_segmentation_2d").dense.sidecar)
    assert sorted((item["index"], item["score"]) for item in sidecar["Car"]) == [(n + 1, n / 8) for n in kept]
    files = {key: json.loads(labels.encoded) for key, labels in found.items()}
    assert [file["tool"] for file in files.values()] == [{"version": [1, None]}] * 4
    points = files.pop("semantic_segmentation_3d")["annotations"]
    assert [(item["class_id"], item["score"]) for item in points] == [
        (0 if n in kept else 255, n / 8) for n in range(7)
    ]
    for file in files.values():
        assert [(item["class_id"], item["score"]) for item in file["annotations"]] == [(0, n / 8) for n in kept]
        assert not any("classId" in item for item in file["annotations"])
    boxes = [item["box"] for item in files["bounding_box_2d"]["annotations"]]
    assert boxes == [{"x": n, "y": 0, "w": 2, "h": 2, "angle": n} for n in kept]
    assert [item["vertices"][0]["angle"] for item in files["polygon_2d"]["annotations"]] == kept


def test_arrays_that_a_rewritten_file_loses_are_named(tmp_path, out):
    depth = npz(data=np.ones((20, 40)), confidence=np.ones((20, 40)))
    folder = tiny.scene(tmp_path / "a", [camera({6: ("depth/a.npz", depth)})])
    assert "Not copied: the other arrays in .npz labels" in export(folder, out, "--resize", "20").out


def test_a_mask_is_not_enlarged_past_the_pixel_limit(tmp_path):
    """It is ten times as wide and as high as its image, and stays in proportion."""
    tiny.scene(tmp_path, [camera({2: ("mask.png", picture(np.zeros((200, 400), np.uint8)))})])
    with pytest.raises(DataError, match=r"mask.png: has 200,000,000 pixels after --resize, over the limit"):
        changed_labels(tmp_path, resize=2000)


@pytest.mark.parametrize("seed", range(10))
def test_generated_and_stored_depth_put_a_return_in_the_same_pixel(tmp_path, seed):
    """The stored map has each return in the pixel that truncating its projection gives, as in dgp."""
    rng = np.random.default_rng(seed)
    u, v, z = rng.uniform(0, 40, 60), rng.uniform(0, 20, 60), np.sort(rng.uniform(5, 50, 60))[::-1]
    stored = np.zeros((20, 40), np.float32)
    stored[v.astype(int), u.astype(int)] = z
    still = {"rotation": {"qw": 1}}
    image = tiny.datum("CAM", file=IMAGE, labels={6: ("d.npz", npz(data=stored))}, pose=still)
    points = np.c_[(u - 20) * z / 30, (v - 10) * z / 30, z]
    tiny.scene(tmp_path, [image, tiny.datum("TOP", "point_cloud", ("a.npz", npz(data=points)), pose=still)])
    intrinsics = {"fx": 30, "fy": 30, "cx": 20, "cy": 10}
    tiny.put(tmp_path / "calibration/c.json", {"names": ["CAM"], "intrinsics": [intrinsics]})
    with editing(tmp_path / "scene.json") as message:
        message["samples"][0]["calibration_key"] = "c"

    width, height = rng.integers(5, 70, 2).tolist()
    scene = Scene(find_scenes(Source(str(tmp_path))).scenes[0], changes=Changes(resize=(width, height)))
    loaded = changed_sample(scene)
    view = Assembler(scene, Recipe(depth_from=("top",)), scene.ref.selection).view(by_sensor(loaded.frames), "cam")
    assert view.depth.dense().shape == (height, width)
    assert len(view.depth.values) > 20
    assert np.array_equal(view.depth.dense(), view.frame.find("depth").dense.values)
