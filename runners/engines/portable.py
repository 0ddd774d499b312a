"""Prism and Flink both take their jobs through a job server, which Beam fetches and starts."""

import argparse
import io
import json
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import requests
from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions, PortableOptions
from apache_beam.runners.portability.flink_runner import MAGIC_HOST_NAMES, FlinkRunner
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.portability.prism_runner import PrismRunner
from apache_beam.runners.runner import PipelineState

from ...core.errors import RunError, UsageError
from ...core.storage import urls
from . import Build, Engine, cores, new_pipeline, tell
from .worker_pool import worker_pool

_PRISM_REMEDY = "Beam downloads Prism from its GitHub releases. To use a copy of your own, add --prism_location FILE."
_FLINK_REMEDY = "Beam downloads it from Maven Central. To use a copy of your own, add --flink_job_server_jar FILE."
_SIDECAR = "localhost:50000"
# Flink reports metrics only when a bundle ends, and Beam's default of 1,000 units would be all of most jobs.
_BUNDLE = 10
# After a failure Flink runs steps again, and receipts stand in for checkpoints.
_RESTARTS = {"number_of_execution_retries": 3, "execution_retry_delay": 5000}


@contextmanager
def _submitted(base: type[PortableRunner], options: PipelineOptions, build: Build, remedy: str) -> Iterator[Any]:
    """Gives the result of a running job. Its job server stops on the way out, and not only when Python exits."""
    with ExitStack() as stack:
        server = None
        if not options.view_as(PortableOptions).job_endpoint:
            server = base().default_job_server(options)
            try:
                server.start()
            except (OSError, RuntimeError, ValueError) as error:
                raise RunError(f"the job server did not start: {error}\n{remedy}") from error
            stack.callback(server.stop)

        class Served(base):
            def default_job_server(self, options: PipelineOptions) -> object:
                return server

        yield new_pipeline(Served(), options, build).run()


class Prism(Engine):
    """Beam's portable runner for one machine. It runs the graph that a cluster would, in threads of this process."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        self.pool_size = args.workers or 0  # Prism has no setting for the number of its threads.

    def run(self, build: Build, name: str) -> bool:
        options = self.options("--experiments=disable_prism_server_singleton", job_name=name)
        # Beam's worker threads print the traceback of any failure.
        quiet = redirect_stderr(sys.stderr if self.args.verbose else io.StringIO())
        with quiet, _submitted(PrismRunner, options, build, _PRISM_REMEDY) as result:
            result.wait_until_finish()
        return True


class Flink(Engine):
    """The cluster at `--flink_master`, or else the one embedded in Beam's job server."""

    restarts = True

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        master = self.given.get("flink_master", "[local]").strip()
        if urls.holds_secret(f"://{master.rpartition('://')[2]}"):
            raise UsageError("--flink_master holds a password, which would be stored with the job")
        self._has_cluster = master not in MAGIC_HOST_NAMES
        self._url = (master if "://" in master else f"http://{master}").rstrip("/")
        self.is_remote = self._has_cluster or "job_endpoint" in self.given
        self._parallelism: int | None = self.given.get("parallelism", args.workers)

    def check(self, locations: list[str]) -> None:
        super().check(locations)
        java = self.given.get("job_server_java_launcher", "java")
        if not self.given.keys() & {"job_endpoint", "flink_submit_uber_jar"} and not shutil.which(java):
            raise UsageError(f"--runner flink needs Java 17 for Beam's job server, and `{java}` was not found")
        jar = self.given.get("flink_job_server_jar")
        if jar and "://" not in jar and not Path(jar).is_file():
            raise UsageError(f"--flink_job_server_jar {jar}: no such file")

    def run(self, build: Build, name: str) -> bool:
        name = self.given.get("job_name", name)
        if self._has_cluster:
            return self._run_on_cluster(build, name)
        if not self.is_remote:
            return self._run_embedded(build, name)
        with self._flink_job(build, name, _SIDECAR, parallelism=self._parallelism, sdk_worker_parallelism=0) as result:
            tell(f"Submitted {name} to the job server at {self.given['job_endpoint']}")
            return self.waits and bool(result.wait_until_finish())

    def _flink_job(self, build: Build, name: str, pool: str, **defaults: object) -> AbstractContextManager[Any]:
        """Workers come from `pool` unless the user has named another source of them."""
        if self.given.get("environment_type", "EXTERNAL") == "EXTERNAL" and "environment_options" not in self.given:
            defaults |= {"environment_config": pool}
        defaults |= _RESTARTS if self.is_remote else {"flink_master": "[local]"}
        options = self.options(job_name=name, environment_type="EXTERNAL", max_bundle_size=_BUNDLE, **defaults)
        return _submitted(FlinkRunner, options, build, _FLINK_REMEDY)

    def _run_embedded(self, build: Build, name: str) -> bool:
        workers = self._parallelism or cores()
        # Each shuffle needs buffers for every pair of workers. What crosses one is small, so the buffers can be too.
        network = f"{64 + workers**2 // 2}m"
        configuration = {
            "taskmanager.numberOfTaskSlots": workers,
            "taskmanager.memory.segment-size": "4kb",
            "taskmanager.memory.network.min": network,
            "taskmanager.memory.network.max": network,
        }
        with TemporaryDirectory() as folder, worker_pool(self.args.verbose) as pool:
            Path(folder, "config.yaml").write_text(json.dumps(configuration))
            defaults = {"flink_conf_dir": folder, "parallelism": workers, "sdk_worker_parallelism": workers}
            with self._flink_job(build, name, pool, **defaults) as result:
                tell(f"Running {name} on embedded Flink, which has no console")
                result.wait_until_finish()
        return True

    def _run_on_cluster(self, build: Build, name: str) -> bool:
        defaults, earlier = self._fit_to_cluster(), self._job_ids(name)
        with self._flink_job(build, name, _SIDECAR, **defaults) as result:
            while not (new := self._job_ids(name) - earlier):
                if PipelineState.is_terminal(result.state):
                    return bool(result.wait_until_finish())
                time.sleep(0.5)
            job_id = new.pop()
            page = f"{self._url}/#/job/running/{job_id}/overview"
            cancel = partial(self._ask, f"jobs/{job_id}?mode=cancel", method="PATCH")
            return self.follow(f"Flink job {job_id}", page, lambda: _wait(result), cancel)

    def _fit_to_cluster(self) -> dict[str, object]:
        """The job server for the cluster's version, every free slot, and a Python process for each slot of a node."""
        version = ".".join(self._ask("config", "flink-version").split(".")[:2])
        nodes = self._ask("taskmanagers", "taskmanagers")
        published = FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS
        if version not in published and not self.given.keys() & {"flink_version", "flink_job_server_jar"}:
            raise UsageError(f"{self._url} is Flink {version}, and this Beam runs on {', '.join(published)}")
        parallelism = self._parallelism or sum(node["freeSlots"] for node in nodes)
        if not parallelism:
            raise RunError(f"{self._url} has no free slot; if it starts task managers on demand, add --workers N")
        return {
            "flink_version": version if version in published else None,
            "parallelism": parallelism,
            "sdk_worker_parallelism": min(parallelism, max((node["slotsNumber"] for node in nodes), default=0)),
        }

    def _job_ids(self, name: str) -> set[str]:
        return {job["jid"] for job in self._ask("jobs/overview", "jobs") if job["name"] == name}

    def _ask(self, path: str, field: str = "", method: str = "GET") -> Any:
        try:
            response = requests.request(method, f"{self._url}/{path}", timeout=30)
            response.raise_for_status()
            return response.json()[field] if field else None
        except (requests.RequestException, KeyError, TypeError) as error:
            raise RunError(f"no Flink job manager answers at {self._url} ({type(error).__name__})") from error


def _wait(result: Any) -> None:
    try:
        result.wait_until_finish()
    except RuntimeError as error:
        if "Connection refused" not in str(error) or "Traceback" in str(error):
            raise
        hint = f"Does a pool of Python workers listen beside each task manager? The default is {_SIDECAR}."
        raise RunError(f"{error}\n{hint}") from error
