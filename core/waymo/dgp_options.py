"""What DGP leaves open and Waymo's formats need: which class is which, the ego car's size, and the clock."""

import math
import re
from collections.abc import Collection, Mapping

import msgspec

from ..errors import UsageError
from ..model.ontology import Ontology
from ..schema.records import fold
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
        parent = (
            ontology.classes[class_id].supercategory if class_id is not None and class_id in ontology.classes else ""
        )
        for part in map(fold, [*reversed(re.split(r"[/.()]", name)), parent]):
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
