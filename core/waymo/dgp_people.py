"""A DGP scene's key points as people. DGP has no skeleton: a point's class is its joint, and its `key` its person."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from google.protobuf.message import Message

from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection, Source
from ..dgp.source import find_scenes
from ..errors import DataError
from ..model.labels import BOXES_3D, Labels
from ..model.objects import Box3D, Figure
from ..model.sample import Frame, Sample, distinct_boxes, own_labels
from ..schema.records import fold
from .dgp_scene import DgpOptions, WaymoScene
from .people import NO_BOX, SLOTS, Joint, People, camera_message
from .tracks import AgentType

_POINTS = "key_point_3d"
_TRUTH_VALUES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False, "": False}
_PADDING = 0.1  # Metres around the joints of a true person who has no box.


class _Candidate(NamedTuple):
    """A box in the vehicle frame that may be a person's: its class is human, or is not known."""

    box: Box3D
    is_human: bool

    @property
    def numbers(self) -> tuple[float, ...]:
        """As a row of `People.boxes`."""
        return (*self.box.pose.position, *self.box.size, self.box.pose.yaw)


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
    return {key: camera_message(joints) for key, joints in _joints(labels, options or DgpOptions(), "xy").items()}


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
        boxes = _candidates(source, sample, frames)
        owned = {key: boxes.pop(key) for key in people if key in boxes}
        rows = []
        for key, joints in people.items():
            points = np.array([joint.location for joint in joints])
            box = owned.get(key) or _take_box(boxes, points)
            rows.append(box.numbers if box else _around(points) if as_truth else NO_BOX)
        others = [box.numbers for box in boxes.values() if box.is_human and as_truth]
        try:
            everyone = People.from_joints([*people.values(), *[[]] * len(others)], rows + others)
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


def _candidates(source: WaymoScene, sample: Sample, frames: list[Frame]) -> dict[str | int, _Candidate]:
    """By instance id as text, which may be a person's key. Those with no id of their own go by a number."""
    boxes: dict[str | int, _Candidate] = {}
    for listed in distinct_boxes(frames, source.model) or ():
        box = listed.box
        kind = source.options.agent_type(listed.labels.ontology, box.class_id)
        is_human = kind in (AgentType.PEDESTRIAN, AgentType.CYCLIST)
        if is_human or kind is None:
            name = str(box.instance_id) if box.has_id and str(box.instance_id) not in boxes else len(boxes)
            boxes[name] = _Candidate(box.moved(source.vehicle_from_sensor(sample, listed.frame.datum)), is_human)
    return boxes


def _take_box(boxes: dict[str | int, _Candidate], points: np.ndarray) -> _Candidate | None:
    """Takes the human box that holds the most of these joints, if it holds at least half."""
    held = {name: each.box.contains(points).mean() for name, each in boxes.items() if each.is_human}
    best = max(held, key=held.__getitem__, default=None)
    return boxes.pop(best) if best is not None and held[best] >= 0.5 else None


def _around(points: np.ndarray) -> tuple[float, ...]:
    low, high = points.min(axis=0), points.max(axis=0)
    return (*((low + high) / 2), *(high - low + 2 * _PADDING), 0.0)
