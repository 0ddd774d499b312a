"""This machine. Beam's stock DirectRunner would download Prism, so its in-memory engine is used by name."""

import argparse
import os
from collections.abc import Callable
from typing import Any

from ...core.errors import UsageError


class Engine:
    def __init__(self, args: argparse.Namespace) -> None:
        self._flags: list[str] = args.beam_options
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.pool_size: int = args.workers or cores

    def check(self, locations: list[str]) -> None:
        pass

    def run(self, build: Callable[[Any], Any]) -> bool:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        options = PipelineOptions([*self._flags, "--direct_running_mode=in_memory", "--direct_num_workers=1"])
        if self._flags:
            unknown = (
                options.get_all_options(retain_unknown_options=True).keys()
                - PipelineOptions([]).get_all_options().keys()
            )
            if unknown:
                raise UsageError(f"unknown option --{min(unknown)}")
        pipeline = beam.Pipeline(FnApiRunner(), options)
        build(pipeline)
        pipeline.run().wait_until_finish()
        return True
