"""What the other transforms are made of: a step that keeps an error's exit status, a way to gather, and parallel maps.

They are written to be quick to build and to start, and nothing of Beam's is patched.

Only the parallel map knows about the local process pool. With `run.workers`, one step hands the items to the pool.
Without, a shuffle deals them to the runner's workers.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import Any, Generic, Self, TypeAlias, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints
from apache_beam.utils.windowed_value import WindowedValue

from ..core import storage
from ..core.errors import RunError, ScenebeamError
from ..core.work.lease import blaming_newer_run, record_status
from ..core.work.pool import dismiss_workers, map_in_processes
from ..core.work.run import JobFailed, Run

_Options = TypeVar("_Options", bound=PipelineOptions)

PCollection: TypeAlias = Any
"""Beam's `|` has no useful annotation. The types of elements are declared with Beam's own hints."""


class PlainDoFn(beam.DoFn):
    """A `DoFn` without state, timers or inferred types, which Beam is slow to look for."""

    def __dir__(self) -> list[str]:
        """Beam reads the signature of every method that this lists, eight times for each step, to look for state."""
        return []

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()

    def infer_output_type(self, input_type: object) -> object:
        return beam.typehints.Any


class _Call(PlainDoFn):
    def __init__(self, call: Callable[..., Iterable[object]]) -> None:
        self._call = call

    def process(self, element: object, *args: object, **_: object) -> Iterable[object]:
        return self._call(element, *args)


def FlatMap(call: Callable[..., Iterable[object]], *args: object) -> beam.ParDo:
    """`beam.FlatMap` without its inference of types, which is several times as quick to build and to start."""
    return beam.ParDo(_Call(call), *args)


class BulkCoder(beam.coders.Coder):
    """Pickles values that hold many inputs. A subclass gives `estimate_size`.

    Without that, Beam encodes the first elements of every collection whole, just to learn their size.
    """

    def encode(self, value: object) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> object:
        return pickle.loads(encoded)


class RememberingOptions(PipelineOptions):
    """Beam asks for several views of its options for each step, and would build a parser for every one."""

    def __init__(self, flags: Sequence[str] | None = None, **options: object) -> None:
        super().__init__(flags, **options)
        vars(self)["_views"] = {}

    def view_as(self, cls: type[_Options]) -> _Options:
        """All views share their values, so an earlier one is as good as a new one."""
        views = vars(self)["_views"]
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


@contextmanager
def reporting(run: Run | None) -> Iterator[None]:
    """Lets one of our errors out of a job with its status. A remote job, which may have no driver, records it."""
    if run is None:
        yield
        return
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
        raise JobFailed.of(error.status, str(error)) from error


def FlatStep(call: Callable[..., Iterable[object]], run: Run | None, *args: object) -> beam.ParDo:
    """`beam.FlatMap(call, *args)`. As a step of a `run`, its errors keep their exit status."""

    def step(element: object, *given: object) -> Iterator[object]:
        with reporting(run):
            yield from call(element, *given)

    return FlatMap(step, *args)


def Step(call: Callable[..., object], run: Run | None, *args: object) -> beam.ParDo:
    """The same for `beam.Map`."""
    return FlatStep(lambda *given: [call(*given)], run, *args)


class Collected(list[object]):
    """Elements that merge by standing side by side, in no order."""

    def merge(self, others: Iterable["Collected"]) -> Self:
        for other in others:
            self.extend(other)
        return self


class _CollectedCoder(BulkCoder):
    def estimate_size(self, value: Collected) -> int:
        """The first element may be far larger than the rest, and Beam keeps a size in 32 bits."""
        return min(len(self.encode(value[:1])) * len(value), 1 << 30)


beam.coders.registry.register_coder(Collected, _CollectedCoder)


def ListStep(call: Callable[..., Iterable[object]], run: Run | None, *args: object) -> beam.ParDo:
    """A `Step` that gives a long list."""
    return Step(lambda *given: Collected(call(*given)), run, *args).with_output_types(Collected)


class _MergeBundle(PlainDoFn):
    """Merges what a worker has before the shuffle, as `beam.CombinePerKey` does, which takes twice as long to start."""

    def __init__(self, empty: Callable[[], Any], of: Callable[..., Iterable[object]]) -> None:
        self._empty, self._of = empty, of
        self._merged: Any = None

    def start_bundle(self) -> None:
        self._merged = None

    def process(self, element: object, *_: object, **__: object) -> tuple[()]:
        for value in self._of(element):
            self._merged = (self._empty() if self._merged is None else self._merged).merge([value])
        return ()

    def finish_bundle(self) -> list[WindowedValue]:  # pyright: ignore[reportIncompatibleMethodOverride]
        merged, self._merged = self._merged, None
        return [] if merged is None else [GlobalWindows.windowed_value((0, merged))]


class Gather(beam.PTransform):
    """One or several collections in, one element out: a list of their elements, or the sum of `Mergeable` values.

    No elements give nothing.

    Args:
        empty: Makes the value that changes nothing.
        of: Gives the values that an element stands for; by default, itself.
    """

    def __init__(self, empty: Callable[[], Any] = Collected, of: Callable[..., Iterable[object]] | None = None) -> None:
        super().__init__()
        self._empty = empty
        self._of = of or (lambda element: [Collected([element]) if empty is Collected else element])

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        empty, of = self._empty, self._of
        type_ = Collected if empty is Collected else beam.typehints.Any
        collections = input_or_inputs if isinstance(input_or_inputs, tuple) else (input_or_inputs,)

        # The type gives `Flatten` the same coder on both sides, which Flink needs.
        keyed = [
            collection | f"Merge {number}" >> beam.ParDo(_MergeBundle(empty, of)).with_output_types(tuple[int, type_])
            for number, collection in enumerate(collections)
        ]
        joined = keyed[0] if len(keyed) == 1 else tuple(keyed) | beam.Flatten()
        merge = FlatMap(lambda group: [empty().merge(group[1])]).with_output_types(type_)
        return joined | beam.GroupByKey() | "Merge all" >> merge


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
