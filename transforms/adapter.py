"""ADAPTER: all that leans on how Beam builds a graph, to make that quicker. Nothing of Beam's is patched."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

_Options = TypeVar("_Options", bound=PipelineOptions)

PCollection: TypeAlias = Any
"""Beam's `|` is annotated as giving nothing that `|` takes. Element types are declared with Beam's own hints."""


class _Call(beam.DoFn):
    def __init__(self, call: Callable[..., Iterable[object]]) -> None:
        self._call = call

    def process(self, element: object, *args: object, **_: object) -> Iterable[object]:
        return self._call(element, *args)

    def __dir__(self) -> list[str]:
        """Beam reads the signature of every method that this lists, eight times for each step, to look for state."""
        return ["process"]

    def default_type_hints(self) -> beam.typehints.decorators.IOTypeHints:
        return beam.typehints.decorators.IOTypeHints.empty()

    def infer_output_type(self, input_type: object) -> object:
        return beam.typehints.Any


def FlatMap(call: Callable[..., Iterable[object]], *args: object) -> beam.ParDo:
    """`beam.FlatMap` without its inference of types, which is several times as quick to build and to start."""
    return beam.ParDo(_Call(call), *args)


class MergeFn(beam.CombineFn):
    """Combines any values that have `absorb`. `empty` makes the one that changes nothing."""

    def __init__(self, empty: Callable[[], Any]) -> None:
        self._empty = empty

    def create_accumulator(self, *_: object, **__: object) -> Any:
        return self._empty()

    def add_input(self, mutable_accumulator: Any, element: Any, *_: object, **__: object) -> Any:
        return mutable_accumulator.absorb([element])

    def merge_accumulators(self, accumulators: Iterable[Any], *_: object, **__: object) -> Any:
        return self._empty().absorb(accumulators)

    def extract_output(self, accumulator: Any, *_: object, **__: object) -> Any:
        return accumulator


class RememberingOptions(PipelineOptions):
    """Beam asks for several views of its options for each step, and would build a parser for every one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        vars(self)["_views"] = {}

    def view_as(self, cls: type[_Options]) -> _Options:
        """All views share their values, so an earlier one is as good as a new one."""
        views = vars(self)["_views"]
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]
