"""Takes a job from its settings to an exit status: checks, the pipeline, progress on stderr, Ctrl-C and the summary."""

import argparse
import logging
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module

from tqdm import tqdm

from ..core.errors import DataError, RunError, ScenebeamError
from ..core.work.lease import Status, read_status, record_status
from ..core.work.manifest import STATUS
from ..core.work.pending_commit import count, size
from ..core.work.plan import finish_if_unchanged, preflight, preview
from ..core.work.run import Run, find_failure, watchers
from . import engines
from .arguments import AnyJob, given

_AGAIN_AFTER_SECONDS = 0.01

_LOG_STEPS = 10
_LOG_PAUSE_SECONDS = 10
_new_bar = partial(tqdm, unit="B", unit_scale=True, leave=False, smoothing=0)


@contextmanager
def interruptible(signals: list[signal.Signals]) -> Iterator[None]:
    """Beam turns a `KeyboardInterrupt` into other exceptions, and Python drops one that is raised in a finaliser."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    repeats: list[threading.Timer] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def on_dropped(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt and received:
            main = threading.get_ident()
            repeats.append(threading.Timer(_AGAIN_AFTER_SECONDS, signal.pthread_kill, (main, received[-1])))
            repeats[-1].start()
        else:
            earlier_hook(dropped)

    earlier_hook, sys.unraisablehook = sys.unraisablehook, on_dropped
    earlier = {number: signal.signal(number, interrupt) for number in signals}
    try:
        yield
    except Exception as error:
        if received:
            raise KeyboardInterrupt from error
        raise
    finally:
        for timer in repeats:
            timer.cancel()
        sys.unraisablehook = earlier_hook
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Progress:
    """Watches the run in its block.

    A terminal gets a bar. A log gets a line for each tenth of the work, unless the last line is recent.
    """

    def __init__(self, title: str) -> None:
        self._title, self._stream = title, sys.stderr
        self._logged_step, self._logged_at = 0, time.monotonic()
        self._bar: tqdm | None = None
        self._total_bytes = 0

    def __enter__(self) -> None:
        watchers.append(self)

    def __exit__(self, *_: object) -> None:
        watchers.remove(self)
        if self._bar is not None:
            self._bar.close()

    def start(self, noun: str, inputs: int, total_bytes: int) -> None:
        self._all_inputs, self._total_bytes = count(inputs, noun), total_bytes
        self._inputs, self._bytes = 0.0, 0
        self._started = time.monotonic()
        if not self._stream.isatty():
            print(f"{self._title}: starting on {self._all_inputs}, about {size(total_bytes)}", file=self._stream)
        elif self._bar is None:
            self._bar = _new_bar(desc=self._title, file=self._stream, total=total_bytes)

    def advance(self, inputs: float, bytes_: int) -> None:
        if not self._total_bytes:
            return
        self._inputs += inputs
        self._bytes += bytes_
        done = f"{int(self._inputs + 1e-6):,} of {self._all_inputs}"
        if self._bar is not None:
            self._bar.set_postfix_str(done, refresh=False)
            self._bar.update(bytes_)
            return
        now, step = time.monotonic(), _LOG_STEPS * self._bytes // self._total_bytes
        if self._logged_step < step < _LOG_STEPS and now - self._logged_at > _LOG_PAUSE_SECONDS:
            self._logged_step, self._logged_at = step, now
            left = tqdm.format_interval((now - self._started) * (self._total_bytes / self._bytes - 1))
            print(f"{self._title}: {done}, {size(self._bytes)}, {left} left", file=self._stream)

    def wait(self, reason: str) -> None:
        tqdm.write(f"{self._title}: {reason}", file=self._stream)


def launch(job: AnyJob, args: argparse.Namespace, show: Callable[[str], None] = print) -> int:
    """Runs a job, has `show` print its summary, and gives its exit status."""
    spec = job.work.spec()
    with _beam_log(args.verbose):
        engine = engines.choose(args)
        run = Run(
            **given(args, "out", "on_error", "full", "replace", "unit_size"),
            workers=engine.pool_size,
            restarts=engine.restarts,
            awaited=engine.waits,
        )
        if args.dry_run:
            show(preview(job, run))
            return 0
        engine.check([*job.inputs.locations(), *spec.reads, run.out])
        status = finish_if_unchanged(job, run)
        if status is None:
            preflight(job, run)
            status = _run_pipeline(job, run, engine)
    report(status, show)
    if status.committed and spec.on_reported:
        spec.on_reported(run)
    return RunError.status if status.status is None else status.status


def _run_pipeline(job: AnyJob, run: Run, engine: engines.Engine) -> Status:
    """The first word of a job's name is its module in `pipelines`. Beam is imported only once all else is in order."""
    title, runner = job.work.spec().job, engine.args.runner
    # SIGTERM ends a direct run's workers by itself. Any other runner has to be told.
    signals = [signal.SIGINT] if runner == "direct" else [signal.SIGINT, signal.SIGTERM]
    name = re.sub("[^a-z0-9]+", "-", f"scenebeam {title} {run.id[:8]}")
    try:
        with interruptible(signals), Progress(title):
            build = import_module(f"..pipelines.{title.split()[0]}", __package__).build
            finished = engine.run(lambda root: build(root, job, run), name)
    except ScenebeamError:
        raise
    except Exception as error:
        logging.exception("the job failed")  # The log is on only with --verbose.
        return _failure(run, error, runner)
    if not finished:
        return Status(run.id, 0, summary=f"When the job ends, its exit status and message will be in {run.url(STATUS)}")
    if status := read_status(run):
        return status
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


def report(status: Status, show: Callable[[str], None]) -> None:
    """Tells the user how a job ended. Everything has been written when this returns."""
    if status.summary:
        show(status.summary)
        sys.stdout.flush()
    if status.status != 0:
        print(f"scenebeam: {status.message}", file=sys.stderr, flush=True)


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
