"""Nothing can hang the local runner."""

import os
import signal
import subprocess
import sys
import time

import pytest

from scenebeam.core.errors import RunError
from scenebeam.core.work.pool import dismiss_workers, map_in_processes, reusing_workers
from support.datasets import nth_file
from support.jobs import scenebeam


def test_workers_import_no_beam():
    probe = "'apache_beam' in __import__('sys').modules, __import__('os').getpid()"
    load = "__import__('scenebeam.core.tables.job') and __import__('scenebeam.core.work.receipts')"
    answers = [answer for _, answer in map_in_processes(eval, [f"({load} and {probe})"] * 2, 2)]
    assert [has_beam for has_beam, _ in answers] == [False, False]
    assert os.getpid() not in {pid for _, pid in answers}


def test_only_workers_do_without_pandas():
    pytest.importorskip("pandas")
    probe = (
        "__import__('scenebeam.core.work.pool').core.work.pool.do_without_pandas(),"
        "__import__('pyarrow').array([1]).to_pylist(), 'pandas' in __import__('sys').modules"
    )
    assert [answer for _, answer in map_in_processes(eval, [probe] * 2, 2)] == [(None, [1], False)] * 2
    finders = list(sys.meta_path)
    assert eval(probe) == (None, [1], True) and sys.meta_path == finders


def test_a_dead_worker_is_an_error():
    with pytest.raises(RunError, match="a worker process died"):
        list(map_in_processes(os._exit, [1, 1], 2))


def test_a_failure_does_not_wait_for_the_others():
    with pytest.raises(ValueError, match="non-negative"):
        list(map_in_processes(time.sleep, [3600, -1], 2))


def test_a_named_pipe_is_bad_data(plain, out):
    label = nth_file(plain, "bounding_box_3d/LIDAR")
    label.unlink()
    os.mkfifo(label)
    assert "is not a regular file" in scenebeam("index", plain, "-o", out, expect=1).err


@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_stops_quietly(pristine, out, workers):
    command = [
        sys.executable,
        "-m",
        "scenebeam.runners",
        "export",
        pristine,
        "-o",
        out,
        "--unit-size",
        "1",
        "--workers",
        workers,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert process.stderr.readline().startswith("export: starting on 3 scenes")
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)
        rest = process.stderr.read()  # Ends only when the workers, which share the pipe, have gone too.
    assert (process.returncode, rest.strip()) == (
        130,
        "scenebeam: interrupted; run the same command to go on from here",
    )
    assert not (out / "manifest.json").exists()


def worker_ids():
    probe = "__import__('time').sleep(0.2) or __import__('os').getpid()"
    return {pid for _, pid in map_in_processes(eval, [probe] * 4, 2)}


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_workers_serve_the_next_call_and_end_with_the_block():
    with reusing_workers():
        first = worker_ids()
        assert all(map(is_running, first))
        both = first | worker_ids()
    assert len(both) <= 2
    assert not any(map(is_running, both))


def test_a_failure_leaves_no_worker_for_the_next_call():
    with reusing_workers():
        with pytest.raises(ValueError, match="non-negative"):
            list(map_in_processes(time.sleep, [3600, -1], 2))
        later = worker_ids()
        dismiss_workers()
        assert not any(map(is_running, later))
