import pickle
import shutil
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from scenebeam.core.datasets import open_export
from scenebeam.core.errors import DataError, UsageError
from scenebeam.core.tables import parquet
from support import datasets
from support.datasets import nth_file
from support.jobs import scenebeam

KINDS = [("tables", "parquet"), ("samples", "parquet"), ("frames", "parquet"), ("samples", "tfrecord")]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("source"), datasets.PLAIN)


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def exported(request, source, tmp_path_factory):
    """With row groups so small that every shard of sensor data has several."""
    out, (layout, format_) = tmp_path_factory.mktemp("exported"), request.param
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "MB", 5000)
        patch.setattr(parquet, "ROW_GROUP_BYTES", 5000)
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


def test_one_frame_reads_one_row_group_of_sensor_data(exported, monkeypatch):
    export, read_row_group, groups = open_export(exported), pq.ParquetFile.read_row_group, Counter()

    def counted(file, *arguments, **options):
        group = read_row_group(file, *arguments, **options)
        if "encoded" in str(group.schema):
            groups[file.num_row_groups > 1, "lidar" in group.column_names] += 1
        return group

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", counted)
    assert export.frame("scene_001", 2, "camera_front")["rgb"].shape == (48, 64, 3)
    assert groups == ({(True, False): 1} if export.format == "parquet" else {})


@pytest.mark.parametrize(("harm", "words"), [("delete", "newer run"), ("cut", "differs from the manifest")])
def test_a_shard_that_is_not_the_manifests_is_an_error(exported, out, harm, words):
    export = open_export(shutil.copytree(exported, out))
    (shard,) = out.glob(f"{'images' if export.layout == 'tables' else export.layout}/val-*")
    shard.unlink() if harm == "delete" else shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(DataError, match=words):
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
