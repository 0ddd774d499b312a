"""Argoverse 2, as it reaches the DGP writer."""

import shutil

import numpy as np
import pytest
from pyarrow import feather

from scenebeam.core.dgp.selection import Selection
from scenebeam.core.errors import DataError
from scenebeam.core.model.camera import Camera
from scenebeam.core.model.pose import Pose
from scenebeam.core.model.sample import Provenance
from support.foreign import AV2_CAMERA_DELAY, AV2_LOG, AV2_START, feather_bytes, read, write_av2

FRONT = "ring_front_center"
POSE = ("tx_m", "ty_m", "tz_m", "qw", "qx", "qy", "qz")


@pytest.fixture
def log(tmp_path):
    return write_av2(tmp_path)


def rewrite(path, change):
    path.write_bytes(feather_bytes(change(feather.read_table(path).to_pylist())))


def test_points_poses_and_boxes_pass_unchanged(log):
    found = read(log)
    lidar = found.samples[AV2_LOG][0]["LIDAR"]
    stored = feather.read_table(log / f"sensors/lidar/{AV2_START}.feather").to_pydict()
    names = {"X": "x", "Y": "y", "Z": "z", "INTENSITY": "intensity", "RING": "laser_number", "OFFSET_NS": "offset_ns"}
    assert {name: values.tolist() for name, values in lidar.payload.channels.items()} == {
        "TIMESTAMP": [(AV2_START + offset) // 1000 for offset in stored["offset_ns"]],
        **{ours: stored[theirs] for ours, theirs in names.items()},
    }
    assert lidar.datum.pose == tuple(
        map(feather.read_table(log / "city_SE3_egovehicle.feather").to_pylist()[0].get, POSE)
    )
    rows = [
        row for row in feather.read_table(log / "annotations.feather").to_pylist() if row["timestamp_ns"] == AV2_START
    ]
    classes = found.outlines[AV2_LOG].classes["bounding_box_3d"]
    for box, row in zip(lidar.boxes(), rows, strict=True):
        assert (box.pose, box.size) == (tuple(map(row.get, POSE)), (row["length_m"], row["width_m"], row["height_m"]))
        assert (classes.label(box.class_id), box.attributes) == (row["category"], {"track_uuid": row["track_uuid"]})
        assert box.contains(lidar.payload.stack()).sum() == box.num_points == row["num_interior_pts"]
    assert (len(classes.classes), found.problems) == (30, [])
    assert Provenance.of(found.outlines[AV2_LOG].info) == Provenance("PIT", real_dates=False, format="av2")


def test_each_camera_gives_its_nearest_image_within_25_ms_without_distortion(log):
    (log / f"sensors/cameras/{FRONT}/{AV2_START + 10**8 + AV2_CAMERA_DELAY}.jpg").unlink()
    found = read(log)
    times = [sample[FRONT].datum.timestamp if FRONT in sample else None for sample in found.samples[AV2_LOG]]
    assert times == [(AV2_START + AV2_CAMERA_DELAY) // 1000, None, (AV2_START + 2 * 10**8 + AV2_CAMERA_DELAY) // 1000]
    calibrations = found.outlines[AV2_LOG].moments[0].calibrations
    assert calibrations[FRONT].intrinsics == Camera(57.2, 57.2, 48, 32)
    assert calibrations["lidar"].extrinsics == Pose()
    first = found.samples[AV2_LOG][0]
    vehicle_then = first[FRONT].datum.pose @ calibrations[FRONT].extrinsics.inverse()
    driven = np.linalg.norm(np.subtract(vehicle_then.position, first["LIDAR"].datum.pose.position))
    assert 7 * 0.017 < driven < 9 * 0.017  # The car drives at 7 to 9 m/s.


def test_a_labels_only_log_needs_no_calibration_and_a_test_log_no_labels(log, tmp_path):
    for name in ("sensors", "calibration"):
        shutil.rmtree(log / name)
    found = read(log)
    assert [(problem.fault, problem.sample) for problem in found.problems] == [("missing", n) for n in range(3)]
    assert all(sample["LIDAR"].boxes() for sample in found.samples[AV2_LOG])

    (write_av2(tmp_path, "test", "other") / "annotations.feather").unlink()
    found = read(tmp_path, Selection(splits=["test"], sensors=["lidar"]))
    assert [[frame.labels for frame in sample.values()] for sample in found.samples["other"]] == [[[]]] * 3


def test_a_camera_without_intrinsics_keeps_its_images(log):
    rewrite(log / "calibration/intrinsics.feather", lambda rows: rows[1:])
    found = read(log)
    assert (found.problems, found.samples[AV2_LOG][0][FRONT].payload.width) == ([], 96)


@pytest.mark.parametrize(
    ("path", "change", "reason"),
    [
        ("city_SE3_egovehicle.feather", lambda rows: rows[1:], f"has no pose for the time {AV2_START}"),
        ("city_SE3_egovehicle.feather", lambda rows: rows[:1] + rows[2:], "has no pose for the time"),
        ("calibration/egovehicle_SE3_sensor.feather", lambda rows: rows[1:], f"has no row for the camera {FRONT}"),
        (
            "annotations.feather",
            lambda rows: [rows[0] | {"category": "UFO"}, *rows[1:]],
            "has boxes of the category 'UFO'",
        ),
        ("annotations.feather", lambda rows: [rows[0] | {"qw": None}, *rows[1:]], "has 1 rows without a value for qw"),
        (
            "annotations.feather",
            lambda rows: [r | {"timestamp_ns": 1.0} for r in rows],
            "has a column timestamp_ns of double",
        ),
        (f"sensors/lidar/{AV2_START}.feather", lambda _: [{"a": 1}], "has no column x, y, z; it has: a"),
    ],
)
def test_bad_data_is_named_and_the_rest_is_read(log, path, change, reason):
    rewrite(log / path, change)
    found = read(log)
    assert {str(problem).startswith(f"{log / path}: {reason}") for problem in found.problems} == {True}
    assert found.samples[AV2_LOG][-1]["LIDAR"].payload.points


def test_a_log_without_poses_is_bad_even_if_it_has_no_table_left(log, tmp_path):
    for table in write_av2(tmp_path, log="other").glob("*.feather"):
        table.unlink()
    with pytest.raises(DataError, match=r"other/city_SE3_egovehicle\.feather: no such file"):
        read(tmp_path)
