import errno

import pytest

from scenebeam.core.storage.disk import Disk
from scenebeam.core.work import lease
from support.datasets import nth_file
from support.faults import fail, visible
from support.jobs import scenebeam
from support.survival import Scenario


@pytest.mark.exhaustive
@pytest.mark.parametrize("rerun", [False, True], ids=["first run", "rerun"])
@pytest.mark.parametrize("job", ["stats", "index"])
def test_every_storage_call_may_fail(tmp_path, job, rerun):
    assert Scenario(tmp_path / "data", tmp_path / "outs", job, rerun).failing_every_call([Disk]) > 40


@pytest.mark.exhaustive
def test_a_call_may_take_effect_and_still_fail(tmp_path):
    assert Scenario(tmp_path / "data", tmp_path / "outs", "index", True).failing_every_call([Disk], after=True) > 40


@pytest.mark.exhaustive
def test_a_newer_run_may_overtake_at_any_moment(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LOCK_WAIT_SECONDS", 0)
    assert Scenario(tmp_path / "data", tmp_path / "outs", "index", True).overtaken_at_every_call([Disk]) > 40


def on_first_label(monkeypatch, action):
    """Runs `action` once, in the middle of a unit's work."""
    read = Disk.fetch_unless_link

    def interrupted(self, url, *args):
        if "/bounding_box_3d/LIDAR/" in url:
            monkeypatch.setattr(Disk, "fetch_unless_link", read)
            action()
        return read(self, url, *args)

    monkeypatch.setattr(Disk, "fetch_unless_link", interrupted)


def test_a_superseded_run_exits_3(plain, out, monkeypatch):
    on_first_label(monkeypatch, lambda: scenebeam("index", plain, "-o", out))
    assert "a newer run has taken over" in scenebeam("index", plain, "-o", out, expect=3).err
    scenebeam("verify", out)


def test_a_storage_fault_is_never_taken_for_bad_data(plain, out, monkeypatch):
    on_first_label(monkeypatch, fail)
    assert "the storage is down" in scenebeam("index", plain, "-o", out, "--on-error", "skip", expect=3).err
    assert visible(out) == {}


def test_a_killed_commit_is_reported_and_cleared(plain, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Disk, "delete", lambda *_: fail())
        scenebeam("index", plain, "-o", out, expect=3)
    assert "_INCOMPLETE" in scenebeam("verify", out, expect=1).err
    assert "2 of 2 work units reused" in scenebeam("index", plain, "-o", out).out
    scenebeam("verify", out)


@pytest.mark.parametrize("room", [100, 6_000, 30_000])
def test_a_full_disk_leaves_the_earlier_result(plain, out, monkeypatch, room):
    scenebeam("export", plain, "-o", out)
    before = visible(out)
    nth_file(plain, "bounding_box_3d/LIDAR").write_text("{}")
    draft = Disk.draft

    def small_draft(self, folder):
        file = draft(self, folder)
        write = file.write

        def limited(data):
            if file.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(data)

        file.write = limited
        return file

    monkeypatch.setattr(Disk, "draft", small_draft)
    assert "the disk is full" in scenebeam("export", plain, "-o", out, expect=3).err
    assert visible(out) == before
    assert not list(out.glob("_work/staged/.*"))
