"""How many files a second `index` reads from a slow bucket, beside a loop that fetches them one by one.

The bucket is MinIO behind a proxy that delays every request. It exits with 1 if the target is missed.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import fsspec
from inputs import make_dataset
from measuring import SCENEBEAM, Seconds, print_table, timed

from support import servers
from support.proxy import proxying

LATENCY = 0.03
TARGET = 20
LOOP_FILES = 200


def upload(root: Path, bucket: str) -> list[str]:
    """Only the JSON files, which are all that `index` reads."""
    files = {f"{bucket}/{path.relative_to(root).as_posix()}": path.read_bytes() for path in root.rglob("*.json")}
    storage = fsspec.filesystem("s3")
    storage.mkdir(bucket)
    storage.pipe(files, batch_size=16)
    return list(files)


def loop_speed(names: list[str]) -> float:
    storage = fsspec.filesystem("s3", max_concurrency=1, skip_instance_cache=True)
    storage.cat_file(names[0])
    start = time.perf_counter()
    for name in names:
        storage.cat_file(name)
    return len(names) / (time.perf_counter() - start)


def main(folder: Path) -> float:
    with servers.minio_server(folder / "minio") as endpoint, proxying(endpoint, latency=LATENCY) as proxy:
        os.environ.update(servers.s3_environment(endpoint))
        names = upload(make_dataset(folder / "large", 20, 100).parent, "large")
        upload(make_dataset(folder / "small", 2, 1).parent, "small")
        os.environ.update(servers.s3_environment(proxy.url))
        loop = loop_speed(names[:LOOP_FILES])
        idle = timed(*SCENEBEAM, "index", "s3://small", "-o", folder / "idle", "--unit-size", "64KB")
        whole = timed(*SCENEBEAM, "index", "s3://large", "-o", folder / "out")
    net = Seconds(whole.wall - idle.wall, whole.cpu - idle.cpu)

    def row(name: str, took: Seconds, target: str = "") -> list[str]:
        speed = len(names) / took.wall
        return [name, f"{speed:.0f}", f"{speed / loop:.1f}{target}", f"{took.cpu / len(names) * 1e3:.1f}"]

    print_table(
        [f"{len(names):,} files at {LATENCY * 1000:.0f} ms", "Files a second", "Ratio (target)", "CPU ms a file"],
        [
            ["sequential loop", f"{loop:.0f}", "", ""],
            row("`index`", whole, f" ({TARGET})"),
            row("`index`, start-up aside", net),
        ],
    )
    return len(names) / whole.wall / loop


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) >= TARGET else "\nThe target was missed.")
