"""A step of a job, whose errors keep their exit status."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import apache_beam as beam

from ..core.errors import RunError, ScenebeamError
from ..core.work.claim import blaming_newer_run, record_status
from ..core.work.failure import JobFailed
from ..core.work.run import Run


@contextmanager
def reporting(run: Run) -> Iterator[None]:
    """Lets one of our errors out of a pipeline with its status. A remote job, which may have no driver, records it."""
    try:
        with blaming_newer_run(run):
            yield
    except ScenebeamError as error:
        if not run.workers:
            with suppress(ScenebeamError):
                if isinstance(error, RunError):  # A step cannot know whether this was its last attempt.
                    record_status(run, None, f"a step failed, and the runner may try it again: {error}")
                else:
                    record_status(run, error.status, str(error))
        raise JobFailed.because(error) from error


def Step(call: Callable[..., Any], run: Run, *args: Any) -> beam.PTransform:
    """`beam.Map(call, *args)` for a step of a job, whose errors keep their exit status."""

    def step(element: Any) -> Any:
        with reporting(run):
            return call(element, *args)

    return beam.Map(step)
