"""A standalone Flink cluster: a job manager, two task managers, and Beam's pool of Python workers."""

import json
import os
from contextlib import ExitStack, contextmanager

from support.servers import answers, get_json, require_private_network, running, tool, wait_until
from support.worker_image import worker_steps

MASTER = "127.0.0.1:8081"
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
CONFIGURATION = {
    **dict.fromkeys(["jobmanager.rpc.address", "jobmanager.bind-host", "rest.address"], "127.0.0.1"),
    **dict.fromkeys(["rest.bind-address", "taskmanager.host", "taskmanager.bind-host"], "127.0.0.1"),
    "web.refresh-interval": "200ms",
    "heartbeat.interval": "1s",
    "resourcemanager.standalone.start-up-time": "200 d",  # As in runners/deploy/flink.yaml.
    "heartbeat.timeout": "120s",
    "pekko.ask.timeout": "120s",
    "taskmanager.numberOfTaskSlots": 1,
    "taskmanager.memory.segment-size": "4kb",
    # Flink's start scripts work these out from a total. Its Python package has only the jars.
    "taskmanager.cpu.cores": 1,
    "taskmanager.memory.task.heap.size": "512m",
    "taskmanager.memory.task.off-heap.size": "128m",
    "taskmanager.memory.framework.heap.size": "128m",
    "taskmanager.memory.framework.off-heap.size": "128m",
    "taskmanager.memory.managed.size": "128m",
    "taskmanager.memory.network.min": "128m",
    "taskmanager.memory.network.max": "128m",
    "taskmanager.memory.jvm-metaspace.size": "256m",
    "taskmanager.memory.jvm-overhead.min": "192m",
    "taskmanager.memory.jvm-overhead.max": "192m",
}

# On one machine the task managers share a pool. They give their workers the same ids, so one's request to stop a worker
# would end the other's. Left alone, a worker ends when its task manager hangs up.
_SHARED_POOL = """
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.worker import worker_pool_main
import sys
worker_pool_main.BeamFnExternalWorkerPoolServicer.StopWorker = lambda *_: beam_fn_api_pb2.StopWorkerResponse()
worker_pool_main.main(sys.argv[1:])
"""


def job_server_options():
    jar = tool("job-server/job-server.jar")
    return [f"--flink_job_server_jar={jar}", *(f"--job_server_jvm_property={flag}" for flag in QUICK_JVM)]


class Cluster:
    """Keeps its logs in `folder`. The Python workers get this process's environment, and so its storage servers."""

    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.task_managers = []
        (folder / "config.yaml").write_text(json.dumps(CONFIGURATION | {"io.tmp.dirs": str(folder)}))
        self._start_java("jobmanager", "entrypoint.StandaloneSessionClusterEntrypoint")
        self._start_worker_pool()
        self.add_task_manager()
        self.add_task_manager()
        wait_until(lambda: answers(f"http://{MASTER}/overview") and self.get("overview")["slots-total"] == 2, "Flink")

    def get(self, path):
        return get_json(f"http://{MASTER}/{path}")

    def newest_job(self):
        return self.get("jobs/" + max(self.get("jobs/overview")["jobs"], key=lambda job: job["start-time"])["jid"])

    def add_task_manager(self):
        self.task_managers.append(self._start_java("taskmanager", "taskexecutor.TaskManagerRunner"))

    def _start_java(self, name, main):
        jars = tool("flink/pyflink/lib") / "*"
        command = ["java", *QUICK_JVM, "-cp", jars, f"org.apache.flink.runtime.{main}", "-c", self._folder]
        return self._stack.enter_context(running(command, self._folder / f"{name}.log"))

    def _start_worker_pool(self):
        """As the worker image's `--worker_pool` does, with the image's variables."""
        programs = tool("worker/bin")
        command = [programs / "python", "-c", _SHARED_POOL, "--service_port=50000"]
        command.append(f"--container_executable={tool('bin/container')}")
        variables = dict(rest.split("=") for instruction, rest in worker_steps() if instruction == "ENV")
        variables |= {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": ""}
        self.pool = self._stack.enter_context(
            running(command, self._folder / "pool.log", cwd=self._folder, env=os.environ | variables)
        )


@contextmanager
def flink_cluster(folder):
    require_private_network()
    with ExitStack() as stack:
        yield Cluster(folder, stack)
