import sys
from concurrent.futures import Future
from pathlib import Path

import pytest

from scenebeam.core import storage
from scenebeam.core.errors import UsageError
from scenebeam.core.storage import files, urls
from scenebeam.core.storage.backend import Fetched
from support.jobs import contents, scenebeam, snapshot
from support.storage_contract import CONTRACT


@pytest.mark.parametrize(
    ("base", "path", "joined"),
    [
        ("/data/scene", "../b/./c.json", "/data/b/c.json"),
        ("/data", "/etc/x", "/etc/x"),
        ("s3://bucket/a", "b c/[1].png", "s3://bucket/a/b c/[1].png"),
        ("s3://bucket/a", "gcs://other/x", "gs://other/x"),
        ("zip://a::s3://bucket/all.zip", "b.json", "zip://a/b.json::s3://bucket/all.zip"),
    ],
)
def test_join(base, path, joined):
    assert urls.join(base, path) == joined


@pytest.mark.parametrize(
    "url", ["s3://bucket/data2/x", "gs://bucket/data/x", "s3://bucket/data/x::file:///etc/a.zip", "/bucket/data"]
)
def test_a_similar_name_is_not_within(url):
    assert urls.is_within("s3://bucket/data/x", "s3://bucket/data")
    assert not urls.is_within(url, "s3://bucket/data")


def test_any_fsspec_url_serves_as_source_and_output(plain, tmp_path):
    home = f"memory://{tmp_path.name}"
    for path, data in snapshot(plain).items():
        storage.write(f"{home}/data/{path}", data)
    scenebeam("export", f"{home}/data", "-o", f"{home}/out")
    scenebeam("verify", f"{home}/out")
    for entry in storage.walk(f"{home}/out"):
        storage.write(f"{tmp_path}/copy/{entry.path}", storage.read(f"{home}/out/{entry.path}"))
    scenebeam("export", plain, "-o", tmp_path / "disk")
    assert contents(tmp_path / "copy") == contents(tmp_path / "disk")


def test_read_ahead_keeps_to_its_budget(monkeypatch):
    fetched = []

    def start_read(url, *_):
        fetched.append(url)
        future = Future()
        future.set_result(Fetched(None, bytes(16 << 20)))
        return future

    monkeypatch.setattr(files, "start_read", start_read)
    names = [f"s3://bucket/{number}.png" for number in range(60)]
    with files.Files() as reader:
        reader.expect(names)
        for number, name in enumerate(names):
            reader.read(name)
            assert len(fetched) - number <= (17 if number < 16 else 5)  # A guess of 4 MB each, and then the real 16.
    assert sorted(fetched) == sorted(names)


def test_a_missing_extra_gets_one_line(monkeypatch):
    monkeypatch.setattr("scenebeam.core.storage._connected", {})
    monkeypatch.setattr(sys.modules["fsspec.registry"], "registry", {})
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match=r"install scenebeam with its \[s3\] extra"):
        storage.read("s3://bucket/key")


@pytest.mark.parametrize("mangled", [Path("s3://bucket/out"), "GS:/bucket/out"])
def test_a_bucket_with_one_slash_is_not_taken_for_a_local_folder(mangled):
    with pytest.raises(UsageError, match="a bucket's URL starts with"):
        urls.normalize(mangled)


@pytest.mark.parametrize("scheme", ["", "memory:/"])
@pytest.mark.parametrize("check", CONTRACT)
def test_the_contract_of_an_out(check, scheme, tmp_path):
    check(f"{scheme}{tmp_path}")
