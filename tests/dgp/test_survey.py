"""Scenes in other layouts than the usual one are planned, rerun and edited as it is."""

import io
import json
import os
import random
import re
import shutil
from collections import Counter
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from scenebeam.core import storage
from scenebeam.core.dgp import scene_file
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.errors import UsageError
from scenebeam.core.jobs import IndexJob, TablesExportJob
from scenebeam.core.storage import Entry, files
from scenebeam.core.work.job import process_unit
from scenebeam.core.work.plan import plan_here, start_work
from scenebeam.core.work.receipts import Done
from scenebeam.core.work.run import Run
from scenebeam.pipelines import index
from support import tiny
from support.in_memory import run_graph
from support.jobs import rows, scenebeam
from support.listing import list_inputs

SCENES, SAMPLES, BYTES = "abc", 4, 50_000
LAYOUTS = "usual", "pool", "shared", "linked"
np.save(_buffer := io.BytesIO(), np.zeros((BYTES // 24, 3)))
CLOUD = _buffer.getvalue()


def write(root, layout):
    """Three scenes of four large files each. Gives the path of the second's first label file."""
    for name in SCENES:
        folder = root / ("all" if layout == "shared" else name)
        place = "../pool/" if layout == "pool" else ""
        if layout == "linked":
            for kind in "point_cloud", "bounding_box_3d":
                (root / f"store/{name}/{kind}").mkdir(parents=True)
                folder.mkdir(exist_ok=True)
                (folder / kind).symlink_to(root / f"store/{name}/{kind}")
        samples = [
            [
                tiny.datum(
                    "lidar",
                    "point_cloud",
                    (f"{place}point_cloud/lidar/{name}{n}.npy", CLOUD),
                    tiny.boxes(f"{place}bounding_box_3d/lidar/{name}{n}.json", tiny.box(1)),
                )
            ]
            for n in range(SAMPLES)
        ]
        (tiny.scene(folder, *samples) / "scene.json").rename(folder / f"{name}.json")
    listed = [f"{'all' if layout == 'shared' else name}/{name}.json" for name in SCENES]
    tiny.put(root / "dataset.json", {"scene_splits": {"0": {"filenames": listed}}})
    return next(root.glob("**/lidar/b0.json"))


def units_of(job, run):
    return start_work(plan_here(job, run), job.work, run)


def work(job, out, unit_size=SAMPLES * BYTES):
    run = Run(out=str(out), unit_size=unit_size)
    return [Done.of(unit, process_unit(unit, job.work, run), run) for unit in units_of(job, run)]


def redone(done):
    return [item.name for unit in done if not unit.reused for item in unit.unit.inputs]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sizes_are_true_and_one_edit_redoes_one_scene(tmp_path, out, layout):
    label = write(tmp_path / "data", layout)
    job = TablesExportJob(source=Source(str(tmp_path / "data")))
    first = work(job, out)
    assert [unit.unit.size // BYTES for unit in first] == [SAMPLES] * len(SCENES)
    assert [unit.receipt.dependencies for unit in first] == [{}] * len(SCENES)
    assert redone(work(job, out)) == []
    tiny.put(label, {"annotations": [tiny.box(2)]})
    assert redone(work(job, out)) == ["all/b.json" if layout == "shared" else "b"]


def write_remote(tmp_path, layout):
    """Gives the URLs of the dataset, and of the second scene's first label file."""
    label, home = write(tmp_path / "data", layout), f"memory://{tmp_path.name}"
    for entry in storage.walk(f"{tmp_path}/data"):
        storage.write(f"{home}/{entry.path}", storage.read(f"{tmp_path}/data/{entry.path}"))
    return home, f"{home}/{label.relative_to(tmp_path / 'data')}"


@pytest.mark.parametrize("before", ["absent", "present"])
@pytest.mark.parametrize("layout", ["usual", "pool", "shared"])
def test_an_object_that_only_the_work_saw_is_not_reused(tmp_path, out, layout, before):
    """A bucket with versioning can go back to the very version that was surveyed."""
    home, label = write_remote(tmp_path, layout)
    if before == "absent":
        storage.delete([label])
    job, run = IndexJob(source=Source(home)), Run(out=str(out), on_error="skip", unit_size=1000)
    units = units_of(job, run)
    with patch.dict(MemoryFileSystem.store):
        storage.write(label, json.dumps({"annotations": [tiny.box(777)]}).encode())
        done = [process_unit(unit, job.work, run) for unit in units]
    assert [url for receipt in done for url in receipt.dependencies] == [label]
    assert units_of(job, run) == units
    assert redone(work(job, out, 1000)) == ["all/b.json" if layout == "shared" else "b"]


def test_a_remote_pool_is_listed_and_not_asked_for_file_by_file(tmp_path, monkeypatch):
    home, _ = write_remote(tmp_path, "pool")
    listed = Counter()
    monkeypatch.setattr(files, "stat", None)
    monkeypatch.setattr(files, "children", lambda url: listed.update([url]) or storage.children(url))
    job = TablesExportJob(source=Source(home))
    assert [item.size // BYTES for item in [job.work.as_input(ref) for ref in list_inputs(job.inputs)]] == [
        SAMPLES
    ] * len(SCENES)
    assert listed == {f"{home}/pool/point_cloud/lidar": 1, f"{home}/pool/bounding_box_3d/lidar": 1}


def test_a_file_without_a_version_is_never_taken_for_unchanged():
    assert files.version_of(Entry("a", 5, "")) != files.version_of(Entry("a", 5, ""))


@pytest.mark.parametrize("payloads", ["embed", "reference"])
def test_a_folder_that_is_briefly_absent_is_read_next_time(plain, out, tmp_path, payloads):
    job = TablesExportJob(source=Source(str(plain)), payloads=payloads)
    run = Run(out=str(out), on_error="skip")
    units = units_of(job, run)
    (plain / "scene_000/rgb").rename(tmp_path / "away")
    assert any(process_unit(unit, job.work, run).problems for unit in units)
    (tmp_path / "away").rename(plain / "scene_000/rgb")
    scenebeam("export", plain, "-o", out, "--payloads", payloads)
    assert len(rows(out, "images", "scene")) == len(list(plain.glob("*/rgb/*/*")))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_that_is_briefly_swapped_is_read_next_time(tmp_path, out, layout):
    labels = write(tmp_path / "data", layout).parent
    other = shutil.copytree(labels, tmp_path / "other")
    tiny.put(other / "b0.json", {"annotations": [tiny.box(777)]})
    job, run = IndexJob(source=Source(str(tmp_path / "data"))), Run(out=str(out))
    units = units_of(job, run)
    labels.rename(tmp_path / "away")
    other.rename(labels)
    for unit in units:
        process_unit(unit, job.work, run)
    labels.rename(other)
    (tmp_path / "away").rename(labels)
    scenebeam("index", tmp_path / "data", "-o", out)
    assert rows(out, "bounding_box_3d", "distinct instance_id") == [{"instance_id": 1}]


def test_the_pieces_of_a_long_scene_share_one_parse(tmp_path, out, monkeypatch):
    samples = [[tiny.datum("lidar", "point_cloud", labels=tiny.boxes(f"{n}.json"))] for n in range(12)]
    scene = tiny.scene(tmp_path / "long", *samples)
    parsed, parse = [], scene_file.parse_scene
    monkeypatch.setattr(scene_file, "KEPT_PARSED", 10)
    monkeypatch.setattr(scene_file, "parse_scene", lambda *args: parsed.append(args[1]) or parse(*args))
    job = IndexJob(source=Source(str(scene)))
    assert [unit.receipt.samples for unit in work(job, out, 1)] == [4, 4, 4]
    assert len(parsed) == 1
    message = json.loads((scene / "scene.json").read_text())
    tiny.put(scene / "scene.json", {**message, "samples": message["samples"][:6]})
    assert [unit.receipt.samples for unit in work(job, out, 1)] == [2, 2, 2]


def test_the_parse_of_a_scene_that_was_briefly_swapped_is_not_shared(tmp_path, out, monkeypatch):
    samples = [[tiny.datum("lidar", "point_cloud", labels=tiny.boxes(f"{n}.json"))] for n in range(12)]
    scene, home = tiny.scene(tmp_path / "long", *samples), f"memory://{tmp_path.name}"
    for entry in storage.walk(str(scene)):
        storage.write(f"{home}/{entry.path}", (scene / entry.path).read_bytes())
    monkeypatch.setattr(scene_file, "KEPT_PARSED", 10)
    job, run = IndexJob(source=Source(home)), Run(out=str(out), unit_size=1)
    first, *others = units_of(job, run)
    message = json.loads((scene / "scene.json").read_text())
    with patch.dict(MemoryFileSystem.store):
        storage.write(f"{home}/scene.json", json.dumps({**message, "samples": message["samples"][:6]}).encode())
        assert process_unit(first, job.work, run).samples == 2
    assert [process_unit(unit, job.work, run).samples for unit in others] == [4, 4]
    assert [unit.receipt.samples for unit in work(job, out, 1)] == [4, 4, 4]


def test_labels_that_are_not_selected_cost_nothing(plain):
    def size(**selection):
        job = IndexJob(source=Source(str(plain)), selection=Selection(**selection))
        return job.work.as_input(list_inputs(job.inputs)[0]).size

    labels = sum(path.stat().st_size for path in plain.glob("scene_000/bounding_box_2d/*/*"))
    assert size(annotations="bounding_box_2d") - size(annotations="") == labels > 0


def test_a_folder_that_lists_nothing_although_its_scene_is_there_is_refused(tmp_path, monkeypatch):
    storage.write(url := f"memory://{tmp_path.name}/scene.json", b"{}")
    job = TablesExportJob(source=Source(url))
    refs = job.inputs.find()
    monkeypatch.setattr(storage, "walk", lambda _: iter(()))
    with pytest.raises(UsageError, match="cannot be listed"):
        job.inputs.with_listings(refs, "")


@pytest.mark.parametrize(
    ("pool", "encoding"), [("../pool/", "utf-16"), ("..\\\\pool\\\\", "utf-8-sig"), ("{data}/pool/", "utf-8")]
)
def test_a_pool_is_found_however_its_paths_are_saved(tmp_path, pool, encoding):
    write(tmp_path, "pool")
    for name in SCENES:
        path = tmp_path / f"{name}/{name}.json"
        text = path.read_text().replace("../pool/", pool.format(data=tmp_path))
        path.write_text(text.replace("/", "\\/"), encoding)
    job = TablesExportJob(source=Source(str(tmp_path)))
    assert [item.size // BYTES for item in [job.work.as_input(ref) for ref in list_inputs(job.inputs)]] == [
        SAMPLES
    ] * len(SCENES)


def random_edit(chance, root):
    """Changes, removes, brings back or swaps a label file, or changes which scenes the dataset has."""
    labels = sorted({path.resolve() for path in root.glob("**/bounding_box_3d/lidar/*.json*")})
    label, kind = chance.choice(labels), chance.choice(["edit", "edit", "move", "swap", "index"])
    if kind == "edit":
        times = label.stat()
        tiny.put(label, {"annotations": [tiny.box(chance.randrange(2, 10))]})
        os.utime(label, ns=(times.st_atime_ns, times.st_mtime_ns))
    elif kind == "move":
        label.rename(label.with_suffix("") if label.suffix == ".away" else f"{label}.away")
    elif kind == "swap" and (other := chance.choice(labels)) != label:
        label.rename(root / "between")
        other.rename(label)
        (root / "between").rename(other)
    else:
        scenes = [path.relative_to(root).as_posix() for path in sorted(root.glob("*/[abc].json"))]
        splits = {
            str(n): {"filenames": [scene]} for n, scene in enumerate(chance.sample(scenes, chance.choice([2, 3])))
        }
        tiny.put(root / "dataset.json", {"scene_splits": splits})


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 12))])
def test_an_incremental_run_gives_the_rows_of_a_fresh_run(tmp_path, out, seed):
    chance, root, only = random.Random(seed), tmp_path / "data", tmp_path / "excluded.csv"
    write(root, LAYOUTS[seed % len(LAYOUTS)])
    if chance.random() < 0.5:  # One label is pooled, although its scene's folder looks complete.
        scene = next(root.glob("*/a.json"))
        scene.write_text(re.sub(r'"[^"]*/a0.json"', '"../far/bounding_box_3d/lidar/a0.json"', scene.read_text()))
        tiny.put(root / "far/bounding_box_3d/lidar/a0.json", {"annotations": [tiny.box(1)]})
        tiny.put(scene.parent / "rgb/stray", b"")
    job = IndexJob(source=Source(str(root)), selection=Selection(exclude=str(only), every=chance.choice([1, 1, 2])))
    names = [ref.name for ref in IndexJob(source=job.source).inputs.find()]

    def indexed(folder, unit_size):
        run = Run(out=str(folder), on_error="skip", replace=True, unit_size=unit_size)
        assert run_graph(index.build, job, run).status == 0
        return {
            table.name: sorted(map(repr, pq.read_table(table).to_pylist()))
            for table in (folder / "bounding_box_3d", folder / "samples", folder / "rejected")
            if table.exists()
        }

    unit_size, results = chance.choice([8_000, 40_000, 10**6]), []
    only.write_text("scene,sample\n" + "".join(f"{name},3\n" for name in names))
    for step in range(4):
        results.append(indexed(out, unit_size))
        assert results[-1] == indexed(tmp_path / f"fresh-{step}", None)
        for _ in range(2):
            random_edit(chance, root)
        if chance.random() < 0.3:
            only.write_text("scene,sample\n" + "".join(f"{name},{chance.randrange(SAMPLES)}\n" for name in names))
    assert any(result != results[0] for result in results)
