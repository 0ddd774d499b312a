"""Damaged input gives a result or a DataError, and never another exception or a warning."""

import io
import random
import struct
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from scenebeam.core.arrays import Npz
from scenebeam.core.errors import DataError
from scenebeam.core.waymo.archive import check_archive
from scenebeam.core.waymo.messages import PoseEstimationSubmission
from scenebeam.core.waymo.occupancy import MotionRecord, constant_velocity, render
from scenebeam.core.waymo.people import People
from support.waymo_synthetic import crowd, example_record, traffic

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EXTREMES = (b"\xff" * 4, bytes(4), b"-1", *(struct.pack("<f", value) for value in (np.nan, 3e38, -3e38)))
PEOPLE, _ = crowd(0, people=2)


def damaged(data, count):
    for rng in map(random.Random, range(count)):
        copy = bytearray(data)
        for start in rng.sample(range(len(data) - 4), rng.randint(1, 4)):
            patch = rng.choice((*EXTREMES, rng.randbytes(1)))
            copy[start : start + len(patch)] = patch
        yield bytes(copy)


def npz():
    file = io.BytesIO()
    np.savez_compressed(file, **vars(PEOPLE))
    return file.getvalue()


def test_a_damaged_shard_gets_a_verdict_that_is_safe_to_print(tmp_path):
    shard = PoseEstimationSubmission(pose_estimations=PEOPLE.estimations("segment", 5)).SerializeToString()
    member, scorable = tarfile.TarInfo("submission.binproto"), set()
    member.size = len(shard)
    for data in damaged(shard, 200):
        (tmp_path / "a.tar").write_bytes(member.tobuf() + data + bytes(2048))
        verdict = check_archive(str(tmp_path / "a.tar"))
        assert all(line.isprintable() for line in verdict.errors + verdict.warnings)
        scorable.add(verdict.is_scorable)
    assert scorable == {True, False}


def test_a_damaged_npz_never_gives_other_joints():
    for data in damaged(npz(), 300):
        with suppress(DataError):
            assert np.array_equal(People.from_arrays(Npz(data, "a.npz")).locations, PEOPLE.locations)


def test_the_size_that_an_npz_claims_is_not_allocated():
    file = io.BytesIO(npz())
    with zipfile.ZipFile(file, "a") as archive:
        archive.getinfo("locations.npy").file_size = 200 * 2**20
        archive.comment = b"rewrites the index"
    with pytest.raises(DataError, match="larger than its bytes could give"):
        Npz(file.getvalue(), "a.npz")["locations"]


def test_a_damaged_motion_record_never_gives_nan():
    for data in damaged(example_record(traffic(0, agents=2))[12:-4], 100):
        with suppress(DataError):
            tracks = MotionRecord(data).tracks()
            assert np.isfinite([render(tracks).flow, render(constant_velocity(tracks)).flow]).all()
