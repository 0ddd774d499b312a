"""An engine for each `--runner`: what it needs before a job is submitted, and how it runs one.

The options that pass through to Beam are checked here, since Beam drops those that it does not know.
"""

import argparse
import difflib
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from ...core.errors import UsageError
from ...core.memory import keep_freed_memory
from ...core.work.pool import reusing_workers

# Declared in Java, so Beam's Python side learns of them only from a running job server.
FLINK_OPTIONS = """
allow_non_restored_state attached_mode auto_balance_write_files_sharding_enabled auto_watermark_interval
checkpoint_timeout_millis checkpointing_interval checkpointing_mode disable_metrics enable_stable_input_drain
environment_expiration_millis execution_mode_for_batch execution_retry_delay externalized_checkpoints_enabled
faster_copy finish_bundle_before_checkpointing flink_conf_dir force_slot_sharing_group
force_unaligned_checkpoint_enabled job_check_interval_in_secs latency_tracking_interval load_balance_bundles
max_bundle_size max_bundle_time_mills min_pause_between_checkpoints num_concurrent_checkpoints
number_of_execution_retries object_reuse operator_chaining report_checkpoint_duration
retain_externalized_checkpoints_on_cancellation savepoint_path shutdown_sources_after_idle_ms state_backend
state_backend_storage_path tolerable_checkpoint_failure_number unaligned_checkpoint_enabled
"""

_STORAGE_PREFIXES = ("s3_", "aws_", "azure_", "blob_service_", "hdfs_")
# Without its runner, a job meant for a cluster would quietly run on this machine.
_RUNNER_OF = {"flink_master": "flink", "region": "dataflow", "template_location": "dataflow"}
# With any other value, Beam starts workers of its own and listens for them on every interface.
_FIXED = {"direct_running_mode": "in_memory", "direct_num_workers": 1, "direct_embed_docker_python": False}

if TYPE_CHECKING:
    from apache_beam import Pipeline
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.runner import PipelineRunner

Build = Callable[["Pipeline"], object]


def parse_options(args: argparse.Namespace) -> dict[str, Any]:
    """The values of the Beam options that were given. Beam is imported only if there are any."""
    if not args.beam_options:
        return {}
    parser = _beam_parser()
    defaults = vars(parser.parse_args([]))
    # argparse fills in a default only where the namespace has no value, so what is no longer None was given.
    values, unknown = parser.parse_known_args(args.beam_options, argparse.Namespace(**dict.fromkeys(defaults)))
    if unknown:
        ours = (f"--{name.replace('_', '-')}" for name in vars(args))
        raise UsageError(_describe_unknown(unknown[0], [*ours, *(f"--{name}" for name in defaults)]))
    given = {name: value for name, value in vars(values).items() if value is not None}
    for name in given:
        if name.startswith(_STORAGE_PREFIXES):
            raise UsageError(
                f"--{name} is for Beam's own file systems, which scenebeam does not use; "
                "give credentials and endpoints through the cloud's environment variables or fsspec's configuration"
            )
    if "dry_run" in given and args.runner != "dataflow":
        raise UsageError("--dry_run is Dataflow's; did you mean --dry-run?")
    for name, runner in _RUNNER_OF.items():
        if name in given and args.runner != runner:
            raise UsageError(f"--{name} would have no effect; add --runner {runner}")
    return given


class _Refusing(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _beam_parser() -> argparse.ArgumentParser:
    from apache_beam.options.pipeline_options import PipelineOptions

    beams: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=beams.append)
    parser = _Refusing(parents=beams, add_help=False, allow_abbrev=False)
    for name in sorted(set(FLINK_OPTIONS.split()) - vars(parser.parse_args([])).keys()):
        parser.add_argument(f"--{name}", nargs="?", const=True)
    return parser


def _describe_unknown(word: str, known: list[str]) -> str:
    """Leaves out the option's value, which may be a secret."""
    if not word.startswith("-"):
        return f"{word} is one argument too many; lists take commas, there is one SOURCE, and a glob needs quotes"
    flag = word.partition("=")[0]
    nearest = [name for name in difflib.get_close_matches(flag, known, n=1, cutoff=0.8) if name != flag]
    return f"unknown option {flag}" + "".join(f"; did you mean {name}?" for name in nearest)


class Engine(ABC):
    pool_size = 0
    """Local processes for the work, or 0 if the runner spreads it."""

    restarts: ClassVar[bool] = False
    """Whether the runner answers a failure by starting the whole job again."""

    is_remote = False
    """Whether the job runs elsewhere, and so goes on without this process."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.given = parse_options(args)
        self.waits = not args.no_wait
        """Whether this process will see the job end."""

    def check(self, locations: list[str]) -> None:
        """Raises `UsageError` for what this runner cannot do, given everywhere that the job reads and writes."""
        if not self.is_remote:
            if self.args.no_wait:
                raise UsageError("--no-wait needs a cluster: --runner dataflow, or --runner flink with --flink_master")
            return
        for url in locations:
            scheme, separator, _ = url.rpartition("::")[2].partition("://")
            if not separator or scheme in ("file", "local", "memory"):
                raise UsageError(f"{url} is a local path, which a cluster's workers cannot reach; use gs:// or s3://")

    @abstractmethod
    def run(self, build: Build, name: str) -> bool:
        """Builds a pipeline and runs it under a name. Raises if it fails, and gives `False` if it has not yet run."""

    def follow(self, job: str, page: str, wait: Callable[[], object], cancel: Callable[[], object]) -> bool:
        """Says where to watch a job that a cluster has taken, and gives whether it has ended. Ctrl-C cancels it."""
        try:
            tell(f"Submitted {job}; watch it at {page}")
            if self.waits:
                wait()
        except KeyboardInterrupt:
            cancel()
            tell(f"Cancelled {job}")
            raise
        return self.waits

    def options(self, *flags: str, **defaults: object) -> "PipelineOptions":
        """Beam's options: the user's, after our defaults.

        Beam would also stage the main module and the output of `pip freeze`, which may hold URLs with passwords.
        """
        from ...transforms.steps import RememberingOptions

        ours = [f"--{name}={value}" for name, value in defaults.items() if value is not None and name not in self.given]
        unlisted = "--experiments=disable_logging_submission_environment"
        return RememberingOptions([unlisted, *flags, *ours, *self.args.beam_options], save_main_session=False)


def new_pipeline(runner: "PipelineRunner", options: "PipelineOptions", build: Build) -> "Pipeline":
    import apache_beam as beam

    try:
        pipeline = beam.Pipeline(runner, options)
    except ValueError as error:
        raise UsageError(" ".join(str(error).split())) from error
    build(pipeline)
    return pipeline


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tell(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class Direct(Engine):
    """This machine. Beam's stock DirectRunner would download Prism, so its in-memory engine is used by name."""

    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__(args)
        self.pool_size = args.workers or cores()
        for name, value in _FIXED.items():
            if self.given.get(name, value) != value:
                raise UsageError(f"--{name} would make Beam open network ports; use --workers N instead")

    def run(self, build: Build, name: str) -> bool:
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        keep_freed_memory()
        with reusing_workers():
            new_pipeline(FnApiRunner(), self.options(), build).run().wait_until_finish()
        return True


def choose(args: argparse.Namespace) -> Engine:
    """Raises `UsageError` for options that Beam does not know, or that the runner cannot honour."""
    if args.runner == "direct":
        return Direct(args)
    module = import_module(".dataflow" if args.runner == "dataflow" else ".portable", __name__)  # They import Beam.
    return getattr(module, args.runner.title())(args)
