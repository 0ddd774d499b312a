"""An older run that stalls never spoils a newer one. `memory://` takes the same steps as a bucket."""

import time

import pytest

from scenebeam.core import storage
from scenebeam.core.errors import RunError
from scenebeam.core.storage.disk import Disk
from scenebeam.core.storage.remote import Remote
from scenebeam.core.work import claim
from support.races import FIRST, SECOND, THIRD, assert_holds, commit_files, overtake_at_every_call, shard


@pytest.fixture
def memory(tmp_path):
    yield (url := f"memory://{tmp_path.name}")
    storage.delete([f"{url}/{entry.path}" for entry in storage.walk(url)])


def test_on_disk_one_run_wins_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "LOCK_WAIT_SECONDS", 0)
    winners = overtake_at_every_call(tmp_path, Disk, FIRST)
    assert winners.count("newer") > 10
    assert winners.count("older") > 10


@pytest.mark.exhaustive
def test_in_a_bucket_one_run_wins_whole_though_the_newer_brings_names_back(memory):
    assert overtake_at_every_call(memory, Remote, FIRST).count("newer") > 40


def test_a_copy_that_the_server_had_begun_is_undone(memory, monkeypatch):
    commit_files(memory, FIRST)
    promote, (late,) = Remote.promote, shard(b"2")

    def slow_copy(self, source, target):
        if not target.endswith(late):
            return promote(self, source, target)
        data = storage.read(source)
        monkeypatch.undo()
        commit_files(memory, THIRD)
        storage.write(target, data)
        return storage.write(f"{memory}/scene/rgb/0.jpg", b"2")

    monkeypatch.setattr(Remote, "promote", slow_copy)
    with pytest.raises(RunError, match="a newer run has taken over"):
        commit_files(memory, SECOND)
    assert_holds(memory, THIRD)


def test_a_run_killed_while_it_deletes_blocks_nobody_and_is_forgotten(memory, monkeypatch):
    commit_files(memory, FIRST)
    delete, dead = Remote.delete, []

    def die(self, urls, root):
        is_switched = storage.read(f"{memory}/statistics.json") == b"2"
        if is_switched and any(url.endswith("labels.txt") for url in urls):
            dead.append(urls)
        if dead:
            raise SystemExit
        delete(self, urls, root)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Remote, "delete", die)
        commit_files(memory, SECOND)
    commit_files(memory, FIRST)
    assert_holds(memory, FIRST)
    assert storage.children(f"{memory}/_work").folders == ["changing", "spare"]

    in_eight_days = time.time() + 8 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: in_eight_days)
    commit_files(memory, FIRST)
    assert [entry.path for entry in storage.walk(f"{memory}/_work")] == ["run.json"]
