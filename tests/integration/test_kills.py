"""Whole processes, killed or racing, on every storage."""

import dataclasses
import random
import subprocess
import sys
import time

import psutil
import pytest

from scenebeam.core import storage
from scenebeam.core.storage.disk import Disk
from scenebeam.core.work import lease as claims
from support import datasets
from support.every_job import DISTINCT_JOBS
from support.faults import assert_never_a_mixture, assert_settled, visible
from support.jobs import scenebeam
from support.races import (
    FIRST,
    THIRD,
    interleave,
    kill_after_every_late_change,
    outrun_at_every_call,
    overtake_at_every_call,
)
from support.servers import wait_until
from support.twice import every_step_twice

SPEC = dataclasses.replace(datasets.PLAIN, samples=12)
# Real servers are slow, so they get every third call. tests/work/test_races.py tries each call on simulated buckets.
STRIDE = 3
# The command, with less to wait on S3 after a run that was killed in its commit.
IMPATIENT = """
from scenebeam.core.storage import s3
s3.SIGNING_SECONDS, s3.LATE_SECONDS = 3, 0
import runpy
runpy.run_module("scenebeam.runners", run_name="__main__")
"""


@pytest.fixture(params=["tmp_path", "s3_bucket", "gcs_bucket"])
def place(request):
    return str(request.getfixturevalue(request.param))


@pytest.fixture
def impatient(monkeypatch):
    """A new run on disk gives way at once to one that is paused in its commit."""
    monkeypatch.setattr(claims, "LOCK_WAIT_SECONDS", 0)


@pytest.mark.parametrize("newer", [FIRST, THIRD], ids=["names come back", "other contents"])
def test_on_disk_a_run_paused_at_any_call_is_overtaken_and_one_wins_whole(tmp_path, impatient, newer):
    assert overtake_at_every_call(tmp_path, Disk, newer).count("newer") > 10


def test_in_a_bucket_a_run_paused_at_a_call_is_overtaken_and_one_wins_whole(bucket, backend):
    assert overtake_at_every_call(bucket, backend, THIRD, STRIDE).count("newer") > 10


def test_a_late_change_is_harmless_though_its_run_is_then_killed(bucket, backend):
    calls = kill_after_every_late_change(bucket, backend, FIRST)
    assert min(calls.count("promote"), calls.count("delete")) >= 6


def test_a_late_attempt_at_the_first_step_of_a_commit_is_harmless(bucket, backend):
    assert outrun_at_every_call(bucket, backend, 0, STRIDE).count(True) > 20 // STRIDE


def resume_at_random_calls(place, backend, times):
    dice = random.Random(0)
    reached = [interleave(f"{place}/{n}", backend, FIRST, dice.randrange(80), dice.randrange(80)) for n in range(times)]
    assert reached.count((True, True)) >= 3


def test_on_disk_a_paused_run_may_resume_in_the_middle_of_the_newer_one(tmp_path, impatient):
    resume_at_random_calls(tmp_path, Disk, 30)


def test_in_a_bucket_a_paused_run_may_resume_in_the_middle_of_the_newer_one(bucket, backend):
    resume_at_random_calls(bucket, backend, 20)


@pytest.mark.parametrize("place", ["tmp_path", "s3_bucket"], indirect=True)
@pytest.mark.parametrize("job", DISTINCT_JOBS)
def test_every_step_may_run_twice_and_again_after_the_run_has_succeeded(job, jobs, place):
    out = f"{place}/out"
    with every_step_twice() as late_attempts:
        scenebeam(*jobs.small_command(job, out, jobs.local), "--workers", "1")
    scenebeam("verify", out)
    result, status = visible(out), storage.read(f"{out}/_status.json")
    assert len(late_attempts) > 6
    for attempt in late_attempts:
        attempt()
        assert (visible(out), storage.read(f"{out}/_status.json")) == (result, status)


def start(source, out, *options):
    command = [sys.executable, "-c", IMPATIENT, "export", source, "-o", out, "--unit-size", "400KB", *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(process):
    message = process.communicate()[1]
    return process.returncode, message


def claim(out):
    return storage.stat(f"{out}/_work/run.json")


def test_kill_at_random_moments(place, tmp_path):
    source, out, dice = datasets.write(tmp_path / "data", SPEC), f"{place}/out", random.Random(place[:2])
    assert finish(start(source, out))[0] == 0
    old = visible(out)
    for number in range(3):
        datasets.nth_file(source, "bounding_box_3d/LIDAR", number=number).write_text("{}")
    assert finish(start(source, tmp_path / "fresh"))[0] == 0
    new = visible(tmp_path / "fresh")

    killed = 0
    for moment in ("work", "work", "commit", "commit"):
        earlier = claim(out)
        process = start(source, out, "--workers", "2", *(["--full"] if moment == "commit" else []))
        wait_until(lambda earlier=earlier: claim(out) != earlier, "the run to begin")
        if moment == "commit":
            journal = storage.stat(f"{out}/_INCOMPLETE")
            while process.poll() is None and storage.stat(f"{out}/_INCOMPLETE") == journal:
                time.sleep(0.002)
        time.sleep(dice.uniform(0, 1.0 if moment == "work" else 0.05))
        if process.poll() is None:
            workers = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            killed += finish(process)[0] == -9
            wait_until(lambda workers=workers: all(map(has_ended, workers)), "the workers to end with their parent", 10)
        assert_never_a_mixture(out, old, new)
    assert killed >= 2
    assert finish(start(source, out))[0] == 0
    assert_settled(out, new)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_two_runs_at_once(place, tmp_path):
    source, out = datasets.write(tmp_path / "data", SPEC), f"{place}/out"
    assert finish(start(source, tmp_path / "alone", "--workers", "1"))[0] == 0
    whole = visible(tmp_path / "alone")
    endings = sorted(map(finish, [start(source, out, "--workers", "1") for _ in range(2)]))
    assert endings[0][0] == 0
    assert endings[1][0] == 0 or (endings[1][0] == 3 and "a newer run has taken over" in endings[1][1])
    assert visible(out) == whole
    assert finish(start(source, out, "--workers", "1"))[0] == 0
    assert_settled(out, whole)
