"""A DGP scene in Waymo's terms: one id, one clock, one vehicle frame, and one set of labels for each sample.

`DgpOptions` settles what DGP leaves open: which class is which, the ego car's size, and the clock.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property

import msgspec

from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError, UsageError
from ..model.labels import Ontology, label_name
from ..model.pose import Pose
from ..model.sample import Datum, LoadedSample, Sample, year_of
from ..schema.records import fold
from .messages import id_in, is_waymo_id
from .people import JOINT_TYPES
from .tracks import AgentType

IGNORE = "ignore"
_AGENT_TYPES = {kind.name.lower(): kind for kind in AgentType if kind != AgentType.OTHER}
_JOINTS = {fold(name): number for name, number in JOINT_TYPES.items()}
# How a class name may end. The ego car's own label is left out, since its box is added from its poses.
_ENDINGS = {
    AgentType.OTHER: ("egocar", "owncar", "egovehicle", "train", "wheeledslow", "animal"),
    AgentType.PEDESTRIAN: ("pedestrian", "person"),
    AgentType.VEHICLE: (
        *("vehicle", "car", "truck", "bus", "van", "suv", "pickup", "taxi", "rv", "trailer", "towedobject"),
        *("motorcycle", "motorbike"),
    ),
    AgentType.CYCLIST: ("cyclist", "bicycle", "bike", "rider"),
}

_YEAR_2100 = 4_102_444_800_000_000
_SHORTEST_KEPT_NAME = 14  # A shorter one that looks like Waymo's is more likely a date.


class DgpOptions(msgspec.Struct):
    """Give the same options to the job that writes a submission and to the one that scores it.

    Attributes:
        time_scale: Multiplies every timestamp. Without it, a date after 2100 is refused.
        current_time: The present, in seconds after a scene's first sample. The second before it is the history.
        ego_box: Length and width in metres, and how far the centre is ahead of the vehicle frame's origin.
        class_map: Box class names to `vehicle`, `pedestrian`, `cyclist` or `ignore`, over the defaults.
        joint_map: Key point class names to Waymo's joints, such as `left_wrist`, or to `ignore`.
    """

    time_scale: float | None = None
    current_time: float = 1.0
    ego_box: tuple[float, float, float] = (5.286, 2.332, 0.0)
    class_map: dict[str, str] = {}
    joint_map: dict[str, str] = {}

    def __post_init__(self) -> None:
        if self.time_scale is not None and not 0 < self.time_scale < math.inf:
            raise UsageError(f"the time scale must be above 0, not {self.time_scale}")
        if not 0 <= self.current_time < 1e9:
            raise UsageError(f"the current time must be 0 seconds or more, not {self.current_time}")
        if len(self.ego_box) != 3 or not all(map(math.isfinite, self.ego_box)) or min(self.ego_box[:2]) <= 0:
            raise UsageError("the ego box needs a length and a width above 0, and may have a forward offset")
        self.class_map = _tidy(self.class_map, _AGENT_TYPES, "class")
        self.joint_map = _tidy(self.joint_map, JOINT_TYPES, "joint")

    def agent_type(self, ontology: Ontology, class_id: int | None) -> AgentType | None:
        """`None` for a class that neither the map, its name nor its supercategory places."""
        name = ontology.label(class_id)
        if mapped := self.class_map.get(name.lower()):
            return _AGENT_TYPES.get(mapped, AgentType.OTHER)
        listed = None if class_id is None else ontology.classes.get(class_id)
        for part in map(fold, [*reversed(re.split(r"[/.()]", name)), listed.supercategory if listed else ""]):
            for kind, endings in _ENDINGS.items():
                if part.endswith(endings):
                    return kind
        return None

    def joint_type(self, ontology: Ontology, class_id: int | None) -> int | None:
        """The KeypointType number: 0 for a class that is to be ignored, and `None` for one that is not known."""
        name = ontology.label(class_id)
        if mapped := self.joint_map.get(name.lower()):
            return JOINT_TYPES.get(mapped, 0)
        return _JOINTS.get(fold(name).removeprefix("keypointtype"))


def _tidy(pairs: Mapping[str, str], targets: Collection[str], what: str) -> dict[str, str]:
    known = {fold(target): target for target in (*targets, IGNORE)}
    if unknown := [target for target in pairs.values() if fold(target) not in known]:
        raise UsageError(f"the {what} map cannot map to {unknown[0]!r}; choose from: {', '.join(known.values())}")
    return {name.strip().lower(): known[fold(target)] for name, target in sorted(pairs.items())}


class WaymoScene:
    """Reads the labels of the scene itself or, with `model`, that model's autolabels.

    `classes` notes each class that was met, with what became of it.
    """

    def __init__(
        self, scene: Scene, options: DgpOptions, model: str = "", sensors: Iterable[str] | None = None
    ) -> None:
        self.scene = scene
        self.options = options
        self._model = model.lower()
        self.classes: dict[str, str] = {}
        self._sensors = None if sensors is None else tuple(sensors)

    def flaw(self, reason: str) -> DataError:
        return DataError(reason, self.scene.ref.url or self.scene.ref.folder, "structure")

    @cached_property
    def id(self) -> str:
        """The scene's folder within the dataset, unless the scene has kept the name that it had at Waymo."""
        name = id_in(self.scene.info.name)
        if is_waymo_id(name) and len(name) >= _SHORTEST_KEPT_NAME:
            return name
        path = self.scene.ref.name.strip("/")
        folder = path.rpartition("/")[2]
        return id_in(folder) if id_in(folder) != folder else path.replace("/", "_")

    @cached_property
    def times(self) -> list[int]:
        """Each sample's time in microseconds, scaled."""
        times = [self._time(position, time) for position, time in enumerate(self.scene.times)]
        if not times:
            raise self.flaw("has no samples")
        if self.options.time_scale is not None:
            scale = Fraction(str(self.options.time_scale))
            times = [round(time * scale) for time in times]
            if max(map(abs, times)) >= 2**63:
                raise self.flaw("its times overflow under this --time-scale")
        elif max(times) > _YEAR_2100:
            raise self.flaw(
                f"its clock reads the year {year_of(max(times))}, so its intervals cannot be "
                "trusted; say what to multiply times by with --time-scale (0.1 for DDAD)"
            )
        if len(set(times)) < len(times):
            raise self.flaw("two of its samples have the same time")
        return times

    def _time(self, position: int, time: int | None) -> int:
        if time is None and (datum := self.scene.sample(position).leading):
            time = datum.timestamp
        if time is None:
            raise self.flaw(f"sample {position} has no timestamp")
        return time

    @cached_property
    def model(self) -> str:
        """As the scene spells it. Empty for the scene's own labels."""
        found = next((name for name in self.scene.autolabels if name.lower() == self._model), "") if self._model else ""
        if self._model and not found:
            raise self.flaw(f"has no autolabels from {self._model}")
        return found

    def samples(self, positions: Iterable[int], *keys: str) -> Iterator[LoadedSample]:
        """These samples, with their labels of these annotation keys and no sensor data."""
        autolabels = tuple(label_name(self.model, key) for key in keys if self.model)
        selection = Selection(sensors=self._sensors, annotations=() if self.model else keys, autolabels=autolabels)
        return read_samples(self.scene, positions, selection, wants_payload=lambda _: False)

    def agent_type(self, ontology: Ontology, class_id: int | None) -> AgentType | None:
        kind = self.options.agent_type(ontology, class_id)
        self.classes[ontology.label(class_id)] = "vehicle" if kind == AgentType.VEHICLE else "ignored"
        return kind

    def world_from_sensor(self, datum: Datum) -> Pose:
        if datum.pose is None:
            raise self.flaw(f"{datum.sensor} has no pose in sample {datum.sample}")
        return datum.pose

    def leading_datum(self, sample: Sample) -> Datum:
        if sample.leading is None:
            raise self.flaw(f"sample {sample.position} has no lidar, camera or radar")
        return sample.leading

    def world_from_vehicle(self, sample: Sample) -> Pose:
        datum = self.leading_datum(sample)
        self.world_from_sensor(datum)  # Tells a missing pose from missing extrinsics.
        return self._calibrated(datum, sample.world_from_vehicle(self.scene.calibration(sample.calibration_key)))

    def vehicle_from_sensor(self, sample: Sample, datum: Datum) -> Pose:
        calibration = self.scene.calibration(sample.calibration_key)
        return self._calibrated(datum, sample.vehicle_from_sensor(datum, calibration))

    def _calibrated(self, datum: Datum, pose: Pose | None) -> Pose:
        if pose is None:
            raise self.flaw(f"{datum.sensor} has no extrinsics in sample {datum.sample}")
        return pose
