"""Tells whoever listens in this process how far a job has come. On a cluster, Beam's metrics do that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Planned(NamedTuple):
    noun: str
    inputs: int
    size: int


class Advanced(NamedTuple):
    """`inputs` is a fraction for a piece."""

    inputs: float
    size: int


class Waiting(NamedTuple):
    """Why the job will stand still for a while."""

    message: str


Event = Planned | Advanced | Waiting
Listener = Callable[[Event], None]
_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def announce(event: Event) -> None:
    for listener in _listeners:
        listener(event)
