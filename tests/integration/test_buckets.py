"""S3 and GCS, on MinIO, moto and an emulator."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import unquote
from urllib.request import urlopen

import botocore.session
import fsspec
import numpy as np
import pytest
import tenacity
from botocore.config import Config
from PIL import Image

from scenebeam.core import storage
from scenebeam.core.datasets import SynchronizedSceneDataset, open_export
from scenebeam.core.errors import DataError, MissingFileError, StorageError, UsageError
from scenebeam.core.storage import remote, s3
from scenebeam.core.storage.backend import Precondition, PreconditionError
from scenebeam.core.storage.files import Dependencies, Files, Fingerprint
from support import datasets, servers
from support.every_job import DISTINCT_JOBS, JOBS, EveryJob, comparable, result_at, upload
from support.faults import visible
from support.jobs import contents, scenebeam, snapshot
from support.proxy import proxying
from support.races import FIRST, SECOND, assert_holds, commit_files
from support.storage_contract import CONTRACT
from support.survival import Scenario


def test_storage_calls_mean_the_same_everywhere(bucket):
    files = {"d/a[1].json": b"odd", "d/a1.json": b"plain", "d/é x/empty": b"", "d1/other": b"1"}
    for path, data in files.items():
        storage.write(f"{bucket}/{path}", data)
    assert {path: storage.read(f"{bucket}/{path}") for path in files} == files
    assert [entry[:2] for entry in storage.walk(f"{bucket}/d")] == [("a1.json", 5), ("a[1].json", 3), ("é x/empty", 0)]
    assert storage.children(bucket) == ([], ["d", "d1"])
    assert storage.stat(f"{bucket}/d") is storage.stat(f"{bucket}/none") is None
    assert storage.glob(f"{bucket}/*/a?.json") == (bucket, [f"{bucket}/d/a1.json"])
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


def test_read_ahead_notes_files_that_were_not_surveyed_and_tells_empty_from_missing(bucket):
    stored = {"scene/a": b"a", "scene/empty": b"", "shared/b": b"bb"}
    for path, data in stored.items():
        storage.write(f"{bucket}/{path}", data)
    surveyed = Fingerprint.of((f"{bucket}/scene/{entry.path}", entry) for entry in storage.walk(f"{bucket}/scene"))
    storage.write(f"{bucket}/scene/late", b"late")
    with Files(Dependencies([surveyed])) as files:
        assert files.read(f"{bucket}/scene/late") == b"late"
        files.expect(f"{bucket}/{path}" for path in (*stored, "scene/none", "shared/none"))
        assert {path: files.read(f"{bucket}/{path}") for path in stored} == stored
        for path in "scene/none", "shared/none":
            with pytest.raises(MissingFileError):
                files.read(f"{bucket}/{path}")
    (entry,) = storage.walk(f"{bucket}/shared")
    absent = {f"{bucket}/scene/none": "", f"{bucket}/shared/none": ""}
    late = {f"{bucket}/scene/late": f"4:{storage.stat(f'{bucket}/scene/late').version}"}
    assert files.dependencies.versions == {f"{bucket}/shared/b": f"2:{entry.version}", **late, **absent}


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


@pytest.fixture(scope="session")  # A worker may leave this module and come back, and the buckets stay.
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
        scenebeam(*jobs.command(job, out, inputs), "--unit-size", "1MB", "--workers", "1")
        found = result_at(out, tmp_path / out[:2]) if "://" in out else comparable(out)
        # An audit keeps the versions of its files. Its report quotes a path with a space.
        placed = rf'{re.escape(inputs)}|&#39;|"inputs":{{"scenes":.*?"dependencies":.*?\]}}'
        return {name: re.sub(placed, "", repr(items)) for name, items in found.items()}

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
        assert "2 of 2 work units reused" in scenebeam("export", source, "-o", out).out
    assert not fetched(proxy)
    assert len(proxy.requests) < 30

    label = datasets.nth_file(small, "bounding_box_3d/LIDAR")
    storage.write(
        f"{source}/{label.relative_to(small)}", label.read_bytes().replace(b'"class_id": 0', b'"class_id": 4')
    )
    assert "1 of 2 work units reused" in scenebeam("export", source, "-o", out).out


def test_boxes_that_are_read_early_for_their_velocities_are_fetched_once(bucket, through, tmp_path):
    long = datasets.write(tmp_path / "long", replace(datasets.PLAIN, scenes=1, samples=70))
    scenebeam("index", long, "-o", tmp_path / "disk")
    source = upload(long, f"{bucket}/data")
    with through() as proxy:
        scenebeam("index", source, "-o", tmp_path / "remote", "--workers", "1")
    fetched = [path for _, path in proxy.requests if "bounding_box_3d" in path and ".json" in path]
    assert len(fetched) == len(set(fetched)) == len(list(long.glob("*/bounding_box_3d/*/*.json")))
    assert contents(tmp_path / "remote") == contents(tmp_path / "disk")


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
    monkeypatch.setattr(storage, "_connected", {})
    (line,) = scenebeam("index", f"{s3_bucket}/data", "-o", out, expect=3).err.splitlines()
    assert "access is denied" in line
    assert "not-the-secret" not in line


def test_every_storage_call_of_a_rerun_may_fail(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(s3, "LATE_SECONDS", -s3.SIGNING_SECONDS - 1)  # No request is on its way, so no wait.
    backend = type(storage._backend(bucket))
    assert Scenario(tmp_path, bucket, "stats", rerun=True).failing_every_call([backend]) > 30


@pytest.mark.parametrize("check", CONTRACT)
def test_the_contract_of_an_out(check, bucket):
    check(f"{bucket}/out")


def test_an_answer_that_is_cut_off_is_fetched_again(bucket, through):
    storage.write(url := f"{bucket}/file", data := bytes(1000))
    for call in storage.read_versioned, lambda url: storage.fetch(url, 1000):
        with through(faults=1, lose=True, most=1, match="GET /") as proxy:
            assert call(url).data == data
        assert proxy.severed == 1


def test_a_conditional_write_whose_answer_is_lost_succeeds(bucket, through):
    url = f"{bucket}/claim"
    with through(faults=1, lose=True, most=1, match="PUT /" if bucket.startswith("s3") else "POST /") as proxy:
        assert storage.write_if(url, b"mine", None)
    assert proxy.severed == 1
    assert storage.read(url) == b"mine"


@pytest.mark.parametrize("ignored", ["IfMatch", "IfNoneMatch"])
def test_a_server_that_ignores_conditions_is_refused(s3_bucket, monkeypatch, ignored):
    call = s3.S3._call

    def without_condition(self, operation, **parameters):
        parameters.pop(ignored, None)
        return call(self, operation, **parameters)

    monkeypatch.setattr(s3.S3, "_call", without_condition)
    with pytest.raises(UsageError, match="ignores conditional writes"):
        storage.write_if(f"{s3_bucket}/claim", b"mine", None)


def test_an_anonymous_out_is_refused(s3_bucket, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"anon": True})
    monkeypatch.setattr(storage, "_connected", {})
    with pytest.raises(UsageError, match="anonymously"):
        storage.write_if(f"{s3_bucket}/out/_work/run.json", b"{}", None)


@pytest.mark.usefixtures("backend")
def test_a_change_whose_precondition_is_revoked_is_not_made(bucket):
    url, absent = f"{bucket}/a b+é", f"{bucket}/absent"
    storage.write(url, b"1")
    held = dict(zip([url, absent], storage.preconditions([url, absent]), strict=True))
    storage.promote(url, f"{bucket}/in time", held[url])
    time.sleep(max(0, storage.revoke(held)))
    storage.write(absent, b"2")
    for late in url, absent:
        with pytest.raises(PreconditionError):
            storage.promote(late, f"{bucket}/late", held[late])
        with pytest.raises(PreconditionError):
            storage.delete([late], preconditions=held)
    assert [entry.path for entry in storage.walk(bucket)] == ["a b+é", "absent", "in time"]


@pytest.mark.parametrize("bucket", ["s3_bucket"], indirect=True)
def test_a_retry_is_not_sent_after_the_deadline(bucket, through):
    storage.write(f"{bucket}/a", b"1")
    with through(faults=1, cut=False, most=1, latency=2.1) as proxy, pytest.raises(PreconditionError):
        storage.promote(f"{bucket}/a", f"{bucket}/b", Precondition(deadline=int(time.time()) + 2))
    assert (len(proxy.requests), storage.stat(f"{bucket}/b")) == (1, None)


def test_the_server_refuses_a_request_that_was_signed_long_ago(s3_bucket, monkeypatch):
    """This is what ends the wait for an interrupted commit."""
    storage.write(f"{s3_bucket}/a", b"1")
    long_ago = datetime.now(UTC) - timedelta(minutes=15, seconds=10)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: long_ago)
    for late in lambda url: storage.delete([url]), lambda url: storage.promote(url, f"{url}2"):
        with pytest.raises(StorageError, match="RequestTimeTooSkewed"):
            late(f"{s3_bucket}/a")


@pytest.mark.parametrize("bucket", ["s3_bucket"], indirect=True)
def test_a_copy_may_be_silent_for_longer_than_a_read(bucket, through, monkeypatch):
    storage.write(f"{bucket}/a", b"1")
    monkeypatch.setattr("s3fs.S3FileSystem.read_timeout", 0.1)
    with through(latency=0.5) as proxy:
        storage.promote(f"{bucket}/a", f"{bucket}/b")
    assert len(proxy.requests) == 1


@pytest.fixture(params=["moto", "ceph", "express"])
def other_s3(request, s3_bucket, minio, monkeypatch):
    """An empty bucket on moto, behind a proxy that treats ETags as Ceph does, or taken for one of S3 Express."""
    with proxying(minio, ceph=request.param == "ceph") as proxy:
        endpoint = request.getfixturevalue("moto") if request.param == "moto" else proxy.url
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        monkeypatch.setattr(storage, "_connected", {})
        if request.param == "moto":
            botocore.session.Session().create_client("s3").create_bucket(Bucket=s3_bucket[5:])
        if request.param == "express":
            monkeypatch.setattr(s3, "_DIRECTORY_BUCKETS", s3_bucket[5:])
        yield s3_bucket
    if request.param == "express":
        prefixes = re.findall(r"prefix=([^&']+)", unquote(str(proxy.requests)))
        assert {prefix[-1] for prefix in prefixes} <= {"/"}


@pytest.mark.parametrize("check", CONTRACT)
def test_the_contract_of_an_out_on_other_s3_servers(check, other_s3, request):
    if "moto" in request.node.name and check.__name__ == "check_no_update_is_lost":
        return check(f"{other_s3}/out", writers=1)  # moto checks a condition and writes in two steps.
    check(f"{other_s3}/out")


@pytest.mark.parametrize("other_s3", ["moto", "ceph"], indirect=True)
@pytest.mark.parametrize("job", DISTINCT_JOBS)
def test_every_job_writes_to_other_s3_servers(job, everywhere, other_s3):
    jobs, _ = everywhere
    scenebeam(*jobs.small_command(job, f"{other_s3}/out", str(jobs.local)), "--unit-size", "100MB", "--workers", "1")
    scenebeam("verify", f"{other_s3}/out")


def test_a_rerun_replaces_the_result_on_other_s3_servers(other_s3):
    for files in FIRST, SECOND, FIRST:
        commit_files(f"{other_s3}/out", files)
        assert_holds(f"{other_s3}/out", files)


@pytest.mark.parametrize("bucket", ["s3_bucket"], indirect=True)
def test_a_copy_in_parts_needs_a_precondition_only_to_finish(bucket, through, monkeypatch):
    monkeypatch.setattr("scenebeam.core.storage.s3._PART_BYTES", 5 << 20)
    source, target, data = f"{bucket}/source", f"{bucket}/target.html", os.urandom(6 << 20)
    storage.write(source, data)
    too_large = {"match": "target.html", "most": 1, "status": 400, "body": s3_error("InvalidRequest", "Over 5 GB")}
    now = int(time.time())
    with through(faults=1, cut=False, **too_large) as proxy:
        with monkeypatch.context() as patch, pytest.raises(PreconditionError):
            patch.setattr(s3, "time", SimpleNamespace(time=lambda: now + len(proxy.requests)))  # A second for each.
            storage.promote(source, target, Precondition(deadline=now + 1))
        assert storage.stat(target) is None
        proxy.refused = 0
        storage.promote(source, target, *storage.preconditions([source]))
    assert sum("partNumber" in path for _, path in proxy.requests) == 2
    assert storage.read(target) == data


def test_long_listings_are_paged_and_deletes_are_batched(bucket, through):
    names = [f"{number:04}" for number in range(1100)]
    fs, path = fsspec.url_to_fs(bucket)
    fs.pipe({f"{path}/t/{name}": b"1" for name in [*names, "sub/x"]})
    with through() as proxy:
        listing = storage.list_files(f"{bucket}/t")
        assert (next(listing).path, len(proxy.requests)) == ("0000", 1)
        assert ([entry.path for entry in listing], len(proxy.requests)) == (names[1:], 2)
        assert storage.children(f"{bucket}/t").folders == ["sub"]
    with through() as proxy:
        storage.delete([f"{bucket}/t/{name}" for name in names])
    assert len(proxy.requests) == (2 if bucket.startswith("s3") else 1100)
    assert [entry.path for entry in storage.walk(bucket)] == ["t/sub/x"]


@pytest.fixture
def restrict(minio, monkeypatch):
    """Gives this process temporary credentials that have only the manual's policy, and may not presign a URL."""

    def start(bucket, without=""):
        manual = (Path(__file__).parents[2] / "docs/buckets.md").read_text()
        policy = re.search(r"```json(.*?)```", manual, re.DOTALL)[1].replace("BUCKET", bucket.removeprefix("s3://"))
        policy = json.loads(policy.replace(f'"{without}", ', ""))
        presigned = {"StringEquals": {"s3:authType": "REST-QUERY-STRING"}}
        policy["Statement"].append(
            {"Effect": "Deny", "Action": "s3:*", "Resource": "arn:aws:s3:::*", "Condition": presigned}
        )
        sts = botocore.session.Session().create_client("sts", endpoint_url=minio)
        role = {"RoleArn": "arn:aws:iam::000000000000:role/unused", "RoleSessionName": "test"}
        granted = sts.assume_role(**role, Policy=json.dumps(policy))["Credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", granted["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", granted["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", granted["SessionToken"])
        monkeypatch.setattr(storage, "_connected", {})
        with pytest.raises(StorageError, match="access is denied"):
            storage.children(f"{bucket}/team")

    return start


@pytest.mark.parametrize("job", DISTINCT_JOBS)
def test_the_least_policy_serves_every_job(job, everywhere, small, s3_bucket, restrict):
    jobs, _ = everywhere
    source, out = f"{s3_bucket}/team/ds", f"{s3_bucket}/team/out"
    command = jobs.small_command(job, out, source)
    several = {"score": ("entry", "drives"), "dgp": ("dataset",), "evaluate": ("scored",)}
    several["diff"] = ("old-index", "new-index")
    if folders := several.get(job):
        for name in folders:  # These jobs have several inputs.
            upload(jobs.local / name, f"{source}/{name}")
        for listed in jobs.local.glob("*.csv"):
            storage.write(f"{source}/{listed.name}", listed.read_bytes())
    else:
        (place,) = (place for place, word in enumerate(command) if word.startswith(source))
        is_any_dataset = command[place].endswith("/dataset") and job != "keypoints"
        upload(small if is_any_dataset else command[place].replace(source, str(jobs.local)), source)
        command[place] = source
    restrict(s3_bucket)
    scenebeam(*command)
    scenebeam(*command)
    scenebeam("verify", out)


def test_the_least_policy_denies_presigned_requests(s3_bucket, restrict):
    storage.write(f"{s3_bucket}/team/out/file", b"1")
    restrict(s3_bucket)
    client = botocore.session.Session().create_client("s3", config=Config(signature_version="s3v4"))
    with pytest.raises(HTTPError, match="403") as denied:
        urlopen(client.generate_presigned_url("get_object", {"Bucket": s3_bucket[5:], "Key": "team/out/file"}))
    with denied.value:
        assert b"AccessDenied" in denied.value.read()
    assert storage.read(f"{s3_bucket}/team/out/file") == b"1"


def test_a_missing_permission_to_delete_shows_before_any_work(small, s3_bucket, restrict):
    restrict(s3_bucket, without="s3:DeleteObject")
    assert "cannot delete" in scenebeam("index", small, "-o", f"{s3_bucket}/team/out", expect=3).err
    assert {entry.path[:12] for entry in storage.walk(f"{s3_bucket}/team/out")} == {"_work/trial/"}


def test_the_least_policy_tells_absent_from_denied(s3_bucket, restrict):
    kept, other = f"{s3_bucket}/team/ds/kept", f"{s3_bucket}/team/other/file"
    for url in kept, other:
        storage.write(url, b"1")
    restrict(s3_bucket)
    assert storage.stat(f"{s3_bucket}/team/ds") is storage.stat(f"{s3_bucket}/team/ds/none") is None
    with pytest.raises(MissingFileError):
        storage.read(f"{s3_bucket}/team/ds/none")
    for call in storage.stat, storage.read:
        with pytest.raises(StorageError, match="access is denied: AccessDenied"):
            call(other)
    with pytest.raises(StorageError, match=f"cannot delete {kept}: AccessDenied"):
        storage.delete([f"{s3_bucket}/team/out/none", kept])


def s3_error(code, message):
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


@pytest.mark.parametrize("bucket", ["s3_bucket"], indirect=True)
def test_an_absent_object_that_s3_denies_is_absent(bucket, through):
    """AWS, unlike MinIO, may answer 403 for an absent object to a caller who cannot list the whole bucket."""
    storage.write(f"{bucket}/d/there", b"1")
    with through(faults=1, cut=False, status=403, match=f"{bucket[4:]}/d/", body=s3_error("AccessDenied", "No")):
        assert (storage.stat(f"{bucket}/d/the"), storage.stat(f"{bucket}/d/there").size) == (None, 1)
        with pytest.raises(MissingFileError):
            storage.read(f"{bucket}/d/the")
        with pytest.raises(StorageError, match="access is denied"):
            storage.read(f"{bucket}/d/there")


@pytest.mark.parametrize(
    ("bucket", "status", "body"),
    [
        ("s3_bucket", 403, s3_error("InvalidObjectState", "the very reason")),
        ("s3_bucket", 400, s3_error("ExpiredToken", "the very reason")),
        ("s3_bucket", 403, s3_error("RequestTimeTooSkewed", "the very reason")),
        ("gcs_bucket", 403, b'{"error": {"code": 403, "message": "the very reason"}}'),
    ],
    indirect=["bucket"],
)
def test_a_denial_keeps_the_servers_reason(bucket, through, status, body):
    with through(faults=1, cut=False, status=status, body=body):
        for call in storage.read, storage.stat, storage.children, lambda url: storage.delete([url]):
            with pytest.raises(StorageError, match=r"^cannot .* the very reason$"):
                call(f"{bucket}/file")


@pytest.mark.parametrize("kind", ["web identity", "credential_process"])
def test_credentials_that_cannot_be_loaded_are_not_missing_data(kind, minio, tmp_path):
    environment = {**servers.NO_LOOKUPS, "HOME": str(tmp_path), "PATH": "", "AWS_ENDPOINT_URL": minio}
    if kind == "web identity":
        environment["AWS_ROLE_ARN"] = "arn:aws:iam::000000000000:role/unused"
        environment["AWS_WEB_IDENTITY_TOKEN_FILE"] = str(tmp_path / "not-there")
    else:
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/config").write_text("[default]\ncredential_process = not-there\n")
    command = [sys.executable, "-m", "scenebeam.runners", "index", "s3://bucket/data", "-o", tmp_path / "out"]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 3
    assert re.search("the credentials cannot be loaded: .*not-there", line)


@pytest.mark.parametrize("status", [404, 410])
@pytest.mark.parametrize("bucket", ["gcs_bucket"], indirect=True)
def test_a_lost_upload_session_starts_again(bucket, through, status, monkeypatch):
    data = os.urandom(6 << 20)
    with through(faults=1, cut=False, status=status, match="upload_id=", most=2) as proxy:
        initiate = import_module("gcsfs.core").initiate_upload

        async def at_the_proxy(*arguments, **options):  # The emulator names itself in a session's address.
            return re.sub(r"http://[^/]*", proxy.url, await initiate(*arguments, **options))

        monkeypatch.setattr("gcsfs.core.initiate_upload", at_the_proxy)
        storage.write(f"{bucket}/large", data)
    assert proxy.refused == 2  # The chunk, and the request that would cancel the session.
    assert storage.read(f"{bucket}/large") == data


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_silent_server_times_out(scheme, minio, gcs, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.read_timeout", 0.2)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr("scenebeam.core.storage.remote.SILENCE_SECONDS", 0.2)
    monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)
    monkeypatch.setattr(remote._retrying, "stop", tenacity.stop_after_attempt(1))
    monkeypatch.setattr(storage, "_connected", {})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for variable in "AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST":
            monkeypatch.setenv(variable, f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(StorageError, match=r"in time|Timeout"):
            storage.read(f"{scheme}://bucket/file")
        monkeypatch.setattr("scenebeam.core.storage.remote.SILENCE_SECONDS", 0.1)
        monkeypatch.setattr("scenebeam.core.storage.remote._SLOWEST_UPLOAD_BYTES_PER_SECOND", 1e12)
        with pytest.raises(StorageError, match=r"in time|Timeout"):
            storage.write(f"{scheme}://bucket/file", bytes(4_900_000))


def test_objects_get_their_content_type(small, bucket):
    scenebeam("audit", small, "-o", f"{bucket}/out", "--fail-on", "never")
    fs, path = fsspec.url_to_fs(f"{bucket}/out", use_listings_cache=False)
    infos = [fs.info(f"{path}/{name}") for name in ("report.html", "manifest.json", "_status.json")]
    found = [info.get("ContentType") or info["contentType"] for info in infos]
    assert found == ["text/html; charset=utf-8", "application/json", "application/json"]


def test_an_archive_in_a_bucket_is_a_source(small, bucket, tmp_path):
    storage.write(f"{bucket}/all.zip", Path(shutil.make_archive(tmp_path / "all", "zip", small)).read_bytes())
    scenebeam("index", f"zip://::{bucket}/all.zip", "-o", tmp_path / "zip")
    scenebeam("index", small, "-o", tmp_path / "disk")
    assert contents(tmp_path / "zip") == contents(tmp_path / "disk")


@pytest.mark.parametrize("bucket", ["s3_bucket"], indirect=True)
def test_a_server_that_refuses_batches_gets_single_deletes(bucket, through):
    storage.write(f"{bucket}/file", b"1")
    with through(faults=1, cut=False, status=400, match="?delete", body=s3_error("MissingContentMD5", "No")) as proxy:
        storage.delete([f"{bucket}/file", f"{bucket}/none"])
    assert (proxy.refused, list(storage.walk(bucket))) == (1, [])


def test_an_object_that_is_put_back_has_a_new_version(bucket):
    storage.write(f"{bucket}/file", b"same")
    before = storage.stat(f"{bucket}/file")
    time.sleep(1)  # S3 keeps whole seconds.
    storage.write(f"{bucket}/file", b"same")
    assert storage.children(bucket).files == [storage.stat(f"{bucket}/file")] != [before]
