"""The parallel map, which is the only part of a job's graph that knows about the local process pool.

With `run.workers`, one step hands the items to the pool. Without, a shuffle deals them to the runner's workers.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import Generic, TypeVar

import apache_beam as beam

from ..core import storage
from ..core.work.pool import dismiss_workers, map_in_processes
from ..core.work.run import Run
from .steps import BulkCoder, FlatMap, FlatStep, PCollection, Step

T = TypeVar("T")
R = TypeVar("R")

_NUMBERED = tuple[int, beam.typehints.Any]


@dataclass
class Mapped(Generic[T, R]):
    """What a parallel map was `given`, and its `result`."""

    given: T
    result: R


class _MappedCoder(BulkCoder):
    def estimate_size(self, value: Mapped[object, object]) -> int:
        """It goes straight to the next step, so nothing depends on its size."""
        return 1


beam.coders.registry.register_coder(Mapped, _MappedCoder)


class ParallelMap(beam.PTransform):
    """Lists in, a `Mapped` out for each item, with `call(item, *args)`. The results stay spread over the workers.

    `known(item, *args)` gives an item's result if that is quick to find, and otherwise `None`. A process takes half a
    second to start, so the pool is started only once an item has no known result.
    """

    def __init__(self, call: Callable[..., object], run: Run, *args: object, known: Callable[..., object]) -> None:
        super().__init__()
        self._call, self._run, self._args, self._known = call, run, args, known

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        call, run, args, known = self._call, self._run, self._args, self._known

        def in_pool(items: list[object]) -> Iterator[Mapped[object, object]]:
            for number, item in enumerate(items):
                if (result := known(item, *args)) is None:
                    yield from starmap(Mapped, map_in_processes(call, items[number:], run.workers, *args))
                    break
                yield Mapped(item, result)
            dismiss_workers()

        if run.workers:
            return input_or_inputs | "In pool" >> FlatStep(in_pool, run).with_output_types(Mapped)
        items = input_or_inputs | "Deal" >> FlatMap(iter) | beam.Reshuffle()
        return items | "Do" >> Step(lambda item: Mapped(item, call(item, *args)), run).with_output_types(Mapped)


class ForEach(beam.PTransform):
    """One value in, and one `Mapped` out once `call(item, *args)` has ended for each item of `items(value)`.

    It has the value, and a list of the results in no order. `in_threads` is for calls that spend their time outside
    Python, in Arrow or in storage, and so need no process of the pool.
    """

    def __init__(
        self,
        items: Callable[..., Iterable[object]],
        call: Callable[..., object],
        run: Run | None,
        *args: object,
        in_threads: bool = False,
    ) -> None:
        super().__init__()
        self._items, self._call, self._run, self._args, self._in_threads = items, call, run, args, in_threads

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        items, call, run, args = self._items, self._call, self._run, self._args
        workers, in_threads = run.workers if run else 0, self._in_threads

        def in_pool(value: object) -> Mapped[object, list[object]]:
            if in_threads:
                return Mapped(value, storage.in_threads(lambda item: call(item, *args), items(value), workers))
            return Mapped(value, [result for _, result in map_in_processes(call, list(items(value)), workers, *args)])

        def do(group: tuple[int, Iterable[object]]) -> tuple[int, tuple[int, object]]:
            """The value travels as item 0, so that the last shuffle gives an element even if there are no items."""
            number, item = group[0], next(iter(group[1]))
            return 0, (number, call(item, *args) if number else item)

        if workers:
            return input_or_inputs | "In pool" >> Step(in_pool, run).with_output_types(Mapped)
        return (
            input_or_inputs
            | "Deal" >> FlatStep(lambda value: enumerate([value, *items(value)]), run).with_output_types(_NUMBERED)
            | "By item" >> beam.GroupByKey()
            | "Do" >> Step(do, run).with_output_types(_NUMBERED)
            | "Wait" >> beam.GroupByKey()
            | "Collect" >> Step(_collect, run).with_output_types(Mapped)
        )


def _collect(group: tuple[int, Iterable[tuple[int, object]]]) -> Mapped[object, list[object]]:
    value, *results = (item for _, item in sorted(group[1], key=itemgetter(0)))
    return Mapped(value, results)
