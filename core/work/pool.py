"""Spreads calls over local processes. They import only `core`, open no port, and never outlive their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from ..errors import RunError

T = TypeVar("T")
R = TypeVar("R")


def _hold_on(lifeline: Connection) -> None:
    """Ends this worker as soon as the parent lets go of the other end, whether it chose to or was killed."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def map_in_processes(call: Callable[..., R], items: Sequence[T], workers: int, *args: Any) -> Iterator[R]:
    """`call(item, *args)` for each item, as they finish. The first failure stops all the others at once."""
    workers = min(workers, len(items))
    if workers < 2:
        yield from (call(item, *args) for item in items)
        return
    context = multiprocessing.get_context("spawn")
    lifeline, grip = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, _hold_on, (lifeline,))

    def submit(item: T) -> Future[R]:
        # A worker started here inherits the blocked signal, so Ctrl-C reaches only the parent.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return pool.submit(call, item, *args)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    waiting, running = iter(items), set()
    try:
        while running := running | set(map(submit, islice(waiting, 2 * workers - len(running)))):
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in finished)
        pool.shutdown()
    except BrokenProcessPool as error:
        raise RunError("a worker process died; if it ran out of memory, rerun with fewer --workers") from error
    finally:
        grip.close()
        pool.shutdown(wait=False, cancel_futures=True)
