"""A DGP scene in Waymo's terms: one id, one clock, one vehicle frame, and one set of labels for each sample."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cached_property

from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError
from ..model.labels import label_name
from ..model.ontology import Ontology
from ..model.pose import Pose
from ..model.sample import Datum, LoadedSample, Sample
from .dgp_options import DgpOptions
from .ids import id_in, is_waymo_id
from .tracks import AgentType

_YEAR_2100 = 4_102_444_800_000_000
_MICROSECONDS_A_YEAR = 31_556_952_000_000
_SHORTEST_KEPT_NAME = 14  # A shorter one that looks like Waymo's is more likely a date.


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
                f"its clock reads the year {1970 + max(times) // _MICROSECONDS_A_YEAR}, so its intervals cannot be "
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
        return self._calibrated(
            datum, sample.vehicle_from_sensor(datum, self.scene.calibration(sample.calibration_key))
        )

    def _calibrated(self, datum: Datum, pose: Pose | None) -> Pose:
        if pose is None:
            raise self.flaw(f"{datum.sensor} has no extrinsics in sample {datum.sample}")
        return pose
