"""The one loop over a scene's samples: they are chosen, read and changed, and then a consumer takes them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from ..model.sample import Datum, LoadedSample
from .changed import change_sample
from .reader import read_samples
from .scene import Scene
from .selection import Selection

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Span:
    """The `positions` of a scene that are one piece's to do. What belongs to the whole scene is the first's."""

    scene: Scene
    positions: range
    is_first: bool = True

    @classmethod
    def of(cls, scene: Scene, positions: range | None = None, is_first: bool = True) -> Self:
        """By default, of the whole scene."""
        scene.ref.choice.require_within(len(scene), scene.ref.name)
        return cls(scene, range(len(scene)) if positions is None else positions, is_first)

    @property
    def selection(self) -> Selection:
        return self.scene.ref.selection

    @property
    def chosen(self) -> list[int]:
        return self.scene.ref.choice.taken(self.positions)


class Consumer(ABC, Generic[T_co]):
    """Is started on a span, takes its samples in order, and finishes with a value that merges with other spans'.

    It is given the chosen samples with all that is selected, unless it asks for something else: other `positions`,
    such as context, another `selection`, or only some payloads.
    """

    needs_listed_autolabels = False
    """Whether an autolabel that is listed but has no file is bad data."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.positions: Sequence[int] = span.chosen
        self.selection = span.selection

    def wants_payload(self, datum: Datum) -> bool:
        return True

    def samples(self) -> Iterator[LoadedSample]:
        """Reads and changes what it has asked for."""
        scene = self.span.scene
        stored = read_samples(scene, self.positions, self.selection, self.wants_payload, self.needs_listed_autolabels)
        return (change_sample(scene, loaded) for loaded in stored)

    @abstractmethod
    def add(self, loaded: LoadedSample) -> None: ...

    @abstractmethod
    def finish(self) -> T_co: ...


def scan(consumer: Consumer[T_co]) -> T_co:
    for loaded in consumer.samples():
        consumer.add(loaded)
    return consumer.finish()
