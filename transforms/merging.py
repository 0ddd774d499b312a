"""One adapter between Beam and every value that merges."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, Self

import apache_beam as beam
from apache_beam.pvalue import PCollection


class Mergeable(Protocol):
    def absorb(self, others: Iterable[Any]) -> Self:
        """Adds the others to this value, and leaves them as they were."""
        ...


class _Merge(beam.CombineFn):
    def __init__(self, empty: Callable[[], Mergeable]) -> None:
        self._empty = empty

    def create_accumulator(self, *_: Any, **__: Any) -> Mergeable:
        return self._empty()

    def add_input(self, mutable_accumulator: Mergeable, element: Mergeable, *_: Any, **__: Any) -> Mergeable:
        return mutable_accumulator.absorb([element])

    def merge_accumulators(self, accumulators: Iterable[Mergeable], *_: Any, **__: Any) -> Mergeable:
        return self._empty().absorb(accumulators)

    def extract_output(self, accumulator: Mergeable, *_: Any, **__: Any) -> Mergeable:
        return accumulator


class MergeAll(beam.PTransform):
    """Values with an `absorb` method in, their one sum out. `empty` makes the value that changes nothing."""

    def __init__(self, empty: Callable[[], Mergeable]) -> None:
        super().__init__()
        self._empty = empty

    def expand(self, input_or_inputs: PCollection) -> Any:
        return input_or_inputs | "Merge" >> beam.CombineGlobally(_Merge(self._empty))
