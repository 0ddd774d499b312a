"""The commands from end to end. Archives are read back with `tarfile` and `zlib`."""

import hashlib
import json
import shutil
import tarfile
import zlib

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from scenebeam.core.errors import UsageError
from scenebeam.core.waymo.messages import ChallengeSubmission, PoseEstimationSubmission
from scenebeam.transforms import WriteOccupancySubmission
from support.jobs import manifest, rows, scenebeam, snapshot
from support.shared import shared
from support.waymo import METADATA, expected, expected_json, official_names, people_arrays
from support.waymo_scenes import START, passing_car, turning_ego, write_scene
from support.waymo_scenes import pose as placed
from support.waymo_synthetic import example_record, traffic, write_motion

CASES = ("example", "scenario", "synthetic")
FIELDS = ("observed_vehicles_occupancy", "occluded_vehicles_occupancy", "all_vehicles_flow")


@pytest.fixture
def write(tmp_path, out):
    """Runs a writer, with valid metadata, into `out`."""

    def run(challenge, source, *options, expect=0, **metadata):
        (tmp_path / "entry.json").write_text(json.dumps(METADATA | metadata))
        argv = challenge, source, "-o", out, "--metadata", tmp_path / "entry.json", *options
        return scenebeam("waymo", *argv, expect=expect)

    return run


def score(archive, truth, *options, expect=0):
    return scenebeam("waymo", "score", archive, "--truth", truth, "--workers", 1, *options, expect=expect)


def scores(archive, truth, *options):
    return json.loads(score(archive, truth, "--json", *options).out)


def shards(out, message=ChallengeSubmission):
    with tarfile.open(out / "submission.tar.gz", "r:gz") as tar:
        return {member.name: message.FromString(tar.extractfile(member).read()) for member in tar}


def predictions(out):
    """Each scenario's three layers, inflated."""
    return {
        each.scenario_id: [b"".join(zlib.decompress(getattr(w, field)) for w in each.waypoints) for field in FIELDS]
        for shard in shards(out).values()
        for each in shard.scenario_predictions
    }


def flat(value):
    """The tutorial's layout, with one value everywhere."""
    return np.full((256, 256, 32), value, np.float32)


def arrays(folder, **values):
    folder.mkdir(exist_ok=True)
    for name, value in values.items():
        np.save(folder / f"{name}.npy", flat(value))
    return folder


def ids_file(folder, *ids):
    (folder / "ids.txt").write_text("\n".join(ids))
    return folder / "ids.txt"


def test_stored_predictions_pack_to_the_stored_hashes_and_score_as_at_waymo(tmp_path, out, write):
    cases = {name: expected_json("occupancy/cases.json")[name] for name in CASES}
    official = {case["scenario_id"]: case["predictions"]["smooth"] for case in cases.values()}
    for name, case in cases.items():
        shutil.copyfile(expected(f"occupancy/{name}.pred_smooth.npz"), tmp_path / f"{case['scenario_id']}.npz")
    write("occupancy", tmp_path, "--scenario-ids", expected("occupancy/scenario_ids.txt"), "--unit-size", "8MB")
    hashes = {key: [hashlib.sha256(layer).hexdigest() for layer in layers] for key, layers in predictions(out).items()}
    assert hashes == {key: list(case["quantised_sha256"].values()) for key, case in official.items()}
    ((name, shard),) = shards(out).items()
    shard.ClearField("scenario_predictions")
    assert (name, shard) == ("occupancy_flow_submission.binproto-00000-of-00001", ChallengeSubmission(**METADATA))
    scenebeam("verify", out)

    truth, saved = tmp_path / "truth", tmp_path / "scores"
    truth.mkdir()
    for path in [*shared("waymo/data").glob("*.tfrecord"), expected("occupancy/synthetic.scenario.tfrecord")]:
        (truth / f"{path.name}-00000-of-00003").symlink_to(path)
    means = scores(out / "submission.tar.gz", truth, "-o", saved, "--unit-size", "1MB")
    table = {row.pop("scenario_id"): row for row in rows(saved, "scores", "* exclude (split)")}
    assert table == {key: pytest.approx(case["quantised"], abs=1e-5) for key, case in official.items()}
    totals = {name: sum(case["quantised"][name] for case in official.values()) for name in means}
    assert len(means) == 10
    assert means == pytest.approx({n: v if n.startswith("num") else v / 3 for n, v in totals.items()}, abs=1e-5)
    assert json.loads((saved / "metrics.json").read_text()) == means
    assert not list((saved / "_work").glob("staged/*"))


def test_bad_arrays_are_all_named_and_nothing_is_committed_unless_they_are_skipped(tmp_path, out, write):
    source = arrays(tmp_path / "in", good=0.2, high=1.5, nan=np.nan)
    (source / "torn.npz").write_bytes(b"PK")
    error = write("occupancy", source, expect=1).err
    assert all(part in error for part in ("high.npy: observed", "--logits", "nan.npy: observed", "torn.npz: is trunc"))
    assert not (out / "submission.tar.gz").exists()
    write("occupancy", source, "--on-error", "skip")
    assert predictions(out) == {"good": [b"\x33" * 8 * 65536] * 2 + [bytes(16 * 65536)]}
    assert [row["path"] for row in rows(out, "rejected")] == ["high.npy", "nan.npy", "torn.npz"]


def test_the_id_list_is_met_exactly(tmp_path, out, write):
    source = arrays(tmp_path / "in", a=-1, b=np.nan)
    assert "missing: c" in write("occupancy", source, "--scenario-ids", ids_file(tmp_path, "a", "c"), expect=1).err
    assert not out.exists()
    ran = write("occupancy", source, "--logits", "--scenario-ids", ids_file(tmp_path, "a"))
    assert "Left out 1 scenario outside the list" in ran.out
    assert {key: layers[0][0] for key, layers in predictions(out).items()} == {"a": 69}
    check = "waymo", "check", out / "submission.tar.gz", "--scenario-ids"
    assert "1 scenario in 1 shard" in scenebeam(*check, ids_file(tmp_path, "a")).out
    assert "outside the list: a" in scenebeam(*check, ids_file(tmp_path, "b"), expect=1).err


def test_a_rerun_reuses_packed_work_and_a_failed_one_keeps_the_archive(tmp_path, out, write):
    source = arrays(tmp_path / "in", a=0, b=0.25)
    write("occupancy", source, "--unit-size", "8MB")
    first = (out / "submission.tar.gz").read_bytes()
    write("occupancy", source, "--full")
    assert (out / "submission.tar.gz").read_bytes() == first
    assert "1 of 1 work unit reused" in write("occupancy", source, description="Second try").out
    assert [shard.description for shard in shards(out).values()] == ["Second try"]
    second = (out / "submission.tar.gz").read_bytes()
    shutil.copyfile(source / "a.npy", source / "a.NPY")
    assert "scenario ids are repeated: a" in write("occupancy", source, expect=1).err
    assert (out / "submission.tar.gz").read_bytes() == second


@pytest.mark.parametrize(
    ("options", "metadata", "message"),
    [
        ((), {"uses_camera_data": None}, "uses_camera_data is unset"),
        (("--from", "oracle"), {}, "--from is one of arrays, labels"),
        (("--time-scale", "0.1"), {}, "are for DGP"),
        (("--class-map", "Car"), {}, "NAME=VALUE"),
        (("--class-map", "Car=vehicle,CAR=ignore"), {}, "gives CAR two names"),
        (("--from", "labels"), {}, "Nor does it hold motion records"),
    ],
)
def test_wrong_usage_is_told_before_any_work(tmp_path, out, write, options, metadata, message):
    assert message in write("occupancy", arrays(tmp_path / "in", a=0), *options, expect=2, **metadata).err
    assert not out.exists()


def test_labels_are_never_the_default(plain, write):
    for challenge in ("occupancy", "keypoints"):
        assert "give --from" in write(challenge, plain, expect=2).err


def test_a_real_submission_has_the_tutorial_s_150_shards(tmp_path, out, write):
    (tmp_path / "test.tfrecord").write_bytes(b"".join(example_record(traffic(n, agents=1)) for n in range(151)))
    write("occupancy", tmp_path / "*.tfrecord", "--from", "constant-velocity")
    found = shards(out)
    assert list(found) == [f"occupancy_flow_submission.binproto-{n:05}-of-00150" for n in range(150)]
    assert [int(p.scenario_id, 16) for shard in found.values() for p in shard.scenario_predictions] == [*range(151)]
    assert all(shard.HasField("uses_lidar_data") for shard in found.values())


def test_a_score_of_part_of_an_archive_must_be_asked_for(tmp_path):
    archive, truth = expected("occupancy/submit_testing.tar.gz"), tmp_path / "truth"
    truth.mkdir()
    for path in shared("waymo/data").glob("*.tfrecord"):
        (truth / path.name).symlink_to(path)
    assert "the truth lacks scenarios of the archive" in score(archive, truth, expect=1).err
    (truth / "torn.tfrecord").write_bytes(b"torn")
    ran = score(archive, truth, "--on-error", "skip")
    assert all(part in ran.out for part in ("Mean of 2 scenarios", "Not scored", "torn.tfrecord: cut short"))
    assert "rejected" not in ran.out
    (truth / "torn.tfrecord").unlink()
    example = expected_json("occupancy/cases.json")["example"]
    alone = scores(archive, truth, "--scenario-ids", ids_file(tmp_path, example["scenario_id"]))
    assert alone == pytest.approx(example["predictions"]["smooth"]["quantised"], abs=1e-5)
    (tmp_path / "cut.tar.gz").write_bytes(archive.read_bytes()[:150_000])
    assert "is damaged" in score(tmp_path / "cut.tar.gz", truth, expect=1).err


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_training_records_are_not_the_truth_and_the_message_names_what_is(tmp_path, out, write, format_):
    motion, grids = write_motion(tmp_path / "motion"), tmp_path / "grids"
    scenebeam("waymo", "grids", motion, "-o", grids, "--format", format_, "--limit", 1)
    write("occupancy", arrays(tmp_path / "in", a=0))
    message = f"is Waymo's original motion TFRecords; these records were made from {motion}"
    for truth in grids, grids / "grids", grids / f"grids/*.{format_}", next((grids / "grids").iterdir()):
        assert message in score(out / "submission.tar.gz", truth, expect=2).err
    assert message in write("occupancy", grids, "--from", "labels", expect=2).err


def test_dgp_labels_are_called_ground_truth_and_a_short_scene_is_reported(tmp_path, out, write):
    source = tmp_path / "dgp"
    write_scene(source / "long", range(10), clock=10)
    write_scene(source / "short", range(5), clock=10)
    before, scaled = snapshot(source), ("--time-scale", 0.1)
    assert "--time-scale" in write("occupancy", source, "--from", "labels", expect=1).err
    assert "short/scene.json: is too short" in write("occupancy", source, "--from", "labels", *scaled, expect=1).err
    ran = write("occupancy", source, "--from", "labels", *scaled, "--on-error", "skip")
    assert all(part in ran.out for part in ("ground truth", "Classes drawn as vehicles: Car", "knows only Waymo's"))
    assert manifest(out)["settings"]["ground_truth"]
    assert all("ground truth" in shard.description for shard in shards(out).values())
    assert [row["scene"] for row in rows(out, "rejected")] == ["short"]
    observed, _, flow = predictions(out)["long"]
    assert (observed[144 * 256 + 176], *flow[2 * (144 * 256 + 176) :][:2]) == (255, 0, 16)

    metrics = scores(out / "submission.tar.gz", source, *scaled, "-o", tmp_path / "scores")
    assert (metrics["vehicles_observed_auc"], metrics["vehicles_observed_iou"]) == (1, 1)
    picture = np.asarray(Image.open(tmp_path / "scores/picture.png"))
    for left in (12, 12 + 524):
        assert picture[64 + 2 * 144, left + 2 * 176].tolist() == [90, 170, 255]
        assert picture[64 + 2 * 144, left + 2 * 80].tolist() == [0, 0, 0]
    assert snapshot(source) == before


def test_a_bad_label_file_rejects_its_whole_scene(tmp_path, out, write):
    for name in ("bad", "good"):
        write_scene(tmp_path / "dgp" / name, range(10))
    for index in (0, 4):
        (tmp_path / f"dgp/bad/boxes/{index}.json").write_text("{")
    write("occupancy", tmp_path / "dgp", "--from", "labels", "--on-error", "skip")
    assert list(predictions(out)) == ["good"]
    assert sorted(row["path"] for row in rows(out, "rejected")) == ["bad/boxes/0.json", "bad/boxes/4.json"]


def test_a_label_file_outside_the_dataset_comes_with_the_option_that_allows_it(tmp_path, write):
    scene, pool = write_scene(tmp_path / "dgp", range(10)), tmp_path / "pool"
    pool.mkdir()
    label = tmp_path / "dgp/boxes/4.json"
    label.symlink_to(label.rename(pool / "4.json"))
    assert f"--allow-root {pool}" in write("occupancy", scene, "--from", "labels", expect=1).err
    write("occupancy", scene, "--from", "labels", "--allow-root", pool)


def test_a_misspelt_class_is_refused_and_an_unused_one_is_not(tmp_path, write):
    scene = write_scene(tmp_path / "dgp", range(2))
    options = "occupancy", scene, "--from", "constant-velocity", "--class-map"
    assert "no class named lory; the dataset has: Car" in write(*options, "Lory=vehicle", expect=2).err
    assert "ground truth" not in write(*options, "Lorry=vehicle").out


def test_keypoint_arrays_pack_as_waymo_packs_them_and_score_as_at_waymo(tmp_path, out, write):
    for frame in expected_json("keypoints/laser_frames.json")["frames"]:
        (folder := tmp_path / "in" / frame["context_name"]).mkdir(parents=True, exist_ok=True)
        np.savez(folder / f"{frame['frame_timestamp_micros']}.npz", **people_arrays(frame["predictions"]))
    write("keypoints", tmp_path / "in")
    ((name, ours),) = shards(out, PoseEstimationSubmission).items()
    official = PoseEstimationSubmission.FromString(expected("keypoints/submission.binproto").read_bytes())
    assert name == "submission.binproto"
    assert sorted(map(str, ours.pose_estimations)) == sorted(map(str, official.pose_estimations))
    metrics = expected_json("keypoints/laser_metrics.json")["all_rows"]
    for archive in (out / "submission.tar.gz", expected("keypoints/submission.tar.gz")):
        assert official_names(scores(archive, expected("keypoints"))) == pytest.approx(metrics, abs=1e-5)


def test_perception_parquet_in_waymo_s_folders_is_a_source_and_a_truth(tmp_path, out, write):
    split, key = tmp_path / "validation", "key.segment_context_name"
    for component in ("lidar_hkp", "lidar_box"):
        table = pq.ParquetFile(expected(f"keypoints/{component}.parquet")).read()
        (split / component).mkdir(parents=True)
        for segment in set(names := table[key].to_pylist()):
            pq.write_table(table.filter([name == segment for name in names]), split / component / f"{segment}.parquet")
    assert "ground truth" in write("keypoints", split / "lidar_hkp", "--from", "lidar_hkp").out
    assert all(pose.box.size.z > 1 for pose in shards(out, PoseEstimationSubmission).popitem()[1].pose_estimations)
    metrics = official_names(scores(out / "submission.tar.gz", split, "--unit-size", "1MB"))
    assert (metrics["PEM/ALL"], metrics["RECALL/ALL"], metrics["OKS/ALL AP"]) == (0, 1, 1)
    (split / "lidar_box" / f"{segment}.parquet").unlink()
    assert "scoring needs lidar_box" in score(out / "submission.tar.gz", split, expect=1).err
    (split / "lidar_hkp" / f"{segment}.parquet").write_bytes(b"PAR1")
    assert "not a readable Parquet" in write("keypoints", split / "lidar_hkp", "--from", "lidar_hkp", expect=1).err


def test_dgp_key_points_score_as_arithmetic_says(tmp_path, out, write):
    def scene(folder, shift, **options):
        def person(time):
            return [(1, 5, turning_ego(time) @ placed(4, 2, 0.9), (1, 1, 1.8)), *passing_car(time)]

        write_scene(tmp_path / folder, range(2), person, lambda _: [("1", 1, (4 + shift, 2, 1.7), {})], **options)

    scene("guess/a", 0.1)
    scene("truth/a", 0)
    scene("truth/b", 0)
    write("keypoints", tmp_path / "guess", "--from", "labels")
    keys = [pose.key for pose in shards(out, PoseEstimationSubmission).popitem()[1].pose_estimations]
    assert [(key.context_name, key.frame_timestamp_micros - START) for key in keys] == [("a", 0), ("a", 1_000_000)]
    ran = score(out / "submission.tar.gz", tmp_path / "truth", "--json")
    metrics = official_names(json.loads(ran.out))
    assert [metrics[f"{name}/ALL"] for name in ("MPJPE", "PEM", "RECALL")] == pytest.approx([0.1, 0.175, 0.5], abs=1e-6)
    assert "Counted as missed, since the archive has no people in them: b" in ran.err
    assert "has no frame at" in score(out / "submission.tar.gz", tmp_path / "truth", "--time-scale", 2, expect=1).err


def test_autolabels_are_read_from_the_named_model(pristine, out, write):
    assert "the dataset has: detector" in write("keypoints", pristine, "--from", "autolabels/other", expect=2).err
    assert "ground truth" not in write("keypoints", pristine, "--from", "autolabels/Detector").out
    metrics = official_names(scores(out / "submission.tar.gz", pristine))
    assert 0 < metrics["MPJPE/ALL"] < 0.1


def test_a_waypoint_without_autolabels_is_not_padded(tmp_path, write):
    scene = write_scene(tmp_path / "dgp", range(10))
    write_scene(tmp_path / "dgp/autolabels/net", range(10), lambda time: None if time == 5 else passing_car(time))
    assert "at +4 s, has no 3D box labels" in write("occupancy", scene, "--from", "autolabels/net", expect=1).err


def run_transform(scenarios, *args, **options):
    with beam.Pipeline("FnApiRunner") as pipeline:
        outputs = pipeline | beam.Create(scenarios.items()) | beam.MapTuple(lambda key, value: (key, flat(value)))
        outputs | WriteOccupancySubmission(*args, **options)


def test_the_transform_writes_what_the_command_writes(tmp_path, out, write, caplog):
    scenarios, streamed = {"c": 1, "b": -2, "a": 0}, tmp_path / "streamed"
    write("occupancy", arrays(tmp_path / "in", **scenarios), "--logits")
    run_transform(scenarios | {"unlisted": np.nan}, streamed, METADATA, logits=True, scenario_ids=scenarios)
    assert "type hint" not in caplog.text
    archive = (out / "submission.tar.gz").read_bytes()
    assert (streamed / "submission.tar.gz").read_bytes() == archive
    scenebeam("verify", streamed)
    assert not list(streamed.glob("_work/staged/*"))
    for bad, message in (({"a": 2}, r"scenario a: observed_occupancy .* outside"), ({"a": 0}, "would drop 2 of the 3")):
        with pytest.raises(RuntimeError, match=message):
            run_transform(bad, streamed, tmp_path / "entry.json")
    assert (streamed / "submission.tar.gz").read_bytes() == archive
    with pytest.raises(UsageError, match="account_name is unset"):
        WriteOccupancySubmission(streamed, {})


def test_scores_never_replace_the_archive_that_they_are_of(write, out, tmp_path):
    write("occupancy", arrays(tmp_path / "arrays", a=0))
    (tmp_path / "link").symlink_to(out)
    truth, before = shared("waymo/data/motion_data_one_example.tfrecord"), snapshot(out)
    for folder, options in (out, ()), (out, ["--replace"]), (tmp_path / "link", ["--replace"]):
        refused = score(out / "submission.tar.gz", truth, "-o", folder, *options, expect=2)
        assert "submission.tar.gz, which this job reads; choose another folder" in refused.err
    assert snapshot(out) == before
