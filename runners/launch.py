"""Takes a job from its settings to an exit status: checks, the pipeline, progress and the summary."""

import argparse
import logging
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import NamedTuple, TextIO

from ..core.errors import DataError, RunError, ScenebeamError
from ..core.work.claim import Status, read_status, record_status
from ..core.work.failure import find_failure
from ..core.work.job import Job, Part, R, Result
from ..core.work.manifest import STATUS
from ..core.work.plan import preflight
from ..core.work.preview import preview
from ..core.work.run import Run
from ..core.work.spec import OutputSpec
from ..core.work.units import In
from . import engines
from .interrupts import interruptible
from .progress import showing_progress


class Ending(NamedTuple):
    """What a command has to tell. `on_reported` is to be called once it has."""

    status: int
    summary: str
    message: str = ""
    on_reported: Callable[[], None] | None = None


def launch(pipeline: str, job: Job[R, In, Part, Result], args: argparse.Namespace) -> int:
    """Runs a job, tells how it ended, and gives the exit status."""
    return report(run_job(pipeline, job, args))


def run_job(pipeline: str, job: Job[R, In, Part, Result], args: argparse.Namespace) -> Ending:
    """Runs `scenebeam.pipelines.<pipeline>.build`, which is imported, with Beam, only once all else is in order."""
    spec = job.work.spec()
    with _beam_log(args.verbose):
        engine = engines.choose(args)
        run = Run(
            out=args.out,
            on_error=getattr(args, "on_error", "fail"),
            full=args.full,
            replace=args.replace,
            workers=engine.pool_size,
            unit_size=args.unit_size,
            restarts=engine.restarts,
            awaited=engine.waits,
        )
        if args.dry_run:
            return Ending(0, preview(job, run))
        engine.check([*job.inputs.locations(), *spec.reads, run.out])
        preflight(job, run)
        # SIGTERM ends a direct run's workers by itself. Any other runner has to be told.
        signals = [signal.SIGINT] if args.runner == "direct" else [signal.SIGINT, signal.SIGTERM]
        name = re.sub("[^a-z0-9]+", "-", f"scenebeam {spec.job} {run.id[:8]}")
        try:
            with interruptible(signals), showing_progress(spec.job):
                build = import_module(f"..pipelines.{pipeline}", __package__).build
                finished = engine.run(lambda root: build(root, job, run), name)
        except ScenebeamError:
            raise
        except Exception as error:
            if args.verbose:
                logging.exception("the job failed")
            return _ending(_failure(run, error, args.runner), spec, run)
    if not finished:
        return Ending(0, f"When the job ends, its exit status and message will be in {run.url(STATUS)}")
    if status := read_status(run):
        return _ending(status, spec, run)
    raise RunError(f"the job ended, but {run.out} has no record of it; has a newer run taken over?")


def _failure(run: Run, error: Exception, runner: str) -> Status:
    """OUT has the whole account of a job that reached its last step. The runner's is all there is of any other."""
    failure = find_failure(str(error))
    if failure is None and runner == "direct":
        raise error
    status = read_status(run) if failure is None or failure[0] == DataError.status else None
    if status and status.status:
        return status
    account = f"the job failed on {runner.title()}: {_without_traceback(str(error))} (--verbose shows more)"
    number, message = failure or (RunError.status, account)
    if number == RunError.status and not run.workers:  # A step cannot know that its attempt was the runner's last.
        with suppress(ScenebeamError):
            record_status(run, number, message)
    return Status(run.id, number, message)


def _without_traceback(account: str) -> str:
    """The frames of a Python or a Java traceback are indented, and the last line that is not gives the cause."""
    lines = [line for line in account.splitlines() if line and not line[0].isspace()] or ["no reason was given"]
    return lines[-1] if "Traceback" in account else " ".join(lines)[:1000]


def _ending(status: Status, spec: OutputSpec, run: Run) -> Ending:
    on_reported = partial(spec.on_reported, run) if status.committed and spec.on_reported else None
    return Ending(
        RunError.status if status.status is None else status.status, status.summary, status.message, on_reported
    )


def report(ending: Ending, summary_to: TextIO | None = None) -> int:
    """Gives the exit status. By default the summary goes to stdout."""
    if ending.summary:
        print(ending.summary, file=summary_to, flush=True)
    if ending.status:
        print(f"scenebeam: {ending.message}", file=sys.stderr, flush=True)
    if ending.on_reported:
        ending.on_reported()
    return ending.status


@contextmanager
def _beam_log(verbose: bool) -> Iterator[None]:
    if verbose:
        logging.basicConfig(level=logging.INFO)
    logging.disable(logging.NOTSET if verbose else logging.CRITICAL)
    logging.captureWarnings(True)
    # Beam's worker threads end with an exception when their job server stops.
    earlier, threading.excepthook = threading.excepthook, lambda ended: logging.info("%r", ended.exc_value)
    try:
        yield
    except KeyboardInterrupt:
        earlier = threading.excepthook  # Those of a cancelled job may end only as the process does.
        raise
    finally:
        threading.excepthook = earlier
        logging.captureWarnings(False)
        logging.disable(logging.NOTSET)
