"""A DGP scene's 3D boxes or agent tracks as a track table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..dgp.surroundings import read_agents
from ..model.labels import BOXES_3D, Ontology
from ..model.objects import Box3D
from ..model.pose import Pose
from ..model.sample import distinct_boxes
from .dgp_scene import WaymoScene
from .task import NOW, STEP_SECONDS, STEPS, WAYPOINT_STEPS
from .tracks import STATE, AgentType, Tracks

_STEP = round(STEP_SECONDS * 1e6)
_TOLERANCE = _STEP // 2
_EGO = -1


class _WorldBox(NamedTuple):
    """A box or an agent's snapshot, in the world frame."""

    box: Box3D
    ontology: Ontology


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
        if (listed := distinct_boxes(frames, source.model)) is not None:
            moved = [
                _WorldBox(each.box.moved(source.world_from_sensor(each.frame.datum)), each.labels.ontology)
                for each in listed
            ]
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
                moved = _WorldBox(box.moved(to_world), snapshot.ontology)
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
