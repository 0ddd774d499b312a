import copy
import csv
import json
import math
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from typing import Any

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

from scenebeam.core.errors import UsageError
from scenebeam.pipelines import index
from scenebeam.transforms import (
    AuditScenes,
    ComputeStatistics,
    ListScenes,
    ReadSamples,
    ReadTable,
    Run,
    SceneRef,
    Selection,
    Source,
    WriteRecords,
    WriteTables,
)
from support.audits import audit
from support.datasets import nth_file
from support.in_memory import run_graph
from support.jobs import manifest, query, scenebeam
from support.protos import ROOT


def test_tables_and_statistics_equal_the_commands(pristine, tmp_path):
    scenebeam("export", pristine, "-o", tmp_path / "export")
    scenebeam("stats", pristine, "-o", tmp_path / "stats")
    with beam.Pipeline("FnApiRunner") as pipeline:
        scenes = pipeline | ListScenes(str(pristine))
        for table in ("scenes", "datums", "tracks", "images", "depth", "autolabel_bounding_box_3d"):
            expected = sorted(map(repr, pq.read_table(tmp_path / "export" / table).to_pylist()))
            found = scenes | table >> ReadTable(table) | f"{table} as text" >> beam.Map(repr)
            assert_that(found, equal_to(expected), f"check {table}")
        assert_that(
            scenes | ComputeStatistics(), equal_to([json.loads((tmp_path / "stats/statistics.json").read_text())])
        )


def sensors_and_sizes(ref, loaded):
    return (
        ref.name,
        loaded.sample.position,
        [(frame.datum.sensor, frame.payload.rgb().shape) for frame in loaded.frames],
    )


def test_a_scene_carries_its_selection(pristine):
    selection = Selection(splits="val", sensors="camera_left")
    expected = [("scene_002", position, [("CAMERA_LEFT", (48, 64, 3))]) for position in range(5)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        scenes = pipeline | ListScenes(pristine, selection)
        for name, read in ("carried", ReadSamples()), ("repeated", ReadSamples(selection)):
            assert_that(
                scenes | name >> read | f"{name} sizes" >> beam.MapTuple(sensors_and_sizes),
                equal_to(expected),
                f"check {name}",
            )


@pytest.mark.parametrize("listed, read", [("lidra", None), (None, "lidra")])
def test_a_misspelt_sensor_is_an_error(plain, listed, read):
    with pytest.raises(Exception, match=r"no sensor named lidra; .* LIDAR"), beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | ListScenes(plain, Selection(sensors=listed)) | ReadSamples(Selection(sensors=read))


def test_a_later_step_can_select_autolabels_that_the_listing_left_out(pristine):
    def models(_, loaded):
        return {labels.model for frame in loaded.frames for labels in frame.labels} - {""}

    (model,) = {folder.name for folder in pristine.glob("*/autolabels/*")}
    with beam.Pipeline("FnApiRunner") as pipeline:
        scenes = pipeline | ListScenes(pristine, Selection(sensors="lidar", autolabels=()))
        for name, selection, expected in ("listed", None, []), ("later", Selection(autolabels=model), [model]):
            found = scenes | name >> ReadSamples(selection) | f"{name} models" >> beam.FlatMapTuple(models)
            assert_that(found | f"{name} once" >> beam.Distinct(), equal_to(expected), f"check {name}")


def test_no_scenes_give_empty_statistics_and_fail_a_writer(plain, out):
    with beam.Pipeline("FnApiRunner") as pipeline:
        none = pipeline | ListScenes(plain) | beam.Filter(lambda _: False)
        assert_that(none | ComputeStatistics() | beam.Map(lambda found: found["splits"]), equal_to([{}]))
    with pytest.raises(Exception, match="no scenes to write"), beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | ListScenes(plain) | beam.Filter(lambda _: False) | WriteTables(out)


def test_scenes_are_keys_and_rows_have_a_schema(plain, out):
    scenebeam("index", plain, "-o", out)
    counted = query("select class_name, count(*) as n from read_parquet(?) group by all", f"{out}/bounding_box_3d/*")
    with beam.Pipeline("FnApiRunner") as pipeline:
        scenes = pipeline | ListScenes(plain)
        for name, hint in ("typed", tuple[SceneRef, int]), ("untyped", tuple[Any, int]):
            twice = scenes | name >> beam.FlatMap(lambda ref: [(ref, 1), (copy.deepcopy(ref), 1)]).with_output_types(
                hint
            )
            sums = (
                twice
                | f"{name} sums" >> beam.CombinePerKey(sum)
                | f"{name} names" >> beam.MapTuple(lambda ref, n: (ref.name, n))
            )
            assert_that(sums, equal_to([(f"scene_00{n}", 2) for n in range(3)]), f"check {name}")
        classes = (
            scenes
            | ReadTable("bounding_box_3d", as_rows=True)
            | beam.Reshuffle()
            | beam.GroupBy("class_name")
            | beam.MapTuple(lambda name, boxes: {"class_name": name, "n": len(list(boxes))})
        )
        assert_that(classes, equal_to(counted))


def test_two_jobs_share_a_pipeline_and_each_has_its_own_status(plain, tmp_path):
    source = Source(str(plain))
    with beam.Pipeline("FnApiRunner") as pipeline:
        for split in "train", "val":
            job = index.IndexJob(source=source, selection=Selection(splits=split))
            status = index.build(pipeline, job, Run(out=str(tmp_path / split), workers=1))
            assert_that(status | split >> beam.Map(lambda status: status.status), equal_to([0]), f"check {split}")
    assert manifest(tmp_path / "train")["inputs"] == ["scene_000", "scene_001"]
    assert manifest(tmp_path / "val")["inputs"] == ["scene_002"]


def test_writers_take_filtered_scenes_and_the_commands_reuse_their_work(plain, tmp_path, caplog):
    with beam.Pipeline("FnApiRunner") as pipeline:
        scenes = pipeline | ListScenes(plain) | beam.Filter(lambda scene: scene.name == "scene_002")
        _ = scenes | WriteTables(tmp_path / "tables"), scenes | WriteRecords(tmp_path / "records", format="tfrecord")
    assert "type hint" not in caplog.text
    for name, options in ("tables", []), ("records", ["--format", "tfrecord"]):
        assert manifest(tmp_path / name)["inputs"] == ["scene_002"]
        scenebeam("verify", tmp_path / name)
        assert "1 of 2 work units reused" in scenebeam("export", plain, "-o", tmp_path / name, *options).out


def test_a_writer_refuses_no_scenes_and_scenes_of_two_selections(plain, out):
    def nothing(pipeline, _, run):
        return pipeline | ListScenes(plain, run=run) | beam.Filter(lambda _: False) | WriteTables(run)

    def mixed(pipeline, _, run):
        both = (pipeline | ListScenes(plain, Selection(splits=split), run) for split in ("train", "val"))
        return tuple(both) | beam.Flatten() | WriteTables(run)

    for build, message in (nothing, "no scenes to write"), (mixed, "one source and one selection"):
        with pytest.raises(UsageError, match=message):
            run_graph(build, None, Run(out=str(out)))
    assert not out.exists()


def test_an_audit_of_scenes_finds_what_the_command_does(plain, out):
    nth_file(plain, "rgb/CAMERA_FRONT").unlink()
    shutil.copy(*(next(plain.glob(f"{scene}/point_cloud/LIDAR/*")) for scene in ("scene_001", "scene_002")))
    found = [item for item in audit(plain, out, expect=1)["findings"] if item["check"] != "stored-statistics"]
    assert {"missing-file", "split-leakage"} <= {item["check"] for item in found}
    with beam.Pipeline("FnApiRunner") as pipeline:
        findings = (
            pipeline | ListScenes(plain) | AuditScenes() | beam.Map(lambda item: (item.check, item.id, item.count))
        )
        assert_that(findings, equal_to([(item["check"], item["id"], item["count"]) for item in found]))


def test_a_wrong_table_is_refused_at_construction():
    with pytest.raises(UsageError, match="no table named boxes"):
        ReadTable("boxes")


def test_the_example(pristine, tmp_path):
    runpy.run_path(ROOT / "examples/busiest_frames.py")["main"](
        str(pristine), f"{tmp_path}/top.csv", "--runner=FnApiRunner"
    )
    near = Counter()
    for scene in pristine.glob("scene_0*"):
        for sample, path in enumerate(sorted(scene.glob("bounding_box_3d/LIDAR/*"))):
            centres = (item["box"]["pose"]["translation"] for item in json.loads(path.read_text())["annotations"])
            near[scene.name, str(sample)] = sum(math.hypot(at["x"], at["y"]) < 30 for at in centres)
    found = list(csv.DictReader((tmp_path / "top.csv").read_text().splitlines()))
    assert [int(row["objects"]) for row in found] == [near[row["scene"], row["sample"]] for row in found]
    assert [int(row["objects"]) for row in found] == sorted(near.values(), reverse=True)[:10]


@pytest.mark.parametrize(
    "absent", [[], ["apitools", "boto3", "botocore", "gcsfs", "google.auth", "google.cloud", "s3fs"]]
)
def test_importing_prints_nothing_with_or_without_the_cloud_extras(absent):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); from scenebeam.transforms import *"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")
