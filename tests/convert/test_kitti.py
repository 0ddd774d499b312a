"""KITTI's folders, against KITTI's own matrices."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from scenebeam.core.convert.job import open_source
from scenebeam.core.datasets import SynchronizedSceneDataset
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.errors import DataError, UsageError
from support import kitti
from support.foreign import read, write_files
from support.jobs import scenebeam
from support.shared import shared

FRAME, DRIVE = "training-000000", "training-0007"


def homogeneous(points):
    return np.column_stack([points, np.ones(len(points))])


def assert_fits(frames, calibrations, calibration_file, labels):
    """Points land on the pixels that P x R0_rect x Tr_velo_to_cam gives, and boxes have the labels' corners."""
    *projections, rectified, _ = kitti.matrices(calibration_file)
    lidar = frames["LIDAR"]
    points = lidar.payload.stack() if lidar.payload else np.empty((0, 3))
    for camera, projection in zip(("CAMERA_2", "CAMERA_3"), projections, strict=True):
        if camera in frames:
            scaled = homogeneous(points) @ (projection @ rectified).T
            seen = (scaled[:, 2] > 1) & (np.abs(scaled[:, :2]) < 2000 * scaled[:, 2:]).all(axis=1)
            local = (frames[camera].datum.pose.inverse() @ lidar.datum.pose).apply(points[seen])
            pixels = calibrations[camera.lower()].intrinsics.project(local)
            assert_allclose(pixels, scaled[seen, :2] / scaled[seen, 2:], atol=0.01, rtol=0)
    solids = [words for words in labels if "DontCare" not in words]
    for box, words in zip(lidar.boxes(), solids, strict=True):
        assert_allclose((homogeneous(box.corners) @ rectified.T)[:, :3], kitti.corners(words), atol=1e-4, rtol=0)
        assert box.num_points == box.contains(points).sum()


def assert_folder_fits(folder):
    source = open_source(str(folder))
    found = read(folder)
    for scene in source.find():
        calibrations = next(iter(found.moments[scene.name])).calibrations
        calibration_file = folder / f"training/calib/{scene.handle}.txt"
        (label_file,) = folder.glob(f"training/label_*/{scene.handle}.txt")
        labels = [line.split() for line in label_file.read_text().splitlines()]
        poses = kitti.imu_poses(folder / f"training/oxts/{scene.handle}.txt") if scene.is_drive else None
        for number, frames in enumerate(found.samples[scene.name]):
            own = [words for words in labels if not poses or int(words[0]) == number]
            assert_fits(frames, calibrations, calibration_file, own)
            if poses:
                expected = poses[number] @ np.linalg.inv(kitti.matrices(calibration_file)[3])
                assert_allclose(frames["LIDAR"].datum.pose.matrix, expected, atol=1e-5)
    return found


@pytest.mark.parametrize("write", [kitti.write_objects, kitti.write_drive])
def test_points_boxes_and_poses_are_where_the_matrices_put_them(write, tmp_path):
    found = assert_folder_fits(write(tmp_path))
    assert not found.problems
    assert sum(box.num_points for box in next(iter(found.samples.values()))[0]["LIDAR"].boxes()) > 5


@pytest.mark.parametrize(
    ("name", "samples", "absent"),
    [("object", 2, 0), pytest.param("tracking", 447, 3 * 445, marks=pytest.mark.exhaustive)],
)
def test_the_real_samples_are_where_the_matrices_put_them(name, samples, absent):
    found = assert_folder_fits(shared(f"sources/data/kitti/{name}"))
    assert sum(map(len, found.samples.values())) == samples
    assert [problem.fault for problem in found.problems] == ["missing"] * absent


@pytest.mark.exhaustive
def test_the_audit_of_the_real_samples_finds_only_the_absent_files(tmp_path):
    scenebeam("convert", shared("sources/data/kitti"), "-o", tmp_path / "dgp", "--on-error", "skip")
    told = scenebeam("audit", tmp_path / "dgp", "-o", tmp_path / "audit", expect=1).out
    assert "3 errors (3 new)\n" in told
    assert told.count("missing-file") == told.count("(and 444 more) [training-0001/") == 3


def test_labels_keep_their_values_and_tracks_count_from_1(tmp_path):
    first, _, last = read(kitti.write_drive(tmp_path)).samples[DRIVE]
    car, walker = first["LIDAR"].boxes()
    assert (car.instance_id, walker.instance_id, car.occlusion, car.truncation) == (1, 2, 1, 0.5)
    flat = first["CAMERA_2"].find("bounding_box_2d")
    assert [flat.ontology.label(box.class_id) for box in flat.objects] == ["Car", "Pedestrian", "DontCare"]
    assert [(box.instance_id, box.iscrowd) for box in flat.objects] == [(1, False), (2, False), (0, True)]
    assert (flat.objects[0].edges, flat.objects[0].attributes["edges"]) == ((59, 17, 71, 28), "58.7 17.3 71.4 28.0")
    assert last["LIDAR"].datum.timestamp - first["LIDAR"].datum.timestamp == 200_000
    assert len(last["LIDAR"].find("bounding_box_3d").objects) == 0


def test_a_teams_classes_have_one_numbering_and_results_become_autolabels(tmp_path):
    folder = kitti.write_objects(tmp_path / "kitti")
    write_files(
        folder / "training",
        [
            ("label_2/000000.txt", kitti.CAR.replace("Car", "Forklift").encode()),
            ("label_2/000001.txt", f"{kitti.CAR.replace('Car', 'Cone')}\n{kitti.CAR.lower()}".encode()),
            ("pred_v2/000001.txt", f"{kitti.CAR} 0.75".encode()),
        ],
    )
    assert "autolabels of the model `pred_v2`" in scenebeam("convert", folder, "-o", tmp_path / "dgp").out
    index = str(tmp_path / "dgp/scene_dataset_v1.0.json")
    dataset = SynchronizedSceneDataset(index, datum_names=["lidar"], requested_annotations=["bounding_box_3d"])
    assert [item[0][0]["bounding_box_3d"].class_ids.tolist() for item in dataset] == [[10], [9, 1]]
    (result,) = (tmp_path / "dgp").glob("*/autolabels/pred_v2/bounding_box_3d/LIDAR/*")
    assert [box["attributes"]["score"] for box in json.loads(result.read_text())["annotations"]] == ["0.75"]


def test_a_folder_of_results_has_no_labels_of_its_own(tmp_path):
    results = [("label_2/000000.txt", b""), ("label_2/000001.txt", f"{kitti.CAR} 0.5".encode())]
    write_files(kitti.write_objects(tmp_path) / "training", results)
    lidars = [samples[0]["LIDAR"] for samples in read(tmp_path).samples.values()]
    assert [[labels.name for labels in lidar.labels] for lidar in lidars] == [["results/bounding_box_3d"]] * 2
    assert [[box.score for box in lidar.boxes("results")] for lidar in lidars] == [[], [0.5]]


@pytest.mark.parametrize(
    ("absent", "sensors"),
    [
        (["velodyne", "image_3"], ["CAMERA_2"]),
        (["image_2", "image_3"], ["LIDAR", "CAMERA_2"]),
        (["velodyne", "image_2", "image_3"], ["LIDAR", "CAMERA_2"]),
    ],
)
def test_any_download_may_be_absent_and_no_box_is_lost(absent, sensors, tmp_path):
    kitti.write_objects(tmp_path, 1)
    (tmp_path / "training/label_2/000000.txt").write_text(kitti.CAR.replace("12.0", "0.5"))  # Partly behind the camera.
    for name in absent:
        shutil.rmtree(tmp_path / "training" / name)
    found = read(tmp_path)
    (frames,) = found.samples[FRAME]
    assert (sorted(frames), len(frames[sensors[0]].boxes()), found.problems) == (sorted(sensors), 1, [])


def test_splits_come_from_a_list_then_image_sets_then_folders(tmp_path):
    def splits(**selection):
        return [scene.split for scene in open_source(str(tmp_path), Selection(**selection)).find()]

    kitti.write_objects(kitti.write_objects(tmp_path), 1, "testing")
    assert splits() == ["test", "train", "train"]
    lists = {"train": b"\xef\xbb\xbf000000\r\n\r\n", "val": b"1", "test": b"000000\n"}
    write_files(tmp_path, [(f"ImageSets/{name}.txt", data) for name, data in lists.items()])
    assert splits() == ["test", "train", "val"]
    (tmp_path / "list.csv").write_text("scene,split\ntraining-000000,test\ntraining-000001,\n")
    assert splits(only=str(tmp_path / "list.csv")) == ["test", "val"]
    (tmp_path / "list.csv").write_text("scene,sample\ntraining-000000,0\n")
    with pytest.raises(UsageError, match="whole scenes"):
        splits(only=str(tmp_path / "list.csv"))
    (tmp_path / "ImageSets/val.txt").write_text("000001\n000000\n")
    with pytest.raises(DataError, match=r"val\.txt: line 2 has 000000, which is in train too"):
        splits()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_files_may_be_saved_as_windows_does(encoding, tmp_path):
    def boxes():
        return [(frames["LIDAR"].datum.pose, frames["LIDAR"].boxes()) for frames in read(tmp_path).samples[DRIVE]]

    kitti.write_drive(tmp_path)
    clean = boxes()
    for path in tmp_path.rglob("*.txt"):
        path.write_bytes(path.read_text().replace(" ", " \t").replace("\n", " \r\n\r\n").encode(encoding))
    assert boxes() == clean


@pytest.mark.parametrize(
    ("path", "damage", "told"),
    [
        ("label_02/0007.txt", lambda data: data[:-9], "line 6 has 16 values between spaces, and a label has 17"),
        ("label_02/0007.txt", lambda data: data.replace(b"-1.58", b"-1,58", 1), "line 1 has '-1,58' where a number"),
        ("label_02/0007.txt", lambda data: data.replace(b"12.0", b"nan", 1), "line 1 has 'nan' where a number"),
        ("label_02/0007.txt", lambda data: data.replace(b"71.4", b"12.7", 1), "not left, top, right and bottom"),
        ("oxts/0007.txt", lambda data: data[:-9], "line 3 has 26 values"),
        ("oxts/0007.txt", lambda data: data[: data.rindex(b"\n", 0, -1)], "is cut off: it has 2 rows"),
        ("oxts/0007.txt", lambda _: b"", "has no poses"),
        ("velodyne/0007/000001.bin", lambda data: data[:-3], "is cut off"),
        ("image_02/0007/000001.png", lambda data: data[:-500], "truncated"),
    ],
)
def test_a_bad_row_or_file_is_named_and_the_rest_is_kept(path, damage, told, tmp_path):
    file = kitti.write_drive(tmp_path) / "training" / path
    file.write_bytes(damage(file.read_bytes()))
    found = read(tmp_path)
    (problem,) = found.problems
    assert (problem.path, told in problem.reason, len(found.samples[DRIVE])) == (str(file), True, 3), problem


def test_a_missing_calibration_fails_the_run_and_keeps_the_earlier_result(tmp_path):
    command = "convert", kitti.write_objects(tmp_path / "kitti"), "-o", tmp_path / "dgp"
    scenebeam(*command)
    calibration = tmp_path / "kitti/training/calib/000001.txt"
    calibration.write_text(calibration.read_text()[:-200])
    assert "calib/000001.txt: line 6 has" in scenebeam(*command, expect=1).err
    calibration.unlink()
    assert "calib/000001.txt: no such file" in scenebeam(*command, expect=1).err
    assert len(list(tmp_path.glob("dgp/*/scene_*.json"))) == 2
