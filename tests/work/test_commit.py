"""What a commit may delete, what it says, and what it makes of an OUT that has been damaged."""

import json
import os
import shutil

import pytest

from scenebeam.core import limits
from scenebeam.core.errors import DataError, RunError, StorageError, UsageError
from scenebeam.core.storage.disk import Disk
from scenebeam.core.work.lease import read_status, record_status, take_lease
from scenebeam.core.work.manifest import File
from scenebeam.core.work.pending_commit import PendingCommit, Verdict
from scenebeam.core.work.run import JobFailed, Run
from scenebeam.core.work.verify import verify
from scenebeam.transforms.steps import reporting
from support import tiny
from support.datasets import INDEX, editing, nth_file
from support.faults import commit_steps, fail, visible
from support.jobs import manifest, scenebeam, snapshot
from support.races import FILES, FIRST, ORIGIN, SECOND, THIRD, assert_holds, commit_files, sha256, shard


def die_at(monkeypatch, path):
    """The next commit ends as it is about to put this path in place."""
    promote = Disk.promote

    def dying(self, source, target, precondition):
        if target.endswith(path):
            monkeypatch.setattr(Disk, "promote", promote)
            fail()
        promote(self, source, target, precondition)

    monkeypatch.setattr(Disk, "promote", dying)


@pytest.mark.parametrize("earlier", [FIRST, None], ids=["rerun", "first run"])
def test_only_our_files_are_deleted_even_after_a_kill_and_without_work(out, monkeypatch, earlier):
    if earlier:
        commit_files(out, earlier)
    for _ in range(2):  # The second finds shards in place that no manifest lists.
        die_at(monkeypatch, "manifest.json")
        with pytest.raises(StorageError):
            commit_files(out, SECOND)
        shutil.rmtree(out / "_work")
    (ours,) = shard(b"2")
    theirs = [ours.replace(".bin", ".idx"), f"{ours}.idx", "exp-20240131-0123456789abcdef.log", "scene/rgb/1.jpg"]
    for path in theirs:
        tiny.put(out / path, b"mine")
    commit_files(out, THIRD)
    assert visible(out).keys() == {*THIRD, *theirs, "manifest.json"}
    assert not (out / "other").exists()
    verify(str(out))


def test_verify_names_a_stray_that_a_glob_would_read_and_no_run_deletes_it(out):
    commit_files(out, FIRST)
    tiny.put(out / (stray := "table/train-00000000-0123456789abcdef.bin"), b"mine")
    commit_files(out, SECOND)
    with pytest.raises(DataError, match=rf"{stray}: is not in the manifest, but matches table/\*.bin"):
        verify(str(out))


def test_a_killed_commit_of_the_first_release_is_cleared(out):
    commit_files(out, FIRST)
    (left,) = shard(b"2")
    tiny.put(out / left, b"2")
    tiny.put(out.parent / "outside", b"mine")
    tiny.put(out / "_INCOMPLETE", {"note": "", "paths": [*FIRST, left, "../outside"]})
    commit_files(out, THIRD)
    assert_holds(out, THIRD)
    assert (out.parent / "outside").exists()


@pytest.mark.parametrize("damage", [b"", b"\0" * 99, b'{"format_version": 2, "generator": "scen\xff', None])
@pytest.mark.parametrize("with_work", [True, False])
def test_a_lost_manifest_blocks_no_rerun(out, damage, with_work):
    commit_files(out, FIRST)
    (out / "manifest.json").unlink() if damage is None else (out / "manifest.json").write_bytes(damage)
    if not with_work:
        shutil.rmtree(out / "_work")
    tiny.put(stray := out / "table/train-00000000-0123456789abcdef.bin", b"mine")
    commit_files(out, THIRD)
    stray.unlink()
    assert_holds(out, THIRD)


def test_a_manifest_where_we_never_committed_is_not_ours(out):
    commit_files(out, FIRST, verdicts=[Verdict.refusal(DataError("bad data"))])
    tiny.put(out / "manifest.json", {"mine": True})
    with pytest.raises(UsageError, match="not written by scenebeam"):
        commit_files(out, FIRST)


def test_a_manifest_too_long_to_read_back_is_refused(out, monkeypatch):
    commit_files(out, FIRST)
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="too many files"):
        patch.setattr(limits, "FILE_BYTES", 900)
        commit_files(out, SECOND)
    assert_holds(out, FIRST)


def test_an_output_that_a_power_cut_emptied_can_be_run_into(plain, out):
    scenebeam("stats", plain, "-o", out)
    before = visible(out)
    for path in snapshot(out):
        (out / path).write_bytes(b"")
    assert "Run the job again" in scenebeam("verify", out, expect=1).err
    scenebeam("stats", plain, "-o", out)
    assert visible(out) == before


def test_files_are_on_disk_before_the_manifest_and_it_before_any_deletion(out, monkeypatch):
    commit_files(out, FIRST)
    unsynced, checked = set(), []
    fsync, replace, unlink = os.fsync, os.replace, os.unlink

    def synced(descriptor):
        unsynced.discard(os.readlink(f"/proc/self/fd/{descriptor}"))
        fsync(descriptor)

    def replaced(source, target):
        if target.endswith("manifest.json"):
            checked.append(set(unsynced))
        replace(source, target)
        unsynced.add(os.path.dirname(target))

    def unlinked(path):
        if path.endswith("labels.txt"):
            checked.append(set(unsynced))
        unlink(path)

    for name, spy in ("fsync", synced), ("replace", replaced), ("unlink", unlinked):
        monkeypatch.setattr(os, name, spy)
    commit_files(out, SECOND)
    assert checked == [set(), set()]


def test_a_fixed_name_that_a_killed_commit_replaced_is_not_taken_on_trust(out, monkeypatch):
    commit_files(out, FIRST)
    die_at(monkeypatch, "manifest.json")
    with pytest.raises(StorageError):
        commit_files(out, SECOND)
    take_lease(run := Run(out=str(out)), manifest(out)["binding"], ORIGIN)
    with pytest.raises(RunError, match=r"0\.jpg vanished or changed"):
        commit_steps(PendingCommit(files=[File("scene/rgb/0.jpg", 0, 1, sha256(b"1"))]), FILES, run)


def test_an_entry_point_is_absent_while_the_files_behind_it_are_replaced(out, monkeypatch):
    commit_files(out, FIRST | {"a.json": b"1"}, entry_points=["a.json"])
    die_at(monkeypatch, "statistics.json")
    with pytest.raises(StorageError):
        commit_files(out, SECOND | {"a.json": b"1"}, entry_points=["a.json"])
    assert not (out / "a.json").exists()
    commit_files(out, SECOND | {"a.json": b"1"}, entry_points=["a.json"])
    assert_holds(out, SECOND | {"a.json": b"1"})


def test_verdicts_merge_to_the_gravest(out):
    found, again = Verdict.failure("errors"), Verdict.failure("more errors")
    commit_files(out, FIRST)
    refused = commit_files(out, SECOND, verdicts=[found, Verdict.refusal(UsageError("ids shifted")), again])
    assert (refused.status, refused.message, refused.committed) == (2, "ids shifted", False)
    assert_holds(out, FIRST)
    merged = PendingCommit(verdicts=[again]).merge([PendingCommit(verdicts=[found]), PendingCommit(verdicts=[found])])
    failed = commit_files(out, SECOND, verdicts=merged.verdicts)
    assert (failed.status, failed.message, failed.committed) == (1, "errors\nmore errors", True)
    assert_holds(out, SECOND)


def test_a_failure_that_the_runner_may_retry_leaves_the_status_undecided(out):
    take_lease(run := Run(out=str(out)), {}, ORIGIN)

    def status_after_a_failure():
        with pytest.raises(JobFailed), reporting(run):
            fail()
        return read_status(run).status

    assert status_after_a_failure() is None
    record_status(run, 0, committed=True)
    assert status_after_a_failure() == 0


def test_the_summary_names_scenes_in_two_splits_and_scenes_that_are_dropped(plain, out):
    assert "Dropped" not in (first := scenebeam("index", plain, "-o", out).out)
    assert "more than one split" not in first
    with editing(plain / INDEX) as index:
        train, val = (index["scene_splits"][number]["filenames"] for number in "01")
        del train[0]
        val.append(train[0])
    summary = scenebeam("index", plain, "-o", out).out
    assert "In more than one split: 1 scene: scene_001 (train, val)\n" in summary
    assert "Dropped 1 scene that the earlier result had: scene_000\n" in summary


def shards_in(out):
    return {path for path in visible(out) if path.endswith(".parquet")}


def test_a_dry_run_counts_what_a_killed_commit_has_yet_to_delete(plain, out, monkeypatch):
    scenebeam("index", plain, "-o", out)
    assert "No shard would be deleted" in scenebeam("index", plain, "-o", out, "--dry-run").out
    nth_file(plain, "bounding_box_3d/LIDAR").write_text(json.dumps({"annotations": []}))
    die_at(monkeypatch, "manifest.json")
    scenebeam("index", plain, "-o", out, expect=3)
    before, said = shards_in(out), scenebeam("index", plain, "-o", out, "--dry-run").out
    scenebeam("index", plain, "-o", out)
    assert "2 of 2 work units would be reused" in said
    assert int(said.partition("Up to ")[2].split()[0]) >= len(before - shards_in(out)) > 0


def test_a_dry_run_counts_the_merged_shards_that_one_changed_scene_replaces(plain, out):
    command = "index", plain, "-o", out, "--unit-size", "40KB"
    scenebeam(*command)
    assert "No shard would be deleted" in scenebeam(*command, "--dry-run").out
    nth_file(plain, "bounding_box_3d/LIDAR").write_text(json.dumps({"annotations": []}))
    before, said = shards_in(out), scenebeam(*command, "--dry-run").out
    scenebeam(*command)
    assert int(said.partition("Up to ")[2].split()[0]) >= len(before - shards_in(out)) > 0
