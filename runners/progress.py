"""Progress on stderr: a bar on a terminal, and a few lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from ..core.work.ledger import count, size
from ..core.work.progress import Advanced, Event, Planned, Waiting, listening

_LOG_STEPS = 10
_LOG_PAUSE_SECONDS = 10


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
