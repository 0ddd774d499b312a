"""A scene as `--resize`, `--class-map` and `--image-format` leave it. Consumers need not know of them."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import msgspec
import numpy as np

from .. import limits
from ..errors import DataError, UsageError
from ..model.agents import AgentGroup, Snapshot
from ..model.camera import Calibration
from ..model.changes import Changes, Size
from ..model.class_map import ClassMap
from ..model.images import ImageFile, read_image
from ..model.labels import Kind, Labels, label_name
from ..model.objects import Box2D, Figure, Object
from ..model.ontology import Ontology
from ..model.resizing import Resizing
from ..model.sample import Datum, Frame, LoadedSample, Sample
from ..model.transcoding import transcoded
from . import writer
from .agents import agent_ontologies
from .reader import selected_labels, selected_ontologies
from .scene import Scene
from .selection import Selection, require_known

_FISHEYES_BY_TABLE = (2, 3)


def _is_in_pixels(kind: Kind) -> bool:
    """Of an image's labels. One whose number DGP does not define may be."""
    return not kind.key.endswith("_3d") and kind.key not in ("classification", "agent_behavior")


def _can_be_resized(kind: Kind) -> bool:
    return bool(kind.read_objects or kind.decode) or not _is_in_pixels(kind)


class ChangedScene(Scene):
    """Its calibrations and ontologies are the changed ones. Read samples from `stored`, and give each to `change`."""

    def __init__(self, stored: Scene, changes: Changes) -> None:
        vars(self).update({name: value for name, value in vars(stored).items() if name != "autolabels"})
        self.stored, self.changes = stored, changes
        self._class_maps: dict[Ontology, ClassMap] = {}
        self._calibrated_sizes: dict[str, dict[str, Size]] = {}

    def sample(self, position: int) -> Sample:
        """As stored. It is the stored scene's own, so that it is parsed once."""
        return self.stored.sample(position)

    def peek(self, position: int) -> Sample:
        return self.stored.peek(position)

    @cached_property
    def autolabels(self) -> dict[str, Scene]:
        return {model: ChangedScene(scene, self.changes) for model, scene in self.stored.autolabels.items()}

    def ontology(self, kind: Kind) -> Ontology:
        stored = self.stored.ontology(kind)
        return self._class_map(stored).ontology if self.changes.class_map else stored

    def opaque_ontologies(self, selection: Selection) -> Iterator[tuple[str, Kind, Ontology]]:
        """Like `selected_ontologies`, for the kinds whose classes are not read. No change applies to them."""
        for model, owner in [("", self.stored), *self.stored.autolabels.items()]:
            for number, stem in sorted(owner.record.ontologies.items()):
                kind = owner._kind_numbered(number)
                if stem and kind.numbering == "none" and selection.takes_labels(kind.key, model):
                    yield model, kind, owner.ontology_file(stem)

    def calibration(self, key: str) -> dict[str, Calibration]:
        """A camera that has no image under this calibration stays as it is."""
        if not self.changes.resize:
            return self.stored.calibration(key)
        sensors = dict(self.stored.calibration(key))
        for name, size in self._sizes_under(key).items():
            if camera := sensors[name].intrinsics:
                resizing = Resizing(size, self.changes.new_size(size))
                sensors[name] = sensors[name]._replace(intrinsics=camera.resized(resizing.across, resizing.down))
        return sensors

    def change(self, loaded: LoadedSample) -> LoadedSample:
        """What cannot be changed is reported and left out, like a file that cannot be read."""
        if not self.changes:
            return loaded
        frames = [self._frame(frame) for frame in loaded.frames]
        changed = {frame.datum.sensor: frame.datum for frame in frames}
        datums = [changed.get(datum.sensor, datum) for datum in loaded.sample.datums]
        return LoadedSample(msgspec.structs.replace(loaded.sample, datums=datums), frames)

    def change_agents(self, group: AgentGroup) -> AgentGroup:
        """`read_agents` gives them as stored. Only the snapshots of chosen samples are changed, and kept."""
        if not self.changes:
            return group
        tracks = [
            track._replace(class_id=class_id, ontology=classes.ontology, snapshots=self._snapshots(track.snapshots))
            for track in group.tracks
            if (class_id := (classes := self._class_map(track.ontology)).new_id(track.class_id)) is not None
        ]
        return group._replace(
            tracks=tracks,
            slices=[found._replace(snapshots=self._snapshots(found.snapshots)) for found in group.slices],
            ontologies=tuple(self._class_map(ontology).ontology for ontology in group.ontologies),
        )

    def _class_map(self, stored: Ontology) -> ClassMap:
        if stored not in self._class_maps:
            self._class_maps[stored] = ClassMap(self.changes.class_map, stored)
        return self._class_maps[stored]

    def _images(self, position: int) -> list[Datum]:
        return [datum for datum in self.peek(position).datums if datum.type == "image"]

    def _stored_size(self, datum: Datum, image: ImageFile | None = None) -> Size:
        """The declared size, or where there is none the file's."""
        if datum.width > 0 and datum.height > 0:
            return Size(datum.width, datum.height)
        image = image or read_image(self.files.read(url := self.url(datum.path)), url)
        return Size(image.width, image.height)

    @cached_property
    def _calibrated_samples(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for position, sample in enumerate(self.record.samples):
            if position not in self.ref.choice.excluded:
                found[sample.calibration_key].append(position)
        return found

    def _sizes_under(self, key: str) -> dict[str, Size]:
        """The size that each camera of a calibration is calibrated for, which is that of its first image."""
        if key not in self._calibrated_sizes:
            wanted = {name for name, found in self.stored.calibration(key).items() if found.intrinsics}
            sizes = self._calibrated_sizes[key] = {}
            for position in self._calibrated_samples.get(key, ()):
                if not wanted:
                    break
                for datum in self._images(position):
                    if (name := datum.sensor.lower()) in wanted:
                        with suppress(DataError):  # Changing that image reports it.
                            sizes[name] = self._stored_size(datum)
                            wanted.remove(name)
        return self._calibrated_sizes[key]

    def _resizing(self, frame: Frame) -> Resizing:
        datum, image = frame.datum, frame.payload if isinstance(frame.payload, ImageFile) else None
        size = self._stored_size(datum, image)
        calibrated = self._sizes_under(datum.calibration_key).get(datum.sensor.lower(), size)
        camera = self.stored.calibration_of(datum).intrinsics
        if image and (actual := Size(image.width, image.height)) != size:
            reason = f"is {actual} but is declared as {size}, so its labels and intrinsics may be for either"
        elif size != calibrated:
            reason = f"is {size} but shares its calibration with an image of {calibrated}"
        elif camera and camera.fisheye in _FISHEYES_BY_TABLE:
            reason = f"has the lens model {camera.unknown_lens}, which its intrinsics do not describe"
        else:
            return Resizing(size, self.changes.new_size(size))
        raise DataError(f"cannot be resized: it {reason}", frame.url, "structure")

    def _frame(self, frame: Frame) -> Frame:
        datum, resizing = frame.datum, None
        changed = Frame(datum, frame.url, frame.payload, [])
        if datum.type == "image" and (self.changes.resize or self.changes.image_format):
            changed.payload = None
            with self.guard(datum.type, datum.sample, datum.sensor):
                if self.changes.resize:
                    resizing = self._resizing(frame)
                    changed.datum = msgspec.structs.replace(datum, width=resizing.new.width, height=resizing.new.height)
                if isinstance(image := frame.payload, ImageFile):
                    size = resizing.new if resizing else Size(image.width, image.height)
                    changed.payload = transcoded(image, size, self.changes.image_format)
                    if changed.payload.channels != image.channels:
                        changed.datum = msgspec.structs.replace(changed.datum, depth=changed.payload.channels)
            if self.changes.resize and not resizing:
                changed.url = ""  # Its labels and intrinsics would be wrong, so it is of no use even without its image.
                return changed
        for labels in frame.labels:
            with self.guard(labels.name, datum.sample, datum.sensor):
                moves = resizing and resizing.stored != resizing.new and _is_in_pixels(labels.kind)
                changed.labels.append(_labels(labels, self._class_map(labels.ontology), resizing if moves else None))
        return changed

    def _snapshots(self, snapshots: Iterable[Snapshot]) -> list[Snapshot]:
        """A problem is the whole scene's, like any of its agents': only its first piece reports those."""
        changed = []
        for snapshot in snapshots:
            if snapshot.sample >= len(self) or not self.ref.choice.takes(snapshot.sample):
                continue
            classes = self._class_map(snapshot.ontology)
            for box in classes.objects([snapshot.box]):
                with self.guard("agents"):
                    if self.changes.resize and isinstance(box, Box2D):
                        box = self._resizing_of_snapshot(snapshot).box(box)
                    changed.append(snapshot._replace(box=box, ontology=classes.ontology))
        return changed

    def _resizing_of_snapshot(self, snapshot: Snapshot) -> Resizing:
        images = self._images(snapshot.sample)
        named = [datum for datum in images if datum.sensor.lower() == (snapshot.sensor or datum.sensor).lower()]
        if len(sizes := set(map(self._stored_size, named))) != 1:
            reason = f"has an agent's 2D box in sample {snapshot.sample} that is in no one image, so cannot be resized"
            raise DataError(reason, self.ref.url, "structure")
        return Resizing(size := sizes.pop(), self.changes.new_size(size))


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
        changed = writer.object_labels(kind, objects, ontology, labels.pose, labels.model, labels.url)
        return writer.with_unknown_fields(changed, labels, classes.keeps(labels.objects))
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
    changed = writer.dense_labels(kind, dense, ontology, labels.pose, labels.model, labels.url)
    if labels.dense and dense.point_index is not None:
        stay = np.ones(len(dense.values), bool) if kind.numbering == "semantic" else classes.points_kept(labels.dense)
        return writer.with_unknown_fields(changed, labels, stay)
    return changed


def _resized(item: Object, resizing: Resizing) -> Object:
    if isinstance(item, Box2D):
        return resizing.box(item)
    return resizing.figure(item) if isinstance(item, Figure) else item


class Changeable(msgspec.Struct, frozen=True):
    """What must be known of a stored scene to refuse changes before any work: its classes, and its kinds of label.

    `fixed` are the selected labels of images that cannot be resized, and `others` the annotation keys of the rest.
    """

    classes: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()
    others: frozenset[str] = frozenset()

    @classmethod
    def of(cls, scene: Scene, selection: Selection, changes: Changes, with_agents: bool = False) -> "Changeable":
        ontologies = [found for _, _, found in selected_ontologies(scene, selection)] if changes.class_map else []
        ontologies += agent_ontologies(scene) if changes.class_map and with_agents else ()
        fixed, others = set(), set()
        for position in range(len(scene)) if changes.resize else ():
            for datum in (datum for datum in scene.sample(position).datums if selection.takes_sensor(datum.sensor)):
                for model, kind, _ in selected_labels(scene, datum, selection):
                    if datum.type == "image" and not _can_be_resized(kind):
                        fixed.add(label_name(model, kind.key))
                    else:
                        others.add(kind.key)
        classes = (item.name for ontology in ontologies for item in ontology.classes.values())
        return cls(frozenset(classes), frozenset(fixed), frozenset(others))


def require_changeable(changes: Changes, scenes: Collection[Changeable]) -> None:
    require_known("class", changes.class_map, {name for scene in scenes for name in scene.classes})
    if fixed := sorted({label for scene in scenes for label in scene.fixed}):
        others = sorted({key for scene in scenes for key in scene.others} - set(fixed))
        advice = f"leave {'it' if len(fixed) == 1 else 'them'} out with --annotations {','.join(others) or 'none'}"
        raise UsageError(f"--resize cannot resize {', '.join(fixed)} rightly; {advice}")
