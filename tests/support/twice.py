"""Runs every step of a job twice, as Dataflow may."""

import copy
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

from scenebeam.core.work.run import JobFailed
from scenebeam.transforms import steps

_attempts = []


def _twice(step, element, *given):
    """The output of the first attempt is dropped."""
    _attempts.append(partial(step, copy.deepcopy(element), *given))
    list(step(copy.deepcopy(element), *given))
    return step(element, *given)


def _late(attempt):
    """A runner ignores the failure of an attempt whose step is done."""
    with suppress(JobFailed):
        list(attempt())


@contextmanager
def every_step_twice():
    """For a job with one worker. Gives a list that gets a function for each step, which attempts it once more."""
    flat_map, late = steps.FlatMap, []
    _attempts.clear()
    with mock.patch.object(steps, "FlatMap", lambda step, *args: flat_map(lambda *given: _twice(step, *given), *args)):
        yield late
    late += [partial(_late, attempt) for attempt in _attempts]
