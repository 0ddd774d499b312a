"""All that leans on how Beam builds a graph, to make that quicker. Nothing of Beam's is patched."""

import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.typehints.decorators import IOTypeHints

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
