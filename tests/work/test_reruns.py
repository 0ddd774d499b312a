"""Resuming, incremental runs, and what an OUT is bound to."""

import os
import re
import shutil

import pytest

from scenebeam.core.work import pool, receipts
from support import tiny
from support.datasets import INDEX, datums_of, editing, nth_file, scene_file
from support.jobs import contents, manifest, rows, scenebeam, snapshot

ALL = "all"


@pytest.fixture
def export(plain, out):
    """Exports with one unit for each scene, and gives how many of them were redone, or `ALL`."""
    size = sum(path.stat().st_size + 4096 for path in (plain / "scene_000").rglob("*") if path.is_file())

    def run(*options, to=out):
        summary = scenebeam("export", plain, "-o", to, "--unit-size", size, *options).out
        reused = re.search(r"(\d+) of (\d+) work units? reused", summary)
        return int(reused[2]) - int(reused[1]) if reused else ALL

    return run


def assert_like_a_fresh_run(export, out, tmp_path, *options):
    export(*options, to=tmp_path / "fresh")
    assert manifest(out) == manifest(tmp_path / "fresh")
    scenebeam("verify", out)


def test_an_unchanged_rerun_reads_nothing_and_starts_no_worker(export, plain, out, monkeypatch):
    assert export() == ALL
    before = {path: path.stat().st_ino for path in out.glob("*/*.parquet")}
    monkeypatch.delattr(pool, "ProcessPoolExecutor")
    assert export("--workers", "2") == 0
    assert {path: path.stat().st_ino for path in out.glob("*/*.parquet")} == before


def test_an_edit_that_keeps_size_and_time_is_seen(export, plain, out, tmp_path):
    export()
    label = nth_file(plain, "bounding_box_3d/LIDAR", number=1)
    times = label.stat()
    label.write_text(label.read_text().replace('"class_id":0', '"class_id":4', 1))
    os.utime(label, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert label.stat().st_size == times.st_size
    before = rows(out, "bounding_box_3d", "count(*) as n", "class_id = 4")[0]["n"]
    assert export() == 1
    assert rows(out, "bounding_box_3d", "count(*) as n", "class_id = 4")[0]["n"] == before + 1
    assert_like_a_fresh_run(export, out, tmp_path)


def test_scenes_come_and_go(export, plain, out, tmp_path):
    export()
    shutil.copytree(plain / "scene_002", plain / "scene_003")
    with editing(plain / INDEX) as index:
        del index["scene_splits"]["0"]["filenames"][0]
        index["scene_splits"]["2"] = {"filenames": [f"scene_003/{scene_file(plain, 3).name}"]}
    preview = scenebeam("export", plain, "-o", out, "--dry-run").out
    assert "drop   scene_000" in preview
    assert export() == 1
    assert_like_a_fresh_run(export, out, tmp_path)
    assert len(list((out / "_work/receipts").iterdir())) == 3


def test_a_file_outside_the_scene_folder_is_watched_too(export, plain, out):
    with editing(scene_file(plain)) as scene:
        datums_of(scene, "LIDAR")[0]["annotations"]["1"] = "../common/boxes.json"
    export("--on-error", "skip")
    assert export("--on-error", "skip") == 0
    tiny.put(plain / "common/boxes.json", {"annotations": [tiny.box(777)]})
    assert export() == 1
    assert len(rows(out, "bounding_box_3d", where="instance_id = 777")) == 1
    assert not (out / "rejected").exists()


def test_a_new_result_version_or_new_settings_redo_everything(export, monkeypatch):
    export()
    monkeypatch.setitem(receipts.recorded_versions(), "StatsWork", receipts.ResultVersion(0, ""))
    assert export() == 0
    monkeypatch.setitem(receipts.recorded_versions(), "TablesWork", receipts.ResultVersion(0, ""))
    assert export() == ALL
    assert export("--payloads", "reference") in (2, ALL)


def test_a_lost_shard_is_rewritten_and_a_damaged_one_with_full(export, out):
    export()
    damaged, lost = sorted((out / "images").iterdir())  # The first has the two scenes of train.
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[::-1])
    report = scenebeam("verify", out, expect=1).err
    assert f"{lost.name}: is missing" in report
    assert f"{damaged.name}: has other contents" in report
    assert export() == 0, "the lost shard is made again from its small file"
    assert export("--full") == ALL
    scenebeam("verify", out)


def test_bad_data_leaves_the_earlier_result(export, plain, out):
    export()
    before = contents(out)
    nth_file(plain, "rgb/CAMERA_FRONT").unlink()
    scenebeam("export", plain, "-o", out, expect=1)
    assert contents(out) == before
    scenebeam("verify", out)


def test_dry_run_writes_nothing(plain, out):
    assert "0 of 2 work units would be reused" in scenebeam("index", plain, "-o", out, "--dry-run").out
    assert not out.exists()
    scenebeam("index", plain, "-o", out)
    nth_file(plain, "bounding_box_3d/LIDAR", number=2).touch()
    before = snapshot(out)
    lines = scenebeam("index", plain, "-o", out, "--dry-run").out.splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["reuse", "reuse", "read"]
    assert snapshot(out) == before


@pytest.mark.parametrize(
    ("command", "difference"),
    [
        (["stats"], "job is index there and stats here"),
        (["index", "--limit", "1"], "--limit is not set there and 1 here"),
    ],
)
def test_another_job_or_selection_needs_replace(plain, out, command, difference):
    scenebeam("index", plain, "-o", out)
    before = snapshot(out)
    assert difference in scenebeam(*command, plain, "-o", out, expect=2).err
    assert snapshot(out) == before
    scenebeam(*command, plain, "-o", out, "--replace")
    assert {path for path in snapshot(out) if path[0] != "_"} == {
        "manifest.json",
        *(f["path"] for f in manifest(out)["files"]),
    }


def test_another_source_or_losing_most_scenes_needs_replace(plain, out, tmp_path):
    scenebeam("index", plain, "-o", out)
    scenebeam("index", plain / INDEX, "-o", out)
    assert "source is" in scenebeam("index", shutil.copytree(plain, tmp_path / "copy"), "-o", out, expect=2).err
    with editing(plain / INDEX) as index:
        del index["scene_splits"]["0"]
    assert "drop 2 of the 3 scenes" in scenebeam("index", plain, "-o", out, expect=2).err


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "_work/mine.txt"])
def test_a_folder_that_is_not_ours_is_always_refused(plain, out, name):
    tiny.put(out / name, {"files": []})
    before = snapshot(out)
    assert "not written by scenebeam" in scenebeam("index", plain, "-o", out, "--replace", expect=2).err
    assert snapshot(out) == before


def test_files_that_we_did_not_write_are_never_touched(plain, out):
    scenebeam("index", plain, "-o", out)
    for name in ("scenes/mine.parquet", "notes.txt", "statistics.json"):
        tiny.put(out / name, b"mine")
    assert "scenes/mine.parquet: is not in the manifest" in scenebeam("verify", out, expect=1).err
    assert "will not be overwritten" in scenebeam("stats", plain, "-o", out, "--replace", expect=2).err
    scenebeam("export", plain, "-o", out, "--replace")
    assert [path for path, data in snapshot(out).items() if data == b"mine"] == [
        "notes.txt",
        "scenes/mine.parquet",
        "statistics.json",
    ]


def test_the_source_is_not_written_to_and_may_hold_the_output(plain):
    before = snapshot(plain)
    scenebeam("stats", plain / "scene_000", "-o", plain / "scene_000/out")
    assert "1 of 1 work unit reused" in scenebeam("stats", plain / "scene_000", "-o", plain / "scene_000/out").out
    assert {path: data for path, data in snapshot(plain).items() if "/out/" not in path} == before


def test_a_newer_format_is_not_guessed_at(plain, out):
    scenebeam("index", plain, "-o", out)
    with editing(out / "manifest.json") as stored:
        stored["format_version"] = 99
    assert "upgrade scenebeam" in scenebeam("verify", out, expect=2).err
    assert "upgrade scenebeam" in scenebeam("index", plain, "-o", out, "--replace", expect=2).err


def test_a_forgotten_autolabel_root_wipes_no_tables(plain, out, tmp_path):
    (tmp_path / "models/scene_000").mkdir(parents=True)
    scenebeam("index", plain, "-o", out, "--limit", 1, "--autolabel-root", tmp_path / "models")
    refused = scenebeam("index", plain, "-o", out, "--limit", 1, expect=2)
    assert "models there and not set here" in refused.err


def test_verify_says_what_it_was_given_instead_of_an_output(plain):
    for given, why in (plain, "has no manifest"), (plain / INDEX, "is a file"), (plain / "absent", "does not exist"):
        assert why in scenebeam("verify", given, expect=2).err


def test_skipping_does_not_wipe_the_scenes_of_a_disk_that_is_gone(plain, out):
    scenebeam("index", plain, "-o", out)
    before = contents(out)
    for name in "scene_000", "scene_002":
        shutil.rmtree(plain / name)
    refused = scenebeam("index", plain, "-o", out, "--on-error", "skip", expect=2).err
    assert "2 scenes cannot be read, such as scene_000, so this run would drop 2 of the 3 scenes" in refused
    assert contents(out) == before
    assert "index: 1 scene," in scenebeam("index", plain, "-o", out, "--on-error", "skip", "--replace").out
    assert manifest(out)["inputs"] == ["scene_001"]
