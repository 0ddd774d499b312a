"""Spreads calls over local processes. They import only `core`, open no port, and never outlive their parent."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing.connection import Connection
from typing import TypeVar

from ..errors import RunError
from ..memory import arrow_allocator, collect_seldom, keep_freed_memory

T = TypeVar("T")
R = TypeVar("R")

_in_worker = threading.Event()


def _start_worker(lifeline: Connection) -> None:
    """The worker ends as soon as the parent lets go of the other end, whether it chose to or was killed."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    collect_seldom()
    keep_freed_memory()
    _in_worker.set()
    threading.Thread(target=watch, daemon=True).start()


class _WithoutPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this job's workers do without pandas", name=name)


def do_without_pandas() -> None:
    """For a job that runs none of the user's code. It affects only a worker of the pool, which ends with the job.

    Arrow imports pandas if it can, only to ask whether values are pandas's. That takes 0.3 s and 30 MB in each worker.
    """
    if _in_worker.is_set() and _WithoutPandas not in sys.meta_path:
        sys.meta_path.insert(0, _WithoutPandas)  # pyright: ignore[reportArgumentType]


@contextmanager
def _worker_environment() -> Iterator[None]:
    """A worker started in here inherits our defaults, and a blocked signal, so that Ctrl-C reaches only the parent."""
    defaults = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": arrow_allocator()}  # A worker has one core.
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class _Workers(ProcessPoolExecutor):
    """Up to `count` processes, each started when there is first something for it to do."""

    def __init__(self, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        lifeline, self._grip = context.Pipe(duplex=False)
        super().__init__(count, context, _start_worker, (lifeline,))

    def dismiss(self, at_once: bool = False) -> None:
        """Waits for them to end, or kills them `at_once`."""
        with self._grip:
            if not at_once:
                self.shutdown()
        self.shutdown(wait=False, cancel_futures=True)


_idle: ContextVar[dict[int, _Workers] | None] = ContextVar("idle", default=None)


@contextmanager
def reusing_workers() -> Iterator[None]:
    """In here a call leaves its workers to the next, since each takes half a second to start."""
    token = _idle.set({})
    try:
        yield
    finally:
        dismiss_workers()
        _idle.reset(token)


def dismiss_workers() -> None:
    """Frees the memory of those that are waiting for another call."""
    while idle := _idle.get():
        idle.popitem()[1].dismiss()


def map_in_processes(call: Callable[..., R], items: Sequence[T], workers: int, *args: object) -> Iterator[tuple[T, R]]:
    """Each item with `call(item, *args)`, as they finish. The first failure stops all the others at once."""
    if min(workers, len(items)) < 2:
        yield from ((item, call(item, *args)) for item in items)
        return
    idle = _idle.get()
    pool = (idle or {}).pop(workers, None) or _Workers(workers)
    waiting = deque(items)
    running: dict[Future[R], T] = {}
    try:
        while waiting or running:
            while waiting and len(running) < 2 * workers:
                item = waiting.popleft()
                with _worker_environment():
                    running[pool.submit(call, item, *args)] = item
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    except BaseException as error:
        pool.dismiss(at_once=True)
        if isinstance(error, BrokenProcessPool):
            raise RunError("a worker process died; if it ran out of memory, rerun with fewer --workers") from error
        raise
    if idle is None or idle.setdefault(workers, pool) is not pool:
        pool.dismiss()
