"""Two commits to one OUT, with a job so small that every order of their storage calls can be tried."""

import hashlib
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import patch

from scenebeam.core import storage
from scenebeam.core.errors import MissingFileError, RunError
from scenebeam.core.work.lease import take_lease
from scenebeam.core.work.manifest import File
from scenebeam.core.work.owned import check_out
from scenebeam.core.work.pending_commit import PendingCommit
from scenebeam.core.work.run import Origin, OutputSpec, Run
from scenebeam.core.work.verify import verify
from scenebeam.core.work.workspace import stage_bytes

from .faults import at_call, commit_steps, steps_of_commit, take_steps, visible


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def shard(data):
    return {f"table/train-00000000-{sha256(data)[:16]}.bin": data}


# Shards that stay, come and go; fixed names that do so too, or whose contents change but not their size.
FIRST = shard(b"0") | shard(b"1") | {"statistics.json": b"1", "labels.txt": b"1", "scene/rgb/0.jpg": b"1"}
SECOND = shard(b"0") | shard(b"2") | {"statistics.json": b"2", "scene/rgb/0.jpg": b"2", "other/rgb/0.jpg": b"2"}
THIRD = shard(b"3") | {"statistics.json": b"3", "labels.txt": b"3", "scene/rgb/0.jpg": b"3"}


FILES, ORIGIN = OutputSpec(job="files"), Origin("source")


def stage_files(out, files, **more):
    """Gives the arguments of a commit. As in a real job, a shard that is in place is not staged."""
    run = Run(out=str(out))
    take_lease(run, check_out(FILES, run, ORIGIN, []), ORIGIN)
    listed = [
        File(path, 0, len(data), sha256(data))
        if path.startswith("table/") and storage.stat(run.url(path))
        else stage_bytes(run, path, data)
        for path, data in files.items()
    ]
    return PendingCommit(files=listed, **more), FILES, run


def commit_files(out, files, **more):
    """Makes these files the result, and gives the status."""
    return commit_steps(*stage_files(out, files, **more))


def try_commit(out, files):
    with suppress(RunError):
        return commit_files(out, files)
    return None


def assert_holds(out, files):
    verify(str(out))
    found = visible(out)
    del found["manifest.json"]
    assert found == {path: sha256(data) for path, data in files.items()}


def overtake_at_every_call(outs, backend, newer_files, stride=1):
    """Pauses a run before each of its calls in turn, runs a newer one, and resumes. Gives who won each time."""
    winners = []
    for number in itertools.count(step=stride):
        out, newer = f"{outs}/{number}", []
        commit_files(out, FIRST)
        with at_call(
            number, lambda out=out, newer=newer: newer.append(try_commit(out, newer_files)), [backend]
        ) as fired:
            older = try_commit(out, SECOND)
        if not fired:
            return winners
        winner = older or newer[0]
        assert winner, f"both runs failed at call {number}, {fired}"
        assert_holds(out, SECOND if older else newer_files)
        assert json.loads(storage.read(f"{out}/_status.json"))["run"] == winner.run
        winners.append("older" if older else "newer")


class Killed(BaseException):
    """Nothing handles it, so nothing is cleared up."""


def kill_after_late_change(out, backend, newer_files, number):
    """Pauses a run before its Nth copy or deletion, commits a newer one, lets that one call through, and kills it.

    Gives the name of the call, or `None` if the run makes fewer.
    """
    commit_files(out, FIRST)
    counter, late = itertools.count(), []

    def wrap(original):
        def call(*args):
            if "/_work/trial/" in str(args[1]) or next(counter) != number:
                return original(*args)
            late.append(original.__name__)
            commit_files(out, newer_files)
            with suppress(RunError, MissingFileError):
                original(*args)
            raise Killed

        return call

    with patch.multiple(backend, promote=wrap(backend.promote), delete=wrap(backend.delete)), suppress(Killed):
        commit_files(out, SECOND)
    assert_holds(out, newer_files if late else SECOND)
    return late[0] if late else None


def kill_after_every_late_change(outs, backend, newer_files):
    calls = (kill_after_late_change(f"{outs}/{number}", backend, newer_files, number) for number in itertools.count())
    return list(itertools.takewhile(bool, calls))


def interleave(out, backend, newer_files, pause_at, resume_at):
    """Resumes the older run in the middle of the newer one. Says whether each run reached that call."""
    commit_files(out, FIRST)
    stopped, resumed = threading.Event(), threading.Event()

    def pause():
        stopped.set()
        resumed.wait()

    def resume():
        resumed.set()
        older.result()

    with ThreadPoolExecutor(1) as pool, at_call(pause_at, pause, [backend]) as paused:
        older = pool.submit(try_commit, out, SECOND)
        older.add_done_callback(lambda _: stopped.set())
        stopped.wait()
        if older.done():  # It made fewer calls, and the newer run must not pause in its place.
            resumed.set()
        try:
            with at_call(resume_at, resume, [backend]) as interrupted:
                newer = try_commit(out, newer_files)
        finally:
            resume()
    last = json.loads(storage.read(f"{out}/_work/run.json"))["run"]
    for status, files in (newer, newer_files), (older.result(), SECOND):
        if status and status.run == last:
            assert_holds(out, files)
    commit_files(out, THIRD)
    assert_holds(out, THIRD)
    return bool(paused), bool(interrupted)


def outrun_step(out, backend, step, number):
    """Pauses one attempt at a step before its Nth call, while a second attempt and the steps after it are taken.

    The paused one then goes on to its end, and its output is dropped, as on Dataflow. Gives `None` if it makes fewer
    calls, or else whether the second attempt could finish the run, which it cannot while the first has a lock.
    """
    files = SECOND | {"index.json": b"same"}
    commit_files(out, FIRST | {"index.json": b"same"}, entry_points=["index.json"])
    steps = steps_of_commit(*stage_files(out, files, entry_points=["index.json"]))
    given, finished = take_steps(steps[:step]), []

    def second_attempt():
        with suppress(RunError):
            finished.append(take_steps(steps[step:], given))

    with at_call(number, second_attempt, [backend]) as fired, suppress(RunError):
        steps[step](given)
    if not finished:
        take_steps(steps[step:], given)
    assert_holds(out, files)
    assert json.loads(storage.read(f"{out}/_status.json"))["status"] == 0
    return bool(finished) if fired else None


def outrun_at_every_call(outs, backend, step, stride=1):
    numbers = itertools.count(step=stride)
    results = (outrun_step(f"{outs}/{step}-{number}", backend, step, number) for number in numbers)
    return list(itertools.takewhile(lambda result: result is not None, results))
