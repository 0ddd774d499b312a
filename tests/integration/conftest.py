"""One S3 server and one Cloud Storage emulator for the whole test run."""

import itertools
import os
import shutil
from contextlib import contextmanager, nullcontext

import fsspec
import fsspec.config
import pytest

from scenebeam.core import storage
from support import servers
from support.browser import LAPTOP
from support.every_job import EveryJob
from support.proxy import proxying

os.environ.update(servers.NO_LOOKUPS)
_bucket_numbers = itertools.count()


@contextmanager
def _configured(environment):
    """Sets variables for this process and its children. fsspec read its own on import, so it is told again."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        fsspec.config.set_conf_env(fsspec.config.conf)
        yield


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """The endpoint of the server that `s3://` now means."""
    with servers.minio_server(tmp_path_factory.mktemp("minio")) as url, _configured(servers.s3_environment(url)):
        yield url


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    """The endpoint of the emulator that `gs://` now means."""
    with servers.gcs_server(tmp_path_factory.mktemp("gcs")) as url, _configured(servers.gcs_environment(url)):
        yield url


def _new_bucket(protocol):
    name = f"bucket-{next(_bucket_numbers)}"
    fsspec.filesystem(protocol).mkdir(name)
    return f"{protocol}://{name}"


@pytest.fixture
def s3_bucket(minio):
    return _new_bucket("s3")


@pytest.fixture
def gcs_bucket(gcs):
    return _new_bucket("gs")


@pytest.fixture(params=["s3_bucket", "gcs_bucket"])
def bucket(request):
    """The URL of a new, empty bucket, once for each store."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def through(bucket, request, monkeypatch):
    """Sends this process's requests for the bucket through a proxy."""
    server, variable = ("minio", "AWS_ENDPOINT_URL") if bucket.startswith("s3") else ("gcs", "STORAGE_EMULATOR_HOST")

    @contextmanager
    def start(**behaviour):
        with proxying(request.getfixturevalue(server), **behaviour) as proxy, monkeypatch.context() as patch:
            patch.setenv(variable, proxy.url)
            patch.setattr(storage, "_connected", {})
            yield proxy

    return start


@pytest.fixture
def backend(bucket, through, monkeypatch):
    """The bucket's class of backend. On S3 a precondition lasts 2 s at most, and on GCS the proxy checks it."""
    monkeypatch.setattr("scenebeam.core.storage.s3.SIGNING_SECONDS", 2)
    monkeypatch.setattr("scenebeam.core.storage.s3.LATE_SECONDS", 0)
    with through() if bucket.startswith("gs") else nullcontext():
        yield type(storage._backend(bucket))


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    with servers.moto_server(tmp_path_factory.mktemp("moto")) as url:
        yield url


@pytest.fixture(scope="session")
def jobs(minio, tmp_path_factory):
    return EveryJob(tmp_path_factory.mktemp("jobs"), _new_bucket("s3"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser):
    """Anything that the page fetches, logs or throws fails the test."""
    complaints = []

    contexts = []

    def open_(out, width=LAPTOP, anchor="", scripts=True, **options):
        contexts.append(
            browser.new_context(viewport={"width": width, "height": 800}, java_script_enabled=scripts, **options)
        )
        page, url = contexts[-1].new_page(), (out / "report.html").as_uri()
        for event in "console", "pageerror", "dialog":
            page.on(event, complaints.append)
        page.on(
            "request", lambda request: request.url.startswith((url, "data:", "blob:")) or complaints.append(request)
        )
        page.goto(url + anchor)
        if scripts and page.locator(".filters").count():
            page.wait_for_selector(".filters")
        return page

    yield open_
    for context in contexts:
        context.close()
    assert not complaints
