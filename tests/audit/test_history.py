"""Runs into one OUT: what is new, known and resolved, what is reread, and what a kill leaves."""

import gzip
import hashlib
import itertools
import json
import shutil
from contextlib import suppress

import pytest

from scenebeam.core.audit.settings import Settings
from scenebeam.core.demo import DemoSpec
from scenebeam.core.errors import StorageError
from scenebeam.core.storage.disk import Disk
from scenebeam.core.work.lease import record_status
from scenebeam.core.work.run import Run
from support import datasets, defects
from support.audits import audit, audit_steps, document, lacking, listed
from support.datasets import INDEX, editing, scene_file
from support.detections import rectangle, write_scene
from support.faults import at_call, fail
from support.jobs import manifest, rows, scenebeam

NEWS = "check", "status", "scene", "sample"


def test_a_damaged_file_is_new_then_resolved_and_only_its_scene_is_reread(plain, out):
    files = sum(path.is_file() for path in (plain / "scene_001").rglob("*"))
    size = sum(path.stat().st_size + 4096 for path in (plain / "scene_001").rglob("*") if path.is_file())
    command = "audit", plain, "-o", out, "--unit-size", size
    scenebeam(*command)
    assert (document(out)["verdict"], document(out)["compared_with"]) == ("clean", None)

    path = defects.image(plain, number=1)
    whole = path.read_bytes()
    path.write_bytes(whole[:300])
    ran, damaged = scenebeam(*command, expect=1), document(out)
    assert listed(damaged, *NEWS) == [("damaged-file", "new", "scene_001", 2)]
    assert path.name in ran.out and "the audit has 1 error; see" in ran.err

    path.write_bytes(whole)
    again, mended = scenebeam(*command), document(out)
    assert (mended["findings"], listed(mended, *NEWS, of="resolved")) == (
        [],
        [("damaged-file", "resolved", "scene_001", 2)],
    )
    assert mended["resolved"][0]["id"] == damaged["findings"][0]["id"]
    for said, found in (ran.out, damaged), (again.out, mended):
        assert f"{files} files read" in said and "2 of 3 work units reused" in said
        assert (found["scenes"]["reread"], found["scenes"]["changed"]) == (1, ["scene_001"])

    records = [json.loads(path.read_text()) for path in sorted((out / "runs").iterdir())]
    assert [(r["format_version"], r["verdict"]) for r in records] == [(3, "clean"), (3, "errors"), (3, "clean")]
    assert rows(out, "occurrences") == []
    assert audit_steps(plain, out, Settings(), Run(out=str(out), unit_size=size, full=True))["scenes"]["reread"] == 3
    scenebeam("verify", out)


def test_a_known_finding_is_quiet_and_fails_only_while_errors_count(plain, out):
    defects.missing_file(plain)
    first = audit_steps(plain, out, Settings(), fail_on="new")
    assert first["status"] == 1
    ran = scenebeam("audit", plain, "-o", out, "--fail-on", "NEW")
    assert "1 error (nothing new)\n0 of 3 scenes reread\n" in ran.out and "missing" not in ran.out
    assert listed(document(out), "status", "first_seen") == [("known", first["run"]["time"])]
    assert audit_steps(plain, out)["status"] == 1


def test_fail_on(fresh, tmp_path):
    defects.empty_file(fresh.root)
    fresh.audit()
    defects.blank_image(fresh.root)
    defects.empty_scene_name(fresh.root)
    first = shutil.copytree(fresh.out / "state", tmp_path / "state")
    levels = {"never": 0, "error": 1, "warning": 2, "info": 3, "new-error": 0, "new": 1, "new-info": 2}
    for fail_on, failing in levels.items():
        shutil.rmtree(fresh.out / "state")
        shutil.copytree(first, fresh.out / "state")
        found = fresh.audit(fail_on=fail_on)
        assert (found["failing"], found["status"]) == (failing, int(failing > 0)), fail_on


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ([1, 2], [1], "known"),
        ([1, 2], [1, 3], "new"),
        (range(20), range(20), "known"),
        (range(20), range(5, 15), "known"),
        (range(20), range(21), "new"),
        (range(20), [*range(12), 39], "new"),
    ],
)
def test_a_finding_is_new_again_when_it_spreads_even_if_it_shrinks_elsewhere(before, after, status, tmp_path, out):
    audit_steps(lacking(tmp_path / "scene", before), out)
    found = audit_steps(lacking(tmp_path / "scene", after), out)
    assert ("missing-file", status, len(after), len(before)) in listed(
        found, "check", "status", "count", "previous_count"
    )
    first = min(set(after) - set(before) or after)
    assert ("missing-file", first, f"{first}.bin") in listed(found, "check", "sample", "path")
    assert [row["sample"] for row in rows(out, "occurrences", "sample", "check_id = 'missing-file'")] == list(after)


def test_an_unreadable_scene_resolves_nothing_and_its_findings_return_as_known(fresh):
    defects.blank_image(fresh.root)
    fresh.audit()
    whole = scene_file(fresh.root).read_bytes()
    scene_file(fresh.root).write_bytes(whole[:50])
    assert fresh.audit()["resolved"] == []
    scene_file(fresh.root).write_bytes(whole)
    assert listed(fresh.audit(), "check", "status") == [("blank-image", "known")]


def test_scenes_that_come_and_go_are_listed_and_leakage_is_found_without_rereading(plain, out):
    with editing(plain / INDEX) as index:
        last = index["scene_splits"].pop("1")
    audit_steps(plain, out)
    defects.split_leakage__by_content(plain)
    with editing(plain / INDEX) as index:
        index["scene_splits"]["1"] = last
    found = audit_steps(plain, out)
    assert (found["scenes"]["added"], found["scenes"]["reread"]) == (["scene_002"], 1)
    assert listed(found, *NEWS) == [("split-leakage", "new", "scene_002", 4)]
    with editing(plain / INDEX) as index:
        del index["scene_splits"]["0"]["filenames"][0]
    found = audit_steps(plain, out)
    assert (found["scenes"]["removed"], listed(found, "check", of="resolved")) == (["scene_000"], [("split-leakage",)])


def test_a_changed_scene_has_its_counts_and_a_slow_loss_of_objects_adds_up(tmp_path, out):
    def night(cars, people, is_damaged=False):
        shutil.rmtree(root := tmp_path / "data", ignore_errors=True)
        boxes = [rectangle(n, 0, 5, 5, name) for n, name in enumerate(["Car"] * cars + ["Person"] * people)]
        write_scene(root / "a", [boxes[:10], boxes[10:]], [], is_3d=False)
        shutil.rmtree(root / "a/autolabels")
        if is_damaged:
            (root / "a/boxes/0.json").write_text("{")
        found = audit_steps(root, out)
        lost = [(each["status"], each["value"]) for each in found["findings"] if each["check"] == "objects-removed"]
        return found["scenes"]["objects"], lost

    assert night(10, 0) == ({}, [])
    assert night(20, 0)[1] == []
    assert night(15, 3) == (
        {"a": {"bounding_box_2d": {"before": 20, "after": 18, "classes": {"Car": -5, "Person": 3}}}},
        [],
    )
    for name in ["summary.md"]:
        assert "a: bounding_box_2d 20 to 18 (Car -5, Person +3)" in (out / name).read_text()
    assert night(15, 3, is_damaged=True) == ({}, [])
    assert night(14, 3)[1] == [("new", 0.15)]


def test_a_baseline_is_compared_with_every_time_and_drift_gives_both_numbers(plain, tmp_path, out):
    defects.blank_image(plain)
    audit_steps(plain, baseline := tmp_path / "baseline")
    lengths = [b["box"]["length"] for b in defects.every_box(plain, "*/bounding_box_3d/LIDAR/*") if b["class_id"] == 0]
    defects.box_size_drift(plain)
    for found in audit(plain, out, "--baseline", baseline), audit_steps(plain, out, baseline=str(baseline)):
        by_check = {finding["check"]: finding for finding in found["findings"]}
        assert (by_check["blank-image"]["status"], by_check["box-size-drift"]["status"]) == ("known", "new")
        mean = sum(lengths) / len(lengths)
        assert (by_check["box-size-drift"]["limit"], by_check["box-size-drift"]["value"]) == pytest.approx(
            (mean, 100 * mean), 1e-5
        )
    assert "holds no audit" in scenebeam("audit", plain, "-o", out, "--baseline", plain, expect=2).err


@pytest.mark.exhaustive
@pytest.mark.parametrize("is_first", [False, True])
def test_an_audit_that_is_stopped_anywhere_leaves_a_new_finding_new(is_first, tmp_path):
    source, earlier = lacking(tmp_path / "scene", [], 1), tmp_path / "earlier"
    earlier.mkdir()
    if not is_first:
        audit_steps(source, earlier)
    lacking(source, [0], 1)
    committed = 0
    for number in itertools.count():
        out = shutil.copytree(earlier, tmp_path / str(number))
        with at_call(number, fail, [Disk]) as fired, suppress(StorageError):
            audit_steps(source, out)
        if not fired:
            break
        committed += (out / "manifest.json").exists() and document(out)["verdict"] == "errors"
        assert ("missing-file", "new") in listed(audit_steps(source, out), "check", "status"), fired
    assert committed > 3


def test_a_failed_run_in_between_changes_nothing(fresh):
    defects.missing_file(fresh.root)
    fresh.audit()
    out = fresh.out
    claim = json.loads((out / "_work/run.json").read_text())
    (out / "_work/run.json").write_text(json.dumps({**claim, "run": "failed"}))
    record_status(Run(out=str(out), id="failed"), 3, "the storage is down")
    assert listed(fresh.audit(), "status") == [("known",)]


def test_a_run_that_is_started_again_after_its_commit_gives_the_same(shared_audit):
    shared = shared_audit.reset(with_history=True)
    defects.missing_file(shared.root)
    shared.audit(run=(run := shared.new_run()))
    first = manifest(shared.out)
    assert listed(shared.audit(run=run), "status") == [("new",)]
    assert manifest(shared.out) == first


def test_history_from_a_later_release_is_refused_and_kept(tmp_path, out):
    source = datasets.write(tmp_path / "data", DemoSpec(1, 1, 0, (32, 24), 100, every_kind=False))
    audit_steps(source, out)
    (state := next((out / "state").iterdir())).write_bytes(data := gzip.compress(b'{"format_version": 99}'))
    with editing(out / "manifest.json") as listing:
        file = next(file for file in listing["files"] if file["path"].startswith("state/"))
        file.update(bytes=len(data), sha256=hashlib.sha256(data).hexdigest())
    assert "format version 99; upgrade" in scenebeam("audit", source, "-o", out, expect=2).err
    assert state.read_bytes() == data


def test_a_moved_dataset_keeps_its_history_and_another_does_not_inherit_it(plain, out):
    def statuses(source):
        return listed(audit_steps(source, out, run=Run(out=str(out), replace=True)), "check", "status")

    defects.image(plain).unlink()
    assert statuses(plain) == [("missing-file", "new")]
    moved = plain.rename(plain.with_name("moved"))
    assert statuses(moved) == [("missing-file", "known")]
    for number in 1, 2:
        with editing(scene_file(moved, number)) as scene:
            scene["description"] = "another drive"
    assert statuses(moved.rename(moved.with_name("other"))) == [("missing-file", "new")]


def test_an_index_without_an_extension_is_audited_too(plain, out):
    with editing(plain / INDEX) as index:
        index["a_field_of_ours"] = 1
    found = audit_steps((plain / INDEX).rename(plain / "index"), out)
    assert listed(found, "check", "path") == [("unknown-field", "index")]
