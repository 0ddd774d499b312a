"""Runs the real graph of a job on plain lists. A runner starts too slowly for tests that make hundreds of runs."""

from unittest import mock

import apache_beam as beam
import msgspec
from apache_beam.pvalue import AsList, PBegin
from apache_beam.transforms.ptransform import _NamedPTransform
from apache_beam.transforms.window import GlobalWindows

from scenebeam.core.work.lease import read_status
from scenebeam.core.work.run import JobFailed


class Elements(list):
    """Stands for a PCollection."""

    windowing, element_type = beam.Windowing(GlobalWindows()), None

    @property
    def pipeline(self):
        return PBegin(None)


def _grouped(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups.items()


def _apply(transform, inputs):
    match transform:
        case _NamedPTransform():
            return _apply(transform.transform, inputs)
        case beam.Impulse():
            return Elements([b""])
        case beam.ParDo():
            args = [arg.pvalue if isinstance(arg, AsList) else arg for arg in transform.raw_side_inputs[0]]
            outputs = [output for element in inputs for output in transform.fn.process(element, *args)]
            return Elements([*outputs, *(output.value for output in transform.fn.finish_bundle() or ())])
        case beam.Flatten():
            return Elements(element for collection in inputs for element in collection)
        case beam.GroupByKey():
            return Elements(_grouped(inputs))
    return transform.expand(inputs)


def run_graph(build, job, run):
    """Gives the status, as a command with one worker would find it. An error is raised as it was inside its step."""
    run = msgspec.structs.replace(run, workers=1, awaited=True)
    with (
        mock.patch.object(PBegin, "__or__", lambda begin, transform: _apply(transform, begin)),
        mock.patch.object(beam.PTransform, "__ror__", _apply),
        mock.patch.object(_NamedPTransform, "__ror__", _apply),
        # Beam parses the source of every step again, only to warn of `yield` beside `return`.
        mock.patch("apache_beam.transforms.core._check_fn_use_yield_and_return", lambda _: False, create=True),
    ):
        try:
            (status,) = build(PBegin(None), job, run)
        except JobFailed as failure:
            if failure.__cause__:
                raise failure.__cause__ from None
            status = read_status(run)
    if status.committed and (on_reported := job.work.spec().on_reported):
        on_reported(run)
    return status
