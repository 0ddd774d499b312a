"""A scene's `map_*.json` files."""

from collections.abc import Iterator

from ..model.maps import EarthPose, Lane, Polyline, SceneMap, Zone
from ..schema.records import Record
from .scene import Scene, pose_of


def read_maps(scene: Scene) -> Iterator[SceneMap]:
    """Those that are bad are reported and left out."""
    for url in scene.ref.maps:
        with scene.guard("map"):
            record = scene.read_record("SceneMap", url, "map")
            poses = [
                EarthPose(at.sample_id.timestamp, at.sample_id.index, pose_of(at.pose)) for at in record.transforms
            ]
            yield SceneMap(url, list(map(_lane, record.lanes)), list(map(_zone, record.zones)), poses, record.map_data)


def _polyline(divider: Record) -> Polyline:
    x, y, z = ([getattr(point, axis) for point in divider.way_points] for axis in "xyz")
    return Polyline(x, y, z, divider.type, divider.color, divider.material)


def _lane(lane: Record) -> Lane:
    return Lane(lane.id, *(_polyline(getattr(lane, name)) if lane.has(name) else None for name in Lane._fields[1:]))


def _zone(zone: Record) -> Zone:
    return Zone(zone.id, zone.type, [list(map(_polyline, boundary.edges)) for boundary in zone.boundaries])
