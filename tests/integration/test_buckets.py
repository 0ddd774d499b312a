"""S3 and GCS, on MinIO and an emulator."""

import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from urllib.parse import unquote

import fsspec
import numpy as np
import pytest
import tenacity
from PIL import Image

from scenebeam.core import storage
from scenebeam.core.datasets import SynchronizedSceneDataset, open_export
from scenebeam.core.errors import DataError, MissingFileError
from scenebeam.core.storage import clients, patterns, remote
from scenebeam.core.storage.files import Files
from scenebeam.core.storage.remote import Remote
from support import datasets, servers
from support.every_job import JOBS, EveryJob, comparable, result_at, upload
from support.faults import visible
from support.jobs import contents, scenebeam, snapshot
from support.proxy import proxying
from support.storage_contract import CONTRACT
from support.survival import Scenario


@pytest.fixture
def through(bucket, request, monkeypatch):
    """Sends this process's requests for the bucket through a proxy."""
    server, variable = ("minio", "AWS_ENDPOINT_URL") if bucket.startswith("s3") else ("gcs", "STORAGE_EMULATOR_HOST")

    @contextmanager
    def start(**behaviour):
        with proxying(request.getfixturevalue(server), **behaviour) as proxy, monkeypatch.context() as patch:
            patch.setenv(variable, proxy.url)
            patch.setattr(clients, "_buckets", {})
            yield proxy

    return start


def test_storage_calls_mean_the_same_everywhere(bucket):
    files = {"d/a[1].json": b"odd", "d/a1.json": b"plain", "d/é x/empty": b"", "d1/other": b"1"}
    for path, data in files.items():
        storage.write(f"{bucket}/{path}", data)
    assert {path: storage.read(f"{bucket}/{path}") for path in files} == files
    assert [entry[:2] for entry in storage.walk(f"{bucket}/d")] == [("a1.json", 5), ("a[1].json", 3), ("é x/empty", 0)]
    assert storage.children(bucket) == ([], ["d", "d1"])
    assert storage.stat(f"{bucket}/d") is storage.stat(f"{bucket}/none") is None
    assert patterns.expand(f"{bucket}/*/a?.json") == (bucket, [f"{bucket}/d/a1.json"])
    with storage.open_file(f"{bucket}/d/a1.json") as stream:
        assert (stream.seek(-2, os.SEEK_END), stream.read()) == (3, b"in")
    with pytest.raises(DataError, match="over the limit"):
        storage.read(f"{bucket}/d/a1.json", limit=4)

    before = storage.stat(f"{bucket}/d/a1.json")
    storage.promote(f"{bucket}/d/a[1].json", f"{bucket}/d/a1.json")
    assert storage.stat(f"{bucket}/d/a1.json").version not in ("", before.version)
    storage.delete([f"{bucket}/d/a[1].json", f"{bucket}/never"])
    assert storage.read(f"{bucket}/d/a1.json") == b"odd"
    for call in (storage.read, lambda url: storage.promote(url, f"{bucket}/x")):
        with pytest.raises(MissingFileError):
            call(f"{bucket}/d/a[1].json")


def test_read_ahead_notes_files_outside_the_scene_and_tells_empty_from_missing(bucket):
    stored = {"scene/a": b"a", "scene/empty": b"", "shared/b": b"bb"}
    for path, data in stored.items():
        storage.write(f"{bucket}/{path}", data)
    with Files([f"{bucket}/scene"]) as files:
        files.expect(f"{bucket}/{path}" for path in (*stored, "scene/none", "shared/none"))
        assert {path: files.read(f"{bucket}/{path}") for path in stored} == stored
        for path in "scene/none", "shared/none":
            with pytest.raises(MissingFileError):
                files.read(f"{bucket}/{path}")
    (entry,) = storage.walk(f"{bucket}/shared")
    assert files.elsewhere == {f"{bucket}/shared/b": f"2:{entry.version}", f"{bucket}/shared/none": ""}


def test_a_large_file_appears_whole_or_not_at_all(bucket):
    block = os.urandom(1 << 20)
    with pytest.raises(ZeroDivisionError), storage.Draft(bucket) as draft:
        draft.write(block)
        draft.write(1 / 0)
    assert list(storage.walk(bucket)) == []
    storage.write(f"{bucket}/large", block * 110)
    assert storage.read(f"{bucket}/large") == block * 110


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("small"), datasets.PLAIN)


@pytest.fixture(scope="module")
def everywhere(minio, gcs, tmp_path_factory):
    """Every job's inputs on disk, in S3 and in GCS, under a name that a glob would misread."""
    for protocol in "s3", "gs":
        fsspec.filesystem(protocol).mkdir("everywhere")
    jobs = EveryJob(tmp_path_factory.mktemp("everywhere"), "s3://everywhere/data set [1]")
    return jobs, upload(jobs.local, "gs://everywhere/data set [1]/inputs")


@pytest.mark.parametrize("job", JOBS)
def test_same_rows_from_and_to_every_storage(job, everywhere, s3_bucket, gcs_bucket, tmp_path):
    jobs, in_gcs = everywhere

    def result(inputs, out):
        scenebeam(*jobs.command(job, out, inputs), "--unit-size", "1MB")
        found = result_at(out, tmp_path / out[:2]) if "://" in out else comparable(out)
        return {name: repr(items).replace(inputs, "") for name, items in found.items()}

    on_disk = result(str(jobs.local), str(tmp_path / "disk"))
    assert result(jobs.inputs, f"{gcs_bucket}/out") == on_disk
    assert result(in_gcs, f"{s3_bucket}/out") == on_disk


def test_dataset_classes_and_the_export_reader(small, bucket):
    source = upload(small, f"{bucket}/data")
    scenebeam("export", source, "-o", f"{bucket}/out", "--split", "val")
    pixels = Image.open(datasets.nth_file(small, "rgb/CAMERA_LEFT", 3, 2))
    dataset = SynchronizedSceneDataset(f"{source}/{datasets.INDEX}", split="val", datum_names=["camera_left"])
    assert np.array_equal(dataset[3][0][0]["rgb"], pixels)
    assert np.array_equal(open_export(f"{bucket}/out").frame("scene_002", 3, "camera_left")["rgb"], pixels)


def test_each_file_is_fetched_once_and_a_rerun_only_lists(small, bucket, through, out):
    source = upload(small, f"{bucket}/data")

    def fetched(proxy):
        paths = (unquote(path).partition("?")[0].partition("/data/")[2] for _, path in proxy.requests)
        return Counter(path for path in paths if path.startswith("scene_0"))

    with through() as proxy:
        scenebeam("export", source, "-o", out)
    assert fetched(proxy) == Counter(snapshot(small).keys() - {datasets.INDEX})
    with through() as proxy:
        assert "2 of 2 units reused" in scenebeam("export", source, "-o", out).out
    assert not fetched(proxy)
    assert len(proxy.requests) < 30

    label = datasets.nth_file(small, "bounding_box_3d/LIDAR")
    storage.write(
        f"{source}/{label.relative_to(small)}", label.read_bytes().replace(b'"class_id": 0', b'"class_id": 4')
    )
    assert "1 of 2 units reused" in scenebeam("export", source, "-o", out).out


def test_a_tenth_of_requests_failing_changes_nothing(small, bucket, through, tmp_path):
    scenebeam("export", small, "-o", tmp_path / "disk")
    source = upload(small, f"{bucket}/data")
    with through(faults=0.1) as proxy:
        scenebeam("export", source, "-o", f"{bucket}/out", "--on-error", "skip")
    assert min(proxy.refused, proxy.severed) > 5
    assert result_at(f"{bucket}/out", tmp_path / "copy") == {**contents(tmp_path / "disk"), "rejected": []}


@pytest.mark.parametrize(("status", "message"), [(403, "access is denied"), (503, "cannot read")])
def test_a_lasting_fault_is_never_missing_data(small, bucket, through, out, monkeypatch, status, message):
    if (status, bucket[:2]) == (503, "gs"):
        monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)  # Its own retries take half a minute.
    monkeypatch.setattr(remote._retrying, "stop", tenacity.stop_after_attempt(2))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    source = upload(small, f"{bucket}/data")
    with through(faults=1, status=status, cut=False, match="ontology"):
        ran = scenebeam("index", source, "-o", out, "--on-error", "skip", expect=3)
    assert message in ran.err.splitlines()[-1]
    assert visible(out) == {}


def test_a_missing_object_is_bad_data(small, bucket, out):
    source = upload(small, f"{bucket}/data")
    image = f"{source}/{datasets.nth_file(small, 'rgb/CAMERA_LEFT').relative_to(small)}"
    storage.delete([image])
    assert f"{image}: no such file" in scenebeam("stats", source, "-o", out, expect=1).err


def test_a_missing_bucket_gets_one_line(small, bucket, out):
    absent = f"{bucket}-absent"
    for source, target in (f"{absent}/data", out), (small, f"{absent}/out"):
        (line,) = scenebeam("index", source, "-o", target, expect=3).err.splitlines()
        assert line.endswith(f"the bucket {absent[5:]} does not exist")
    assert "does not exist, or is empty" in scenebeam("index", f"{bucket}/none", "-o", out, expect=2).err


@pytest.mark.parametrize(("scheme", "variable"), [("s3", "AWS_ENDPOINT_URL"), ("gs", "FSSPEC_GS_ENDPOINT_URL")])
def test_missing_credentials_get_one_line(scheme, variable, minio, tmp_path):
    environment = {**servers.NO_LOOKUPS, "HOME": str(tmp_path), "PATH": "", variable: minio}
    command = [sys.executable, "-m", "scenebeam.runners", "index", f"{scheme}://bucket/data", "-o", tmp_path / "out"]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    (line,) = ran.stderr.splitlines()
    assert (ran.returncode, "no credentials were found" in line) == (3, True)


def test_wrong_credentials_get_one_line_without_the_secret(s3_bucket, out, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
    monkeypatch.setattr(clients, "_buckets", {})
    (line,) = scenebeam("index", f"{s3_bucket}/data", "-o", out, expect=3).err.splitlines()
    assert "access is denied" in line
    assert "not-the-secret" not in line


@pytest.mark.parametrize("rerun", [False, True], ids=["first run", "rerun"])
def test_every_storage_call_may_fail(bucket, tmp_path, rerun):
    assert Scenario(tmp_path, bucket, "stats", rerun).failing_every_call([Remote]) > 30


@pytest.mark.parametrize("check", CONTRACT)
def test_the_contract_of_an_out(check, bucket):
    check(f"{bucket}/out")
