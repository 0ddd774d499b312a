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
from typing import NamedTuple, TextIO

from tqdm import tqdm

from ..core.errors import DataError, RunError, ScenebeamError
from ..core.work.job import Job, Part, R, Result
from ..core.work.lease import Status, read_status, record_status
from ..core.work.manifest import STATUS
from ..core.work.pending_commit import count, size
from ..core.work.plan import preflight, preview
from ..core.work.run import Advanced, Event, OutputSpec, Planned, Run, Waiting, find_failure, listening
from ..core.work.units import In
from . import engines

_AGAIN_AFTER_SECONDS = 0.01

_LOG_STEPS = 10
_LOG_PAUSE_SECONDS = 10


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


class _Display:
    def __init__(self, title: str) -> None:
        self._title, self._stream = title, sys.stderr
        self._plan = Planned("", 0, 0)
        self._inputs, self._bytes = 0.0, 0
        self._started = self._logged_at = time.monotonic()
        self._logged_step = 0
        self.bar: tqdm | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Planned):
            self._start(event)
        elif isinstance(event, Waiting):
            tqdm.write(f"{self._title}: {event.message}", file=self._stream)
        elif self._plan.size:
            self._advance(event)

    def _start(self, plan: Planned) -> None:
        self._plan, self._inputs, self._bytes = plan, 0.0, 0
        self._started = time.monotonic()
        if not self._stream.isatty():
            print(f"{self._title}: {count(plan.inputs, plan.noun)}, about {size(plan.size)}", file=self._stream)
        elif self.bar is None:
            self.bar = tqdm(
                desc=self._title,
                file=self._stream,
                total=plan.size,
                unit="B",
                unit_scale=True,
                leave=False,
                smoothing=0,
            )

    def _advance(self, event: Advanced) -> None:
        self._inputs += event.inputs
        self._bytes += event.size
        done = f"{int(self._inputs + 1e-6):,} of {count(self._plan.inputs, self._plan.noun)}"
        if self.bar is not None:
            self.bar.set_postfix_str(done, refresh=False)
            self.bar.update(event.size)
            return
        now, step = time.monotonic(), _LOG_STEPS * self._bytes // self._plan.size
        if self._logged_step < step < _LOG_STEPS and now - self._logged_at > _LOG_PAUSE_SECONDS:
            self._logged_step, self._logged_at = step, now
            left = tqdm.format_interval((now - self._started) * (self._plan.size / self._bytes - 1))
            print(f"{self._title}: {done}, {size(self._bytes)}, {left} left", file=self._stream)


@contextmanager
def showing_progress(title: str) -> Iterator[None]:
    display = _Display(title)
    try:
        with listening(display):
            yield
    finally:
        if display.bar is not None:
            display.bar.close()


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
