"""`query` and `open_export` on real storage servers."""

import multiprocessing

import pyarrow.parquet as pq
import pytest

from scenebeam.core import storage
from scenebeam.core.datasets import open_export
from support import datasets
from support.jobs import rows, scenebeam, snapshot


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    scenebeam("export", datasets.write(folder / "dataset", datasets.PLAIN), "-o", folder / "out", "--layout", "samples")
    return folder / "out"


@pytest.fixture
def uploaded(exported, bucket):
    for path, data in snapshot(exported).items():
        if not path.startswith("_"):
            storage.write(f"{bucket}/out/{path}", data)
    return f"{bucket}/out"


def test_a_query_reads_a_bucket_and_writes_to_one(exported, uploaded, bucket, tmp_path):
    select = "scene, sample, len(lidar.bounding_box_3d) as boxes"
    scenebeam("query", uploaded, f"select {select} from samples order by all", "-o", f"{bucket}/boxes.parquet")
    (tmp_path / "boxes").write_bytes(storage.read(f"{bucket}/boxes.parquet"))
    assert pq.read_table(tmp_path / "boxes").to_pylist() == rows(exported, "samples", select) != []


def test_a_forked_worker_reads_an_export_that_its_parent_has_used(exported, uploaded):
    """As those of PyTorch's `DataLoader` do."""
    export = open_export(uploaded, transform=lambda record: record["lidar"]["point_cloud"].tolist())
    assert export[0] == open_export(exported)[0]["lidar"]["point_cloud"].tolist()
    fork = multiprocessing.get_context("fork")
    read = fork.Queue()
    worker = fork.Process(target=lambda: read.put(export[-1]), daemon=True)
    worker.start()
    assert read.get(timeout=60) == open_export(exported)[-1]["lidar"]["point_cloud"].tolist()
    worker.join()
