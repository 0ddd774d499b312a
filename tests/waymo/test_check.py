"""Archives made as entrants make them, with `tarfile` and `zlib`, and the causes that `check` names."""

import gzip
import io
import json
import tarfile
import zlib

import pytest

from scenebeam.core.errors import UsageError
from scenebeam.core.tfrecord import frame
from scenebeam.core.waymo.archive import check_archive
from scenebeam.core.waymo.messages import (
    ChallengeSubmission,
    PoseEstimationSubmission,
    read_metadata,
    read_scenario_ids,
)
from support.waymo import METADATA, expected

NAME = "occupancy_flow_submission.binproto"
ID, SEGMENT, TIME = "1a2b3c4d5e6f7081", "1234567890123456789_100_000_120_000", 1553284827974412
ONLY = f"{NAME}-00000-of-00001"


def shard(*ids, waypoints=8, side=256, fill=0, compress=zlib.compress, **changes):
    grid = compress(bytes([fill]) * side**2)
    fields = {"observed_vehicles_occupancy": grid, "occluded_vehicles_occupancy": grid}
    waypoint = fields | {"all_vehicles_flow": compress(bytes(2 * side**2))}
    predictions = [{"scenario_id": name, "waypoints": [waypoint] * waypoints} for name in ids]
    return ChallengeSubmission(scenario_predictions=predictions, **METADATA | changes).SerializeToString()


def poses(*types, x=0.0, key=True, segment=SEGMENT, time=TIME):
    keypoints = [{"type": number, "keypoint_3d": {"location_m": {"x": x}}} for number in types]
    pose = {"key": {"context_name": segment, "frame_timestamp_micros": time} if key else None}
    pose["laser_keypoints"] = {"keypoint": keypoints}
    message = PoseEstimationSubmission(account_name="a@b.c", unique_method_name="m", pose_estimations=[pose])
    return message.SerializeToString()


def tar(folder, members, name="submission.tar.gz", mode="w:gz"):
    with tarfile.open(folder / name, mode) as archive:
        for path, data in members.items():
            member = tarfile.TarInfo(path)
            member.size, member.type = len(data or b""), tarfile.SYMTYPE if data is None else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(data or b""))
    return str(folder / name)


def test_the_tutorial_s_archives_pass():
    ids = read_scenario_ids(str(expected("occupancy/scenario_ids.txt")))
    occupancy = check_archive(str(expected("occupancy/submit_testing.tar.gz")), ids)
    keypoints = check_archive(str(expected("keypoints/submission.tar.gz")))
    assert (occupancy.challenge, occupancy.contents, occupancy.errors) == ("occupancy", "3 scenarios in 1 shard", [])
    assert (keypoints.challenge, keypoints.errors) == ("keypoints", [])
    (warning,) = keypoints.warnings
    assert warning.startswith("ids are not Waymo's") and "synthetic_11_0" in warning


def test_an_empty_shard_among_others_is_fine(tmp_path):
    members = {f"./{NAME}-00001-of-00002": shard(ID), f"./{NAME}-00000-of-00002": shard()}
    verdict = check_archive(tar(tmp_path, members), {ID})
    assert (verdict.errors, verdict.warnings, verdict.shards) == ([], [], 2)


CAUSES = {
    "misnamed": {NAME: shard("a")},
    "they count from 0": {f"{NAME}-00001-of-00001": shard("a")},
    "differ in the number of shards": {ONLY: shard("a"), f"{NAME}-00001-of-00002": shard()},
    "shards are missing, of 3: 00000, 00002": {f"{NAME}-00001-of-00003": shard("a")},
    "in a folder": {f"out/{ONLY}": shard("a")},
    f"top level of the archive: ../{ONLY}": {f"../{ONLY}": shard("a")},
    "COPYFILE_DISABLE": {ONLY: shard("a"), f"._{ONLY}": b"\0\5\x16\7"},
    "links, devices": {ONLY: shard("a"), "link": None},
    "or compression: README": {ONLY: shard("a"), "README": b"Our entry\n"},
    "uses_lidar_data is unset": {ONLY: shard("a", uses_lidar_data=None)},
    "num_model_parameters is unset": {ONLY: shard("a", num_model_parameters=None)},
    "e-mail address": {ONLY: shard("a", account_name="me")},
    "repeated: a": {f"{NAME}-00000-of-00002": shard("a"), f"{NAME}-00001-of-00002": shard("a")},
    "outside the list: b, c, d, e, f and 2 more": {ONLY: shard(*"abcdefgh")},
    "outside the list: '\\x1b[2J'": {ONLY: shard("a", "\x1b[2J")},
    "over 255 characters: entry 2": {ONLY: shard("a", "b" * 256)},
    "scenario_id is unset": {ONLY: shard("a", None)},
    "wrong number of waypoints: 7, not 8: a": {ONLY: shard("a", waypoints=7)},
    "wrong grid size: observed_vehicles_occupancy holds 16,384 bytes": {ONLY: shard("a", side=128)},
    "wrong grid size: observed_vehicles_occupancy holds 262,144 bytes": {ONLY: shard("a", side=512)},
    "not a zlib stream": {ONLY: shard("a", compress=gzip.compress)},
}


@pytest.mark.parametrize("cause", CAUSES)
def test_each_cause_of_rejection_is_named_alone(tmp_path, cause):
    (error,) = check_archive(tar(tmp_path, CAUSES[cause]), {"a"}).errors
    assert cause in error
    assert [path.name for path in tmp_path.iterdir()] == ["submission.tar.gz"]


def test_all_causes_are_named_at_once(tmp_path):
    path = tar(tmp_path, {f"x/{NAME}": shard("a", uses_camera_data=None)}, "submission.tar", "w")
    verdict = check_archive(path, {"a", "b"})
    causes = ["not a plain .tar", "in a folder", "uses_camera_data is unset", "misnamed", "are missing: b"]
    assert all(cause in error for cause, error in zip(causes, verdict.errors, strict=True))
    assert verdict.is_scorable


def test_the_name_must_fit_the_content(tmp_path):
    assert "not gzipped" in check_archive(tar(tmp_path, {ONLY: shard("a")}, mode="w")).errors[0]
    assert "must end in .tar.gz" in check_archive(tar(tmp_path, {ONLY: shard("a")}, "a.tgz")).errors[0]


@pytest.mark.parametrize(
    "data", [frame(shard("a")), gzip.compress(shard("a")), shard("a")[:-200], b"\x3a" + b"\xff" * 20]
)
def test_a_shard_that_is_no_message_is_named(tmp_path, data):
    verdict = check_archive(tar(tmp_path, {ONLY: data}))
    assert "not a bare serialized submission" in verdict.errors[0]
    assert not verdict.is_scorable


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-8] + bytes(8), lambda _: b"", lambda _: b"PK\3\4" * 200],
    ids=["cut", "checksum", "empty", "zip"],
)
def test_a_damaged_archive_is_named(tmp_path, damage):
    path = tmp_path / "submission.tar.gz"
    tar(tmp_path, {ONLY: shard(*"abc")})
    path.write_bytes(damage(path.read_bytes()))
    verdict = check_archive(str(path))
    (error,) = verdict.errors
    assert "is damaged, or is not a .tar.gz" in error
    assert not verdict.is_scorable


def header(name=ONLY, **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(tarfile.PAX_FORMAT if "pax_headers" in fields else tarfile.GNU_FORMAT)


HEADERS = {
    "a size far past the end": (header(size=2**80), "it ends too soon"),
    "a negative size": (header(size=-512), "is damaged"),
    "a long name": (header("a" * 2000), "impossible size or name"),
    "a huge header": (header(type=tarfile.GNUTYPE_LONGNAME, size=2**32) + bytes(2**18), "header of over 128 kB"),
    "a broken sparse map": (header(pax_headers={"GNU.sparse.map": "0,x"}), "is damaged"),
    "a sparse file": (header(pax_headers={"GNU.sparse.map": "0,0", "GNU.sparse.size": "0"}), "sparse files"),
    "a huge entry": (header(size=5) + b"\x3a\x80\x80\x80\x10".ljust(512, b"\0"), "of over 16 MB"),
}


@pytest.mark.parametrize("case", HEADERS)
def test_the_sizes_that_an_archive_claims_are_not_trusted(tmp_path, case):
    data, cause = HEADERS[case]
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress(data + bytes(1024)))
    verdict = check_archive(str(tmp_path / "a.tar.gz"))
    assert cause in "".join(verdict.errors)
    assert not verdict.is_scorable


def test_metadata_that_would_fill_memory_is_refused(tmp_path):
    members = {str(n): ChallengeSubmission(description=str(n) * 2**22).SerializeToString() for n in range(5)}
    assert "over 16 MB of differing metadata" in check_archive(tar(tmp_path, members)).errors[-1]


@pytest.mark.parametrize(
    ("members", "errors", "warnings"),
    [
        ({ONLY: shard(ID, num_model_parameters="24")}, "", "such as 200K"),
        ({ONLY: shard(ID, fill=140)}, "", "taken for logits"),
        ({ONLY: shard()}, "holds no predictions", ""),
        ({}, "holds no shards", ""),
        ({"submission.binproto": shard(ID)}, "they count from 0", ""),
        ({ONLY: shard("scene_000")}, "", "not Waymo's, so the leaderboard will not know them: scene_000"),
        ({ONLY: shard(f"b'{ID}'")}, f"b'{ID}' should be {ID}", ""),
        ({ONLY: shard(f"{ID}.npy")}, f"{ID}.npy should be {ID}", ""),
        ({"submission.binproto": poses(1, segment=f"segment-{SEGMENT}_with_camera_labels")}, f"be {SEGMENT}", ""),
        ({"submission.binproto": poses(1, time=12)}, "cannot be a time", ""),
        ({"submission.binproto": poses(1, 19)}, "", "forehead"),
        ({"submission.binproto": poses(1, 1)}, "", "one joint twice"),
        ({"submission.binproto": poses(1, x=float("nan"))}, f"NaN or infinite: {SEGMENT}/{TIME}", ""),
        ({"submission.binproto": poses(1, key=False)}, "the key lacks", ""),
        ({"submission.binproto": poses(*[1] * 1001)}, "over 1,000 joints", ""),
        ({ONLY: poses(1)}, "named submission.binproto", ""),
    ],
)
def test_errors_and_warnings_are_told_apart(tmp_path, members, errors, warnings):
    verdict = check_archive(tar(tmp_path, members))
    for part, lines in ((errors, verdict.errors), (warnings, verdict.warnings)):
        assert len(lines) == bool(part)
        assert part in "".join(lines)


TOML = "".join(f"{name} = {json.dumps(value)}\r\n" for name, value in METADATA.items())


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("m.toml", TOML.encode("utf-8-sig")),
        ("m.toml", TOML.encode("utf-16")),
        ("m.toml", TOML.replace('= "', '= " ').replace('"\r', '\u00a0"\r').encode()),
        ("m.JSON", json.dumps(METADATA).replace("uses_lidar_data", "usesLidarData").encode("utf-8-sig")),
    ],
)
def test_metadata_is_read_as_people_save_it_and_false_is_written(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    message = read_metadata(str(tmp_path / name), "occupancy")
    assert message == ChallengeSubmission(**METADATA)
    assert b"\x40\x00\x48\x00\x50\x00" in message.SerializeToString()
    assert read_metadata(str(tmp_path / name), "keypoints").unique_method_name == "trial"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML.replace("uses_lidar_data = false", ""), "uses_lidar_data is unset"),
        (TOML.replace("false", '"no"'), "uses_lidar_data"),
        (TOML.replace("@", "\\u200b@"), "e-mail address"),
        (TOML + "author = 'A'", "no field named author; the fields are: .*authors"),
        (TOML + "authors = 'A'", "authors"),
        (TOML + "description = 2024-01-01", "description"),
        (TOML + "accountName = 'b@c.d'", "given twice"),
        (TOML.replace("false", "False"), r"not valid TOML.*line 3"),
        ("", "account_name is unset; unique_method_name is unset"),
    ],
)
def test_bad_metadata_is_refused(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(UsageError, match=rf"m\.toml: .*{message}"):
        read_metadata(str(tmp_path / "m.toml"), "occupancy")


def test_id_lists_are_read_as_people_save_them(tmp_path):
    (tmp_path / "ids.txt").write_bytes("a1 \r\n\r\n b2\t\r\na1".encode("utf-8-sig"))
    assert read_scenario_ids(str(tmp_path / "ids.txt")) == {"a1", "b2"}
