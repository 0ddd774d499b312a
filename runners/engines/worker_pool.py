"""Python processes for embedded Flink. Beam's default, threads of the driver, would share one interpreter lock."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import RunError


@contextmanager
def worker_pool(verbose: bool) -> Iterator[str]:
    """Gives the address of a pool. It and its workers end when its input closes, so they never outlive this process."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])  # Beam starts `python`.
    with subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if verbose else subprocess.DEVNULL,
        env=os.environ | {"PATH": path},
        start_new_session=True,
        text=True,
    ) as pool:
        if not (address := pool.stdout and pool.stdout.readline().strip()):
            raise RunError("the Python workers did not start (--verbose shows why)")
        yield address


if __name__ == "__main__":
    from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

    address, server = BeamFnExternalWorkerPoolServicer.start(use_process=True)
    try:
        print(address, flush=True)
        sys.stdin.read()
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
