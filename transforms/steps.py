"""What other transforms are made of: a step that keeps an error's exit status, a way to gather, and a parallel map.

They are written to be quick to build and to start, and nothing of Beam's is patched.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self, TypeAlias, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints
from apache_beam.utils.windowed_value import WindowedValue

from ..core import storage
from ..core.errors import RunError, ScenebeamError
from ..core.work.lease import blaming_newer_run, record_status
from ..core.work.pool import map_in_processes
from ..core.work.receipts import Done
from ..core.work.run import JobFailed, Run

_Options = TypeVar("_Options", bound=PipelineOptions)

PCollection: TypeAlias = Any
"""Beam's `|` has no useful annotation. The types of elements are declared with Beam's own hints."""


class _Call(beam.DoFn):
    """A `DoFn` without state, timers or inferred types, which Beam is slow to look for."""

    def __init__(self, call: Callable[..., Iterable[object]]) -> None:
        self._call = call

    def process(self, element: object, *args: object, **_: object) -> Iterable[object]:
        return self._call(element, *args)

    def __dir__(self) -> list[str]:
        """Beam reads the signature of every method that this lists, eight times for each step, to look for state."""
        return []

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()

    def infer_output_type(self, input_type: object) -> object:
        return beam.typehints.Any


def FlatMap(call: Callable[..., Iterable[object]], *args: object) -> beam.ParDo:
    """`beam.FlatMap` without its inference of types, which is several times as quick to build and to start."""
    return beam.ParDo(_Call(call), *args)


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


def ListStep(call: Callable[..., Iterable[object]], run: Run | None, *args: object) -> beam.ParDo:
    """A `Step` that gives a long list."""
    return Step(lambda *given: Collected(call(*given)), run, *args).with_output_types(Collected)


class _MergeBundle(_Call):
    """Merges what a worker has before the shuffle, as `beam.CombinePerKey` does, which takes twice as long to start."""

    def __init__(self, empty: Callable[[], Any], of: Callable[..., Iterable[object]]) -> None:
        super().__init__(of)
        self._empty = empty
        self._merged: Any = None

    def start_bundle(self) -> None:
        self._merged = None

    def process(self, element: object, *_: object, **__: object) -> tuple[()]:
        for value in self._call(element):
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


_NUMBERED = tuple[int, beam.typehints.Any]


@dataclass
class Mapped:
    """The value that `ForEach` was `given`, and as its `result` a list of what the calls gave, in no order."""

    given: object
    result: list[object]


class _BulkCoder(beam.coders.Coder):
    """Pickles values that hold many inputs."""

    def encode(self, value: object) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> object:
        return pickle.loads(encoded)

    def estimate_size(self, value: object) -> int:
        """Without this, Beam encodes the first elements of every collection whole, just to learn their size."""
        if isinstance(value, Collected):  # Its first element may dwarf the rest, and Beam keeps a size in 32 bits.
            return min(len(self.encode(value[:1])) * len(value), 1 << 30)
        if isinstance(value, Done):
            return len(value.receipt.result) + len(self.encode(value.unit.inputs[0])) * len(value.unit.inputs)
        return 1  # A `Mapped` goes straight to the next step, so nothing depends on its size.


for bulk_type in Collected, Done, Mapped:
    beam.coders.registry.register_coder(bulk_type, _BulkCoder)


class ForEach(beam.PTransform):
    """One value in, and one `Mapped` out once `call(item, *args)` has ended for each item of `items(value)`.

    With `run.workers`, one step hands the items to the local pool. Without, a shuffle deals them to the runner's
    workers. `in_threads` is for calls that spend their time in Arrow or in storage, and so need no process of the pool.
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

        def in_pool(value: object) -> Mapped:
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


def _collect(group: tuple[int, Iterable[tuple[int, object]]]) -> Mapped:
    value, *results = (item for _, item in sorted(group[1], key=itemgetter(0)))
    return Mapped(value, results)
