"""The classes of each annotation key. Ids are sparse, so that a raw id cannot pass for a contiguous one."""

from typing import NamedTuple

from .files import Message
from .skeleton import JOINTS


class Label(NamedTuple):
    name: str
    id: int
    color: tuple[int, int, int]
    supercategory: str
    isthing: bool = True


CAR = Label("Car", 0, (40, 110, 230), "Vehicle")
TRUCK = Label("Truck", 4, (150, 70, 200), "Vehicle")
PEDESTRIAN = Label("Pedestrian", 7, (230, 50, 70), "Person")
CYCLIST = Label("Cyclist", 12, (250, 160, 30), "Person")
THINGS = (CAR, TRUCK, PEDESTRIAN, CYCLIST)

ROAD = Label("Road", 20, (110, 80, 120), "Ground", isthing=False)
MARKING = Label("LaneMarking", 21, (240, 240, 240), "Ground", isthing=False)
SIDEWALK = Label("Sidewalk", 23, (220, 130, 210), "Ground", isthing=False)
BUILDING = Label("Building", 30, (90, 90, 90), "Structure", isthing=False)
SKY = Label("Sky", 40, (110, 170, 220), "Sky", isthing=False)
STUFF = (ROAD, MARKING, SIDEWALK, BUILDING, SKY)

JOINT_LABELS = tuple(Label(name, 1 + 2 * i, (255 - 15 * i, 15 * i, 120), "Joint") for i, name in enumerate(JOINTS))
LANE_LINE = Label("LaneLine", 2, (250, 220, 60), "Line")
CURB = Label("Curb", 5, (160, 160, 160), "Line")
LANE = Label("Lane", 3, (60, 190, 120), "Area")
DAY = Label("Day", 1, (250, 230, 140), "Light")
NIGHT = Label("Night", 6, (20, 30, 80), "Light")

ONTOLOGIES = {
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


def ontology(key: str) -> Message:
    items = [{**label._asdict(), "color": dict(zip("rgb", label.color, strict=True))} for label in ONTOLOGIES[key]]
    return {"items": items}
