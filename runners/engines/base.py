"""What all engines share."""

import argparse
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from ...core.errors import UsageError
from .options import parse_options

if TYPE_CHECKING:
    from apache_beam import Pipeline
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.runner import PipelineRunner

Build = Callable[["Pipeline"], object]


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

    def options(self, *flags: str, **defaults: object) -> "PipelineOptions":
        """Beam's options: the user's, after our defaults.

        Beam would also stage the main module and the output of `pip freeze`, which may hold URLs with passwords.
        """
        from ...transforms.adapter import RememberingOptions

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
