"""A DGP scene in Waymo's terms: one id, one clock, one vehicle frame, and one set of labels for each sample."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cached_property

from ..dgp.kinds import Labels
from ..dgp.ontology import Ontology
from ..dgp.reader import read_samples
from ..dgp.scene import Datum, Sample, Scene
from ..dgp.selection import Selection
from ..errors import DataError
from ..geometry import Transform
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
        self.model = model
        self.classes: dict[str, str] = {}
        self._sensors = None if sensors is None else tuple(sensors)

    def flaw(self, reason: str) -> DataError:
        return DataError(reason, self.scene.ref.url or self.scene.ref.folder, "structure")

    @cached_property
    def id(self) -> str:
        """The scene's folder within the dataset, unless the scene has kept the name that it had at Waymo."""
        name = id_in(self.scene.record.name)
        if is_waymo_id(name) and len(name) >= _SHORTEST_KEPT_NAME:
            return name
        path = self.scene.ref.name.strip("/")
        folder = path.rpartition("/")[2]
        return id_in(folder) if id_in(folder) != folder else path.replace("/", "_")

    @cached_property
    def times(self) -> list[int]:
        """Each sample's time in microseconds, scaled."""
        times = [self._time(position) for position in range(len(self.scene))]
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

    def _time(self, position: int) -> int:
        time = self.scene.record.samples[position].id.timestamp
        if time is None and (datum := _leading(self.scene.sample(position).datums)):
            time = datum.timestamp
        if time is None:
            raise self.flaw(f"sample {position} has no timestamp")
        return time

    def labels(
        self, positions: Iterable[int], *keys: str
    ) -> Iterator[tuple[Sample, dict[str, list[tuple[Datum, Labels]]]]]:
        """Each sample's label files by annotation key: its lidars', or where they have none, its other sensors'."""
        if self.model and self.model.lower() not in map(str.lower, self.scene.autolabels):
            raise self.flaw(f"has no autolabels from {self.model}")
        autolabels = tuple(f"{self.model}/{key}" for key in keys if self.model)
        selection = Selection(None, self._sensors, () if self.model else keys, autolabels)
        for sample, frames in read_samples(self.scene, positions, selection, wants_payload=lambda _: False):
            found = {}
            for key in keys:
                files = [(frame.datum, file) for frame in frames for file in frame.labels if file.kind.key == key]
                found[key] = [(datum, file) for datum, file in files if datum.type == "point_cloud"] or files
            yield sample, found

    def agent_type(self, ontology: Ontology, class_id: int) -> AgentType | None:
        kind = self.options.agent_type(ontology, class_id)
        self.classes[ontology.label(class_id)] = "vehicle" if kind == AgentType.VEHICLE else "ignored"
        return kind

    def world_from_sensor(self, datum: Datum) -> Transform:
        if datum.pose is None:
            raise self.flaw(f"{datum.sensor} has no pose in sample {datum.sample}")
        return datum.pose

    def leading_datum(self, sample: Sample) -> Datum:
        """The datum that says where the vehicle is: the first lidar, or else the first sensor."""
        if not (datum := _leading(sample.datums)):
            raise self.flaw(f"sample {sample.position} has no lidar, camera or radar")
        return datum

    def world_from_vehicle(self, sample: Sample) -> Transform:
        datum = self.leading_datum(sample)
        return self.world_from_sensor(datum) @ self._extrinsics(sample, datum).inverse()

    def vehicle_from_sensor(self, sample: Sample, datum: Datum) -> Transform:
        """A sensor may fire at another moment than the leading one, so the way through the world is the exact one."""
        leading = self.leading_datum(sample)
        if datum is leading or datum.pose is None or leading.pose is None:
            return self._extrinsics(sample, datum)
        return self.world_from_vehicle(sample).inverse() @ datum.pose

    def _extrinsics(self, sample: Sample, datum: Datum) -> Transform:
        """In a scene without calibration, the lidar's frame is the only vehicle frame there is."""
        key = sample.record.calibration_key
        if not key and datum.type == "point_cloud":
            return Transform()
        calibration = self.scene.calibration(key).get(datum.sensor.lower())
        if calibration is None or calibration.extrinsics is None:
            raise self.flaw(f"{datum.sensor} has no extrinsics in sample {sample.position}")
        return calibration.extrinsics


def _leading(datums: list[Datum]) -> Datum | None:
    sensors = (datum for datum in datums if datum.type != "file_datum")
    return min(sensors, key=lambda datum: datum.type != "point_cloud", default=None)
