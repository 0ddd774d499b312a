"""The real gcloud turns cloud-scheduler.yaml into a request."""

import base64
import os
import subprocess

import yaml

from support.dataflow import dataflow_service
from support.protos import ROOT
from support.servers import require_private_network, tool

FLAGS = ROOT / "runners/schedules/cloud-scheduler.yaml"


def test_gcloud_makes_a_job_that_is_never_retried(tmp_path):
    """Dataflow's stand-in keeps whatever is posted to it, so it serves for Cloud Scheduler too."""
    require_private_network()
    command = tool("gcloud/bin/gcloud"), "scheduler", "jobs", "create", "http", "scenebeam-audit", "--flags-file", FLAGS
    with dataflow_service() as service:
        settings = {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDSCHEDULER": f"{service.endpoint}/",
            "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            "CLOUDSDK_CONFIG": str(tmp_path),
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_PYTHON": str(tool("gcloud/bin/python")),
        }
        subprocess.run(command, env=os.environ | settings, check=True)
    [job] = service.jobs
    assert (job["schedule"], job["retryConfig"]["retryCount"]) == ("17 2 * * *", 0)
    assert (
        base64.urlsafe_b64decode(job["httpTarget"]["body"]).decode()
        == yaml.safe_load(FLAGS.read_text())["--message-body"]
    )
