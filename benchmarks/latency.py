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
from measuring import SCENEBEAM, print_table, timed

from support import servers
from support.proxy import proxying

LATENCY = 0.03
TARGET = 20
LOOP_FILES = 200


def main(folder: Path) -> float:
    root = make_dataset(folder / "dataset", 20, 100).parent
    names = [path.relative_to(root).as_posix() for path in root.rglob("*.json")]
    with servers.minio_server(folder / "minio") as endpoint, proxying(endpoint, latency=LATENCY) as proxy:
        os.environ.update(servers.s3_environment(endpoint))
        bucket = fsspec.filesystem("s3")
        bucket.mkdir("data")
        bucket.pipe({f"data/{name}": (root / name).read_bytes() for name in names}, batch_size=16)

        os.environ.update(servers.s3_environment(proxy.url))
        slow = fsspec.filesystem("s3", max_concurrency=1, skip_instance_cache=True)
        slow.cat_file(f"data/{names[0]}")
        start = time.perf_counter()
        for name in names[:LOOP_FILES]:
            slow.cat_file(f"data/{name}")
        loop = LOOP_FILES / (time.perf_counter() - start)
        took = timed(*SCENEBEAM, "index", "s3://data", "-o", folder / "out")
    ours = len(names) / took.wall
    print_table(
        [f"At {LATENCY * 1000:.0f} ms a request", "Files a second", "Times the loop (target)", "CPU ms a file"],
        [
            ["sequential loop", f"{loop:.0f}", "", ""],
            [
                f"`index`, {len(names):,} files",
                f"{ours:.0f}",
                f"{ours / loop:.1f} ({TARGET})",
                f"{took.cpu / len(names) * 1e3:.2f}",
            ],
        ],
    )
    return ours / loop


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) >= TARGET else "\nThe target was missed.")
