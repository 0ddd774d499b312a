"""Real storage servers on loopback, and the environment that points s3fs and gcsfs at them."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
S3_KEY, S3_SECRET = "scenebeam-test-key", "scenebeam-test-secret"

# The cloud libraries read some of these when they are imported.
NO_LOOKUPS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
}


def tool(relative):
    path = TOOLS / relative
    if not path.exists():
        pytest.skip(f"needs `make .tools/{relative}`")
    return path


def require_private_network():
    """Prism, Beam's Java servers and its worker pool listen on every interface, so there must be none but loopback."""
    if any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo"):
        pytest.skip("needs a network namespace of its own; run `make test-cluster`")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get_json(url):
    with urllib.request.urlopen(url, timeout=10) as response:
        return json.load(response)


def answers(url):
    try:
        urllib.request.urlopen(url, timeout=2).close()
    except OSError:
        return False
    return True


def wait_until(condition, what, seconds=240):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return value


@contextmanager
def running(command, log, ready=lambda: True, **popen):
    """Starts a process that writes to the file `log`, yields it once `ready()`, then kills it and its children."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **popen)
    try:
        wait_until(lambda: process.poll() is not None or ready(), f"{command[0]} to start; see {log}")
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        if process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@contextmanager
def minio_server(folder):
    """Yields the endpoint of an empty S3 server that keeps its data and log in `folder`."""
    address = f"127.0.0.1:{free_port()}"
    command = [tool("bin/minio"), "server", folder / "data", "--address", address, "--certs-dir", folder / "certs"]
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "MINIO_ROOT_USER": S3_KEY,
        "MINIO_ROOT_PASSWORD": S3_SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    endpoint = f"http://{address}"
    with running(command, folder / "minio.log", lambda: answers(f"{endpoint}/minio/health/cluster"), env=environment):
        yield endpoint


@contextmanager
def moto_server(folder):
    """Yields the endpoint of moto, the stand-in for S3 that many users test with. It keeps its log in `folder`."""
    port = free_port()
    endpoint, command = (
        f"http://127.0.0.1:{port}",
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", f"-p{port}"],
    )
    with running(command, folder / "moto.log", lambda: answers(f"{endpoint}/moto-api/"), env=os.environ | NO_LOOKUPS):
        yield endpoint


@contextmanager
def gcs_server(folder):
    """Yields the endpoint of an empty Cloud Storage emulator that keeps its data in memory and its log in `folder`."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"
    command = [tool("bin/fake-gcs-server"), "-backend=memory", "-scheme=http", "-host=127.0.0.1", f"-port={port}"]
    command += [f"-external-url={endpoint}", f"-public-host=127.0.0.1:{port}", "-log-level=error"]
    with running(command, folder / "gcs.log", lambda: answers(f"{endpoint}/storage/v1/b")):
        yield endpoint


def s3_environment(endpoint):
    return NO_LOOKUPS | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
    }


def gcs_environment(endpoint):
    return NO_LOOKUPS | {"STORAGE_EMULATOR_HOST": endpoint, "FSSPEC_GS": '{"token": "anon", "project": "test"}'}
