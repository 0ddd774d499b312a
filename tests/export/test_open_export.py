import pickle
import shutil
from functools import cache
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from scenebeam.core import storage
from scenebeam.core.datasets import exports, open_export
from scenebeam.core.errors import DataError, UsageError
from scenebeam.core.export import sinks
from scenebeam.core.export.assembly import Recipe
from scenebeam.core.export.records import DatasetSchema, Layout, SensorSchema
from scenebeam.core.export.sinks import RecordShards
from scenebeam.core.work import parquet
from support import datasets
from support.datasets import nth_file
from support.jobs import scenebeam

KINDS = [("tables", "parquet"), ("samples", "parquet"), ("frames", "parquet"), ("samples", "tfrecord")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("source"), datasets.PLAIN)


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def exported(request, source):
    return export_once(source, *request.param)


@cache
def export_once(source, layout, format_):
    """With row groups so small that every shard of sensor data has several."""
    out = source.with_name(f"{source.name}-{layout}-{format_}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "MB", 5000)
        patch.setattr(parquet, "ROW_GROUP_BYTES", 5000)
        patch.setattr(sinks, "ROW_GROUP_BYTES", 1000)
        scenebeam("export", source, "-o", out, "--layout", layout, "--format", format_)
    return out


def test_a_sample_has_the_sources_pixels_and_points(source, exported):
    sample = pickle.loads(pickle.dumps(open_export(exported))).sample("scene_001", 3)
    assert (sample["split"], sample["scene"], sample["sample"]) == ("train", "scene_001", 3)
    pixels = np.asarray(Image.open(nth_file(source, "rgb/CAMERA_LEFT", 3, 1)))
    np.testing.assert_array_equal(sample["camera_left"]["rgb"], pixels, strict=True)
    points = np.load(nth_file(source, "point_cloud/LIDAR", 3, 1))["data"]
    np.testing.assert_array_equal(
        np.hstack([sample["lidar"][key] for key in ("point_cloud", "extra_channels")]), points
    )


def test_it_is_a_sequence_in_the_order_of_its_keys(exported):
    export = open_export(exported, "VAL")
    each = 1 if export.layout == "samples" else 3
    wanted = [("scene_002", sample) for sample in range(5) for _ in range(each)]
    assert [(record["scene"], record["sample"]) for record in export] == wanted
    assert [(key["scene"], key["sample"]) for key in export.keys()] == wanted  # noqa: SIM118
    assert (len(open_export(exported)), export[-1]["sample"]) == (15 * each, 4)
    assert export.table("scenes", ["scene"]).to_pylist() == [{"scene": "scene_002"}]
    with pytest.raises(IndexError, match=f"has {5 * each} records"):
        export[5 * each]
    with pytest.raises(KeyError, match="no record of sample 5"):
        export.sample("scene_002", 5)
    with pytest.raises(KeyError, match="no frame of sonar"):
        export.frame("scene_002", 0, "sonar")
    with pytest.raises(UsageError, match="no split named test; the dataset has: train, val"):
        open_export(exported, "test")


@pytest.fixture
def ranges(monkeypatch):
    """The file and the length of each ranged read."""
    read_range, seen = storage.read_range, []
    monkeypatch.setattr(storage, "read_range", lambda *at: seen.append((at[0], at[2] - at[1])) or read_range(*at))
    return seen


def test_a_shuffled_epoch_reads_each_record_in_one_request(exported, ranges, monkeypatch):
    export = open_export(exported)
    if export.layout == "tables":  # A frame is joined from several tables, and of its images one row group is read.
        assert export[0]["rgb"].shape == (48, 64, 3)
        ranges.clear()
        export.frame("scene_001", 2, "camera_front")
        assert [url.split("/")[-2] for url, size in ranges if size > 1000 and "/images/" in url] == ["images"]
        assert not [url for url, _ in ranges if "/point_clouds/" in url]
        return
    monkeypatch.setattr(exports.shards, "_PARSED_BYTES", 1)  # As in an export that has more footers than can be kept.
    export = open_export(exported)
    assert (export[0]["split"], export[-1]["split"]) == ("train", "val")
    ranges.clear()
    for index in np.random.default_rng(0).permutation(len(export) - 1):
        export[index]
    shards = list(exported.glob(f"{export.layout}/*"))
    assert len(ranges) == len(export) - 1
    assert sum(size for _, size in ranges) < sum(shard.stat().st_size for shard in shards)


def test_small_records_share_a_row_group_and_a_large_one_has_its_own(tmp_path):
    layout = Layout("frames", DatasetSchema({"gps": SensorSchema({"file_datum"})}), Recipe())
    kilobytes = [300, 300, 300, 300, 600, 10, 2000, 2000, 10, 10]
    with storage.Draft(str(tmp_path)) as draft:
        records = RecordShards(layout, "parquet", lambda: {"train": draft})
        for sample, size in enumerate(kilobytes):
            records.append({"sample": sample, "file_datum": (bytes(size << 10),)}, size << 10)
        records.close()
        draft.publish(str(tmp_path / "shard"))
    file = pq.ParquetFile(tmp_path / "shard")
    groups = [file.read_row_group(number)["sample"].to_pylist() for number in range(file.num_row_groups)]
    assert groups == [[0, 1, 2], [3], [4], [5], [6], [7], [8, 9]]
    stored = (tmp_path / "shard").read_bytes()
    for sample, (position, place) in enumerate(records.places["train"]):  # Each is readable without the others.
        alone = pq.ParquetFile(pa.BufferReader(bytes(place.start) + stored[place.start : place.end])).read()
        assert alone[position - place.first_row :][:1] == file.read()[sample : sample + 1]


def test_only_the_fields_asked_for_are_decoded(exported, monkeypatch):
    whole = open_export(exported).sample("scene_001", 3)
    monkeypatch.setattr(exports.export, "read_image", None)
    some = open_export(exported, fields=["Point_Cloud", "bounding_box_3d", "encoded"]).sample("scene_001", 3)
    identity = {"split", "scene", "sample", "sensor", "sensor_type", "timestamp", "file"}
    assert set(some["lidar"]) == identity | {"point_cloud", "bounding_box_3d"}
    assert set(some["camera_left"]) - {"bounding_box_3d"} == identity | {"encoded"}
    for sensor in ("lidar", "camera_left"):
        np.testing.assert_equal(some[sensor], {name: whole[sensor][name] for name in some[sensor]})
    with pytest.raises(UsageError, match=r"no field named rbg; a record has: .*point_cloud, pose, rgb"):
        open_export(exported, fields=["rbg"])
    assert open_export(exported, fields=["scene"])[-1]["scene"] == "scene_002"


@pytest.mark.parametrize("exported", [KINDS[1], KINDS[3]], ids="-".join, indirect=True)
def test_fields_name_a_sensor_or_one_of_its_fields(source, exported, ranges):
    export = open_export(exported, "val", fields=["camera_left.rgb", "LIDAR", "timestamp"])
    record, whole = export[1], open_export(exported, "val")[1]
    assert list(record) == ["split", "scene", "sample", "timestamp", "camera_left", "lidar"]
    np.testing.assert_equal(record["lidar"], whole["lidar"])
    assert (record["timestamp"], "pose" in record["camera_left"]) == (whole["timestamp"], False)
    np.testing.assert_array_equal(record["camera_left"]["rgb"], Image.open(nth_file(source, "rgb/CAMERA_LEFT", 1, 2)))
    with pytest.raises(UsageError, match=r"no field named lidar\.rgb; lidar has: bounding_box_3d, channels"):
        open_export(exported, fields=["lidar.rgb"])
    open_export(exported, fields="camera_left/encoded")[0]
    own = nth_file(source, "rgb/CAMERA_LEFT").stat().st_size
    assert export.format == "tfrecord" or own < ranges[-1][1] < own + 1000


def test_a_transform_makes_the_items_and_is_pickled_with_them(exported):
    export = pickle.loads(
        pickle.dumps(open_export(exported, "val", fields=[], transform=itemgetter("scene", "sample")))
    )
    assert (export[-1], next(iter(export))) == (("scene_002", 4), ("scene_002", 0))
    assert export.sample("scene_002", 1)["sample"] == 1


@pytest.mark.parametrize(("harm", "words"), [("delete", "newer run"), ("cut", "differs from the manifest")])
def test_a_shard_that_is_not_the_manifests_is_an_error(exported, out, harm, words):
    export = open_export(shutil.copytree(exported, out))
    (shard,) = out.glob(f"{'images' if export.layout == 'tables' else export.layout}/val-*")
    shard.unlink() if harm == "delete" else shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(DataError, match=words):
        export.sample("scene_002", 0)


def test_a_shard_that_has_grown_is_an_error(source, out):
    export = open_export(shutil.copytree(export_once(source, "samples", "parquet"), out))
    (shard,) = out.glob("samples/val-*")
    shard.write_bytes(shard.read_bytes() + b"more")
    with pytest.raises(DataError, match="differs from the manifest"):
        export.sample("scene_002", 0)


def test_an_index_gives_labels_without_sensor_data(source, out):
    scenebeam("index", source, "-o", out, "--split", "val")
    sample = open_export(out).sample("scene_002", 0)
    assert sample["camera_front"]["rgb"] is sample["lidar"]["point_cloud"] is None
    assert sample["camera_front"]["intrinsics"][2].tolist() == [0, 0, 1]
    assert len(sample["lidar"]["bounding_box_3d"]["x"]) > 0


def test_a_folder_that_is_no_export(source):
    with pytest.raises(UsageError, match="not an export"):
        open_export(source)
