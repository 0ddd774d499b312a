"""Prism and Flink, for real. On Flink, the driver and the workers have the installed wheel and not the checkout."""

import base64
import json
import re
import signal
import subprocess
import sys

import apache_beam as beam
import fsspec
import psutil
import pytest
from apache_beam.coders import VarIntCoder
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

from scenebeam.transforms import ComputeStatistics, ListScenes, ReadSamples, ReadTable
from support import datasets, one_graph
from support.every_job import DISTINCT_JOBS, JOBS, comparable, result_at, status_at, upload
from support.flink import MASTER, flink_cluster, job_server_options
from support.jobs import rows, scenebeam
from support.servers import require_private_network, tool, wait_until


@pytest.fixture(scope="module")
def cluster(minio, tmp_path_factory):
    with flink_cluster(tmp_path_factory.mktemp("flink")) as started:
        yield started


@pytest.fixture
def start(tmp_path):
    """Starts a driver, and afterwards checks that nothing it started is left."""
    drivers = []

    def start_driver(command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        drivers.append(subprocess.Popen(list(map(str, command)), cwd=tmp_path, text=True, **pipes))
        return drivers[-1]

    def left_over():
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(tmp_path)]

    yield start_driver
    for driver in drivers:
        driver.terminate()
    wait_until(lambda: not left_over(), "the driver's processes to end", 60)


def finish(driver, status=0):
    out, err = driver.communicate(timeout=480)
    assert (driver.returncode, "Traceback" in err) == (status, False), err
    return out, err


def on_prism(*argv):
    require_private_network()
    return [*argv, "--runner", "prism", "--prism_location", tool("bin/prism")]


def on_flink(*argv, master=MASTER):
    require_private_network()
    where = [f"--flink_master={master}"] if master else []
    return [tool("worker/bin/scenebeam"), *argv, "--runner=flink", *where, *job_server_options()]


def counters(cluster, job):
    """Ours among the metrics that Flink's console shows."""
    [shown] = cluster.get(f"jobs/{job['jid']}/accumulators")["user-task-accumulators"]
    return {
        metric["labels"]["NAME"]: VarIntCoder().decode(base64.b64decode(metric["payload"]))
        for metric in json.loads(shown["value"])["metrics"]["attempted"]
        if metric["labels"].get("NAMESPACE") == "scenebeam"
    }


def task_managers_with_units(cluster, job, branch):
    """Those that the step `Plan` sent units to."""
    [plan] = [each["id"] for each in job["vertices"] if re.search(rf"\]{branch}/.*\bPlan\b", each["name"])]
    edges = [(node["id"], edge) for node in job["plan"]["nodes"] for edge in node.get("inputs", ())]
    [work] = [to for to, edge in edges if (edge["id"], edge["ship_strategy"]) == (plan, "REBALANCE")]
    subtasks = cluster.get(f"jobs/{job['jid']}/vertices/{work}")["subtasks"]
    return {subtask["taskmanager-id"] for subtask in subtasks if subtask["metrics"]["read-records"]}


def restarts(cluster, job):
    return len(cluster.get(f"jobs/{job['jid']}/exceptions")["exceptionHistory"]["entries"])


@pytest.mark.parametrize("name", DISTINCT_JOBS)
def test_prism_gives_what_direct_does(name, jobs, out):
    scenebeam(*on_prism(*jobs.command(name, out)))
    assert comparable(out) == jobs.expected(name)


def test_prism_reports_bad_data(plain, start, out):
    missing = datasets.nth_file(plain, "rgb/CAMERA_FRONT")
    missing.unlink()
    _, err = finish(start([sys.executable, "-m", "scenebeam.runners", *on_prism("stats", plain, "-o", out)]), status=1)
    assert str(missing) in err
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize("has_prism", [True, False])
def test_public_transforms_run_on_the_stock_direct_runner(has_prism, plain, out):
    """That runner is Prism where it can get it, and otherwise Beam's older engine."""
    require_private_network()
    scenebeam("stats", plain, "-o", out / "stats")
    scenebeam("index", plain, "-o", out / "index")
    statistics = json.loads((out / "stats/statistics.json").read_text())
    boxes = [(row["scene"], row["sample"], row["sensor"], row["x"]) for row in rows(out / "index", "bounding_box_3d")]
    location = tool("bin/prism") if has_prism else out / "absent"

    options = PipelineOptions([f"--prism_location={location}", "--experiments=disable_prism_server_singleton"])
    pipeline = beam.Pipeline("DirectRunner", options)
    scenes = pipeline | ListScenes(str(plain))
    assert_that(scenes | ComputeStatistics(), equal_to([statistics]), "Statistics")
    assert_that(scenes | ReadSamples() | beam.combiners.Count.Globally(), equal_to([15]), "Samples")
    places = beam.Map(lambda row: (row["scene"], row["sample"], row["sensor"], row["x"]))
    assert_that(scenes | ReadTable("bounding_box_3d") | places, equal_to(boxes), "Boxes")
    result = pipeline.run()
    assert result.wait_until_finish() == "DONE"
    assert type(result).__module__.endswith("portable_runner") == has_prism


def test_embedded_flink_works_on_local_files(jobs, start, out):
    """Five workers need more network buffers than Flink has by default."""
    finish(start(on_flink(*jobs.command("stats", out), "--workers=5", master=None)))
    assert comparable(out) == jobs.expected("stats")


@pytest.fixture(scope="module")
def every_job_on_flink(jobs, cluster, tmp_path_factory):
    """The folder that holds each job's output, and Flink's account of them."""
    folder = f"{jobs.inputs}-on-flink"
    commands = {name: on_flink(*jobs.command(name, f"{folder}/{name}"))[1:] for name in JOBS}
    command = [tool("worker/bin/python"), "-I", one_graph.__file__, json.dumps(commands)]
    ran = subprocess.run(command, cwd=tmp_path_factory.mktemp("driver"), capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stderr
    return folder, cluster.newest_job()


@pytest.mark.parametrize("name", JOBS)
def test_a_flink_cluster_gives_what_direct_does(name, jobs, cluster, every_job_on_flink, out):
    folder, job = every_job_on_flink
    assert result_at(f"{folder}/{name}", out) == jobs.expected(name)
    busy = 1 if name == "av2" else 2  # Its one log is one unit.
    assert (len(task_managers_with_units(cluster, job, name)), restarts(cluster, job)) == (busy, 0)


def test_the_driver_and_flinks_console_tell_of_a_job(plain, cluster, start, s3_bucket):
    datasets.nth_file(plain, "rgb/CAMERA_FRONT").unlink()
    command = ["stats", upload(plain, f"{s3_bucket}/in"), "-o", f"{s3_bucket}/out", "--on-error=skip"]
    said, err = finish(start(on_flink(*command)))
    job = cluster.newest_job()
    assert f"http://{MASTER}/#/job/running/{job['jid']}/overview" in err
    counted = counters(cluster, job)
    assert (counted["scenes"], counted["samples"], counted["rejects"]) == (3, 15, 1)
    assert f"{counted['files']:,} files read ({counted['bytes'] / 1000:.1f} kB)" in said


def test_a_flink_job_survives_its_driver_and_a_task_manager(jobs, cluster, start, s3_bucket, out):
    command = [*jobs.command("export", s3_bucket), "--unit-size=128KB", "--no-wait"]
    finish(start(on_flink(*command)))
    storage = fsspec.filesystem("s3", use_listings_cache=False)
    wait_until(lambda: storage.find(f"{s3_bucket}/_work/receipts"), "the first unit to be done")
    cluster.task_managers.pop(0).kill()
    assert not storage.exists(f"{s3_bucket}/_INCOMPLETE") and not storage.exists(f"{s3_bucket}/manifest.json")
    cluster.add_task_manager()

    wait_until(lambda: cluster.newest_job()["state"] in ("FINISHED", "FAILED"), "the job to end", 480)
    job = cluster.newest_job()
    assert (job["state"], status_at(s3_bucket)["status"]) == ("FINISHED", 0)
    assert restarts(cluster, job) >= 1
    assert result_at(s3_bucket, out) == jobs.expected("export")


def test_bad_data_fails_a_flink_job_even_after_a_restart(plain, cluster, start, s3_bucket):
    missing = datasets.nth_file(plain, "rgb/CAMERA_FRONT")
    missing.unlink()
    command = ["stats", upload(plain, f"{s3_bucket}/in"), "-o", f"{s3_bucket}/out"]
    _, err = finish(start(on_flink(*command, "--number_of_execution_retries=1", "--execution_retry_delay=1")), status=1)
    assert missing.name in err
    assert (cluster.newest_job()["state"], status_at(f"{s3_bucket}/out")["status"]) == ("FAILED", 1)


def test_ending_the_driver_cancels_a_flink_job(jobs, cluster, start, s3_bucket):
    driver = start(on_flink(*jobs.command("stats", s3_bucket)))
    assert "Submitted Flink job" in driver.stderr.readline()
    driver.send_signal(signal.SIGTERM)
    finish(driver, status=130)
    wait_until(lambda: cluster.newest_job()["state"] == "CANCELED", "the job to be cancelled")
