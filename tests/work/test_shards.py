"""Small outputs are merged, and what is in place is not written again."""

import json
import random
import shutil

import apache_beam as beam
import numpy as np
import pytest

from scenebeam.core import storage
from scenebeam.core.dgp.selection import Source
from scenebeam.core.errors import RunError
from scenebeam.core.jobs import IndexJob, TablesExportJob
from scenebeam.core.storage import Draft
from scenebeam.core.work import parquet
from scenebeam.core.work.run import Run
from scenebeam.pipelines.export import build as build_export
from scenebeam.pipelines.index import build
from support import encode, tiny
from support.in_memory import run_graph
from support.jobs import manifest, rows, scenebeam, snapshot

SCENES, BOXES, TARGET, UNIT = 24, 100, 40_000, 20_000


def write_scene(folder, number, seed=0):
    dice = random.Random(number + 1000 * seed)
    boxes = [tiny.box(n, at=(dice.random(), dice.random(), dice.random())) for n in range(BOXES)]
    cloud = ("c.npz", None)
    tiny.scene(folder / f"{number:03d}", [tiny.datum("L", "point_cloud", cloud, tiny.boxes("b.json", *boxes))])


@pytest.fixture
def many(tmp_path):
    for number in range(SCENES):
        write_scene(tmp_path / "many", number)
    return tmp_path / "many"


def index(source, out, **options):
    """With one unit for each scene. Gives the summary."""
    job = IndexJob(source=Source(str(source)), shard_size=TARGET)
    status = run_graph(build, job, Run(out=str(out), unit_size=UNIT, **options))
    assert status.status == 0
    return status.summary


def shards(out, table):
    return [file for file in manifest(out)["files"] if file["path"].startswith(f"{table}/")]


def small_file(out, table, scene):
    receipts = (json.loads(path.read_text()) for path in out.glob("_work/receipts/*"))
    files = (small["file"] for receipt in receipts for small in receipt["fragments"] if small["position"][0] == scene)
    (sha256,) = (file["sha256"] for file in files if file["path"].startswith(f"{table}/"))
    return out / f"_work/packs/{sha256[:32]}.parquet"


@pytest.fixture
def written(monkeypatch):
    """The size of every file that is written or uploaded, by its URL."""
    sizes, publish = {}, Draft.publish

    def record(draft, url, *args, **options):
        sizes[url] = draft.size
        publish(draft, url, *args, **options)

    monkeypatch.setattr(Draft, "publish", record)
    return sizes


def test_shards_approach_their_size_and_one_change_rewrites_few(many, out, tmp_path):
    index(many, out)
    assert len(list((out / "_work/receipts").iterdir())) == SCENES
    assert len(shards(out, "scenes")) == 1
    sizes = [file["bytes"] for file in shards(out, "bounding_box_3d")]
    assert 2 <= len(sizes) <= SCENES / 3
    assert TARGET / 2 < sum(sizes) / len(sizes) < 1.5 * TARGET
    counts = rows(out, "bounding_box_3d", "scene, object")
    assert counts == [{"scene": f"{n:03d}", "object": box} for n in range(SCENES) for box in range(BOXES)]
    assert not list(out.glob("_work/staged/*"))

    before = {file["path"] for file in manifest(out)["files"]}
    write_scene(many, 11, seed=1)
    assert f"{SCENES - 1} of {SCENES} work units reused" in index(many, out)
    new = {file["path"] for file in manifest(out)["files"]} - before
    assert 1 <= sum(path.startswith("bounding_box_3d/") for path in new) <= 2

    index(many, tmp_path / "fresh")
    assert manifest(out) == manifest(tmp_path / "fresh")


@pytest.fixture
def few(tmp_path):
    for number in range(3):
        write_scene(tmp_path / "few", number)
    return tmp_path / "few"


def test_an_unchanged_rerun_opens_no_shard(few, out, monkeypatch):
    index(few, out)
    monkeypatch.setattr(storage, "open_file", lambda url: pytest.fail(f"{url} was opened"))
    assert "3 of 3 work units reused" in index(few, out)


def test_a_small_file_that_is_left_alone_gets_the_bytes_of_a_fresh_run(few, out, tmp_path):
    index(few, out)
    for name in "000", "002":
        shutil.rmtree(few / name)
    assert "1 of 1 work unit reused" in index(few, out, replace=True)
    index(few, tmp_path / "fresh")
    assert manifest(out) == manifest(tmp_path / "fresh")
    assert "1 of 1 work unit reused" in index(few, out)


def test_a_lost_merged_shard_is_merged_again_without_reading_a_scene(few, out):
    index(few, out)
    before = manifest(out)
    (out / shards(out, "scenes")[0]["path"]).unlink()
    assert "3 of 3 work units reused" in index(few, out)
    assert manifest(out) == before
    scenebeam("verify", out)


def test_a_lost_small_file_is_written_again_and_an_outdated_one_is_deleted(few, out, tmp_path):
    index(few, out)
    small_file(out, "bounding_box_3d", "000").unlink()
    write_scene(few, 1, seed=1)
    assert "1 of 3 work units reused" in index(few, out)
    index(few, tmp_path / "fresh")
    assert snapshot(out / "_work/packs") == snapshot(tmp_path / "fresh/_work/packs")


def test_damage_is_never_copied_into_a_new_shard_and_full_fixes_it(few, out):
    index(few, out)
    for path in small_file(out, "bounding_box_3d", "000"), out / shards(out, "scenes")[0]["path"]:
        path.write_bytes(b"PAR1????" + path.read_bytes()[8:])
    write_scene(few, 1, seed=1)
    with pytest.raises(RunError, match=r"is damaged.*--full"):
        index(few, out)
    with beam.Pipeline("FnApiRunner") as pipeline:  # With no pool of workers, as on a cluster.
        job = IndexJob(source=Source(str(few)), shard_size=TARGET)
        build(pipeline, job, Run(out=str(out), unit_size=UNIT, full=True))
    scenebeam("verify", out)
    assert len(rows(out, "bounding_box_3d")) == 3 * BOXES


@pytest.mark.parametrize("shard_size", [30_000, 10**9], ids=["large", "merged"])
@pytest.mark.parametrize("place", ["disk", "memory"])
def test_redone_work_stages_no_shard_that_is_in_place(plain, out, written, shard_size, place):
    out = str(out) if place == "disk" else f"memory://{out}"
    size = sum(path.stat().st_size + 4096 for path in (plain / "scene_000").rglob("*") if path.is_file())
    job = TablesExportJob(source=Source(str(plain)), shard_size=shard_size)
    run_graph(build_export, job, Run(out=out, unit_size=size))
    written.clear()
    assert "reused from" not in run_graph(build_export, job, Run(out=out, unit_size=size, full=True)).summary
    assert sum("/staged/" in url for url in written) <= 3, "only the card, the manifest and the list of our files"
    assert not any(url.endswith(".parquet") for url in written), "no small file"


def test_payloads_in_several_row_groups_are_merged_to_the_bytes_of_a_fresh_run(tmp_path, out, monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 2_200_000)

    def write(number, seed):
        dice = random.Random(seed)
        images = [[tiny.datum("C", file=(f"{n}.png", png + dice.randbytes(700_000)))] for n in range(8)]
        tiny.scene(tmp_path / "source" / str(number), *images)

    def export(to):
        job = TablesExportJob(source=Source(str(tmp_path / "source")))
        assert run_graph(build_export, job, Run(out=str(to), unit_size=6_000_000)).status == 0
        return manifest(to)

    png = encode.picture(np.zeros((2, 2, 3), np.uint8))
    write(0, seed=0)
    alone = export(out)
    write(1, seed=1)
    export(out)
    write(1, seed=2)
    assert export(out) == export(tmp_path / "fresh")
    assert [file["rows"] for file in shards(out, "images")] == [16]
    shutil.rmtree(tmp_path / "source/1")
    assert export(out) == alone


def test_a_file_of_8_mb_stays_as_a_shard(tmp_path, out):
    png = encode.picture(np.zeros((2, 2, 3), np.uint8))
    for number, size in enumerate([8_400_000, 7_900_000, 7_900_000]):
        image = tiny.datum("C", file=("0.png", png + random.Random(number).randbytes(size)))
        tiny.scene(tmp_path / "source" / str(number), [image])
    scenebeam("export", tmp_path / "source", "-o", out, "--unit-size", 1)
    assert sorted(file["rows"] for file in shards(out, "images")) == [1, 2]
    assert sum(path.stat().st_size > 1e6 for path in out.glob("_work/packs/*")) == 2


def test_rejected_rows_of_all_units_are_one_shard(few, out):
    for path in few.glob("*/b.json"):
        path.unlink()
    index(few, out, on_error="skip")
    assert [file["rows"] for file in shards(out, "rejected")] == [3]


def test_occurrences_within_and_across_units_are_one_shard(few, out):
    for number in range(3):
        tiny.put(few / f"{number:03d}/c.npz", encode.npz(data=np.ones((5, 3))))
    (few / "001/b.json").unlink()
    scenebeam("audit", few, "-o", out, "--unit-size", UNIT, "--fail-on", "never")
    assert len([file for file in shards(out, "occurrences") if "/unsplit-" in file["path"]]) == 1
    checks = {row["check_id"] for row in rows(out, "occurrences", "check_id")}
    assert "missing-file" in checks
    assert any("duplicate" in check for check in checks)
