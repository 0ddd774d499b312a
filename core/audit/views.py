"""What checks are shown. Each class says which value of `on` gets it; `problem` gets a `problems.Problem`."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from statistics import median
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from more_itertools import unique_everseen

from ..dgp.scene import Scene
from ..dgp.surroundings import AgentGroup
from ..merging import Tally, grouped
from ..model.camera import Calibration
from ..model.labels import Labels
from ..model.objects import Box2D, Boxes, known_id
from ..model.pose import Pose
from ..model.sample import Cloud, Datum, Payload, Sample
from ..model.spatial import count_inside
from ..stats import Channels, Json
from .check import Shape
from .summaries.frames import FrameDigest, FrameSummary, Recording, SceneSummary

SECOND = 1_000_000  # Timestamps are microseconds since 1970.
AnyPayload = TypeVar("AnyPayload", bound=Payload | None)


class FileView(NamedTuple):
    """`file`: any file that could be parsed. `unknown` names its JSON fields that DGP does not have."""

    url: str
    role: str
    data: bytes
    sha1: str
    unknown: list[str]


@dataclass
class SceneView:
    """`scene`: what the scene file says, with all its samples. `whole` are those whose keys all lead to datums.

    `files` are the URLs of everything in its folder. Of its calibrations, ontologies, agents and maps, `read` has those
    that were readable, and `bad` gives the role of each other one.
    """

    scene: Scene
    samples: list[Sample]
    whole: set[int]
    agents: list[AgentGroup]
    files: list[str]
    read: set[str]
    bad: dict[str, str]

    @cached_property
    def sensors(self) -> dict[str, list[Datum]]:
        """Each sensor's datums in order, by lower-case name."""
        return grouped((datum.sensor.lower(), datum) for sample in self.samples for datum in sample.datums)

    @cached_property
    def datums(self) -> list[Datum]:
        """All of them, one sensor after another."""
        return [datum for datums in self.sensors.values() for datum in datums]

    @cached_property
    def period(self) -> float | None:
        """The usual time between samples, in microseconds."""
        times = [sample.timestamp for sample in self.samples if sample.timestamp is not None]
        steps = [after - before for before, after in pairwise(times) if after > before]
        return median(steps) if steps else None

    @cached_property
    def calibrations(self) -> list[tuple[Datum, Calibration]]:
        """Each entry of each calibration file that is used, with the first datum to use it."""
        firsts = unique_everseen(self.datums, lambda datum: (datum.calibration_key, datum.sensor.lower()))
        return [(datum, found) for datum in firsts if (found := self.calibration(datum))]

    def calibration(self, datum: Datum) -> Calibration | None:
        return self.scene.calibration(datum.calibration_key).get(datum.sensor.lower())

    def at_calibration(self, datum: Datum) -> dict[str, Any]:
        """The fields of a `Hit` that name a sensor's entry in a calibration file."""
        return {"sensor": datum.sensor, "path": self.scene.calibration_url(datum.calibration_key)}


class FrameView(NamedTuple, Generic[AnyPayload]):
    """`frame`: one sensor in one sample. `image`, `point_cloud` and the other sensor types: the same, if readable.

    `payload` is an `ImageFile`, a `Cloud` or bytes, and `channels` has the moments of each of its channels.
    `has_the_boxes` says that its 3D boxes are the sample's own, and not a camera's copies of a lidar's.
    """

    scene: Scene
    datum: Datum
    url: str
    payload: AnyPayload
    channels: Channels
    labels: list[Labels]
    has_the_boxes: bool


class Box3DView(NamedTuple):
    """A `Box3D` in its sensor's frame, as a row of plain numbers."""

    x: float
    y: float
    z: float
    qw: float
    qx: float
    qy: float
    qz: float
    length: float
    width: float
    height: float
    num_points: int
    instance_id: int
    class_id: int | None

    @property
    def shape(self) -> Shape:
        return self[:10]

    @property
    def pose(self) -> Pose:
        return Pose(*self[:7])

    @property
    def size(self) -> tuple[float, float, float]:
        return self[7:10]

    @property
    def is_finite(self) -> bool:
        return math.isfinite(sum(self[:10]))


class Box2DView(NamedTuple):
    """A `Box2D`, as a row of plain numbers. They are pixels."""

    x: int
    y: int
    w: int
    h: int
    instance_id: int
    class_id: int | None

    @property
    def shape(self) -> Shape:
        return self[:4]


def object_name(class_name: str, instance_id: int) -> str:
    return f"{class_name} {instance_id}" if known_id(instance_id) else f"{class_name} without an id"


class LabelView:
    """`labels`: any label or autolabel file. An annotation key, such as `bounding_box_3d`: a label file of that kind.

    `boxes` or `rectangles` has its objects, if it is a file of 3D or of 2D boxes. `class_names` are by raw id.
    """

    def __init__(self, frame: FrameView, labels: Labels) -> None:
        self.frame, self.labels = frame, labels
        self.class_names = {raw: labels.ontology.label(raw) for raw in set(labels.class_ids)}
        self.boxes: list[Box3DView] = []
        if boxes := labels.boxes:
            columns = *boxes.geometry.T.tolist(), boxes.num_points, boxes.instance_ids, boxes.class_ids
            self.boxes = list(map(Box3DView._make, zip(*columns, strict=True)))
        self.rectangles = [
            Box2DView._make((box.x, box.y, box.width, box.height, box.instance_id, box.class_id))
            for box in labels.of_type(Box2D)
        ]
        self._counted: list[tuple[Box3DView, int]] | None = None

    def name(self, box: Box3DView | Box2DView) -> str:
        """Such as `Car 17`."""
        return object_name(self.class_names[box.class_id], box.instance_id)

    def points_inside(self) -> list[tuple[Box3DView, int]]:
        """Each usable box with the lidar points that it really holds. It is empty if no box declares any."""
        if self._counted is None:
            self._counted, cloud = [], self.frame.payload
            if self.frame.datum.type == "point_cloud" and isinstance(cloud, Cloud) and cloud.points:
                usable = self.labels.boxes.usable
                boxes = list(compress(self.boxes, usable.tolist()))
                if any(box.num_points for box in boxes):
                    counts = count_inside(cloud, Boxes(self.labels.boxes.geometry[usable]))
                    self._counted = list(zip(boxes, counts.tolist(), strict=True))
        return self._counted

    def shares_found(self) -> list[float]:
        """How much of its declared points each box holds, from least to most. Boxes with few do not count."""
        return sorted(found / box.num_points for box, found in self.points_inside() if box.num_points >= 20)

    def lacks_points(self) -> bool:
        """Whether many boxes lack more of their points than a thinning of the whole cloud would explain."""
        shares = self.shares_found()
        if not shares:
            return False
        is_whole = shares[len(shares) * 3 // 4] >= 0.9
        return shares[len(shares) // 4] <= 0.7 if is_whole else shares[len(shares) // 2] <= 0.01


class Observation(msgspec.Struct, array_like=True, gc=False):
    """A box in one sample. `world` is its centre, for a 3D box whose sensor has a pose.

    The properties name the parts of a 3D box's `shape`, which is a row of `Boxes.geometry`.
    """

    sample: int
    sensor: str
    annotation: str
    path: str
    timestamp: int | None
    instance_id: int
    class_name: str
    shape: Shape
    world: list[float] | None

    @property
    def pose(self) -> Pose:
        return Pose(*self.shape[:7])

    @property
    def quaternion(self) -> Shape:
        return self.shape[3:7]

    @property
    def size(self) -> Shape:
        return self.shape[7:]

    @property
    def length(self) -> float:
        return self.shape[7]

    @property
    def width(self) -> float:
        return self.shape[8]

    @property
    def diagonal(self) -> float:
        return math.hypot(*self.size)

    @property
    def name(self) -> str:
        return object_name(self.class_name, self.instance_id)

    @property
    def place(self) -> dict[str, Any]:
        """The fields of a `Hit` that name the box and draw it."""
        place = {"sample": self.sample, "sensor": self.sensor, "path": self.path}
        return {**place, "object": known_id(self.instance_id), "boxes": (self.shape,)}


Moves = list[tuple[Observation, Observation]]
"""`moves`: some of a scene's boxes, each after the one before it in its track."""

Timed = Sample | Datum | Observation | FrameSummary


def seconds_between(before: Timed, after: Timed) -> float:
    """It is 0 if either time is unknown."""
    return 0 if before.timestamp is None or after.timestamp is None else (after.timestamp - before.timestamp) / SECOND


class Timeline(NamedTuple):
    """`timeline`: a whole scene once it has been read. `stored` is its own `DatasetStatistics`, as dicts."""

    sensors: dict[str, list[FrameDigest]]
    stored: Json
    tally: Tally


class Copy(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One of the sensor files with the same bytes. `copies` is shown a list of them, in order.

    `splits` are its scene's. `in_splits` are its sample's, which a list may have changed, or left it without.
    It `is_repeat` if it is a frozen frame, with the values of its sensor's last.
    """

    scene: str
    sample: int
    sensor: str
    path: str
    splits: tuple[str, ...]
    in_splits: tuple[str, ...]
    is_repeat: bool = False
    unit: str = ""


class Gap(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Something that could not be read. `scene` is empty for an index."""

    scene: str
    role: str
    sample: int | None = None
    sensor: str | None = None


class SceneFacts(msgspec.Struct):
    """What the checks across scenes know of one. `extremes` are the smallest and the largest 3D box of each class.

    `content` is a hash of its files, and `ontologies` gives the hash and the path for each annotation key.
    If a list names single samples, `parts` has the facts of those in each set of splits, and `unlisted` those of the
    samples that it leaves out.
    """

    name: str
    splits: tuple[str, ...]
    readable: bool = False
    content: int = 0
    annotations: list[str] = []
    ontologies: dict[str, tuple[str, str]] = {}
    extremes: list[Observation] = []
    gaps: list[Gap] = []
    recording: Recording = Recording()
    summary: SceneSummary = msgspec.field(default_factory=SceneSummary)
    parts: list["SceneFacts"] = []
    unlisted: "SceneFacts | None" = None


def usual_ontologies(scenes: list[SceneFacts]) -> dict[str, str]:
    """The hash of the ontology that most scenes have, for each annotation key."""
    uses = Counter((key, digest) for scene in scenes for key, (digest, _) in scene.ontologies.items())
    return dict(sorted(dict(used for used, _ in reversed(uses.most_common())).items()))


class IndexView(NamedTuple):
    """A dataset JSON or an agents JSON: the selected paths in each split, its stored statistics, and all its paths."""

    url: str
    role: str
    splits: dict[str, list[str]]
    stored: Json
    all_splits: dict[str, list[str]]


class DatasetView(NamedTuple):
    """`dataset`: all scenes. `statistics` is as in `statistics.json`, and `ontologies` has classes by hash and id.

    `splits` has all the splits of each scene of a selected split, and `newer` the later versions of the dataset JSON.
    `only` is the path of the list that chose the scenes and their splits, if one did. Where a glob matches several
    datasets, `homes` has the folder of each scene's.
    """

    scenes: list[SceneFacts]
    indexes: list[IndexView]
    statistics: Json
    tally: Tally
    ontologies: dict[str, dict[int, str]]
    splits: dict[str, tuple[str, ...]]
    newer: list[str]
    only: str | None = None
    homes: Mapping[str, str] = MappingProxyType({})


class Measures(msgspec.Struct):
    """The figures that runs are compared by: objects by key and class, (count, mean sizes), and (mean, stddev).

    `training_ids` are by key and class name. `splits` are those of every scene, whatever is selected; a history from
    scenebeam 0.1 gives its scenes none. `objects` has the `classes` of each scene whose labels could all be read.
    """

    classes: dict[str, dict[str, int]] = {}
    box_sizes: dict[str, dict[str, tuple[int, list[float]]]] = {}
    pixels: dict[str, tuple[list[float], list[float]]] = {}
    training_ids: dict[str, dict[str, int]] = {}
    splits: dict[str, tuple[str, ...]] = {}
    objects: dict[str, dict[str, dict[str, int]]] = {}


class Drift(NamedTuple):
    """`drift`: this run's figures beside the accepted ones, or a baseline's. `splits` are the selected ones."""

    before: Measures
    after: Measures
    splits: tuple[str, ...] | None = None

    def is_selected(self, split: str) -> bool:
        return self.splits is None or split in self.splits
