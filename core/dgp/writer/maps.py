"""A scene's `map_<hash>.json`."""

from collections.abc import Sequence

from ...model.maps import Lane, Polyline, SceneMap, Zone
from .messages import Encoded, Message, add_hashed, datum_id, number, pose_message
from .sample import SampleEntry


def add_map(files: Encoded, scene_map: SceneMap, samples: Sequence[SampleEntry]) -> None:
    """A pose on the Earth finds its sample by its time, or else by its index. Those of other samples are left out."""
    by_time = {sample.timestamp: index for index, sample in enumerate(samples)}
    by_position = {sample.position: index for index, sample in enumerate(samples)}
    transforms = []
    for at in scene_map.poses:
        index = by_position.get(at.stored_index) if at.timestamp is None else by_time.get(at.timestamp)
        if index is not None:
            sample_id = datum_id(samples[index].log, "", at.timestamp, index)
            transforms.append({"sample_id": sample_id, "pose": pose_message(at.pose)})
    message: Message = {"lanes": list(map(_lane, scene_map.lanes)), "zones": list(map(_zone, scene_map.zones))}
    if transforms:
        message["transforms"] = transforms
    if scene_map.data is not None:
        message["map_data"] = dict(scene_map.data)
    add_hashed(files, "map_", message)


def _divider(line: Polyline) -> Message:
    points = [{"x": number(x), "y": number(y), "z": number(z)} for x, y, z in zip(line.x, line.y, line.z, strict=True)]
    style = {"type": line.type, "color": line.color, "material": line.material}
    return {"way_points": points, **{field: name for field, name in style.items() if not name.endswith("_UNKNOWN")}}


def _lane(lane: Lane) -> Message:
    lines = zip(Lane._fields[1:], lane[1:], strict=True)
    return {"id": lane.id, **{field: _divider(line) for field, line in lines if line}}


def _zone(zone: Zone) -> Message:
    boundaries = [{"edges": list(map(_divider, ring))} for ring in zone.boundaries]
    return {"id": zone.id, "type": zone.type, "boundaries": boundaries}
