"""`scenebeam convert`, as a job."""

import json
import re
import shutil

import apache_beam as beam

from scenebeam.core.convert.nuscenes import rows as tables
from scenebeam.core.datasets.synchronized_dataset import SynchronizedSceneDataset
from scenebeam.core.work.run import Run
from scenebeam.pipelines.convert import ConvertJob, build, open_source
from support.foreign import AV2_LOG, edited, table, write_av2, write_nuscenes
from support.jobs import contents, rows, scenebeam


def test_a_rerun_reads_no_large_table_and_a_changed_scene_is_redone_alone(tmp_path, monkeypatch):
    source, out = write_nuscenes(tmp_path / "nuscenes"), tmp_path / "out"
    assert "0 of 2 work units would be reused" in scenebeam("convert", source, "-o", out, "--dry-run").out
    assert not out.exists()
    first = scenebeam("convert", source, "-o", out).out
    assert "convert: 2 scenes, 4 samples" in first
    assert "--on-error" not in first
    assert "Splits: train has 1 scene, val has 1 scene" in first
    assert "Not carried over: maps; sweeps (--sweeps adds the lidar's)" in first
    splits = json.loads((out / "scene_dataset_v1.0.json").read_text())["scene_splits"]
    assert {key: split["filenames"][0][:10] for key, split in splits.items()} == {"0": "scene-0061", "1": "scene-0103"}
    before = contents(out)

    streamed, stream_rows = set(), tables.stream_rows
    monkeypatch.setattr(
        tables, "stream_rows", lambda url, row, salvage: streamed.add(row.table) or stream_rows(url, row)
    )
    assert "samples; 2 of 2 work units reused" in scenebeam("convert", source, "-o", out).out
    assert (streamed, contents(out)) == ({"scene", "sensor", "log"}, before)

    with edited(source, "sample_annotation") as boxes:
        boxes[-1]["size"][0] = 1.25
    assert "1 of 2 work units reused" in scenebeam("convert", source, "-o", out).out
    changed = {path for path, data in contents(out).items() if data != before.get(path)}
    assert {path.partition("/")[0] for path in changed} == {"scene-0103"}
    assert len(list((out / "_work/scenes").iterdir())) == 3

    (source / table(source, "sample_data")[0]["filename"]).write_bytes(bytes(40))
    assert "1 of 2 work units would be reused" in scenebeam("convert", source, "-o", out, "--dry-run").out
    assert "--sweeps is not set there" in scenebeam("convert", source, "-o", out, "--sweeps", expect=2).err


def test_bad_data_commits_nothing_unless_it_is_skipped(tmp_path):
    source, out = write_nuscenes(tmp_path / "nuscenes"), tmp_path / "out"
    lidar = table(source, "sample_data")[0]["filename"]
    (source / lidar).write_bytes(bytes(50))
    assert f"{source / lidar}: is cut off" in scenebeam("convert", source, "-o", out, expect=1).err
    assert not (out / "scene_dataset_v1.0.json").exists()
    with beam.Pipeline("FnApiRunner") as pipeline:  # Without a pool of processes, as on a cluster.
        build(pipeline, ConvertJob(open_source(str(source))), Run(out=str(out), on_error="skip"))
    assert rows(out, "rejected", "scene, sample, sensor") == [
        {"scene": "scene-0061", "sample": 0, "sensor": "LIDAR_TOP"}
    ]

    (source / "v1.0-mini/ego_pose.json").write_text('[{"token": "a"')
    assert "ego_pose.json: is cut off" in scenebeam("convert", source, "-o", out, "--on-error", "skip", expect=1).err
    assert scenebeam("verify", out).status == 0


def test_a_download_without_sensor_files_gets_a_line_for_each_kind_of_file(tmp_path):
    source, out = write_nuscenes(tmp_path / "nuscenes"), tmp_path / "out"
    shutil.rmtree(source / "samples")
    said = scenebeam("convert", source, "-o", out, expect=1).err
    assert "16 bad items" in said
    assert re.findall(r"\.(\w+): no such file \(and (\d+) other", said) == [("jpg", "7"), ("bin", "3"), ("pcd", "3")]
    assert said.count("no such file") == 3
    for unfinished in out, out / "scene_dataset_v1.0.json":
        said = scenebeam("stats", unfinished, "-o", tmp_path / "stats", expect=2).err
        assert re.search("the job that writes it has failed .* again, with --on-error skip", said)
    told = scenebeam("convert", source, "-o", out, "--on-error", "skip").out
    assert re.findall("names (.*) that were missing", told) == ["images", "point clouds", "radar scans"]
    assert "Later jobs such as stats and export need --on-error skip" in told
    assert len(rows(out, "rejected")) == 16
    assert scenebeam("stats", out, "-o", tmp_path / "stats", expect=1).err.count("no such file") == 2


def test_argoverse_2_opens_in_the_dataset_classes_and_what_is_left_out_is_told(tmp_path):
    write_av2(tmp_path / "av2")
    shutil.rmtree(write_av2(tmp_path / "av2", "train", "blind") / "sensors/cameras")
    told = scenebeam("convert", tmp_path / "av2", "-o", tmp_path / "out", "--sensors", "Ring_Front_Center").out
    assert "Left out 1 scene without sensor data: blind" in told
    dataset = SynchronizedSceneDataset(str(tmp_path / "out"), "val", ["ring_front_center"], ["bounding_box_3d"])
    ((camera,),) = dataset[0]
    assert (len(dataset), camera["scene"], camera["rgb"].size) == (3, AV2_LOG, (96, 64))
    assert "REGULAR_VEHICLE" in camera["bounding_box_3d"].class_names
