"""Takes a job from its settings to an exit status: checks, the pipeline, progress and the summary."""

import argparse
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from ..core.errors import RunError
from ..core.work.claim import read_status
from ..core.work.failure import find_failure
from ..core.work.job import Job
from ..core.work.plan import preflight
from ..core.work.preview import preview
from ..core.work.run import Run
from . import engines
from .progress import showing_progress


def launch(pipeline: str, job: Job, args: argparse.Namespace) -> int:
    """Runs `scenebeam.pipelines.<pipeline>.build`, which is imported, with Beam, only once all else is in order."""
    engine = engines.choose(args)
    run = Run(
        out=args.out,
        on_error=getattr(args, "on_error", "fail"),
        full=args.full,
        replace=args.replace,
        workers=engine.pool_size,
        unit_size=args.unit_size,
    )
    if args.dry_run:
        print(preview(job, run))
        return 0
    engine.check([*job.locations(), run.out])
    preflight(job, run)
    try:
        with _beam_log(args.verbose), _interruptible(), showing_progress(job.name):
            build = import_module(f"..pipelines.{pipeline}", __package__).build
            finished = engine.run(lambda root: build(root, job, run))
    except Exception as error:
        failure = find_failure(str(error))
        if failure is None:
            raise
        if args.verbose:
            logging.exception("the job failed")
        return _report(run, failure)
    return _report(run) if finished else 0


def _report(run: Run, failure: tuple[int, str] | None = None) -> int:
    """OUT has the whole account of a job that reached its last step. The runner's is all there is of any other."""
    status = read_status(run) if failure is None or failure[0] == 1 else None
    if status:
        failure = status.status, status.message
        if status.summary:
            print(status.summary)
    if failure is None:
        raise RunError(f"the job ended, but a newer run has taken over {run.out}")
    if failure[0]:
        print(f"scenebeam: {failure[1]}", file=sys.stderr)
    return failure[0]


@contextmanager
def _beam_log(verbose: bool) -> Iterator[None]:
    if verbose:
        logging.basicConfig(level=logging.INFO)
    logging.disable(logging.NOTSET if verbose else logging.CRITICAL)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        logging.disable(logging.NOTSET)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Beam turns a `KeyboardInterrupt` into other exceptions. This turns it back."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGINT, interrupt) if is_main else None
    try:
        yield
    except Exception as error:
        if interrupted:
            raise KeyboardInterrupt from error
        raise
    finally:
        if is_main:
            signal.signal(signal.SIGINT, earlier)
