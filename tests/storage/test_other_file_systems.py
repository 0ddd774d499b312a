"""Any fsspec file system works rightly, or is refused with the reason before any work."""

import os
import shutil
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from scenebeam.core import storage
from scenebeam.core.errors import DataError, StorageError, UsageError
from scenebeam.core.storage.disk import Disk
from support.jobs import contents, scenebeam


@contextmanager
def serving(folder, indexes=True):
    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            return super().list_directory(path) if indexes else self.send_error(404)

        def send_head(self):
            return self.send_error(403) if "secret" in self.path else super().send_head()

        def end_headers(self):
            self.send_header("ETag", '"1"')
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("indexes", [True, False])
@pytest.mark.parametrize("path", ["", "/scene_dataset_v1.0.json"])
def test_a_dataset_over_http_is_refused(pristine, out, indexes, path):
    with serving(pristine, indexes) as url:
        assert "http:// cannot list a folder" in scenebeam("index", url + path, "-o", out, expect=2).err
    assert not out.exists()


def test_a_single_file_over_http_is_read_and_a_denial_is_not_absence(tmp_path):
    (tmp_path / "a b.json").write_bytes(b"12345")
    with serving(tmp_path) as url:
        storage.require_readable(f"{url}/a b.json")
        assert (storage.stat(f"{url}/a b.json").size, storage.read(f"{url}/a b.json")) == (5, b"12345")
        assert storage.stat(f"{url}/none") is None
        with pytest.raises(StorageError, match="access is denied"):
            storage.stat(f"{url}/secret")
        with storage.open_file(f"{url}/a b.json") as file, pytest.raises(StorageError, match="byte ranges"):
            file.seek(2)
            file.read()


class Timeless(MemoryFileSystem):
    """Gives only the time of a file's creation, which on most storage says nothing of its changes."""

    protocol = "timeless"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("timeless://"))


fsspec.register_implementation("timeless", Timeless, clobber=True)


def test_storage_without_versions_is_refused(tmp_path, out):
    storage.write(f"memory:/{tmp_path}/scene/scene.json", b"{}")
    storage.require_readable(f"memory:/{tmp_path}")
    assert "gives files no version" in scenebeam("index", f"timeless:/{tmp_path}", "-o", out, expect=2).err
    assert not out.exists()


def test_a_cache_is_refused():
    with pytest.raises(UsageError, match="a cache may give the old contents"):
        storage.require_readable("simplecache::memory://data")


@pytest.mark.parametrize("target", ["timeless://out", "zip://out::{}/a.zip", "http://127.0.0.1:1/out"])
def test_an_out_without_conditional_writes_is_refused(target, tmp_path):
    with pytest.raises(UsageError, match="cannot hold a job's output"):
        storage.require_writable(target.format(tmp_path))


def test_a_job_refuses_such_an_out_before_any_work(pristine, tmp_path):
    assert "cannot hold a job's output" in scenebeam("index", pristine, "-o", f"timeless:/{tmp_path}", expect=2).err
    assert list(storage.walk(f"timeless:/{tmp_path}")) == []


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_is_opened_once_for_a_job(kind, plain, tmp_path, monkeypatch):
    archive = shutil.make_archive(tmp_path / "all", kind, tmp_path, plain.name)
    opened, open_file = [], Disk.open
    monkeypatch.setattr(Disk, "open", lambda disk, url: opened.append(url) or open_file(disk, url))
    scenebeam("index", f"{kind}://{plain.name}::{archive}", "-o", tmp_path / "archive")
    assert opened.count(archive) == 1
    scenebeam("index", plain, "-o", tmp_path / "disk")
    assert contents(tmp_path / "archive") == contents(tmp_path / "disk")


def test_a_replaced_archive_is_seen(tmp_path):
    def replace_with(**members):
        with zipfile.ZipFile(tmp_path / "new.zip", "w") as archive:
            for name, data in members.items():
                archive.writestr(f"d/{name}", data)
        os.replace(tmp_path / "new.zip", tmp_path / "a.zip")
        return {entry.path: entry.version for entry in storage.walk(f"zip://d::{tmp_path}/a.zip")}

    before, after = replace_with(same="1", edited="2"), replace_with(same="1", edited="3", new="4")
    assert [name for name in after if after[name] != before.get(name)] == ["edited", "new"]
    assert storage.read(f"zip://d/edited::{tmp_path}/a.zip") == b"3"


@pytest.mark.parametrize("scheme", ["", "memory:/"])
def test_a_bad_archive_is_bad_data(scheme, tmp_path):
    storage.write(archive := f"{scheme}{tmp_path}/a.zip", b"not a zip")
    with pytest.raises(DataError, match="cannot be read as a zip archive"):
        storage.children(f"zip://::{archive}")


@pytest.mark.parametrize(("kind", "format_"), [("zip", "zip"), ("tar", "gztar")])
def test_a_compressed_archive_is_read_through_ranges(kind, format_, tmp_path):
    storage.write(f"{tmp_path}/d/file", data := os.urandom(3 << 20))
    archive = shutil.make_archive(tmp_path / "all", format_, tmp_path, "d")
    storage.write(f"memory:/{archive}", storage.read(archive))
    assert storage.read(f"{kind}://d/file::memory:/{archive}") == data
    assert storage.stat(f"{kind}://d/none::memory:/{archive}") is None
