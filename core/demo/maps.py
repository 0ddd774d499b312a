"""A scene's map, in the world frame."""

import numpy as np

from ..model.maps import Lane, Polyline, SceneMap, Zone
from .street import CURBS, LANE_LINES, WALLS
from .world import LABEL_RANGE, World

_WHITE = ("TYPE_SINGLE_SOLID", "COLOR_WHITE", "MATERIAL_PAINT")
_YELLOW = ("TYPE_SINGLE_DASHED", "COLOR_YELLOW", "MATERIAL_PAINT")


def street_map(world: World) -> SceneMap:
    along = np.arange(-LABEL_RANGE, world.speed * world.duration + LABEL_RANGE + 10, 10)

    def line(left: float, step: int = 1) -> np.ndarray:
        return world.street.line(along[::step], left)

    def lane(name: str, edge: float, step: int) -> Lane:
        centre = LANE_LINES[1]
        middle = _polyline(line((centre + edge) / 2, step))
        return Lane(name, middle, _polyline(line(centre, step), *_YELLOW), _polyline(line(edge, step), *_WHITE))

    def sidewalk(name: str, curb: float, wall: float) -> Zone:
        near, far = line(curb), line(wall, -1)
        return Zone(name, "sidewalk", [[_polyline(near, "TYPE_CURB"), _polyline(np.vstack([near[-1], far, near[0]]))]])

    lanes = [lane("ego", LANE_LINES[0], 1), lane("oncoming", LANE_LINES[2], -1)]
    zones = [sidewalk("right_sidewalk", CURBS[0], WALLS[0]), sidewalk("left_sidewalk", CURBS[1], WALLS[1])]
    return SceneMap("", lanes, zones, [], None)


def _polyline(
    points: np.ndarray, type_: str = "TYPE_UNKNOWN", color: str = "COLOR_UNKNOWN", material: str = "MATERIAL_UNKNOWN"
) -> Polyline:
    x, y, z = points.round(4).T.tolist()
    return Polyline(x, y, z, type_, color, material)
