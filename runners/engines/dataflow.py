"""Google Cloud Dataflow.

Unless an image is given, the installed scenebeam is packed back into a wheel for the workers, which needs no checkout
and no build.
"""

import argparse
import base64
import hashlib
import zipfile
from collections.abc import Collection
from contextlib import suppress
from importlib import metadata, resources
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from apache_beam.options.pipeline_options import GoogleCloudOptions, SetupOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow import dataflow_runner
from apache_beam.runners.runner import PipelineState
from tenacity import Retrying, stop_after_delay, wait_fixed

from ...core.errors import RunError, UsageError
from ...core.storage import urls
from ...core.storage.backend import EXTRAS
from . import Build, Engine, new_pipeline, tell

_LAYERS = ("core", "transforms", "pipelines", "runners")
_WHEEL = b"Wheel-Version: 1.0\nGenerator: scenebeam\nRoot-Is-Purelib: true\nTag: py3-none-any\n"

_CONSOLE = "https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job_id}?project={cloud.project}"
_POLL_SECONDS = 5
# A DGP result has a file for each datum, and one worker plans its commit. The default machine has only 3.75 GB.
_MACHINE_FOR_DGP = "n1-highmem-2"
_PATIENCE_SECONDS = 15 * 60


def pack(folder: Path, extras: Collection[str]) -> Path:
    """Beam installs a staged wheel without extras, so the requirements of `extras` become plain ones."""
    distribution = metadata.distribution("scenebeam")
    name = f"scenebeam-{distribution.version}"
    described = f"Metadata-Version: 2.1\nName: scenebeam\nVersion: {distribution.version}\n"
    described += "".join(f"Requires-Dist: {requirement}\n" for requirement in distribution.requires or [])
    for extra in extras:
        described = described.replace(f'; extra == "{extra}"\n', "\n")
    files = _package_files()
    files[f"{name}.dist-info/METADATA"] = described.encode()
    files[f"{name}.dist-info/WHEEL"] = _WHEEL

    path = folder / f"{name}-py3-none-any.whl"
    record, lines = f"{name}.dist-info/RECORD", []
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, data in files.items():
            wheel.writestr(member, data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            lines.append(f"{member},sha256={digest},{len(data)}\n")
        wheel.writestr(record, "".join([*lines, f"{record},,\n"]))
    return path


def _package_files() -> dict[str, bytes]:
    """Files of packages only: in an editable install, a layer's folder also holds caches and deployment files."""
    files = {}
    for layer in _LAYERS:
        root = Path(str(resources.files(f"scenebeam.{layer}")))
        for path in sorted(root.rglob("[!.]*")):
            if path.is_file() and path.with_name("__init__.py").exists():
                files[f"scenebeam/{layer}/{path.relative_to(root).as_posix()}"] = path.read_bytes()
    return files


class Dataflow(Engine):
    is_remote = True

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        self._runner = dataflow_runner.DataflowRunner()
        self._has_image = bool(self.given.keys() & {"sdk_container_image", "worker_harness_container_image"})
        self._extras = {"gcp"}
        # `num_workers` alone is only where Dataflow starts from. A user's own scaling options say that it may scale.
        is_fixed = args.workers and not self.given.keys() & {"num_workers", "max_num_workers"}
        writes_dgp = getattr(args, "writes_dgp", False) or getattr(args, "format", "") == "dgp"
        is_prime = "enable_prime" in str(args.beam_options)  # Dataflow Prime takes no machine type.
        self._options = self.options(
            machine_type=_MACHINE_FOR_DGP if writes_dgp and not is_prime else None,
            num_workers=args.workers,
            max_num_workers=args.workers if is_fixed else None,
            autoscaling_algorithm="NONE" if is_fixed else None,
            sdk_location="container" if self._has_image else None,
        )
        self._cloud = self._options.view_as(GoogleCloudOptions)
        self.waits = not (args.no_wait or self._cloud.template_location)

    def check(self, locations: list[str]) -> None:
        cloud = self._cloud
        cloud.region = cloud.region or self._runner.get_default_gcp_region()
        cloud.temp_location = cloud.temp_location or cloud.staging_location
        cloud.staging_location = cloud.staging_location or cloud.temp_location
        if missing := [f"--{name}" for name in ("project", "region", "temp_location") if not getattr(cloud, name)]:
            raise UsageError(f"--runner dataflow needs {' and '.join(missing)}")
        self._require_folders()
        super().check(locations)
        if not find_spec("gcsfs"):
            raise UsageError("--runner dataflow needs the extra `gcp`: install scenebeam[gcp]")
        self._extras |= {EXTRAS[scheme] for scheme in map(urls.scheme, locations) if scheme in EXTRAS}

    def _require_folders(self) -> None:
        """Beam's answer to locations that it cannot use, even `gs://bucket` without a slash, is to create a bucket."""
        validator = PipelineOptionsValidator(self._options, self._runner)
        for name in ("temp_location", "staging_location"):
            location = getattr(self._cloud, name)
            setattr(self._cloud, name, location.rstrip("/") + "/")
            if validator.is_service_runner() and validator.validate_gcs_path(self._cloud, name):
                raise UsageError(f"--{name} must be a folder in a bucket, such as gs://BUCKET/temp, not {location}")

    def run(self, build: Build, name: str) -> bool:
        self._cloud.job_name = self._cloud.job_name or name
        with TemporaryDirectory() as folder:
            if not self._has_image:
                setup = self._options.view_as(SetupOptions)
                setup.extra_packages = [str(pack(Path(folder), self._extras)), *(setup.extra_packages or [])]
            pipeline = new_pipeline(self._runner, self._options, build)
            result = cast(dataflow_runner.DataflowPipelineResult, pipeline.run())
        if self.given.get("dry_run"):
            tell("Beam's dry run passed; nothing was submitted")
            return False
        if self._cloud.template_location:
            tell(f"Wrote the job to {self._cloud.template_location}; nothing was submitted")
            return False
        job_id = result.job_id()
        page = _CONSOLE.format(cloud=self._cloud, job_id=job_id)
        return self.follow(f"Dataflow job {job_id}", page, lambda: _wait(result), result.cancel)


def _wait(result: dataflow_runner.DataflowPipelineResult) -> None:
    """Beam stops waiting when its polling thread dies. That says nothing of the job, so this waits again."""
    patient = Retrying(stop=stop_after_delay(_PATIENCE_SECONDS), wait=wait_fixed(_POLL_SECONDS), reraise=True)
    state = PipelineState.RUNNING
    while not PipelineState.is_terminal(state):
        with suppress(AssertionError):  # Beam's way to say that it stopped before the job did.
            result.wait_until_finish()
        try:
            state = patient(lambda: result.state)
        except Exception as error:
            running = f"job {result.job_id()} may still be running, and will record its status in OUT"
            raise RunError(f"lost contact with Dataflow ({error}); {running}") from error
    if state != PipelineState.DONE:
        raise dataflow_runner.DataflowRuntimeException(f"job {result.job_id()} ended as {state}", result)
