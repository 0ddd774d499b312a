"""Waymo's own package parses the archives that the commands write, and scores them as `waymo score` does."""

import json

import numpy as np
import pytest

from scenebeam.core.datasets import open_export
from support.jobs import rows, scenebeam
from support.waymo import METADATA, official_names
from support.waymo_peer import ask, digest
from support.waymo_synthetic import crowd, dense_output, example_features, example_record, traffic, write_perception

SCENARIOS = [traffic(seed) for seed in range(2)]
FRAMES = {1_550_000_000_000_000 + 100_000 * seed: crowd(seed) for seed in range(6)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waymo")
    (folder / "entry.json").write_text(json.dumps(METADATA | {"authors": ["Åsa", "Bo"]}))
    (folder / "truth.tfrecord").write_bytes(b"".join(map(example_record, SCENARIOS)))
    (folder / "grids").mkdir()
    for tracks in SCENARIOS:
        np.savez(folder / f"grids/{tracks.scenario_id}.npz", **dense_output(tracks))
    (folder / "poses/segment").mkdir(parents=True)
    for time, (_, predicted) in FRAMES.items():
        np.savez(folder / f"poses/segment/{time}.npz", **vars(predicted))
    write_perception(folder / "truth", "segment", {time: truth for time, (truth, _) in FRAMES.items()})
    for challenge, source in (("occupancy", "grids"), ("keypoints", "poses")):
        scenebeam("waymo", challenge, folder / source, "-o", folder / challenge, "--metadata", folder / "entry.json")
    return folder


@pytest.fixture(scope="module")
def official(folder):
    features = {tracks.scenario_id: example_features(tracks) for tracks in SCENARIOS}
    people = {time: vars(truth) for time, (truth, _) in FRAMES.items()}
    occupancy, keypoints, grids = ask(
        ("occupancy_archive", str(folder / "occupancy/submission.tar.gz"), features),
        ("keypoints_archive", str(folder / "keypoints/submission.tar.gz"), people),
        ("grid_digests", example_features(SCENARIOS[1])),
    )
    return {"occupancy": occupancy, "keypoints": keypoints, "grids": grids}


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_training_records_have_waymos_targets_and_past_bit_for_bit(folder, official, format_):
    scenebeam("waymo", "grids", folder / "truth.tfrecord", "-o", folder / format_, "--format", format_)
    record = open_export(folder / format_)[1]
    assert {name: digest(record[name]) for name in official["grids"]} == official["grids"]
    assert len(official["grids"]) == 6
    assert record["past_occupancy"].any(axis=(1, 2)).all()


def test_waymo_reads_the_occupancy_metadata_with_its_false_flags(official):
    metadata, _ = official["occupancy"]
    assert metadata == {"occupancy_flow_submission.binproto-00000-of-00001": METADATA | {"authors": ["Åsa", "Bo"]}}


def test_waymo_gives_each_scenario_our_scores(folder, official):
    archive, out = folder / "occupancy/submission.tar.gz", folder / "scores"
    scenebeam("waymo", "score", archive, "--truth", folder / "truth.tfrecord", "-o", out)
    ours = {row.pop("scenario_id"): row for row in rows(out, "scores", "* exclude (split)")}
    assert len(ours) == len(SCENARIOS)
    assert ours == {key: pytest.approx(scores, abs=1e-5) for key, scores in official["occupancy"][1].items()}


def test_waymo_reads_the_keypoints_and_gives_them_our_scores(folder, official):
    metadata, metrics = official["keypoints"]
    named = {name: METADATA[name] for name in ("account_name", "unique_method_name")}
    assert metadata == {"submission.binproto": named | {"authors": ["Åsa", "Bo"]}}
    ran = scenebeam("waymo", "score", folder / "keypoints/submission.tar.gz", "--truth", folder / "truth", "--json")
    assert official_names(json.loads(ran.out)) == pytest.approx(metrics, abs=1e-5)
