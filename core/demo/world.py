"""The demo's world: its classes, a street between two rows of buildings, and one drive with the traffic on it.

A place on the street is `along` the ego lane's centre line and `left` of that line, in metres.
"""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from ..model.labels import Ontology, OntologyClass
from ..model.objects import Box3D
from ..model.pose import Pose

# Forward, left and up from the ground, then the forward swing: all as shares of the person's height.
_LIMBS = {
    "shoulder": (0.0, 0.11, 0.82, -0.01),
    "elbow": (0.0, 0.13, 0.64, -0.05),
    "wrist": (0.03, 0.13, 0.49, -0.11),
    "hip": (0.0, 0.06, 0.52, 0.01),
    "knee": (0.02, 0.06, 0.28, 0.09),
    "ankle": (-0.01, 0.06, 0.05, 0.16),
}
_BODY = {
    "nose": (0.06, 0.0, 0.91, 0.0),
    **{f"left_{name}": limb for name, limb in _LIMBS.items()},
    **{f"right_{name}": (x, -y, z, -swing) for name, (x, y, z, swing) in _LIMBS.items()},
    "head_center": (0.0, 0.0, 0.93, 0.0),
}
_SHAPE = np.array(list(_BODY.values()))
_STRIDE = 1.4

WALLS = (-9.0, 11.0)
CURBS = (-5.8, 7.8)
LANE_LINES = (-1.75, 1.75, 5.25)

PERIOD = 0.1
LABEL_RANGE = 50.0

_FIRST_DRIVE = int(datetime(2024, 5, 14, 17, 30, tzinfo=UTC).timestamp())
# Boxes hover by this much, so that no ground return lies on a box's face.
_CLEARANCE = 0.03


def walking_joints(height: float, walked: float) -> np.ndarray:
    """The joints in the frame of the person's box, after walking that many metres."""
    points = _SHAPE[:, :3] - (0.0, 0.0, 0.5)
    points[:, 0] += _SHAPE[:, 3] * math.sin(2 * math.pi * walked / _STRIDE)
    return points * height


CAR = OntologyClass(0, "Car", True, "Vehicle", (40, 110, 230))
TRUCK = OntologyClass(4, "Truck", True, "Vehicle", (150, 70, 200))
PEDESTRIAN = OntologyClass(7, "Pedestrian", True, "Person", (230, 50, 70))
CYCLIST = OntologyClass(12, "Cyclist", True, "Person", (250, 160, 30))
THINGS = (CAR, TRUCK, PEDESTRIAN, CYCLIST)

ROAD = OntologyClass(20, "Road", False, "Ground", (110, 80, 120))
MARKING = OntologyClass(21, "LaneMarking", False, "Ground", (240, 240, 240))
SIDEWALK = OntologyClass(23, "Sidewalk", False, "Ground", (220, 130, 210))
BUILDING = OntologyClass(30, "Building", False, "Structure", (90, 90, 90))
SKY = OntologyClass(40, "Sky", False, "Sky", (110, 170, 220))
STUFF = (ROAD, MARKING, SIDEWALK, BUILDING, SKY)

JOINTS = [OntologyClass(1 + 2 * i, name, True, "Joint", (255 - 15 * i, 15 * i, 120)) for i, name in enumerate(_BODY)]
LANE_LINE = OntologyClass(2, "LaneLine", True, "Line", (250, 220, 60))
CURB = OntologyClass(5, "Curb", True, "Line", (160, 160, 160))
LANE = OntologyClass(3, "Lane", True, "Area", (60, 190, 120))
DAY = OntologyClass(1, "Day", True, "Light", (250, 230, 140))
NIGHT = OntologyClass(6, "Night", True, "Light", (20, 30, 80))

ONTOLOGIES = {
    "bounding_box": Ontology(THINGS),
    "semantic_segmentation": Ontology(THINGS + STUFF, semantic=True),
    "instance_segmentation": Ontology(THINGS + STUFF),
    "key_point": Ontology(JOINTS),
    "key_line": Ontology([LANE_LINE, CURB]),
    "polygon": Ontology([LANE]),
    "classification": Ontology([DAY, NIGHT]),
}


_MATERIALS = (
    (SKY, (0, 0, 0)),
    (ROAD, (74, 76, 82)),
    (MARKING, (228, 228, 222)),
    (MARKING, (226, 190, 70)),
    (SIDEWALK, (166, 162, 154)),
    (SIDEWALK, (136, 133, 128)),
    (BUILDING, (66, 88, 110)),
    (BUILDING, (172, 108, 86)),
    (BUILDING, (208, 194, 166)),
    (BUILDING, (146, 152, 158)),
    (BUILDING, (190, 160, 118)),
)
OPEN_SKY, _ASPHALT, _WHITE, _YELLOW, _PAVING, _SEAM, _WINDOW, _FIRST_FACADE = range(8)
MATERIAL_CLASSES = np.array([label.id for label, _ in _MATERIALS], np.uint8)
MATERIAL_COLORS = np.array([color for _, color in _MATERIALS], np.uint8)

# The texture has a row for each step along the street, and repeats. Its columns cross the ground, then climb each wall.
_STEP, _ROWS, _BUILDING_ROWS = 0.1, 1440, 120
_GROUND_STEP, _GROUND_COLUMNS = 0.05, 400
_WALL_STEP, _WALL_COLUMNS = 0.2, 70
_COLUMNS = _GROUND_COLUMNS + 2 * _WALL_COLUMNS
# Each scene has a square of its own, this many metres wide, so that no two streets cross.
_DISTRICT = 2600


class Street:
    """`origin` is its start in the world. `radius` is positive where it bends to the left."""

    def __init__(self, rng: np.random.Generator, index: int) -> None:
        north, east = (_DISTRICT * steps for steps in divmod(index, 100))
        place = east + rng.uniform(800, 2400), north + rng.uniform(-2400, -800), rng.uniform(5, 30)
        self.origin = Pose.turned(rng.uniform(-math.pi, math.pi), *place)
        self.radius = rng.uniform(250, 450) * (1 if rng.random() < 0.5 else -1)
        self._texture = np.hstack([_ground(), _wall(rng), _wall(rng)]).ravel()

    def pose(self, along: float, left: float = 0.0, up: float = 0.0, yaw: float = 0.0) -> Pose:
        """The world pose of something that faces along the street, turned by `yaw`."""
        angle, arm = along / self.radius, self.radius - left
        return self.origin @ Pose.turned(angle + yaw, arm * math.sin(angle), self.radius - arm * math.cos(angle), up)

    def line(self, along: np.ndarray, left: Any) -> np.ndarray:
        """World points on the ground."""
        angle, arm = along / self.radius, self.radius - left
        return self.origin.apply(np.stack([arm * np.sin(angle), self.radius - arm * np.cos(angle), 0 * angle], -1))

    def wall_distance(self, x: float, y: float, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """How many steps of (dx, dy) lead from (x, y), in the vehicle frame, to a wall."""
        y -= self.radius
        a, b = dx * dx + dy * dy, x * dx + y * dy
        with np.errstate(invalid="ignore"):
            spreads = [np.sqrt(b * b - a * (x * x + y * y - (self.radius - wall) ** 2)) for wall in WALLS]
        roots = np.array([(sign * spread - b) / a for spread in spreads for sign in (-1, 1)])
        return np.where(roots > 0, roots, np.inf).min(axis=0)

    def cells(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The texture cells of vehicle-frame points on the ground or a wall, for a vehicle at the street's start."""
        sine, cosine = x / self.radius, 1 - y / self.radius
        along, left = self.radius * np.arctan2(sine, cosine), self.radius * (1 - np.hypot(sine, cosine))
        ground = np.clip((left - WALLS[0]) / _GROUND_STEP, 0, _GROUND_COLUMNS - 1)
        wall = _GROUND_COLUMNS + _WALL_COLUMNS * (left > 0) + np.minimum(z / _WALL_STEP, _WALL_COLUMNS - 1)
        return (along // _STEP).astype(int) % _ROWS * _COLUMNS + np.where(z > 1e-6, wall, ground).astype(int)

    def materials(self, cells: np.ndarray, along: float) -> np.ndarray:
        """What those cells show once the vehicle has driven `along`."""
        return self._texture.take(cells + round(along / _STEP) % _ROWS * _COLUMNS, mode="wrap")


def _ground() -> np.ndarray:
    row = np.arange(_ROWS)
    left = WALLS[0] + (np.arange(_GROUND_COLUMNS) + 0.5) * _GROUND_STEP
    sidewalk = (left < CURBS[0]) | (left > CURBS[1])
    right_edge, centre, left_edge = (abs(left - line) < 0.1 for line in LANE_LINES)
    ground = np.tile(np.where(sidewalk, _PAVING, _ASPHALT).astype(np.uint8), (_ROWS, 1))
    ground[np.ix_(row % 20 == 0, sidewalk)] = _SEAM
    ground[np.ix_(row % 60 < 30, centre)] = _YELLOW
    ground[:, right_edge | left_edge] = _WHITE
    return ground


def _wall(rng: np.random.Generator) -> np.ndarray:
    row, up = np.arange(_ROWS), np.arange(_WALL_COLUMNS) * _WALL_STEP
    buildings = _ROWS // _BUILDING_ROWS
    facades = rng.integers(_FIRST_FACADE, len(_MATERIALS), buildings, np.uint8).repeat(_BUILDING_ROWS)
    roofs = (3 * rng.integers(1, 5, buildings) + 0.7).repeat(_BUILDING_ROWS)
    wall = np.tile(facades[:, None], (1, _WALL_COLUMNS))
    wall[np.ix_(abs(row % 30 - 15) < 8, abs(up % 3 - 1.7) < 0.7)] = _WINDOW
    wall[up > roofs[:, None]] = OPEN_SKY
    return wall


_SIZES = {CAR: (4.5, 1.85, 1.5), TRUCK: (7.0, 2.3, 3.0), PEDESTRIAN: (0.85, 0.7, 1.72), CYCLIST: (1.8, 0.65, 1.75)}
_PAINTS = ((196, 48, 44), (44, 92, 178), (226, 226, 230), (52, 134, 96), (232, 168, 48), (128, 134, 146))


class Actor(NamedTuple):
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


class ActorState(NamedTuple):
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

    def boxes(self, time: float) -> list[ActorState]:
        """The actors within labelling range."""
        boxes = []
        for actor in self._actors:
            along = actor.start + actor.speed * time
            if abs(along - self.speed * time) <= LABEL_RANGE:
                up, yaw = _CLEARANCE + actor.size[2] / 2, math.pi * (actor.speed < 0)
                boxes.append(ActorState(actor, self.street.pose(along, actor.left, up, yaw)))
        return boxes

    def _traffic(self) -> list[Actor]:
        """The actors of a stream share a line and a speed, and so never meet. One starts exactly at its anchor.

        The anchors put every class in plain view at the start, and bring one car into range half way through.
        """
        uniform = self.rng.uniform
        oncoming = uniform(7, 10)
        places = []
        for label, left, speed, anchor, spacing in [
            (CAR, 0.0, self.speed, uniform(17, 21), 90),
            (CAR, 3.5, -oncoming, LABEL_RANGE + (self.speed + oncoming) * (self.duration + PERIOD / 2) / 2, 55),
            (CAR, -4.6, 0.0, uniform(24, 27), 28),
            (TRUCK, 6.5, 0.0, uniform(14, 17), 65),
            (CYCLIST, -2.6, uniform(4, 5.5), uniform(10, 11), 70),
            (PEDESTRIAN, -6.8, uniform(1.1, 1.5), uniform(13, 14), 60),
            (PEDESTRIAN, 9.2, -uniform(1.1, 1.5), uniform(7, 9), 60),
        ]:
            gained = (self.speed - speed) * self.duration
            first = math.floor((-LABEL_RANGE - anchor) / spacing)
            last = math.ceil((LABEL_RANGE + gained - anchor) / spacing)
            for step in range(first, last + 1):
                jitter = uniform(-0.15, 0.15) if step else 0.0
                places.append((label, anchor + (step + jitter) * spacing, left, speed))
        ids = (1 + self.rng.choice(2**31 - 1, len(places), replace=False)).tolist()
        actors = []
        for i, (label, start, left, speed) in enumerate(places):
            length, width, height = (round(side * uniform(0.94, 1.06), 2) for side in _SIZES[label])
            paint = _PAINTS[self.rng.integers(len(_PAINTS))]
            instance_id = ids[i] + (i % 2 << 31)
            actors.append(Actor(label, instance_id, (length, width, height), paint, start, left, speed))
        return actors
