"""A scene's map, in the world frame."""

import numpy as np

from .files import File, Message, hashed, vertices
from .street import CURBS, LANE_LINES, WALLS
from .world import LABEL_RANGE, World

_WHITE = {"type": "TYPE_SINGLE_SOLID", "color": "COLOR_WHITE", "material": "MATERIAL_PAINT"}
_YELLOW = {"type": "TYPE_SINGLE_DASHED", "color": "COLOR_YELLOW", "material": "MATERIAL_PAINT"}


def map_file(world: World) -> File:
    along = np.arange(-LABEL_RANGE, world.speed * world.duration + LABEL_RANGE + 10, 10)

    def line(left: float, step: int = 1) -> list[Message]:
        return vertices(world.street.line(along[::step], left))

    def lane(name: str, edge: float, step: int) -> Message:
        centre = LANE_LINES[1]
        return {
            "id": name,
            "center_line": {"way_points": line((centre + edge) / 2, step)},
            "left_lane_boundary": {"way_points": line(centre, step), **_YELLOW},
            "right_lane_boundary": {"way_points": line(edge, step), **_WHITE},
        }

    def sidewalk(name: str, curb: float, wall: float) -> Message:
        near, far = line(curb), line(wall, -1)
        edges = [{"way_points": near, "type": "TYPE_CURB"}, {"way_points": [near[-1], *far, near[0]]}]
        return {"id": name, "type": "sidewalk", "boundaries": [{"edges": edges}]}

    lanes = [lane("ego", LANE_LINES[0], 1), lane("oncoming", LANE_LINES[2], -1)]
    zones = [sidewalk("right_sidewalk", CURBS[0], WALLS[0]), sidewalk("left_sidewalk", CURBS[1], WALLS[1])]
    return hashed("map_", {"lanes": lanes, "zones": zones})[1]
