"""A DGP scene's 3D boxes or agent tracks as a track table."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..dgp.agents import read_agents
from ..dgp.ontology import Ontology
from ..geometry import Transform
from .dgp_scene import WaymoScene
from .task import CHALLENGE, STEP_SECONDS
from .tracks import STATE, AgentType, Tracks

_NOW = CHALLENGE.num_past_steps
_STEP = round(STEP_SECONDS * 1e6)
_TOLERANCE = _STEP // 2
_BOXES = "bounding_box_3d"
_EGO = -1


class _Boxes(NamedTuple):
    """Boxes or agent snapshots in one sensor's frame."""

    items: Collection[Any]
    ontology: Ontology
    to_world: Transform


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
        if step >= _NOW and position not in boxes:
            raise source.flaw(f"sample {position}, at {(step - _NOW) * STEP_SECONDS:+.0f} s, has no 3D box labels")
    if not future and boxes.keys() == {samples[_NOW]}:
        raise source.flaw("has no labelled sample in the second before the present, so nothing has a velocity")

    length, width, ahead = source.options.ego_box
    types: dict[int, AgentType | None] = {_EGO: AgentType.VEHICLE}
    states: dict[tuple[int, int], tuple[float, ...]] = {}
    for step, position in samples.items():
        ego = source.world_from_vehicle(source.scene.sample(position)) @ Transform(ahead)
        states[_EGO, step] = ego.x, ego.y, ego.yaw, length, width
        for items, ontology, to_world in boxes.get(position, ()):
            for item in _distinct(source, items, position):
                if item.instance_id not in types:
                    types[item.instance_id] = source.agent_type(ontology, item.class_id)
                pose = to_world @ Transform.of(item.box.pose)
                states.setdefault((item.instance_id, step), (pose.x, pose.y, pose.yaw, item.box.length, item.box.width))
    if len(types) > 1 and not any(kind for instance, kind in types.items() if instance != _EGO):
        names = ", ".join(sorted(source.classes))
        raise source.flaw(f"none of its classes is known ({names}); say which are vehicles with --class-map")
    return _table(source.id, types, states, {step: source.times[position] for step, position in samples.items()})


def _samples_by_step(source: WaymoScene, future: bool) -> dict[int, int]:
    """The sample nearest in time to each step that is needed. Only history may have gaps."""
    times = np.array(source.times) - min(source.times)
    start = round(source.options.current_time * 1e6)
    needed = start + future * CHALLENGE.num_future_steps * _STEP
    if times.max() < needed - _TOLERANCE:
        raise source.flaw(
            f"is too short: it spans {times.max() / 1e6:.1f} s, and a scenario needs {needed / 1e6:.1f} s "
            f"(--current-time is {start / 1e6:g} s{', and 8 waypoints follow, a second apart' * future})"
        )
    now = times[np.abs(times - start).argmin()]
    samples = {}
    for step in [*range(_NOW + 1), *(CHALLENGE.waypoint_steps if future else ())]:
        gaps = np.abs(times - (now + (step - _NOW) * _STEP))
        if gaps.min() <= _TOLERANCE:
            samples[step] = int(gaps.argmin())
        elif step > _NOW:
            when = (step - _NOW) * STEP_SECONDS
            raise source.flaw(f"has no sample within {_TOLERANCE // 1000} ms of the waypoint at {when:+.0f} s")
    return samples


def _boxes(source: WaymoScene, positions: list[int]) -> Iterator[tuple[int, list[_Boxes]]]:
    for sample, found in source.labels(positions, _BOXES):
        if files := found[_BOXES]:
            yield sample.position, [_Boxes(f.objects, f.ontology, source.world_from_sensor(d)) for d, f in files]


def _agent_boxes(source: WaymoScene, positions: list[int]) -> dict[int, list[_Boxes]]:
    """A snapshot is in the frame of the sensor that it names, or else the lidar's."""
    samples = {position: source.scene.sample(position) for position in positions}
    boxes: dict[int, list[_Boxes]] = {}
    for group in read_agents(source.scene):
        snapshots = [snapshot for snapshot in group.snapshots() if snapshot.is_3d]
        if snapshots and len(group.slices) in (0, len(source.scene)):  # It covers the samples that have no agents too.
            boxes = {position: boxes.get(position, []) for position in positions}
        for snapshot in snapshots:
            if sample := samples.get(snapshot.sample):
                named = (datum for datum in sample.datums if datum.sensor.lower() == (snapshot.sensor or "").lower())
                to_world = source.world_from_sensor(next(named, None) or source.leading_datum(sample))
                boxes.setdefault(snapshot.sample, []).append(_Boxes([snapshot.agent], snapshot.ontology, to_world))
    return boxes


def _distinct(source: WaymoScene, items: Collection[Any], position: int) -> Collection[Any]:
    first: dict[int, Any] = {}
    for item in items:
        if first.setdefault(item.instance_id, item).box != item.box:
            raise source.flaw(
                f"sample {position} gives the instance id {item.instance_id} to several boxes, and flow needs tracks"
            )
    return first.values()


def _table(
    scenario_id: str,
    types: dict[int, AgentType | None],
    states: dict[tuple[int, int], tuple[float, ...]],
    times: dict[int, int],
) -> Tracks:
    rows = {instance: row for row, instance in enumerate(types)}
    table = np.zeros((len(rows), CHALLENGE.steps, len(STATE)))
    valid = np.zeros(table.shape[:2], bool)
    for (instance, step), state in states.items():
        table[rows[instance], step, : len(state)], valid[rows[instance], step] = state, True
    # The world's origin may be kilometres away, where float32 is coarser than a cell allows.
    table[..., :2] -= table[0, _NOW, :2].copy()
    for row in np.flatnonzero(valid[:, _NOW]):
        if earlier := [step for step in np.flatnonzero(valid[row, :_NOW]).tolist() if times[step] < times[_NOW]]:
            seconds = (times[_NOW] - times[earlier[-1]]) / 1e6
            table[row, _NOW, -2:] = (table[row, _NOW, :2] - table[row, earlier[-1], :2]) / seconds
    with np.errstate(over="ignore"):
        columns = {name: table[..., index].astype(np.float32) for index, name in enumerate(STATE)}
    return Tracks(scenario_id, 0, np.array([kind or AgentType.OTHER for kind in types.values()]), valid, **columns)
