"""A DGP scene in Waymo's terms: its boxes or agents as a track table, and its key points as people.

`DgpOptions` settles what DGP leaves open: which class is which, the ego car's size, and the clock. DGP has no skeleton:
a key point's class is its joint, and its `key` its person.
"""

import math
import os
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from google.protobuf.message import Message

from ..dgp.kinds import KINDS
from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection, Source
from ..dgp.source import find_scenes
from ..dgp.surroundings import read_agents
from ..errors import DataError, UsageError
from ..model.labels import BOXES_3D, Labels, Ontology, label_name
from ..model.objects import Box3D, Figure
from ..model.pose import Pose
from ..model.sample import Datum, Frame, LoadedSample, Sample, distinct_boxes, own_labels, year_of
from ..schema.records import fold
from .messages import CameraKeypoints, id_in, is_waymo_id
from .occupancy import NOW, STATE, STEP_SECONDS, STEPS, WAYPOINT_STEPS, AgentType, Tracks
from .people import JOINT_TYPES, NO_BOX, SLOTS, Joint, People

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

_STEP = round(STEP_SECONDS * 1e6)
_TOLERANCE = _STEP // 2
_EGO = -1

_POINTS = "key_point_3d"
_TRUTH_VALUES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False, "": False}
_PADDING = 0.1  # Metres around the joints of a true person who has no box.

T = TypeVar("T")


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

    def __init__(self, scene: Scene, options: DgpOptions, model: str = "") -> None:
        self.scene = scene
        self.options = options
        self._model = model.lower()
        self.classes: dict[str, str] = {}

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
        return self._required(time, f"sample {position} has no timestamp")

    @cached_property
    def model(self) -> str:
        """As the scene spells it. Empty for the scene's own labels."""
        if not self._model:
            return ""
        found = next((name for name in self.scene.autolabels if name.lower() == self._model), None)
        return self._required(found, f"has no autolabels from {self._model}")

    def samples(self, positions: Iterable[int], *keys: str) -> Iterator[LoadedSample]:
        """These samples, with their labels of these annotation keys and no sensor data."""
        autolabels = tuple(label_name(self.model, key) for key in keys if self.model)
        selection = replace(self.scene.ref.selection, annotations=() if self.model else keys, autolabels=autolabels)
        return read_samples(self.scene, positions, selection, wants_payload=lambda _: False)

    def mappable_classes(self) -> list[str]:
        """The classes that a map may name, whether or not any label has them."""
        has_map = self.options.class_map or self.options.joint_map
        owners = (self.scene, *self.scene.autolabels.values()) if has_map else ()
        ontologies = (owner.ontology(KINDS[key]) for owner in owners for key in (BOXES_3D, _POINTS))
        return [item.name for ontology in ontologies for item in ontology.classes.values()]

    def agent_type(self, ontology: Ontology, class_id: int | None) -> AgentType | None:
        kind = self.options.agent_type(ontology, class_id)
        self.classes[ontology.label(class_id)] = "vehicle" if kind == AgentType.VEHICLE else "ignored"
        return kind

    def world_from_sensor(self, datum: Datum) -> Pose:
        return self._required(datum.pose, f"{datum.sensor} has no pose in sample {datum.sample}")

    def leading_datum(self, sample: Sample) -> Datum:
        return self._required(sample.leading, f"sample {sample.position} has no lidar, camera or radar")

    def world_from_vehicle(self, sample: Sample) -> Pose:
        datum = self.leading_datum(sample)
        return self.world_from_sensor(datum) @ self.vehicle_from_sensor(sample, datum).inverse()

    def vehicle_from_sensor(self, sample: Sample, datum: Datum) -> Pose:
        pose = sample.vehicle_from_sensor(datum, self.scene.calibration(sample.calibration_key))
        return self._required(pose, f"{datum.sensor} has no extrinsics in sample {datum.sample}")

    def _required(self, value: T | None, reason: str) -> T:
        if value is None:
            raise self.flaw(reason)
        return value


_WorldBox = tuple[Box3D, Ontology]
"""A box or an agent's snapshot in the world frame, with the ontology of its class."""


def scene_tracks(source: WaymoScene, *, future: bool = True, agents: bool = False) -> Tracks:
    """The scenario that a scene holds. Without `future` only its history is read, and only that must exist.

    Agent tracks are used where `agents` says so, and in a scene that has them and no 3D boxes.
    """
    samples = _samples_by_step(source, future)
    positions = sorted(set(samples.values()))
    boxes = {} if agents else dict(_boxes(source, positions))
    if not boxes and not source.model:
        boxes = _agent_boxes(source, positions)
    if not boxes:
        raise source.flaw("has no agent tracks" if agents else "has no 3D boxes in the samples that a scenario needs")
    for step, position in samples.items():
        if step >= NOW and position not in boxes:
            raise source.flaw(f"sample {position}, at {(step - NOW) * STEP_SECONDS:+.0f} s, has no 3D box labels")
    if not future and boxes.keys() == {samples[NOW]}:
        raise source.flaw("has no labelled sample in the second before the present, so nothing has a velocity")

    length, width, ahead = source.options.ego_box
    types: dict[int, AgentType | None] = {_EGO: AgentType.VEHICLE}
    untracked: set[AgentType | None] = set()
    states: dict[tuple[int, int], tuple[float, ...]] = {}
    for step, position in samples.items():
        ego = source.world_from_vehicle(source.scene.sample(position)) @ Pose(ahead)
        states[_EGO, step] = ego.x, ego.y, ego.yaw, length, width
        first: dict[int, Box3D] = {}
        for box, ontology in boxes.get(position, []):
            if not box.has_id:
                # Only vehicles are drawn, so only they need an id. Without one, they would seem hidden and at rest.
                untracked.add(kind := source.agent_type(ontology, box.class_id))
                if kind == AgentType.VEHICLE:
                    what = f"a {ontology.label(box.class_id)} with the instance id 0, which means none"
                    raise source.flaw(f"sample {position} has {what}, and flow needs tracks")
                continue
            known = first.setdefault(box.instance_id, box)
            if known is not box and (known.pose, known.size) != (box.pose, box.size):
                what = f"the instance id {box.instance_id} to several boxes"
                raise source.flaw(f"sample {position} gives {what}, and flow needs tracks")
            if box.instance_id not in types:
                types[box.instance_id] = source.agent_type(ontology, box.class_id)
            states[box.instance_id, step] = box.pose.x, box.pose.y, box.pose.yaw, box.length, box.width
    if untracked.union(kind for instance, kind in types.items() if instance != _EGO) == {None}:
        names = ", ".join(sorted(source.classes))
        raise source.flaw(f"none of its classes is known ({names}); say which are vehicles with --class-map")
    return _table(source.id, types, states, {step: source.times[position] for step, position in samples.items()})


def _samples_by_step(source: WaymoScene, future: bool) -> dict[int, int]:
    """The sample nearest in time to each step that is needed. Only history may have gaps."""
    times = np.array(source.times) - min(source.times)
    start = round(source.options.current_time * 1e6)
    needed = start + future * (STEPS - 1 - NOW) * _STEP
    if times.max() < needed - _TOLERANCE:
        raise source.flaw(
            f"is too short: it spans {times.max() / 1e6:.1f} s, and a scenario needs {needed / 1e6:.1f} s "
            f"(--current-time is {start / 1e6:g} s{', and 8 waypoints follow, a second apart' * future})"
        )
    now = times[np.abs(times - start).argmin()]
    samples = {}
    for step in [*range(NOW + 1), *(WAYPOINT_STEPS if future else ())]:
        gaps = np.abs(times - (now + (step - NOW) * _STEP))
        if gaps.min() <= _TOLERANCE:
            samples[step] = int(gaps.argmin())
        elif step > NOW:
            when = (step - NOW) * STEP_SECONDS
            raise source.flaw(f"has no sample within {_TOLERANCE // 1000} ms of the waypoint at {when:+.0f} s")
    return samples


def _boxes(source: WaymoScene, positions: list[int]) -> Iterator[tuple[int, list[_WorldBox]]]:
    for sample, frames in source.samples(positions, BOXES_3D):
        if (own := distinct_boxes(frames, source.model)) is not None:
            moved = [(each.box.moved(source.world_from_sensor(each.frame.datum)), each.labels.ontology) for each in own]
            yield sample.position, moved


def _agent_boxes(source: WaymoScene, positions: list[int]) -> dict[int, list[_WorldBox]]:
    """A snapshot is in the frame of the sensor that it names, or else the lidar's. An agent's first one counts."""
    samples = {position: source.scene.sample(position) for position in positions}
    boxes: dict[int, dict[int, _WorldBox]] = {}
    for group in read_agents(source.scene):
        snapshots = [snapshot for snapshot in group.snapshots() if isinstance(snapshot.box, Box3D)]
        if snapshots and len(group.slices) in (0, len(source.scene)):  # It covers the samples that have no agents too.
            boxes = {position: boxes.get(position, {}) for position in positions}
        for number, snapshot in enumerate(snapshots, 1):
            if isinstance(box := snapshot.box, Box3D) and (sample := samples.get(snapshot.sample)):
                named = (datum for datum in sample.datums if datum.sensor.lower() == (snapshot.sensor or "").lower())
                to_world = source.world_from_sensor(next(named, None) or source.leading_datum(sample))
                moved = box.moved(to_world), snapshot.ontology
                boxes.setdefault(sample.position, {}).setdefault(box.instance_id if box.has_id else -number, moved)
    return {position: list(moved.values()) for position, moved in boxes.items()}


def _table(
    scenario_id: str,
    types: dict[int, AgentType | None],
    states: dict[tuple[int, int], tuple[float, ...]],
    times: dict[int, int],
) -> Tracks:
    rows = {instance: row for row, instance in enumerate(types)}
    table = np.zeros((len(rows), STEPS, len(STATE)))
    valid = np.zeros(table.shape[:2], bool)
    for (instance, step), state in states.items():
        table[rows[instance], step, : len(state)], valid[rows[instance], step] = state, True
    # The world's origin may be kilometres away, where float32 is coarser than a cell allows.
    table[..., :2] -= table[0, NOW, :2].copy()
    for row in np.flatnonzero(valid[:, NOW]):
        if earlier := [step for step in np.flatnonzero(valid[row, :NOW]).tolist() if times[step] < times[NOW]]:
            seconds = (times[NOW] - times[earlier[-1]]) / 1e6
            table[row, NOW, -2:] = (table[row, NOW, :2] - table[row, earlier[-1], :2]) / seconds
    with np.errstate(over="ignore"):
        columns = {name: table[..., index].astype(np.float32) for index, name in enumerate(STATE)}
    return Tracks(scenario_id, 0, np.array([kind or AgentType.OTHER for kind in types.values()]), valid, **columns)


class CameraPeople(NamedTuple):
    """The people in one image, each a CameraKeypoints message under its `key`."""

    scene: str
    sample: int
    sensor: str
    people: dict[str, Message]


def read_camera_keypoints(source: str | os.PathLike[str], options: DgpOptions | None = None) -> Iterator[CameraPeople]:
    """Every `key_point_2d` file of a DGP dataset or scene. No image is opened, and bad data is a `DataError`."""
    selection = Selection(annotations=("key_point_2d",))
    for ref in find_scenes(Source(os.fspath(source))).scenes:
        scene = Scene(ref)
        for sample, frames in read_samples(scene, range(len(scene)), selection, wants_payload=lambda _: False):
            for frame in frames:
                for labels in frame.labels:
                    yield CameraPeople(ref.name, sample.position, frame.datum.sensor, camera_keypoints(labels, options))


def camera_keypoints(labels: Labels, options: DgpOptions | None = None) -> dict[str, Message]:
    """A `key_point_2d` file as one CameraKeypoints message for each `key`. They cannot be submitted."""
    people = _joints(labels, options or DgpOptions(), "xy")
    return {key: CameraKeypoints(keypoint=list(map(Joint.fields, joints))) for key, joints in people.items()}


def scene_people(source: WaymoScene, *, as_truth: bool = False) -> Iterator[tuple[int, People | None]]:
    """Each sample's time and its people in the vehicle frame, or `None` where it has no key point labels.

    Truth also holds the people who have a box and no joints, and gives a box to those who have none.
    """
    times = source.times
    for sample, frames in source.samples(range(len(times)), _POINTS, BOXES_3D):
        if not (files := own_labels(frames, _POINTS, source.model)):
            yield times[sample.position], None
            continue
        people = _people(source, sample, files)
        owned, others = _human_boxes(source, sample, frames, people)
        rows = []
        for key, joints in people.items():
            points = np.array([joint.location for joint in joints])
            box = owned.get(key) or _take_box(others, points)
            rows.append(_box_row(box) if box else _around(points) if as_truth else NO_BOX)
        jointless = [_box_row(box) for box in others if as_truth]
        try:
            everyone = People.from_joints([*people.values(), *[[]] * len(jointless)], rows + jointless)
        except DataError as error:
            raise source.flaw(f"sample {sample.position}: {error.reason}") from None
        yield times[sample.position], everyone


def _people(source: WaymoScene, sample: Sample, files: list[tuple[Frame, Labels]]) -> dict[str, list[Joint]]:
    """Where several sensors list one joint of one person, the first counts."""
    people: dict[str, dict[int, Joint]] = {}
    for frame, labels in files:
        for class_id in {item.class_id for item in labels.objects}:
            used = source.options.joint_type(labels.ontology, class_id) in SLOTS
            source.classes[labels.ontology.label(class_id)] = "joint" if used else "ignored"
        to_vehicle = source.vehicle_from_sensor(sample, frame.datum)
        for key, joints in _joints(labels, source.options, "xyz").items():
            moved = to_vehicle.apply(np.array([joint.location for joint in joints])).tolist()
            for joint, location in zip(joints, moved, strict=True):
                people.setdefault(key, {}).setdefault(joint.type, joint._replace(location=location))
    return {key: list(joints.values()) for key, joints in people.items()}


def _joints(labels: Labels, options: DgpOptions, axes: str) -> dict[str, list[Joint]]:
    types = {raw: options.joint_type(labels.ontology, raw) for raw in {item.class_id for item in labels.objects}}
    people: dict[str, dict[int, Joint]] = {}
    for item in labels.of_type(Figure):
        if number := types[item.class_id]:
            joint = Joint(number, [getattr(item.point, axis) for axis in axes], _occluded(item.attributes, labels.url))
            if people.setdefault(item.key, {}).setdefault(number, joint) != joint:
                name = labels.ontology.label(item.class_id)
                raise DataError(f"has two {name} points with the key {item.key!r}; each person needs a key", labels.url)
    return {key: list(joints.values()) for key, joints in people.items()}


def _occluded(attributes: Mapping[str, str], url: str) -> bool:
    for name, value in attributes.items():
        if fold(name) in ("occluded", "isoccluded"):
            if (spelt := value.strip().lower()) not in _TRUTH_VALUES:
                raise DataError(f"the attribute {name} is {value!r}, not true or false", url)
            return _TRUTH_VALUES[spelt]
    return False


def _human_boxes(
    source: WaymoScene, sample: Sample, frames: list[Frame], keys: Container[str]
) -> tuple[dict[str, Box3D], list[Box3D]]:
    """The boxes whose instance id is a person's key, even if their class is not known, and the other human ones."""
    owned, others = {}, []
    for listed in distinct_boxes(frames, source.model) or ():
        kind = source.options.agent_type(listed.labels.ontology, listed.box.class_id)
        if kind in (AgentType.PEDESTRIAN, AgentType.CYCLIST, None):
            box = listed.box.moved(source.vehicle_from_sensor(sample, listed.frame.datum))
            if box.has_id and (key := str(box.instance_id)) in keys and key not in owned:
                owned[key] = box
            elif kind is not None:
                others.append(box)
    return owned, others


def _take_box(boxes: list[Box3D], points: np.ndarray) -> Box3D | None:
    """Takes the box that holds the most of these joints, if it holds at least half."""
    held = [box.contains(points).mean() for box in boxes]
    return boxes.pop(np.argmax(held)) if max(held, default=0) >= 0.5 else None


def _box_row(box: Box3D) -> tuple[float, ...]:
    return (*box.pose.position, *box.size, box.pose.yaw)


def _around(points: np.ndarray) -> tuple[float, ...]:
    low, high = points.min(axis=0), points.max(axis=0)
    return (*((low + high) / 2), *(high - low + 2 * _PADDING), 0.0)
