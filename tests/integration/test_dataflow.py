"""Dataflow, as far as it can be tried without it: Beam's dry run, a stand-in service, and the graph that it is sent."""

import base64
import bz2
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from scenebeam.runners.engines import dataflow
from support import datasets, staged
from support.dataflow import dataflow_service
from support.every_job import DISTINCT_JOBS, JOBS, result_at, status_at, upload
from support.jobs import scenebeam
from support.servers import S3_KEY, S3_SECRET, require_private_network, tool, wait_until

DEPLOY = Path(__file__).resolve().parents[2] / "runners/deploy"
PLACE = {"project": "test-project", "region": "us-central1", "temp_location": "gs://bucket/temp"}


@pytest.fixture(autouse=True)
def service(monkeypatch):
    """It stands in for Cloud Storage too, so it sees any attempt to create a bucket."""
    require_private_network()
    with dataflow_service() as started:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", started.endpoint)
        monkeypatch.setenv("PATH", "")  # Beam would ask gcloud for a region.
        monkeypatch.delenv("CLOUDSDK_COMPUTE_REGION", raising=False)
        yield started


@pytest.fixture
def to_service(service, tmp_path):
    (tmp_path / "temp").mkdir()
    return flags(temp_location=tmp_path / "temp", dataflow_endpoint=service.endpoint)


def flags(**changes):
    given = PLACE | changes
    return ["--runner=dataflow", "--no_auth", *(f"--{name}={value}" for name, value in given.items() if value)]


def dry_run(**changes):
    """Beam checks the cloud's options only if the endpoint is not `localhost`. A dry run does not call it."""
    return flags(dry_run=True, dataflow_endpoint="https://127.0.0.1", **changes)


def options_of(job):
    return job["environment"]["sdkPipelineOptions"]["options"]


def graph_of(job):
    return Path(options_of(job)["pipelineUrl"])


def wheels_of(job):
    return sorted(graph_of(job).parent.glob("*.whl"))


def unpacked(graph):
    """A graph with its pickles, which Beam compresses and writes as base64."""
    found = [graph]
    for text in re.findall(rb"Qlpo[A-Za-z0-9+/]+", graph):
        with suppress(OSError):
            found.append(bz2.BZ2Decompressor().decompress(base64.b64decode(text + b"AAA"[: -len(text) % 4])))
    return b"".join(found)


@pytest.mark.parametrize("name", DISTINCT_JOBS)
def test_every_job_passes_beams_dry_run(name, jobs, service, s3_bucket):
    assert "dry run passed" in scenebeam(*jobs.command(name, s3_bucket), *dry_run()).err
    assert service.requests == []


def test_every_staged_job_holds_no_secret_and_needs_no_driver(jobs, service, to_service, s3_bucket, out):
    service.on_submit = lambda job: "JOB_STATE_RUNNING"
    for number, name in enumerate(JOBS, 1):
        (staging := out / "staging" / name).mkdir(parents=True)
        ran = scenebeam(
            *jobs.command(name, f"{s3_bucket}/{name}"), *to_service, "--no-wait", "--staging_location", staging
        )
        assert f"/dataflow/jobs/us-central1/job-{number}?project=test-project" in ran.err
        assert f"{s3_bucket}/{name}/_status.json" in ran.out

        job = service.jobs[-1]
        assert set(os.listdir(staging)) == {wheels_of(job)[0].name, "extra_packages.txt", "pipeline.pb"}
        sent = json.dumps(job).encode() + unpacked(graph_of(job).read_bytes())
        assert s3_bucket.encode() in sent, "the pickles were not opened"
        assert S3_KEY.encode() not in sent and S3_SECRET.encode() not in sent

    staged.install(tool("staged"), *wheels_of(service.jobs[0]))
    graphs = dict(zip(JOBS, map(graph_of, service.jobs), strict=True))
    names = [*DISTINCT_JOBS, "reader"]  # A user's reader has to travel in the graph.
    worker = staged.run_graphs(tool("staged"), [graphs[name] for name in names])
    assert worker.returncode == 0, worker.stderr
    for name in names:
        assert status_at(f"{s3_bucket}/{name}")["status"] == 0
        assert result_at(f"{s3_bucket}/{name}", out / name) == jobs.expected(name), name


def test_the_wheel_requires_the_clouds_that_the_job_uses(jobs, service, to_service, s3_bucket):
    scenebeam(*jobs.command("stats", s3_bucket), *to_service, "--no-wait", "--workers", 7)
    [job] = service.jobs
    with zipfile.ZipFile(*wheels_of(job)) as wheel:
        [metadata] = [wheel.read(name).decode() for name in wheel.namelist() if name.endswith("/METADATA")]
    assert {"s3fs", "gcsfs"} <= set(re.findall(r"^Requires-Dist: (\w+)[^;\n]*$", metadata, re.MULTILINE))
    [pool] = job["environment"]["workerPools"]
    assert (pool["numWorkers"], pool["autoscalingSettings"]["maxNumWorkers"]) == (7, 7)
    assert options_of(job)["autoscaling_algorithm"] == "NONE"


def test_a_largest_number_of_workers_lets_dataflow_scale(jobs, service, to_service, s3_bucket):
    scenebeam(*jobs.command("stats", s3_bucket), *to_service, "--no-wait", "--workers", 2, "--max_num_workers=9")
    [pool] = service.jobs[0]["environment"]["workerPools"]
    assert (pool["numWorkers"], pool["autoscalingSettings"]["maxNumWorkers"]) == (2, 9)
    assert options_of(service.jobs[0]).get("autoscaling_algorithm") is None


@pytest.mark.parametrize(
    ("job", "options", "machine"),
    [
        ("av2", [], "n1-highmem-2"),
        ("dgp", [], "n1-highmem-2"),
        ("av2", ["--worker_machine_type=n2-standard-8"], "n2-standard-8"),
        ("stats", [], None),
    ],
)
def test_a_job_that_writes_dgp_gets_the_memory_for_its_commit(
    job, options, machine, jobs, service, to_service, s3_bucket
):
    scenebeam(*jobs.command(job, s3_bucket), *to_service, "--no-wait", *options)
    [pool] = service.jobs[0]["environment"]["workerPools"]
    assert pool.get("machineType") == machine


def test_an_image_takes_the_place_of_the_wheel(jobs, service, to_service, s3_bucket):
    scenebeam(*jobs.command("stats", s3_bucket), *to_service, "--no-wait", "--sdk_container_image=example/worker:1")
    [job] = service.jobs
    assert wheels_of(job) == []
    assert b"example/worker:1" in graph_of(job).read_bytes()


@pytest.mark.parametrize("is_sound", [True, False])
def test_a_waiting_driver_reports_what_the_job_recorded(is_sound, plain, service, to_service, s3_bucket):
    image = datasets.nth_file(plain, "rgb/CAMERA_FRONT")
    if not is_sound:
        image.unlink()

    def run(job):
        staged.install(tool("staged"), *wheels_of(job))
        return "JOB_STATE_FAILED" if staged.run_graphs(tool("staged"), [graph_of(job)]).returncode else "JOB_STATE_DONE"

    service.on_submit = run
    ran = scenebeam("stats", upload(plain, f"{s3_bucket}/in"), "-o", f"{s3_bucket}/out", *to_service, expect=None)
    recorded = status_at(f"{s3_bucket}/out")
    if is_sound:
        assert (ran.status, service.state, recorded["status"]) == (0, "JOB_STATE_DONE", 0)
        assert "3 scenes, 15 samples" in ran.out
    else:
        assert (ran.status, service.state, recorded["status"]) == (1, "JOB_STATE_FAILED", 1)
        assert image.name in ran.err and image.name in recorded["message"]


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED"])
def test_a_job_that_ends_early_is_a_failed_run(state, jobs, service, to_service, s3_bucket):
    service.on_submit = lambda job: f"JOB_STATE_{state}"
    assert state in scenebeam(*jobs.command("stats", s3_bucket), *to_service, expect=3).err


def test_a_driver_whose_polling_fails_goes_on_waiting(jobs, service, to_service, s3_bucket, monkeypatch):
    """The second request for the state kills Beam's polling thread, and the job ends only at the fifth."""
    asked = itertools.count(1)

    def refuses_to_answer(path):
        if (number := next(asked)) == 5:
            service.state = "JOB_STATE_CANCELLED"
        return number == 2

    monkeypatch.setattr(dataflow, "_POLL_SECONDS", 0)
    service.on_submit, service.refuses_to_answer = lambda job: "JOB_STATE_RUNNING", refuses_to_answer
    assert "CANCELLED" in scenebeam(*jobs.command("stats", s3_bucket), *to_service, expect=3).err


def test_a_driver_that_loses_contact_does_not_say_that_the_job_failed(
    jobs, service, to_service, s3_bucket, monkeypatch
):
    monkeypatch.setattr(dataflow, "_PATIENCE_SECONDS", 0)
    service.on_submit, service.refuses_to_answer = lambda job: "JOB_STATE_RUNNING", lambda path: True
    said = scenebeam(*jobs.command("stats", s3_bucket), *to_service, expect=3).err
    assert "job-1 may still be running" in said and "failed" not in said
    assert service.state == "JOB_STATE_RUNNING"


def test_a_refused_job_is_a_failed_run(jobs, service, to_service, s3_bucket):
    def refuse(job):
        raise PermissionError("Dataflow API is disabled")

    service.on_submit = refuse
    assert "Dataflow API is disabled" in scenebeam(*jobs.command("stats", s3_bucket), *to_service, expect=3).err


def test_ending_the_driver_cancels_the_job(jobs, service, to_service, s3_bucket):
    def end_once_polled():
        wait_until(lambda: any(line.startswith("GET") for line in service.requests), "the driver to wait")
        os.kill(os.getpid(), signal.SIGTERM)

    service.on_submit = lambda job: "JOB_STATE_RUNNING"
    threading.Thread(target=end_once_polled, daemon=True).start()
    assert "Cancelled Dataflow job job-1" in scenebeam(*jobs.command("stats", s3_bucket), *to_service, expect=130).err
    assert service.state == "JOB_STATE_CANCELLED"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"project": None}, "needs --project"),
        ({"region": None}, "needs --region"),
        ({"temp_location": None}, "needs --temp_location"),
        ({"temp_location": "temp"}, "--temp_location must be a folder in a bucket"),
        ({"staging_location": "s3://bucket/staging"}, "--staging_location must be a folder in a bucket"),
        ({"project": "Not a project"}, "Invalid Project ID"),
    ],
)
def test_what_is_missing_is_caught_and_no_bucket_is_made(changes, message, jobs, service, s3_bucket):
    assert message in scenebeam(*jobs.command("stats", s3_bucket), *dry_run(**changes), expect=2).err
    assert service.requests == []


def test_a_bare_bucket_serves_as_the_temp_location(jobs, service, s3_bucket):
    scenebeam(*jobs.command("stats", s3_bucket), *dry_run(temp_location="gs://bucket"))
    assert service.requests == []


def test_local_paths_are_refused(jobs, service, to_service, s3_bucket, out):
    for command in (jobs.command("stats", out), jobs.command("stats", s3_bucket, jobs.local)):
        assert "is a local path" in scenebeam(*command, *to_service, expect=2).err
    assert service.requests == []


def test_the_flex_template_writes_a_job_for_its_launcher(jobs, service, to_service, s3_bucket, tmp_path):
    given = {"command": "export", "source": f"{jobs.inputs}/dataset", "out": s3_bucket, "arguments": "--split 'val'"}
    declared = json.loads((DEPLOY / "flex_template.json").read_text())["parameters"]
    assert [parameter["name"] for parameter in declared] == list(given)
    assert all(re.match(form, given[each["name"]]) for each in declared for form in each.get("regexes", ()))

    launcher = [*to_service, "--runner=DataflowRunner", "--job_name=nightly", f"--template_location={tmp_path}/job"]
    parameters = [f"--{name}={value}" for name, value in given.items()]
    subprocess.run([sys.executable, DEPLOY / "flex_template.py", *parameters, *launcher], check=True)
    job = json.loads((tmp_path / "job").read_text())
    assert (job["name"], service.jobs) == ("nightly", [])
    assert s3_bucket.encode() in unpacked(next((tmp_path / "temp").rglob("pipeline.pb")).read_bytes())
