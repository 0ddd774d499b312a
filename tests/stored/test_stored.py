"""What earlier releases stored still opens, whole, and today's jobs go on from it."""

import json
import shutil

import msgspec
import numpy as np
import pytest
from PIL import Image

from scenebeam.core.datasets import SynchronizedSceneDataset, open_export
from scenebeam.core.work.manifest import FORMAT_VERSION
from scenebeam.core.work.receipts import Receipt
from support import stored
from support.datasets import editing, nth_file
from support.jobs import manifest, scenebeam, snapshot


@pytest.fixture(params=sorted(stored.FOLDER.glob("*.zip")), ids=lambda path: path.stem)
def release(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    stored.serve(tmp_path / "dataset")
    return tmp_path


def test_manifests_and_receipts(release):
    for name in stored.JOBS:
        assert "matches its manifest" in scenebeam("verify", release / name).out
        (receipt,) = (release / name).glob("_work/receipts/*")
        assert msgspec.json.decode(receipt.read_bytes(), type=Receipt).samples == 2


@pytest.mark.parametrize("layout", ["tables", "samples", "frames"])
def test_exports(release, layout):
    def source(folder):
        return nth_file(release / "dataset", folder, 1)

    sample = open_export(release / layout).sample("scene_000", 1)
    assert np.array_equal(sample["camera_front"]["rgb"], Image.open(source("rgb/CAMERA_FRONT")))
    assert np.array_equal(sample["lidar"]["point_cloud"], np.load(source("point_cloud/LIDAR"))["data"][:, :3])
    boxes = json.loads(source("bounding_box_3d/LIDAR").read_text())["annotations"]
    assert list(sample["lidar"]["bounding_box_3d"]["length"]) == [item["box"]["length"] for item in boxes] != []
    has_velocities = "velocity_x" in sample["lidar"]["bounding_box_3d"]
    assert has_velocities == (manifest(release / layout)["format_version"] >= 3)


@pytest.mark.parametrize("name", stored.JOBS)
def test_a_job_goes_on_without_replace_and_leaves_none_of_the_old_shards(release, name, monkeypatch):
    monkeypatch.setitem(stored.JOBS, "stats", "stats --on-error skip")  # An image has gone since its run.
    stored.run(name, release)
    scenebeam("verify", release / name)
    listed = manifest(release / name)
    assert listed["format_version"] == FORMAT_VERSION
    found = {path for path in snapshot(release / name) if not path.startswith("_")}
    assert found == {"manifest.json", *(file["path"] for file in listed["files"])}


def test_audit_history(release):
    records = snapshot(release / "audit/runs")
    stored.run("audit", release)
    audit = json.loads((release / "audit/audit.json").read_text())
    assert (audit["run"]["number"], audit["compared_with"]["number"]) == (3, 2)
    assert [found["status"] for found in audit["findings"] if found["check"] == "missing-file"] == ["known"]
    assert len(records) == 2
    assert records.items() < snapshot(release / "audit/runs").items()


def test_a_dgp_export_opens_and_its_job_goes_on(tmp_path):
    shutil.unpack_archive(stored.FOLDER / "v2.zip", tmp_path)
    stored.serve(tmp_path / "dataset")
    ((camera, _),) = SynchronizedSceneDataset(tmp_path / "dgp/scene_dataset_v1.0.json")[1]
    assert np.array_equal(camera["rgb"], Image.open(nth_file(tmp_path / "dataset", "rgb/CAMERA_FRONT", 1)))
    stored.run("dgp", tmp_path)
    assert "matches its manifest" in scenebeam("verify", tmp_path / "dgp").out


def audit_again(folder, monkeypatch):
    """`history/v2.zip` has three runs of 0.2.0, with leaks, rules by id, held occurrences and large findings."""
    monkeypatch.setitem(stored.JOBS, "audit", f"audit --fail-on never --config {folder / 'audit.toml'}")
    stored.serve(folder / "dataset")
    stored.run("audit", folder)
    return json.loads((folder / "audit/audit.json").read_text())


@pytest.mark.parametrize("has_table", [True, False])
def test_findings_and_acceptances_of_version_2_stay_known(has_table, tmp_path, monkeypatch):
    shutil.unpack_archive(stored.FOLDER / "history/v2.zip", tmp_path)
    before = json.loads((tmp_path / "audit/audit.json").read_text())
    statuses = {found["id"]: found["status"].replace("new", "known") for found in before["findings"]}
    if not has_table:
        shutil.rmtree(tmp_path / "audit/occurrences")
    audit = audit_again(tmp_path, monkeypatch)
    assert statuses.items() <= {found["id"]: found["status"] for found in audit["findings"]}.items()
    assert (audit["resolved"], [found["count"] for found in audit["held"]]) == ([], [2, 1])

    shutil.copy(tmp_path / "6.json", tmp_path / "dataset/boxes/boxes/6.json")
    shutil.copy(tmp_path / "dataset/val_a/rgb/2.png", tmp_path / "dataset/train_b/rgb/3.png")
    audit = audit_again(tmp_path, monkeypatch)
    changed = [found for found in audit["findings"] if statuses.get(found["id"], found["status"]) != found["status"]]
    assert [(found["check"], found["scene"], found["status"], found["object"]) for found in changed] == [
        ("split-leakage", "val_a", "new", "train_b/rgb/3.png"),
        ("duplicate-file", "train_b", "new", None),
    ]


def test_what_spreads_on_the_night_of_an_upgrade_is_new(tmp_path, monkeypatch):
    shutil.unpack_archive(stored.FOLDER / "history/v2.zip", tmp_path)
    with editing(tmp_path / "dataset/boxes/boxes/5.json") as labels:
        labels["annotations"][0]["box"]["height"], labels["annotations"][2]["box"]["height"] = 1.5, 0
    found = next(
        found for found in audit_again(tmp_path, monkeypatch)["findings"] if found["check"] == "degenerate-box"
    )
    assert (found["status"], found["count"], found["previous_count"]) == ("new", 12, 14)


@pytest.mark.parametrize(
    "release", [stored.FOLDER / "v1.zip", stored.FOLDER / "v2.zip"], ids=["v1", "v2"], indirect=True
)
def test_an_old_audit_is_not_trusted_to_have_seen_every_leak(release):
    ran = scenebeam("index", release / "dataset", "-o", release / "new", "--exclude", release / "audit", expect=2)
    assert "is scenebeam 0.1's" in ran.err or "is from scenebeam 0.2" in ran.err
    assert "run it again" in ran.err.lower()
