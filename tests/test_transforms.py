import csv
import json
import math
import runpy
from collections import Counter

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

from scenebeam.core.errors import UsageError
from scenebeam.transforms import ComputeStatistics, ListScenes, ReadSamples, ReadTable, Selection
from support.jobs import scenebeam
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


def test_samples_come_with_their_sensor_data(pristine):
    selection = Selection(splits="val", sensors="camera_left")
    with beam.Pipeline("FnApiRunner") as pipeline:
        samples = pipeline | ListScenes(str(pristine), selection) | ReadSamples(selection)
        shapes = samples | beam.MapTuple(
            lambda ref, s: (ref.name, s.sample.position, [f.payload.rgb().shape for f in s.frames])
        )
        assert_that(shapes, equal_to([("scene_002", position, [(48, 64, 3)]) for position in range(5)]))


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
