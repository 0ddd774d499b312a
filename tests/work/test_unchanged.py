"""A rerun of `convert` that has nothing to do ends without its graph, and any other does not."""

import json
import shutil
import subprocess
import sys

import pytest

from scenebeam.core.convert.job import ConvertJob, open_source
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.work.lease import Lease, take_lease, take_over
from scenebeam.core.work.manifest import LEASE, read_note
from scenebeam.core.work.plan import finish_if_unchanged
from scenebeam.core.work.run import Origin, Run
from scenebeam.pipelines.convert import build
from support import kitti
from support.foreign import edited, write_nuscenes
from support.in_memory import run_graph
from support.jobs import snapshot


def convert(source, out):
    return run_graph(build, ConvertJob(open_source(str(source))), Run(out=str(out)))


def end_early(source, out, selection=None, **options):
    return finish_if_unchanged(ConvertJob(open_source(str(source), selection)), Run(out=str(out), workers=1, **options))


@pytest.fixture
def source(tmp_path, out):
    kitti.write_objects(tmp_path / "kitti")
    convert(tmp_path / "kitti", out)
    return tmp_path / "kitti"


def test_it_gives_what_the_graph_gives(source, out):
    before = snapshot(out)
    first, second = end_early(source, out), end_early(source, out)
    assert {path for path, data in snapshot(out).items() if data != before.get(path)} == {"_status.json", LEASE}
    assert json.loads((out / "_status.json").read_text())["finished"] == second.run
    assert (first.status, first.committed) == (0, True)
    assert first.summary == second.summary == convert(source, out).summary


def test_the_command_does_not_import_beam(source, out):
    argv = ["convert", str(source), "-o", str(out)]
    code = f"import sys; from scenebeam.runners.cli import main; print(main({argv}), 'apache_beam' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "1 of 1 work unit reused" in printed
    assert printed.endswith("\n0 False\n")


def test_other_options_need_the_graph(source, out):
    assert not end_early(source, out, full=True)
    assert not end_early(source, out, on_error="skip")
    assert not end_early(source, out, unit_size=1)
    assert not end_early(source, out, Selection(limit=1))
    assert not end_early(source, out, Selection(sensors="lidar"))
    assert not end_early(source, shutil.copytree(out, out.with_name("copy")))
    assert end_early(source, out)


def test_every_missing_or_cut_file_needs_the_graph(source, out):
    files = [path for path in snapshot(out) if not path.startswith("_work/packs/")]
    assert {"manifest.json", "scene_dataset_v1.0.json"} < set(files)
    for path in map(out.joinpath, files):
        data = path.read_bytes()
        path.write_bytes(data[:-2])
        assert not end_early(source, out), path
        path.unlink()
        assert not end_early(source, out), path
        path.write_bytes(data)
    (out / "_INCOMPLETE").touch()
    assert not end_early(source, out)
    (out / "_INCOMPLETE").unlink()
    assert end_early(source, out)


@pytest.mark.parametrize("change", ["edit", "delete", "add"])
def test_a_changed_input_needs_the_graph(source, out, change):
    labels = source / "training/label_2/000001.txt"
    if change == "edit":
        labels.write_bytes(labels.read_bytes())
    elif change == "delete":
        labels.unlink()
    else:
        shutil.copy(labels, labels.with_name("000002.txt"))
    assert not end_early(source, out)


def test_changed_tables_need_the_graph(tmp_path, out):
    source = write_nuscenes(tmp_path / "nuscenes")
    convert(source, out)
    assert end_early(source, out)
    with edited(source, "sample_annotation") as boxes:
        boxes[-1]["size"][0] = 1.25
    assert not end_early(source, out)


def test_a_run_that_has_started_since_keeps_the_lease(source, out):
    finished, newer = read_note(f"{out}/{LEASE}", Lease), Run(out=str(out))
    take_lease(newer, finished.binding, Origin(str(source)))
    assert not take_over(Run(out=str(out)), finished)
    assert not end_early(source, out)
    assert read_note(f"{out}/{LEASE}", Lease).run == newer.id
