"""One drive down the street, and the traffic on it."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from ..model.objects import Box3D
from ..model.ontology import OntologyClass
from ..model.pose import Pose
from .ontologies import CAR, CYCLIST, PEDESTRIAN, TRUCK
from .street import Street

PERIOD = 0.1
LABEL_RANGE = 50.0

_FIRST_DRIVE = int(datetime(2024, 5, 14, 17, 30, tzinfo=UTC).timestamp())
# Boxes hover by this much, so that no ground return lies on a box's face.
_CLEARANCE = 0.03
_SIZES = {CAR: (4.5, 1.85, 1.5), TRUCK: (7.0, 2.3, 3.0), PEDESTRIAN: (0.85, 0.7, 1.72), CYCLIST: (1.8, 0.65, 1.75)}
_PAINTS = ((196, 48, 44), (44, 92, 178), (226, 226, 230), (52, 134, 96), (232, 168, 48), (128, 134, 146))


@dataclass(frozen=True)
class Actor:
    """Keeps to one line of the street at one speed, which is negative against the ego car. `size` is x, y, z."""

    label: OntologyClass
    instance_id: int
    size: tuple[float, float, float]
    paint: tuple[int, int, int]
    start: float
    left: float
    speed: float

    @property
    def behavior(self) -> str:
        if self.label in (CAR, TRUCK):
            return "driving" if self.speed else "parked"
        return "walking" if self.label == PEDESTRIAN else "riding"


class PlacedActor(NamedTuple):
    """An actor at one moment, with its centre's pose in the world."""

    actor: Actor
    pose: Pose

    def box(self, to_sensor: Pose, points: int = 0) -> Box3D:
        """Its label, in a sensor's frame."""
        actor = self.actor
        length, width, height = actor.size
        return Box3D(
            class_id=actor.label.id,
            instance_id=actor.instance_id,
            attributes={"behavior": actor.behavior},
            pose=to_sensor @ self.pose,
            length=length,
            width=width,
            height=height,
            num_points=points,
        )

    def velocity(self) -> tuple[float, float, float]:
        speed, yaw = abs(self.actor.speed), self.pose.yaw
        return speed * math.cos(yaw), speed * math.sin(yaw), 0.0


class _Stream(NamedTuple):
    """Actors that share a line and a speed, and so never meet. One of them starts exactly at `anchor`."""

    label: OntologyClass
    left: float
    speed: float
    anchor: float
    spacing: float


class World:
    """Times are in seconds from the first sample."""

    def __init__(self, seed: int, index: int, samples: int) -> None:
        self.rng = np.random.default_rng([seed, index])
        self.street = Street(self.rng, index)
        self.speed = self.rng.uniform(7, 9)
        self.cloud_cover = round(self.rng.uniform(0, 0.8), 2)
        self.duration = (samples - 1) * PERIOD
        start = _FIRST_DRIVE + index * (60 + math.ceil(self.duration))
        self._start = start * 1_000_000 + int(self.rng.integers(1_000_000))
        self._actors = self._traffic()

    def timestamp(self, time: float) -> int:
        return self._start + round(time * 1_000_000)

    def vehicle(self, time: float) -> Pose:
        return self.street.pose(self.speed * time)

    def boxes(self, time: float) -> list[PlacedActor]:
        """The actors within labelling range."""
        boxes = []
        for actor in self._actors:
            along = actor.start + actor.speed * time
            if abs(along - self.speed * time) <= LABEL_RANGE:
                up, yaw = _CLEARANCE + actor.size[2] / 2, math.pi * (actor.speed < 0)
                boxes.append(PlacedActor(actor, self.street.pose(along, actor.left, up, yaw)))
        return boxes

    def _streams(self) -> list[_Stream]:
        """The anchors put every class in plain view at the start, and bring one car into range half way through."""
        uniform = self.rng.uniform
        oncoming = uniform(7, 10)
        return [
            _Stream(CAR, 0.0, self.speed, uniform(17, 21), 90),
            _Stream(CAR, 3.5, -oncoming, LABEL_RANGE + (self.speed + oncoming) * (self.duration + PERIOD / 2) / 2, 55),
            _Stream(CAR, -4.6, 0.0, uniform(24, 27), 28),
            _Stream(TRUCK, 6.5, 0.0, uniform(14, 17), 65),
            _Stream(CYCLIST, -2.6, uniform(4, 5.5), uniform(10, 11), 70),
            _Stream(PEDESTRIAN, -6.8, uniform(1.1, 1.5), uniform(13, 14), 60),
            _Stream(PEDESTRIAN, 9.2, -uniform(1.1, 1.5), uniform(7, 9), 60),
        ]

    def _traffic(self) -> list[Actor]:
        places = []
        for stream in self._streams():
            gained = (self.speed - stream.speed) * self.duration
            first = math.floor((-LABEL_RANGE - stream.anchor) / stream.spacing)
            last = math.ceil((LABEL_RANGE + gained - stream.anchor) / stream.spacing)
            for step in range(first, last + 1):
                jitter = self.rng.uniform(-0.15, 0.15) if step else 0.0
                places.append((stream, stream.anchor + (step + jitter) * stream.spacing))
        ids = (1 + self.rng.choice(2**31 - 1, len(places), replace=False)).tolist()
        actors = []
        for i, (stream, start) in enumerate(places):
            length, width, height = (round(side * self.rng.uniform(0.94, 1.06), 2) for side in _SIZES[stream.label])
            paint = _PAINTS[self.rng.integers(len(_PAINTS))]
            instance_id = ids[i] + (i % 2 << 31)
            size = (length, width, height)
            actors.append(Actor(stream.label, instance_id, size, paint, start, stream.left, stream.speed))
        return actors
