"""Neither an older run that stalls nor a late attempt at a step spoils a result.

`memory://` takes the same steps as GCS or, with the fixture `clock`, as S3.
"""

from types import SimpleNamespace

import pytest

from scenebeam.core import storage
from scenebeam.core.errors import RunError, StorageError
from scenebeam.core.storage.backend import Precondition, PreconditionError
from scenebeam.core.storage.disk import Disk
from scenebeam.core.work import lease
from support.faults import commit_steps, fail
from support.memory import Memory
from support.races import (
    FIRST,
    ORIGIN,
    SECOND,
    THIRD,
    assert_holds,
    commit_files,
    kill_after_every_late_change,
    outrun_at_every_call,
    overtake_at_every_call,
    stage_files,
)


@pytest.fixture
def memory(tmp_path):
    yield (url := f"memory://{tmp_path.name}")
    storage.delete([f"{url}/{entry.path}" for entry in storage.walk(url)])


@pytest.fixture
def clock(monkeypatch):
    """Gives `memory://` deadlines in place of versions. Time passes only while a run waits."""
    clock = SimpleNamespace(now=0)

    def require(self, url, precondition):
        if precondition and clock.now >= precondition.deadline:
            raise PreconditionError.at(url)

    def sleep(seconds):
        clock.now += int(seconds)

    monkeypatch.setattr(Memory, "_require", require)
    monkeypatch.setattr(Memory, "preconditions", lambda _, files: [Precondition(deadline=clock.now + 4)] * len(files))
    monkeypatch.setattr(Memory, "revoke", lambda _, held: max(held.values()).deadline - clock.now)
    monkeypatch.setattr(lease, "time", SimpleNamespace(sleep=sleep))
    return clock


@pytest.fixture(params=["versions", "deadlines"])
def bucket(request, memory):
    if request.param == "deadlines":
        request.getfixturevalue("clock")
    return memory


def test_on_disk_one_run_wins_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LOCK_WAIT_SECONDS", 0)
    winners = overtake_at_every_call(tmp_path, Disk, FIRST)
    assert winners.count("newer") > 10
    assert winners.count("older") > 10


@pytest.mark.exhaustive
def test_in_a_bucket_one_run_wins_whole_though_the_newer_brings_names_back(bucket):
    assert overtake_at_every_call(bucket, Memory, FIRST).count("newer") > 40


@pytest.mark.parametrize("newer", [FIRST, THIRD], ids=["names come back", "other contents"])
def test_a_late_change_is_harmless_though_its_run_is_then_killed(bucket, newer):
    calls = kill_after_every_late_change(bucket, Memory, newer)
    assert min(calls.count("promote"), calls.count("delete")) >= 6


def test_a_late_copy_fails_though_its_source_is_staged_again(bucket, memory, monkeypatch):
    commit_files(memory, FIRST)
    promote = Memory.promote

    def late_copy(self, source, target, precondition):
        if target.endswith("statistics.json"):
            monkeypatch.setattr(Memory, "promote", promote)
            commit_files(memory, THIRD)
            storage.write(source, SECOND["statistics.json"])  # By a third run, which fails before its commit.
        promote(self, source, target, precondition)

    monkeypatch.setattr(Memory, "promote", late_copy)
    with pytest.raises(RunError, match="a newer run has taken over"):
        commit_files(memory, SECOND)
    assert_holds(memory, THIRD)


def test_failed_preconditions_are_renewed_and_nothing_is_copied_twice(memory, monkeypatch):
    promote, copied = Memory.promote, []

    def restaged_once(self, source, target, precondition):
        if target.endswith("0.jpg") and "restaged" not in copied:
            copied.append("restaged")
            storage.write(source, storage.read(source))
        promote(self, source, target, precondition)
        if source != target:  # A copy onto itself only revokes a precondition.
            copied.append(target)

    monkeypatch.setattr(Memory, "promote", restaged_once)
    commit_files(memory, FIRST)
    assert_holds(memory, FIRST)
    assert len(copied) == len(set(copied)) == len(["trial", "restaged", "_INCOMPLETE", *FIRST, "manifest.json"])
    assert [entry.path for entry in storage.walk(f"{memory}/_work")] == ["run.json"]


def test_the_notes_and_spares_of_an_earlier_release_do_no_harm(memory):
    commit_files(memory, FIRST)
    storage.write(f"{memory}/_work/changing/run-0.json", b'{"time": 1e10, "paths": ["labels.txt"]}')
    storage.write(f"{memory}/_work/spare/unwanted.json", b'["labels.txt"]')
    commit_files(memory, THIRD)
    assert_holds(memory, THIRD)
    assert storage.children(f"{memory}/_work").folders == ["spare"]


def interrupt(out, files, method, path):
    """Leaves a commit that failed as it was about to copy to this path, or delete it."""
    original = getattr(Memory, method)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Memory, method, lambda *args: fail() if f"{out}/{path}" in str(args) else original(*args))
        commit_files(out, files)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("promote", "scene/rgb/0.jpg"),
        ("promote", "statistics.json"),
        ("promote", "manifest.json"),
        ("delete", "labels"),
    ],
)
def test_only_a_run_that_conflicts_with_an_interrupted_commit_waits(memory, clock, method, path, monkeypatch):
    commit_files(memory, FIRST)
    interrupt(memory, SECOND, method, path)
    reasons = []
    monkeypatch.setattr(lease, "watchers", [SimpleNamespace(wait=reasons.append)])
    commit_files(memory, SECOND)
    assert_holds(memory, SECOND)
    assert (clock.now, reasons) == (0, [])
    commit_files(memory, THIRD)
    assert_holds(memory, THIRD)
    assert clock.now == 4
    assert ["was interrupted" in reason for reason in reasons] == [True]
    assert list(storage.walk(f"{memory}/_work/changing")) == []


def test_a_request_that_got_no_answer_by_its_deadline_stays_announced(memory, clock, monkeypatch):
    commit_files(memory, FIRST)
    delete = Memory.delete

    def unanswered_once(self, files, root, preconditions):
        if f"{memory}/labels.txt" in files:
            monkeypatch.setattr(Memory, "delete", delete)
            raise PreconditionError.at(files[0])
        delete(self, files, root, preconditions)

    monkeypatch.setattr(Memory, "delete", unanswered_once)
    commit_files(memory, SECOND)
    assert_holds(memory, SECOND)
    commit_files(memory, FIRST)
    assert clock.now == 4


def test_a_deletion_that_release_0_2_announced_is_waited_for(memory, clock):
    commit_files(memory, FIRST)
    storage.write(f"{memory}/_work/changing/0.json", b'{"labels.txt": ["", 2]}')
    commit_files(memory, THIRD)
    assert_holds(memory, THIRD)
    assert clock.now == 2


STEPS = [0, *(pytest.param(step, marks=pytest.mark.exhaustive) for step in range(1, 5))]


@pytest.mark.parametrize("step", STEPS)
def test_in_a_bucket_a_late_attempt_at_a_step_is_harmless(bucket, step):
    finished = outrun_at_every_call(bucket, Memory, step)
    assert len(finished) > 2
    assert all(finished)


@pytest.mark.parametrize("step", STEPS)
def test_on_disk_a_late_attempt_at_a_step_is_harmless(tmp_path, monkeypatch, step):
    monkeypatch.setattr(lease, "LOCK_WAIT_SECONDS", 0)
    assert len(outrun_at_every_call(tmp_path, Disk, step)) > 1


def test_a_late_attempt_at_the_plan_does_not_take_the_lease_back(out):
    _, _, older = stage_files(out, FIRST)
    newer = stage_files(out, SECOND)
    with pytest.raises(RunError, match="a newer run has taken over"):
        lease.take_lease(older, {}, ORIGIN)
    commit_steps(*newer)
    assert_holds(out, SECOND)


def test_a_server_that_refuses_a_right_version_is_named_before_any_work(memory, monkeypatch):
    write_if = Memory.write_if
    monkeypatch.setattr(Memory, "write_if", lambda *args: args[3] is None and write_if(*args))
    with pytest.raises(StorageError, match="refuses a conditional write whose condition holds"):
        stage_files(memory, {})
