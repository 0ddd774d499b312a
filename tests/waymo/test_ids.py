"""Ids and frame times as file names give them, and records of the wrong dataset."""

import json
import tarfile

import numpy as np
import pytest

from scenebeam.core.errors import DataError
from scenebeam.core.tfrecord import frame
from scenebeam.core.waymo.messages import PoseEstimationSubmission, frame_time, intended_id
from support.jobs import scenebeam
from support.waymo import METADATA

ID, SEGMENT, TIME = "1a2b3c4d5e6f7081", "1234567890123456789_100_000_120_000", 1553284827974412


def write(challenge, source, *options, expect=0):
    (entry := source.parent / "entry.json").write_text(json.dumps(METADATA))
    return scenebeam(
        "waymo", challenge, source, "-o", source.parent / "out", "--metadata", entry, *options, expect=expect
    )


def person(folder, stem):
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / f"{stem}.npz", locations=np.ones((1, 14, 3)), visibility=np.full((1, 14), 2))


@pytest.mark.parametrize(
    "given",
    [
        ID,
        str(ID.encode()),
        str([ID.encode()]),
        str((ID,)),
        repr(np.array([ID.encode()])),
        f"tf.Tensor(b'{ID}', shape=(), dtype=string)",
        f"tf.Tensor([b'{ID}'], shape=(1,), dtype=string)",
        f"b'{ID}'.npy",
        f"{ID}.NPY",
        f"{ID} ",
        f"segment-{ID}_with_camera_labels.tfrecord",
    ],
)
def test_the_id_that_was_meant(given):
    assert intended_id(given) == ID


@pytest.mark.parametrize("name", ["scene_000", "segment-3", "bob's drive", "v1.0"])
def test_other_ids_stand(name):
    assert intended_id(name) == name


@pytest.mark.parametrize("segment", [SEGMENT, "scene_000"])
@pytest.mark.parametrize("stem", ["12", "000012", "0100000", TIME // 10**6, TIME // 1000, TIME * 1000, "1.5", "-1"])
def test_frame_numbers_and_other_units_are_no_times(segment, stem):
    with pytest.raises(DataError, match="cannot be a time in microseconds"):
        frame_time(segment, str(stem))


def test_only_data_that_is_not_waymo_s_may_count_from_zero():
    assert [frame_time("scene_000", stem) for stem in ("0", "100000")] == [0, 100_000]
    with pytest.raises(DataError):
        frame_time(SEGMENT, "0")


def test_misnamed_arrays_are_refused_with_the_right_name(tmp_path):
    (source := tmp_path / "in").mkdir()
    for name in (f"b'{ID}'.npy", "abc.npy.npy"):
        np.save(source / name, np.zeros((256, 256, 32), np.uint8))
    error = write("occupancy", source, expect=1).err
    assert f"should be {ID}\n" in error and "'abc.npy' should be abc\n" in error
    (tmp_path / "ids.txt").write_text(ID)
    assert f"b'{ID}' should be {ID}" in write("occupancy", source, "--scenario-ids", tmp_path / "ids.txt", expect=1).err


def test_a_segment_is_named_as_waymo_s_file_and_v1_truth_is_named(tmp_path):
    for stem in (TIME, "000012"):
        person(tmp_path / f"in/segment-{SEGMENT}_with_camera_labels", stem)
    assert "000012.npz: 000012 cannot be a time" in write("keypoints", tmp_path / "in", expect=1).err
    assert "Warning" not in write("keypoints", tmp_path / "in", "--on-error", "skip").out
    with tarfile.open(archive := tmp_path / "out/submission.tar.gz") as tar:
        (pose,) = PoseEstimationSubmission.FromString(tar.extractfile("submission.binproto").read()).pose_estimations
    assert (pose.key.context_name, pose.key.frame_timestamp_micros) == (SEGMENT, TIME)

    (truth := tmp_path / "v1").mkdir()
    record = truth / f"segment-{SEGMENT}_with_camera_labels.tfrecord"
    record.write_bytes(frame(b"\x0a\x03\x0a\x01s" + b"\x10\x05" + b"\x1a\x00"))  # context.name, a time and a pose
    for given in (truth, record):
        assert "Perception v1" in scenebeam("waymo", "score", archive, "--truth", given, expect=1).err
    assert "Perception v1" in write("occupancy", truth, "--from", "labels", "--replace", expect=1).err
