"""A Dataflow worker in small: an environment that has nothing but the wheel that a job stages, and what that requires.

Usage: staged.py ENVIRONMENT. This fetches the requirements, so that the tests need no network.
"""

import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from scenebeam.runners.engines import dataflow

_UV = Path(sys.executable).with_name("uv")
_RUN = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

for path in sys.argv[1:]:
    graph = beam_runner_api_pb2.Pipeline.FromString(open(path, "rb").read())
    for environment in graph.components.environments.values():
        environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
    FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
assert sys.modules["scenebeam.core"].__file__.startswith(sys.prefix)
"""


def _pip(environment, command, *arguments):
    subprocess.run([_UV, "pip", command, "--quiet", "--python", environment / "bin/python", *arguments], check=True)


def install(environment, package):
    _pip(environment, "install", "--offline", "--no-deps", "--reinstall", package)
    _pip(environment, "check")


def run_graphs(environment, graphs):
    """Runs staged `pipeline.pb` files to their end, with no driver."""
    command = [environment / "bin/python", "-I", "-c", _RUN, *graphs]
    return subprocess.run(command, cwd=environment, capture_output=True, text=True, timeout=600)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    subprocess.run([_UV, "venv", "--quiet", "--clear", "--python", sys.executable, target], check=True)
    with tempfile.TemporaryDirectory() as folder:
        _pip(target, "install", dataflow.pack(Path(folder), ["gcp", "s3"]), f"apache-beam=={version('apache-beam')}")
