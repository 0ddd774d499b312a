"""The deployment files, as far as they can be tried with no Docker engine and no Kubernetes."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import yaml

from support import datasets
from support.servers import tool, wait_until

DEPLOY = Path(__file__).resolve().parents[2] / "runners/deploy"


def run(*command, cwd=None):
    ran = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_the_dockerfile_passes_hadolint():
    assert run(tool("linters/bin/hadolint"), "--failure-threshold=style", DEPLOY / "Dockerfile") == ""


def test_the_flink_deployment_follows_the_kubernetes_schemas():
    assert run(tool("linters/bin/kubernetes-validate"), "--strict", DEPLOY / "flink.yaml").count(" passed ") == 4


def test_flink_can_share_out_the_memory_that_the_deployment_gives_it(tmp_path):
    """Flink's start scripts ask this same class for the JVM's arguments."""
    settings = next(yaml.safe_load_all((DEPLOY / "flink.yaml").read_text()))["data"]["FLINK_PROPERTIES"]
    (tmp_path / "config.yaml").write_text(settings)
    jars = f"{tool('flink/pyflink/lib')}/*:{tool('flink/pyflink/bin/bash-java-utils.jar')}"
    utility = ["java", "-cp", jars, "org.apache.flink.runtime.util.bash.BashJavaUtils"]
    assert "taskmanager.numberOfTaskSlots=4" in run(*utility, "GET_TM_RESOURCE_PARAMS", "--configDir", tmp_path)
    assert re.search(r"-Xmx\d+", run(*utility, "GET_JM_RESOURCE_PARAMS", "--configDir", tmp_path))


def test_the_dockerfiles_steps_install_a_package_that_needs_no_checkout(tmp_path):
    code = "import gcsfs, s3fs, scenebeam.core; print(scenebeam.core.__file__)"
    found = run(tool("worker/bin/python"), "-I", "-c", code, cwd=tmp_path)
    assert Path(found.strip()).is_relative_to(tool("worker/lib"))


def test_a_direct_run_as_process_1_obeys_sigterm(tmp_path):
    dataset = datasets.write(tmp_path / "dataset", datasets.PLAIN)
    as_process_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    command = [sys.executable, "-m", "scenebeam.runners", "audit", dataset, "-o", tmp_path / "out", "--workers", "2"]
    with subprocess.Popen([*as_process_1, *command]) as container:
        wait_until((tmp_path / "out").exists, "the run to start")
        [process_1] = psutil.Process(container.pid).children()
        process_1.terminate()
    assert container.returncode == 128 + signal.SIGTERM
    assert not (tmp_path / "out/manifest.json").exists()
