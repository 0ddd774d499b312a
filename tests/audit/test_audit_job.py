"""The command: its sources, its documents, and that none of them depends on how the work was cut."""

import io
import json
from xml.etree import ElementTree

import pytest

from scenebeam.core.audit.settings import BUILT_IN
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.storage.disk import Disk
from scenebeam.runners.cli import main
from support import datasets, defects, tiny
from support.audits import audit, audit_steps, listed
from support.faults import fail
from support.jobs import rows, scenebeam


@pytest.mark.exhaustive
def test_findings_do_not_depend_on_workers_units_or_retries(dataset, tmp_path):
    planted = "frozen_frame track_teleport track_class_change split_leakage__by_content unreferenced_datum empty_file"
    for name in *planted.split(), "invalid_structure", "dangling_key", "agents_disagree", "stale_statistics":
        getattr(defects, name)(dataset)
    datasets.scene_file(dataset, 1).write_text("{")
    results = []
    for number, options in enumerate(
        [[], ["--unit-size", "170KB", "--workers", "2"], ["--unit-size", "400KB", "--direct_runner_bundle_repeat=2"]]
    ):
        found = audit(dataset, out := tmp_path / str(number), *options, expect=1)
        scenebeam("verify", out)
        assert found["run"]["number"] == len(list((out / "runs").iterdir())) == 1
        findings = [{**finding, "first_seen": None} for finding in found["findings"]]
        results.append((findings, found["counts"], found["scenes"], rows(out, "occurrences")))
    assert results[0] == results[1] == results[2]
    assert len(results[0][0]) > 10
    assert sum(finding["count"] for finding in results[0][0]) == len(results[0][3])


@pytest.mark.parametrize("name", ["scene.json", "drive 7.json"])
def test_a_lone_scene_file_is_a_source(name, plain, out):
    defects.missing_file(plain)
    found = audit_steps(datasets.scene_file(plain).rename(plain / "scene_000" / name), out)
    assert listed(found, "check", "scene", "sample") == [("missing-file", "scene_000", 2)]


@pytest.mark.parametrize("chosen", [{"sensors": ["lidar"]}, {"annotations": []}, {"splits": ["val"]}, {"limit": 1}])
def test_a_selection_raises_no_false_alarm(chosen, pristine, out):
    assert audit_steps(pristine, out, selection=Selection(**chosen))["findings"] == []


def test_an_out_inside_the_scene_is_not_audited(plain):
    scene = plain / "scene_000"
    audit_steps(scene, scene / "audit")
    found = audit_steps(scene, scene / "audit")
    assert (found["findings"], found["scenes"]["reread"]) == ([], 0)


def test_a_storage_fault_is_status_3_and_no_finding(plain, out, monkeypatch):
    read = Disk.fetch_unless_link
    monkeypatch.setattr(Disk, "fetch_unless_link", lambda *args: fail() if ".jpg" in str(args) else read(*args))
    assert "the storage is down" in scenebeam("audit", plain, "-o", out, expect=3).err
    assert not (out / "audit.json").exists()


def test_a_terminal_that_lacks_a_letter_still_gets_the_verdict(tmp_path, out, monkeypatch):
    tiny.put(tmp_path / "data/index.json", {"scene_splits": {"0": {"filenames": ["東/scene.json"]}}})
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(written := io.BytesIO(), "latin-1", write_through=True))
    assert main(["audit", str(tmp_path / "data"), "-o", str(out), "--workers", "1"]) == 1
    assert rb"[\u6771/scene.json]" in written.getvalue()


def test_junit_and_markdown_keep_names_as_text(fresh):
    defects.blank_image(fresh.root)
    with defects.scene(fresh.root) as message:
        datasets.datums_of(message, "LIDAR")[0]["filename"] = "<b>&`|\x01@team\n.npz"
    fresh.audit()

    suite = ElementTree.parse(fresh.out / "junit.xml").find("testsuite")
    assert [case.get("name") for case in suite] == list(BUILT_IN)
    assert "switched off" in suite.find("*[@name='hash-name']/skipped").get("message")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(suite)), "1")
    assert "scene_000/<b>&`|\ufffd@team\ufffd.npz" in suite.find("*[@name='missing-file']/failure").text
    assert "blank" in suite.find("*[@name='blank-image']/system-out").text

    lines = (fresh.out / "summary.md").read_text().splitlines()
    assert lines[0] == "## Audit: 1 error and 1 warning, 1 note (3 new)"
    place = "`scene_000/<b>&'¦\ufffd@team\ufffd.npz, sample 0, LIDAR`"
    assert f"| error | missing-file | `The point cloud file is missing` | {place} |" in lines


def test_a_new_note_is_named_once(plain, tmp_path, out):
    (config := tmp_path / "audit.toml").write_text('[[accept]]\ncheck = "blank-image"\nreason = "Fog"')
    for is_new in True, False:
        printed = scenebeam("audit", plain, "-o", out, "--config", config).out
        assert ("new info unused-acceptance: No finding matches" in printed) == is_new
        assert ("| info | unused-acceptance | `No finding matches" in (out / "summary.md").read_text()) == is_new


def test_documents_stay_small_and_the_table_has_everything(tmp_path, out):
    paths = [f"{number}/scene.json" for number in range(1200)]
    tiny.put(tmp_path / "data/index.json", {"scene_splits": {"0": {"filenames": [*paths, paths[0]]}}})
    found = audit_steps(tmp_path / "data", out)
    assert (found["counts"]["error"]["new"], len(found["findings"]), found["omitted"]) == (
        1200,
        400,
        {"missing-file": 801},
    )
    assert ("repeated-scene",) in listed(found, "check")
    assert len(rows(out, "occurrences")) == 1201
    assert max((out / name).stat().st_size for name in ("audit.json", "report.html", "junit.xml")) < 500_000
    assert len(json.loads(next((out / "runs").iterdir()).read_text())["findings"]) == 400
