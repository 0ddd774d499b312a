"""A link is a path: it may not lead out of the dataset, whichever file it stands for."""

import base64
import hashlib
import io
import re
import shlex

import numpy as np
import pytest
from PIL import Image

from scenebeam.core.datasets import SynchronizedSceneDataset
from scenebeam.core.dgp.inputs import SceneInput, SceneSource
from scenebeam.core.dgp.selection import Source
from scenebeam.core.errors import DataError
from scenebeam.core.storage.links import fewest_roots
from support import tiny
from support.datasets import INDEX, editing, nth_file, scene_file
from support.jobs import contents, rows, scenebeam, snapshot
from support.listing import list_inputs


def move_and_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(path.rename(target))


def into_cache(dataset, place):
    for path in [path for path in dataset.rglob("*") if path.is_file()]:
        move_and_link(path, place(hashlib.md5(path.read_bytes()).hexdigest()))


def surveyed(source):
    return list_inputs(SceneSource(source=Source(str(source))))


WAYS_IN = (
    "rgb/CAMERA_FRONT/*",
    "point_cloud/LIDAR/*",
    "bounding_box_3d/LIDAR/*",
    "instance_segmentation_2d/*/*.json",
    "calibration/*",
    "ontology/*",
    "autolabels/*/*/*/*.json",
    "agents_*.json",
    "map*.json",
)


def test_no_kind_of_file_is_a_way_in(dataset, tmp_path, out):
    linked = [min((dataset / "scene_000").glob(pattern)) for pattern in WAYS_IN]
    for number, path in enumerate(linked):
        move_and_link(path, tmp_path / f"private/{number}")
    scenebeam("export", dataset, "-o", out, "--on-error", "skip", "--limit", 1, "--split", "train")
    refused = {row["path"] for row in rows(out, "rejected", where="fault = 'outside'")}
    assert refused == {str(path.relative_to(dataset)) for path in linked}


@pytest.mark.parametrize("payloads", ["embed", "reference"])
def test_a_linked_folder_needs_permission(plain, tmp_path, out, payloads):
    move_and_link(plain / "scene_000/rgb", tmp_path / "private/rgb")
    command = "export", plain, "-o", out, "--payloads", payloads, "--limit", 1
    assert f"--allow-root {tmp_path}/private/rgb" in scenebeam(*command, expect=1).err
    scenebeam(*command, "--allow-root", tmp_path / "private/rgb")


def test_a_linked_scene_folder_and_a_hugging_face_cache_just_read(plain, tmp_path):
    scenebeam("export", plain, "-o", tmp_path / "before")
    move_and_link(plain / "scene_000", tmp_path / "other-disk/scene")
    (plain / "scene_001/loop").symlink_to(plain / "scene_001")
    scenebeam("export", plain, "-o", tmp_path / "linked")
    (plain / "scene_001/loop").unlink()
    (plain / "scene_000").unlink()
    (tmp_path / "other-disk/scene").rename(plain / "scene_000")
    into_cache(plain, lambda name: tmp_path / "blobs" / name)
    scenebeam("export", plain, "-o", tmp_path / "cached")
    assert contents(tmp_path / "before") == contents(tmp_path / "linked") == contents(tmp_path / "cached")
    assert SynchronizedSceneDataset(plain / INDEX, datum_names=["camera_front"])[0][0][0]["rgb"].size == (64, 48)


def test_a_dvc_cache_gets_one_message_with_the_one_flag(plain, tmp_path, out):
    cache = tmp_path / ".dvc/cache/files/md5"
    into_cache(plain, lambda name: cache / name[:2] / name[2:])
    message = scenebeam("export", plain, "-o", out, expect=1).err
    assert re.findall(r"--allow-root (\S+)", message) == [shlex.quote(str(cache))]
    assert message.count("is linked to") == 1
    scenebeam("export", plain, "-o", out, "--allow-root", cache)


@pytest.mark.parametrize("secret", [b"hunter2 is the password", b'{"name": "hunter2"}'])
def test_a_scene_json_linked_to_what_is_no_scene_is_not_quoted(plain, tmp_path, out, secret):
    tiny.put(tmp_path / "private/secret", secret)
    (path := scene_file(plain)).unlink()
    path.symlink_to(tmp_path / "private/secret")
    scenebeam("index", plain, "-o", out, "--on-error", "skip", "--annotations", "none")
    assert [row["fault"] for row in rows(out, "rejected")] == ["outside"]
    assert "hunter2" not in repr(contents(out))


@pytest.mark.parametrize("name", [INDEX, "agents.json"])
def test_nor_is_an_index(plain, tmp_path, name):
    tiny.put(tmp_path / "private/secret", b"hunter2 is the password")
    (plain / name).unlink(missing_ok=True)
    (plain / name).symlink_to(tmp_path / "private/secret")
    with pytest.raises(DataError, match="outside the dataset") as error:
        surveyed(plain)
    assert "hunter2" not in str(error.value)


def test_an_audit_draws_no_private_picture(plain, tmp_path, out):
    image = nth_file(plain, "rgb/CAMERA_FRONT", 2)  # The middle one, which the report draws.
    Image.new("RGB", Image.open(image).size, (0, 255, 0)).save(image)
    move_and_link(image, tmp_path / "private/photo")
    with editing(nth_file(plain, "bounding_box_2d/CAMERA_FRONT", 2)) as labels:
        labels["annotations"].append({"class_id": 0, "box": {"x": 60, "y": 5, "w": 50, "h": 9}})
    scenebeam("audit", plain / "scene_000", "-o", out, expect=1)
    page = snapshot(out)["report.html"]
    assert b"outside-path" in page
    assert b"box-outside-image" in page
    pictures = re.findall(rb'data:image/jpeg;base64,([^"]+)', page)
    assert pictures
    for picture in pictures:
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(picture))), int)
        assert (np.abs(pixels - (0, 255, 0)).max(axis=2) < 30).sum() == 0


def test_the_dataset_classes_refuse_it_too(plain, tmp_path):
    move_and_link(nth_file(plain, "rgb/CAMERA_FRONT"), tmp_path / "private/photo")
    with pytest.raises(DataError, match=f"put {tmp_path}/private in allow_roots"):
        SynchronizedSceneDataset(plain / INDEX, datum_names=["camera_front"])[0]
    allowed = SynchronizedSceneDataset(plain / INDEX, datum_names=["camera_front"], allow_roots=[tmp_path / "private"])
    assert allowed[0][0][0]["rgb"].size == (64, 48)


def test_links_between_scenes_change_no_size(tmp_path):
    names = [f"s{number}" for number in range(9)]
    for name in names:
        tiny.scene(tmp_path / name, [tiny.datum("camera", file=("a.png", b"12345"))])

    def sizes():
        return {ref.name: SceneInput.of(ref, ["image"]).size for ref in surveyed(tmp_path)}

    before = sizes()
    assert list(before) == names
    assert before["s0"] == sum(path.stat().st_size for path in (tmp_path / "s0").rglob("*.*"))
    for name in names:
        (tmp_path / name / "everything").symlink_to(tmp_path.parent)
        for other in names:
            (tmp_path / name / f"see_{other}").symlink_to(f"../{other}")
    (tmp_path / "latest").symlink_to("s8")
    assert sizes() == before


def test_linked_autolabels_are_found(dataset):
    before = [item.autolabels for item in surveyed(dataset)]
    move_and_link(dataset / "scene_000/autolabels", dataset / "models/first")
    move_and_link(dataset / "scene_001/autolabels/detector", dataset / "models/second")
    assert [item.autolabels for item in surveyed(dataset)] == before != [(), (), ()]


def test_scenes_listed_outside_get_advice_that_serves_them_all(plain, tmp_path):
    listed = [f"../pool/{name}/scene.json" for name in "ab"]
    tiny.put(plain / INDEX, {"scene_splits": {"0": {"filenames": listed}}})
    with pytest.raises(DataError, match=f"--allow-root {plain.parent}/pool$"):
        surveyed(plain)


def test_advice_is_never_wider_than_the_dataset_is_near():
    roots = ["/home/me/pool/a", "/home/me/pool/b/c", "/home/me/.ssh", "/etc", "/mnt/x"]
    assert fewest_roots(roots, "/home/me/data") == ["/etc", "/home/me/.ssh", "/home/me/pool", "/mnt/x"]
