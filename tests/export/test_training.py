"""An export never misleads a training loop: ids keep their meaning, and records hold what they seem to."""

import io
import zipfile

import numpy as np
import pytest
from PIL import Image

from scenebeam.core.datasets import open_export
from scenebeam.core.errors import UsageError
from scenebeam.core.tables.training_ids import TrainingIds, keep_training_ids
from scenebeam.core.work.run import Run
from support import stored, tiny
from support.datasets import editing
from support.encode import npz
from support.jobs import manifest, rows, scenebeam
from support.tiny import box, boxes, datum

CLOUD = ("c.npz", npz(data=np.zeros((1, 3))))
HERE = {"rotation": {"qw": 1}}
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def picture(format_="PNG", mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), format_, **options)
    return f"a.{format_.lower()}", file.getvalue()


def with_class(raw_id):
    return {"items": [*tiny.CLASSES, {"id": raw_id, "name": "Bus", "isthing": True}]}


@pytest.mark.parametrize(
    "job", ["index", "export", "export --layout samples", "export --layout frames --format tfrecord"]
)
def test_training_ids_shift_only_with_replace(tmp_path, out, job):
    labelled, (command, *options) = [datum("L", "point_cloud", CLOUD, boxes("b.json", box(1, 9)))], job.split()
    argv = command, tiny.scene(tmp_path / "s", labelled), "-o", out, *options
    scenebeam(*argv)
    before = manifest(out)
    tiny.scene(tmp_path / "s", labelled, ontology=with_class(1))
    for _ in range(2):  # The second run reuses the work of the first.
        error = scenebeam(*argv, expect=2).err
        assert "bounding_box_3d: Person was 2 and would be 3" in error and "Sign was 3 and would be 4" in error
        assert "Car" not in error and "--replace" in error
    assert manifest(out) == before
    scenebeam(*argv, "--replace")
    assert open_export(out).frame(before["inputs"][0], 0, "L")["bounding_box_3d"]["contiguous_id"].tolist() == [3]


def ids(**scenes):
    found = TrainingIds()
    for scene, names in scenes.items():
        found.add(scene, {"boxes": dict(enumerate(names.split(), 1))})
    return found


@pytest.mark.parametrize(
    ("before", "now", "shifts"),
    [
        (ids(a="Car"), ids(a="Car Bus"), []),
        (ids(a="Car Bus"), ids(a="Car"), []),
        (ids(a="Car Bus"), ids(a="Car Van"), ["2 was Bus and would be Van"]),
        (ids(a="Car Bus"), ids(a="Bus"), ["1 was Car and would be Bus", "Bus was 2 and would be 1"]),
        (ids(a="Car", b="Bus"), ids(a="Car", b="Bus", c="Van"), []),
        (ids(a="Car", b=""), ids(b="", c="Bus Car"), ["Car was 1 and would be 2"]),
    ],
)
def test_what_counts_as_a_shift(before, now, shifts):
    assert list(now.shifts_from(before)) == [f"boxes: {shift}" for shift in shifts]


@pytest.mark.parametrize("name", ["tables", "samples", "frames"])
def test_the_ids_of_the_first_release_s_outputs_are_kept(tmp_path, name):
    zipfile.ZipFile(stored.FOLDER / "v1.zip").extractall(tmp_path)
    (first,) = rows(
        tmp_path / name, "ontologies", where="contiguous_id = 1 and annotation = 'bounding_box_3d' and model is null"
    )
    now = TrainingIds()
    now.add(first["scene"], {"bounding_box_3d": {1: "New", 2: first["class_name"]}})
    (verdict,) = keep_training_ids(now, Run(out=str(tmp_path / name))).verdicts
    assert verdict.status == UsageError.status
    assert f"{first['class_name']} was 1 and would be 2" in verdict.message


def test_no_records_is_an_error_that_says_what_left_them_out(tmp_path, out):
    samples = ([datum("L", "point_cloud", CLOUD, None if n % 5 else boxes("b.json"))] for n in range(10))
    argv = "export", tiny.scene(tmp_path / "s", *samples), "-o", out, "--layout", "samples", "--only-annotated-datums"
    argv += "--sensors", "L"
    error = scenebeam(*argv, "--backward-context", 1, expect=1).err
    assert "Left out 10 samples under --sensors l --backward-context 1 --only-annotated-datums" in error
    assert "8 samples: not annotated" in error and "1 sample: a sample in its window is not annotated" in error
    assert not (out / "manifest.json").exists()
    assert "2 records" in scenebeam(*argv).out
    (tmp_path / "s/c.npz").unlink()
    assert "c.npz: no such file" in scenebeam(*argv, "--on-error", "skip", expect=1).err
    assert len(open_export(out)) == 2


@pytest.mark.parametrize(("layout", "cause"), [("frames", "3 of 4 records are not"), ("samples", "are samples")])
def test_the_label_map_needs_every_record_to_be_a_labelled_image(tmp_path, out, layout, cause):
    lidar, empty = datum("L", "point_cloud", CLOUD), {0: ("a.json", {"annotations": []})}
    source = tiny.scene(
        tmp_path / "s", [datum("C", "image", picture(), empty), lidar], [datum("C", "image", picture()), lidar]
    )
    summary = scenebeam("export", source, "-o", out, "--format", "tfrecord", "--layout", layout).out
    assert not (out / "label_map.pbtxt").exists()
    (line,) = (line for line in summary.splitlines() if "label_map.pbtxt" in line)
    assert cause in line
    flags = line[line.index("--") :].split()
    assert "1 record in" in scenebeam("export", source, "-o", tmp_path / "advised", "--format", "tfrecord", *flags).out
    assert 'name: "Car"' in (tmp_path / "advised/label_map.pbtxt").read_text()


@pytest.mark.parametrize("layout", ["frames", "samples"])
def test_tfrecord_holds_only_images_that_tensorflow_decodes(tmp_path, out, layout):
    files = [picture("TIFF"), picture("WEBP"), picture("BMP"), picture("JPEG")]
    source = tiny.scene(tmp_path / "s", *([datum("C", "image", file)] for file in files))
    scenebeam("export", source, "-o", out, "--format", "tfrecord", "--layout", layout)
    shard = b"".join(path.read_bytes() for path in (out / layout).iterdir())
    assert shard.count(b"\x89PNG") == 3
    assert [data in shard for _, data in files] == [False, False, False, True]
    for record, (_, data) in zip(open_export(out), files, strict=True):
        np.testing.assert_array_equal(record.get("c", record)["rgb"], Image.open(io.BytesIO(data)))


def calibrated(folder, **lens):
    """A point at (4.55, 0.05, 10) before a camera of focal length 32."""
    cloud = "c.npz", npz(data=np.array([[4.55, 0.05, 10]]))
    tiny.scene(folder, [datum("C", "image", picture(), pose=HERE), datum("L", "point_cloud", cloud, pose=HERE)])
    camera = {"fx": 32, "fy": 32, "cx": 16, "cy": 12, **lens}
    tiny.put(folder / "calibration/rig.json", {"names": ["C"], "intrinsics": [camera]})
    with editing(folder / "scene.json") as scene:
        scene["samples"][0]["calibration_key"] = "rig"
    return "export", folder, "--layout", "samples", "--generate-depth-from-datum", "L"


# With r = 0.455 and a = atan(r): 16 + 32 r = 30.6; 16 + 32 r (1 - r^2 / 4) = 29.8; 16 + 32 a (1 - a^2 / 2) = 28.4.
@pytest.mark.parametrize(("lens", "column"), [({}, 30), ({"k1": -0.25}, 29), ({"fisheye": 1, "k1": -0.5}, 28)])
def test_generated_depth_goes_through_the_lens(tmp_path, out, lens, column):
    scenebeam(*calibrated(tmp_path / "s", **lens), "-o", out)
    assert np.argwhere(open_export(out)[0]["c"]["generated_depth"] == 10).tolist() == [[12, column]]


def test_a_lens_that_is_not_known_is_refused_by_name(tmp_path, out):
    error = scenebeam(*calibrated(tmp_path / "s", equirectangular=1), "-o", out, expect=1).err
    assert "a.png: has the camera model equirectangular" in error


def test_points_follow_only_boxes_that_have_an_id(tmp_path, out):
    def sweep(n):
        cloud = f"{n}.npz", npz(data=np.array([[10.0, 0, 0], [40, 0, 0], [70 + n, 0, 0]]))
        labels = boxes(f"{n}.json", box(0, at=(10, 0, 0)), box(0, at=(40, 0, 0)), box(7, at=(70 + n, 0, 0)))
        return [datum("L", "point_cloud", cloud, labels, pose=HERE)]

    options = "--layout", "samples", "--accumulation-context", "L:1:0", "--transform-accumulated-box-points"
    scenebeam("export", tiny.scene(tmp_path / "s", sweep(0), sweep(1)), "-o", out, *options)
    assert open_export(out)[1]["l"]["point_cloud"][:, 0].tolist() == [10, 40, 71] * 2
