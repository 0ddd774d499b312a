"""Applies `--resize`, `--image-format`, `--class-map` and `--classes` to the samples and agents that have been read."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence

import msgspec
import numpy as np

from .. import limits
from ..errors import DataError, UsageError
from ..merging import Mergeable
from ..model.changes import NUSCENES_CLASSES, Changes, ClassMap, Resizing, is_nuscenes_category, names_class
from ..model.images import ImageFile, Size, transcoded
from ..model.labels import Kind, Labels, label_name
from ..model.objects import Box2D, Figure, Object
from ..model.sample import Frame, LoadedSample
from ..work.pending_commit import count
from .reader import selected_labels, selected_ontologies
from .scene import Scene
from .selection import require_known
from .surroundings import AgentGroup, Snapshot, agent_ontologies
from .writer.sample import dense_labels, object_labels, with_unknown_fields

_FISHEYES_BY_TABLE = (2, 3)


def _is_in_pixels(kind: Kind) -> bool:
    """Of an image's labels. One whose number DGP does not define may be."""
    return not kind.key.endswith("_3d") and kind.key not in ("classification", "agent_behavior")


def _can_be_resized(kind: Kind) -> bool:
    return bool(kind.read_objects or kind.decode) or not _is_in_pixels(kind)


def change_sample(scene: Scene, loaded: LoadedSample) -> LoadedSample:
    """What cannot be changed is reported and left out, like a file that cannot be read."""
    if not scene.changes:
        return loaded
    frames = [_frame(scene, frame) for frame in loaded.frames]
    changed = {frame.datum.sensor: frame.datum for frame in frames}
    datums = [changed.get(datum.sensor, datum) for datum in loaded.sample.datums]
    return LoadedSample(msgspec.structs.replace(loaded.sample, datums=datums), frames)


def _frame(scene: Scene, frame: Frame) -> Frame:
    datum, changes, resizing = frame.datum, scene.changes, None
    changed = Frame(datum, frame.url, frame.payload, [])
    if datum.type == "image" and (changes.resize or changes.image_format):
        changed.payload = None
        with scene.guard(datum.type, datum.sample, datum.sensor):
            if changes.resize:
                resizing = changed.resizing = _resizing(scene, frame)
                changed.datum = msgspec.structs.replace(datum, width=resizing.new.width, height=resizing.new.height)
            if isinstance(image := frame.payload, ImageFile):
                size = resizing.new if resizing else Size(image.width, image.height)
                changed.payload = transcoded(image, size, changes.image_format)
                if changed.payload.channels != image.channels:
                    changed.datum = msgspec.structs.replace(changed.datum, depth=changed.payload.channels)
        if changes.resize and not resizing:
            changed.url = ""  # Its labels and intrinsics would be wrong, so it is of no use even without its image.
            return changed
    for labels in frame.labels:
        with scene.guard(labels.name, datum.sample, datum.sensor):
            moves = resizing and resizing.stored != resizing.new and _is_in_pixels(labels.kind)
            changed.labels.append(_labels(labels, scene.class_map(labels.ontology), resizing if moves else None))
    return changed


def _resizing(scene: Scene, frame: Frame) -> Resizing:
    datum, image = frame.datum, frame.payload
    actual = Size(image.width, image.height) if isinstance(image, ImageFile) else None
    size = actual if actual and min(datum.width, datum.height) <= 0 else scene.image_size(datum)
    calibrated = scene.calibrated_sizes(datum.calibration_key).get(datum.sensor.lower(), size)
    camera = scene.stored_camera(datum)
    if actual and actual != size:
        reason = f"is {actual} but is declared as {size}, so its labels and intrinsics may be for either"
    elif size != calibrated:
        reason = f"is {size} but shares its calibration with an image of {calibrated}"
    elif camera and camera.fisheye in _FISHEYES_BY_TABLE:
        reason = f"has the camera model {camera.unknown_model}, which its intrinsics do not describe"
    else:
        return Resizing(size, scene.changes.new_size(size))
    raise DataError(f"cannot be resized: it {reason}", frame.url, "structure")


def _labels(labels: Labels, classes: ClassMap, resizing: Resizing | None) -> Labels:
    """A file whose contents stay the same keeps its bytes."""
    kind, dense, ontology = labels.kind, labels.dense, classes.ontology
    if resizing and not _can_be_resized(kind):
        raise DataError(f"is {kind.key}, which cannot be resized", labels.url, "structure")
    if dense is None:
        objects: Sequence[Object] = classes.objects(labels.objects)
        objects = [_resized(item, resizing) for item in objects] if resizing else objects
        if objects == list(labels.objects):
            return dataclasses.replace(labels, ontology=ontology)
        changed = object_labels(kind, objects, ontology, labels.pose, labels.model, labels.url)
        return with_unknown_fields(changed, labels, classes.keeps(labels.objects))
    if not classes.changes_nothing:
        dense = classes.semantic(dense) if kind.numbering == "semantic" else classes.instances(dense)
    if resizing:
        is_depth = kind.key == "depth"
        limit = limits.DEPTH_PIXELS if is_depth else limits.IMAGE_PIXELS
        limits.require_within(math.prod(resizing.shape(dense.values)), limit, "pixels after --resize", labels.url)
        resize = resizing.depth if is_depth else resizing.mask
        dense = dataclasses.replace(dense, values=resize(dense.values))
    if dense is labels.dense:
        return dataclasses.replace(labels, ontology=ontology)
    changed = dense_labels(kind, dense, ontology, labels.pose, labels.model, labels.url)
    if labels.dense and dense.point_index is not None:
        stay = np.ones(len(dense.values), bool) if kind.numbering == "semantic" else classes.points_kept(labels.dense)
        return with_unknown_fields(changed, labels, stay)
    return changed


def _resized(item: Object, resizing: Resizing) -> Object:
    if isinstance(item, Box2D):
        return resizing.box(item)
    return resizing.figure(item) if isinstance(item, Figure) else item


def change_agents(scene: Scene, group: AgentGroup) -> AgentGroup:
    """Only the snapshots of chosen samples are changed, and kept."""
    if not scene.changes:
        return group
    tracks = [
        track._replace(class_id=class_id, ontology=classes.ontology, snapshots=_snapshots(scene, track.snapshots))
        for track in group.tracks
        if (class_id := (classes := scene.class_map(track.ontology)).new_id(track.class_id)) is not None
    ]
    return group._replace(
        tracks=tracks,
        slices=[found._replace(snapshots=_snapshots(scene, found.snapshots)) for found in group.slices],
        ontologies=tuple(scene.class_map(ontology).ontology for ontology in group.ontologies),
    )


def _snapshots(scene: Scene, snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    """A problem is the whole scene's, like any of its agents': only its first piece reports those."""
    changed = []
    for snapshot in snapshots:
        if snapshot.sample >= len(scene) or not scene.ref.choice.takes(snapshot.sample):
            continue
        classes = scene.class_map(snapshot.ontology)
        for box in classes.objects([snapshot.box]):
            with scene.guard("agents"):
                if scene.changes.resize and isinstance(box, Box2D):
                    box = _resizing_of_snapshot(scene, snapshot).box(box)
                changed.append(snapshot._replace(box=box, ontology=classes.ontology))
    return changed


def _resizing_of_snapshot(scene: Scene, snapshot: Snapshot) -> Resizing:
    images = (datum for datum in scene.peek(snapshot.sample).datums if datum.type == "image")
    named = [datum for datum in images if datum.sensor.lower() == (snapshot.sensor or datum.sensor).lower()]
    if len(sizes := set(map(scene.image_size, named))) != 1:
        reason = f"has an agent's 2D box in sample {snapshot.sample} that is in no one image, so cannot be resized"
        raise DataError(reason, scene.ref.url, "structure")
    return Resizing(size := sizes.pop(), scene.changes.new_size(size))


class Changeable(Mergeable):
    """What must be known of a stored scene to refuse changes before any work: its classes, and its kinds of label.

    `classes` are the stored names in the selected ontologies, and `mapped` each label with its names after the map.
    `fixed` are the selected labels of images that cannot be resized, and `others` the annotation keys of the rest.
    `dropped` are the stored names of the classes that the changes leave out.
    """

    classes: set[str] = set()
    mapped: set[tuple[str, str]] = set()
    fixed: set[str] = set()
    others: set[str] = set()
    dropped: set[str] = set()

    @classmethod
    def of(cls, scene: Scene, with_agents: bool = False) -> "Changeable":
        selection, changes = scene.ref.selection, scene.changes
        found, ontologies = cls(), []
        for model, kind, _ in selected_ontologies(scene, selection) if changes.maps_classes else ():
            ontologies.append((label_name(model, kind.key), scene.of_model(model).stored_ontology(kind)))
        if changes.maps_classes and with_agents:
            ontologies += [("", ontology) for ontology in agent_ontologies(scene)]
        for position in range(len(scene)) if changes.resize else ():
            for datum in (datum for datum in scene.sample(position).datums if selection.takes_sensor(datum.sensor)):
                for model, kind, _ in selected_labels(scene, datum, selection):
                    if datum.type == "image" and not _can_be_resized(kind):
                        found.fixed.add(label_name(model, kind.key))
                    else:
                        found.others.add(kind.key)
        for label, ontology in ontologies:
            new_id, renamed = scene.class_map(ontology).new_id, ClassMap(changes.class_map, ontology).ontology
            found.classes.update(item.name for item in ontology.classes.values())
            found.mapped.update((label, item.name) for item in renamed.classes.values())
            found.dropped.update(item.name for raw, item in ontology.classes.items() if new_id(raw) is None)
        return found


def _require_classes(classes: Sequence[str], mapped: Collection[tuple[str, str]]) -> None:
    """A mistyped class would be dropped in silence, and so would all of a label with other classes, such as joints."""
    if tuple(classes) != NUSCENES_CLASSES:
        require_known("class", classes, {name for _, name in mapped})
    wanted = {name.lower() for name in classes}
    served = {label for label, name in mapped if name.lower() in wanted}
    if emptied := sorted({label for label, _ in mapped} - served - {""}):
        names = sorted({name for label, name in mapped if label == emptied[0]})
        raise UsageError(
            f"none of the classes {','.join(classes)} is in {', '.join(emptied)}, so those labels would all be dropped."
            f" Leave them out with --annotations or --autolabels, or keep some. {emptied[0]} has: {', '.join(names)}"
        )


def require_changeable(changes: Changes, scenes: Collection[Changeable]) -> None:
    found = Changeable().merge(scenes)
    unmatched = [old for old in changes.typed_names if not any(names_class(old, name) for name in found.classes)]
    require_known("class", unmatched, found.classes)
    if changes.classes:
        _require_classes(changes.classes, found.mapped)
    if fixed := sorted(found.fixed):
        others = sorted(found.others - found.fixed)
        advice = f"leave {'it' if len(fixed) == 1 else 'them'} out with --annotations {','.join(others) or 'none'}"
        raise UsageError(f"--resize cannot resize {', '.join(fixed)} rightly; {advice}")


def describe_dropped(changes: Changes, scenes: Iterable[Changeable]) -> tuple[str, ...]:
    """Lines for the summary. nuScenes' map on another dataset would drop classes that the user never named."""
    dropped = sorted({name for scene in scenes for name in scene.dropped})
    lines = [f"Dropped the labels of {count(len(dropped), 'class')}: {', '.join(dropped)}"] if dropped else []
    unnamed = [name for name in dropped if not any(names_class(old, name) for old in changes.class_map)]
    if changes.classes == NUSCENES_CLASSES and (foreign := [n for n in unnamed if not is_nuscenes_category(n)]):
        lines.append(
            f"Warning: --class-map nuscenes does not know, and so drops, {', '.join(foreign)}. "
            "To keep a class, add a pair, as in nuscenes,OLD=car"
        )
    return tuple(lines)
