"""Each file in runners/schedules/ passes its scheduler's own tool, and its command is one that works."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml
from google.cloud.dataflow_v1beta3 import LaunchFlexTemplateRequest

from scenebeam.runners.cli import make_parser
from support import defects
from support.protos import ROOT
from support.servers import tool

SCHEDULES = ROOT / "runners/schedules"
BIN = Path(sys.executable).parent


def run(*command, **environment):
    ran = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
    assert ran.returncode == 0, ran
    return ran.stdout + ran.stderr


def assert_audits_for_news(argv):
    args = make_parser().parse_args(argv)
    assert (argv[0], args.fail_on) == ("audit", "new")


def test_cron_prints_only_on_the_night_that_something_is_new(plain, out):
    path = SCHEDULES / "scenebeam-audit.cron"
    assert "successfully checked" in run("crontab", "-n", path)
    command = path.read_text().splitlines()[-1].split(maxsplit=5)[5]
    assert "%" not in command  # Cron would turn it into a new line.
    assert re.search(r" timeout .* 23h scenebeam ", command)
    defects.missing_file(plain)
    nights = [run("sh", "-c", command, SOURCE=str(plain), OUT=str(out), PATH=f"{BIN}:/usr/bin:/bin") for _ in range(2)]
    assert "new error missing-file" in nights[0]
    assert nights[1] == ""


def test_systemd_restarts_only_a_run_that_failed(tmp_path):
    units = [tmp_path / f"scenebeam-audit.{kind}" for kind in ("service", "timer")]
    for unit in units:
        unit.write_text((SCHEDULES / unit.name).read_text().replace("/opt/scenebeam/bin", str(BIN)))
    assert run("systemd-analyze", "verify", *units) == ""
    service = dict(re.findall(r"(?m)^(\w+)=(.*)", units[0].read_text()))
    assert (service["Restart"], service["RestartForceExitStatus"]) == ("on-abnormal", "3")
    # All attempts, with their pauses, lie within the limit's interval, or a run that always hangs would never stop.
    assert (service["RuntimeMaxSec"], service["StartLimitBurst"], service["StartLimitIntervalSec"]) == (
        "7h",
        "3",
        "23h",
    )
    assert_audits_for_news(shlex.split(service["ExecStart"])[1:])


def test_kubernetes_does_not_retry_status_1():
    path = SCHEDULES / "kubernetes.yaml"
    assert " passed " in run(tool("linters/bin/kubernetes-validate"), "--strict", path)
    job = yaml.safe_load(path.read_text())["spec"]["jobTemplate"]["spec"]
    assert job["activeDeadlineSeconds"] < 24 * 3600
    pod = job["template"]["spec"]
    [container], [rule] = pod["containers"], job["podFailurePolicy"]["rules"]
    assert (pod["restartPolicy"], rule["action"]) == ("Never", "FailJob")
    assert rule["onExitCodes"] == {"containerName": container["name"], "operator": "In", "values": [1, 2]}
    assert_audits_for_news(container["args"])


def test_cloud_scheduler_launches_the_template_once():
    flags = yaml.safe_load((SCHEDULES / "cloud-scheduler.yaml").read_text())
    assert flags["--max-retry-attempts"] == 0
    launch = LaunchFlexTemplateRequest.from_json(flags["--message-body"]).launch_parameter
    given = dict(launch.parameters)
    assert given.pop("sdk_container_image") == "IMAGE"
    assert list(launch.environment.additional_experiments) == [f"max_workflow_runtime_walltime_seconds={23 * 3600}"]
    declared = json.loads((ROOT / "runners/deploy/flex_template.json").read_text())["parameters"]
    assert given.keys() == {parameter["name"] for parameter in declared}
    assert all(re.match(regex, given[p["name"]]) for p in declared for regex in p.get("regexes", ()))
    assert_audits_for_news([given["command"], given["source"], "-o", given["out"], *shlex.split(given["arguments"])])
