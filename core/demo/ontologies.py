"""The classes of each annotation key. Ids are sparse, so that a raw id cannot pass for a contiguous one."""

from ..model.ontology import Ontology, OntologyClass
from .skeleton import JOINTS


def _label(name: str, id_: int, color: tuple[int, int, int], group: str, isthing: bool = True) -> OntologyClass:
    return OntologyClass(id_, name, isthing, group, color)


CAR = _label("Car", 0, (40, 110, 230), "Vehicle")
TRUCK = _label("Truck", 4, (150, 70, 200), "Vehicle")
PEDESTRIAN = _label("Pedestrian", 7, (230, 50, 70), "Person")
CYCLIST = _label("Cyclist", 12, (250, 160, 30), "Person")
THINGS = (CAR, TRUCK, PEDESTRIAN, CYCLIST)

ROAD = _label("Road", 20, (110, 80, 120), "Ground", isthing=False)
MARKING = _label("LaneMarking", 21, (240, 240, 240), "Ground", isthing=False)
SIDEWALK = _label("Sidewalk", 23, (220, 130, 210), "Ground", isthing=False)
BUILDING = _label("Building", 30, (90, 90, 90), "Structure", isthing=False)
SKY = _label("Sky", 40, (110, 170, 220), "Sky", isthing=False)
STUFF = (ROAD, MARKING, SIDEWALK, BUILDING, SKY)

JOINT_LABELS = tuple(_label(name, 1 + 2 * i, (255 - 15 * i, 15 * i, 120), "Joint") for i, name in enumerate(JOINTS))
LANE_LINE = _label("LaneLine", 2, (250, 220, 60), "Line")
CURB = _label("Curb", 5, (160, 160, 160), "Line")
LANE = _label("Lane", 3, (60, 190, 120), "Area")
DAY = _label("Day", 1, (250, 230, 140), "Light")
NIGHT = _label("Night", 6, (20, 30, 80), "Light")

_CLASSES = {
    f"{kind}_{dimensions}": labels
    for dimensions in ("2d", "3d")
    for kind, labels in {
        "bounding_box": THINGS,
        "semantic_segmentation": THINGS + STUFF,
        "instance_segmentation": THINGS + STUFF,
        "key_point": JOINT_LABELS,
        "key_line": (LANE_LINE, CURB),
        "polygon": (LANE,),
    }.items()
} | {"classification": (DAY, NIGHT)}
ONTOLOGIES = {key: Ontology(classes, semantic=key.startswith("semantic")) for key, classes in _CLASSES.items()}
