import errno
import os
import subprocess
import sys
from contextlib import suppress

import pytest

from scenebeam.core import storage
from scenebeam.core.errors import StorageError, UsageError
from scenebeam.core.storage import disk, urls
from scenebeam.core.storage.disk import locked
from scenebeam.core.storage.links import RealPaths


@pytest.fixture
def events(monkeypatch, tmp_path):
    """Each sync and rename, in order."""
    seen, fsync, replace = [], os.fsync, os.replace

    def sync(descriptor):
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        size = os.fstat(descriptor).st_size
        seen.append(f"sync {os.path.relpath(path, tmp_path) if os.path.isdir(path) else f'{size} bytes'}")
        fsync(descriptor)

    def rename(source, target):
        replace(source, target)
        seen.append(f"name {os.path.relpath(target, tmp_path)}")

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "replace", rename)
    return seen


@pytest.mark.parametrize("write", [storage.write, lambda url, data: storage.write_if(url, data, None)])
def test_contents_are_synced_before_the_name_and_the_name_before_the_call_returns(write, events, tmp_path):
    write(f"{tmp_path}/a/b/file", b"123")
    assert events == ["sync .", "sync a", "sync 3 bytes", "name a/b/file", "sync a/b"]


def test_files_written_together_are_all_synced_before_any_is_named(events, tmp_path):
    storage.write_all({f"{tmp_path}/x": b"1", f"{tmp_path}/y": b"22"}, str(tmp_path))
    assert events == ["sync 1 bytes", "sync 2 bytes", "name x", "name y", "sync ."]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"x": b"1", "y": b"22"}


def test_a_batch_syncs_each_folder_once(events, tmp_path):
    for name in "xy":
        (tmp_path / name).touch()
    storage.concurrently(lambda name: storage.promote(f"{tmp_path}/{name}", f"{tmp_path}/t/{name}"), "xy", "/")
    storage.delete([f"{tmp_path}/t/x"])
    assert events == ["name t/x", "name t/y", "sync .", "sync t", "sync t"]


def test_a_folder_that_another_worker_removes_is_made_again(tmp_path, monkeypatch):
    (tmp_path / "staged").write_bytes(b"1")
    replace = os.replace

    def too_late(source, target):
        monkeypatch.setattr(os, "replace", replace)
        os.rmdir(tmp_path / "t")
        replace(source, target)

    monkeypatch.setattr(os, "replace", too_late)
    storage.promote(f"{tmp_path}/staged", f"{tmp_path}/t/file")
    assert (tmp_path / "t/file").read_bytes() == b"1"


def test_emptied_folders_go_up_to_the_root(tmp_path):
    files = [f"{tmp_path}/out/{path}" for path in ("a/b/c/file", "a/d/file", "file")]
    for url in files:
        storage.write(url, b"")
    storage.delete(files, f"{tmp_path}/out")
    assert list(tmp_path.rglob("*")) == [tmp_path / "out"]


def can_lock(path, **options):
    with suppress(TimeoutError), locked(path, TimeoutError(), **options):
        return True
    return False


def test_only_shared_holders_hold_a_lock_together(tmp_path):
    path = f"{tmp_path}/lock"
    with locked(path, AssertionError(), shared=True):
        assert can_lock(path, shared=True)
        assert not can_lock(path, wait=0.02)
    with locked(path, AssertionError()):
        assert not can_lock(path, shared=True)
    assert not os.path.exists(path)


def test_a_lock_dies_with_its_process(tmp_path):
    path = f"{tmp_path}/lock"
    code = "from scenebeam.core.storage.disk import locked\n"
    code += f"with locked({path!r}, AssertionError()): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert not can_lock(path)
        holder.kill()
    assert can_lock(path)


def test_a_disk_without_locks_is_refused(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(StorageError, match="its file system has no locks"):
        storage.write_if(f"{tmp_path}/claim", b"1", None)


@pytest.mark.parametrize("top", ["scene", "linked"])
def test_a_tree_has_the_versions_of_its_files_and_enters_no_link(top, tmp_path):
    for path in "scene/a.json", "scene/rgb/front/0.png", "scene/out/shard", "pool/1.png":
        storage.write(f"{tmp_path}/{path}", b"data")
    for link, target in {"linked": "scene", "scene/more": "pool", "scene/rgb/front/1.png": "pool/1.png"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    files, linked = disk.tree(f"{tmp_path}/{top}", "out/", RealPaths())
    assert [entry.path for entry in files] == ["a.json", "rgb/front/0.png", "rgb/front/1.png"]
    assert all(entry.version == storage.stat(f"{tmp_path}/{top}/{entry.path}").version for entry in files)
    assert linked == ["more"]


@pytest.mark.parametrize("link", ["scene/rgb", "scene/rgb/0.png"])
def test_a_version_ignores_the_inode_but_not_the_target_of_a_link(link, tmp_path, monkeypatch):
    """Every file here has the same times, and a new inode whenever it is looked at."""
    status, inodes = disk._status, iter(range(1000))

    def remounted(path, **options):
        found = status(path)
        return os.stat_result((found.st_mode, next(inodes), *found[2:]), {"st_ctime_ns": 1, "st_mtime_ns": 1})

    def version_with(target):
        (tmp_path / link).unlink(missing_ok=True)
        (tmp_path / link).symlink_to(tmp_path / link.replace("scene/rgb", target))
        (walked,) = storage.walk(f"{tmp_path}/scene")
        assert storage.stat(f"{tmp_path}/scene/rgb/0.png").version == walked.version
        return walked.version

    for target in "old", "new":
        storage.write(f"{tmp_path}/{target}/0.png", target.encode())
    (tmp_path / link).parent.mkdir(parents=True)
    monkeypatch.setattr(disk, "_status", remounted)
    assert version_with("old") == version_with("old") != version_with("new")


def test_a_walk_enters_each_folder_once_and_prefers_its_own_name(tmp_path):
    names = [f"scene{number:02}" for number in range(12)]
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").touch()
        for other in names:
            (tmp_path / name / other).symlink_to(f"../{other}")
    assert [entry.path for entry in storage.walk(str(tmp_path))] == [f"{name}/file" for name in names]


def test_a_name_that_is_not_utf8_is_refused():
    with pytest.raises(UsageError, match=r"/caf\\xe9 has a name that is not UTF-8"):
        urls.given(os.fsdecode(b"/caf\xe9"))
