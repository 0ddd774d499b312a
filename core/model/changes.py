"""`--resize`, `--image-format`, `--class-map` and `--classes`, and what they make of images, labels and ontologies."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import compress
from math import floor
from numbers import Integral
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from .. import limits
from ..errors import UsageError
from ..options import Option, if_set
from .camera import SparseDepth
from .dense import Dense
from .images import Size
from .labels import VOID, Ontology, OntologyClass, named_class
from .objects import NO_INSTANCE, Box2D, Figure, Object, Vertex

IGNORE = "ignore"

NUSCENES = "nuscenes"
NUSCENES_CLASSES = (
    *("car", "truck", "bus", "trailer", "construction_vehicle"),
    *("pedestrian", "motorcycle", "bicycle", "traffic_cone", "barrier"),
)
"""The classes of nuScenes' detection benchmark, in its devkit's order."""
NUSCENES_CLASS_MAP = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    **{f"vehicle.bus.{name}": "bus" for name in ("bendy", "rigid")},
    **{
        f"human.pedestrian.{name}": "pedestrian" for name in ("adult", "child", "construction_worker", "police_officer")
    },
    "vehicle.construction": "construction_vehicle",
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
}
# Lyft's and T4's data have nuScenes' format, with other classes than these.
_NUSCENES_CATEGORIES = ("animal", "human.", "movable_object.", "static_object.", "vehicle.")

_LONGEST_SIDE = 16_383  # WebP holds no more.

O = TypeVar("O", bound=Object)  # noqa: E741


def is_nuscenes_category(name: str) -> bool:
    return name.startswith(_NUSCENES_CATEGORIES)


def _size_text(size: int | tuple[int, int] | None) -> str | None:
    return "x".join(map(str, size)) if isinstance(size, tuple) else str(size) if size else None


def _class_map_text(names: dict[str, str]) -> str | None:
    return ",".join(f"{old}={new}" for old, new in names.items()) or None


class Changes(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """By default there are none. `resize` is (width, height), or the length of the longer side.

    `class_map` gives classes their new names, or `ignore` to drop them. An old name may be a glob, and "nuscenes" in
    place of the dict stands for that benchmark's map and classes. After it, only `classes` are kept, in this order.
    """

    resize: Annotated[int | tuple[int, int] | None, Option("--resize", _size_text)] = None
    class_map: Annotated[dict[str, str], Option("--class-map", _class_map_text)] = {}
    classes: Annotated[tuple[str, ...], Option("--classes", if_set)] = ()
    image_format: Annotated[Literal["jpeg"] | None, Option("--image-format")] = None

    def __post_init__(self) -> None:
        if self.image_format not in (None, "jpeg"):
            raise UsageError(f"the image format can only be jpeg, not {self.image_format!r}")
        if self.resize is not None:
            msgspec.structs.force_setattr(self, "resize", _checked_size(self.resize))
        if isinstance(self.class_map, str):
            if self.class_map.strip().lower() != NUSCENES:
                raise UsageError(f"a class map is a dict of names, or {NUSCENES!r}; not {self.class_map!r}")
            msgspec.structs.force_setattr(self, "class_map", NUSCENES_CLASS_MAP)
            msgspec.structs.force_setattr(self, "classes", self.classes or NUSCENES_CLASSES)
        msgspec.structs.force_setattr(self, "classes", _checked_classes(self.classes))
        if not all(isinstance(name, str) and name.strip() for pair in self.class_map.items() for name in pair):
            raise UsageError("a class map gives names for names, and none may be empty")
        names = {old.strip(): new.strip() for old, new in sorted(self.class_map.items())}
        msgspec.structs.force_setattr(self, "class_map", names)

    def __bool__(self) -> bool:
        return bool(self.resize or self.maps_classes or self.image_format)

    @property
    def maps_classes(self) -> bool:
        return bool(self.class_map or self.classes)

    @property
    def typed_names(self) -> list[str]:
        """The old names in the class map, apart from those that came with nuScenes' map and its classes."""
        return [old for old, new in self.class_map.items() if NUSCENES_CLASS_MAP.get(old) != new or not self.classes]

    def new_size(self, stored: Size) -> Size:
        if self.resize is None:
            return stored
        if isinstance(self.resize, tuple):
            return Size(*self.resize)
        scale = self.resize / max(stored)
        return Size(max(1, round(stored.width * scale)), max(1, round(stored.height * scale)))


def _checked_classes(classes: str | Iterable[str]) -> tuple[str, ...]:
    listed = classes.split(",") if isinstance(classes, str) else list(classes)
    names = tuple(name.strip() for name in listed if isinstance(name, str) and name.strip())
    if (listed and not names) or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"--classes takes the names of classes, such as Person,Car; not {classes!r}")
    folded = [name.lower() for name in names]
    if twice := [name for name in names if folded.count(name.lower()) > 1]:
        raise UsageError(f"--classes lists {twice[0]} twice")
    return names


NO_CHANGES = Changes()


def _checked_size(size: int | tuple[int, int]) -> int | tuple[int, int]:
    is_pair = isinstance(size, tuple | list)
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side >= 1 for side in sides):
        raise UsageError(f"a size is (width, height) or the longer side, in whole pixels from 1, not {size!r}")
    width, height = map(int, sides)
    if max(width, height) > _LONGEST_SIDE or width * height > limits.DEPTH_PIXELS:
        most = f"{_LONGEST_SIDE:,} pixels a side and {limits.DEPTH_PIXELS:,} in all"
        raise UsageError(f"the size {width} x {height} is over the limit of {most}")
    return (width, height) if is_pair else width


class Resizing(NamedTuple):
    """From one size of image to another. As in `Camera.resized`, a pixel's centre is at whole numbers."""

    stored: Size
    new: Size

    @property
    def across(self) -> float:
        return self.new.width / self.stored.width

    @property
    def down(self) -> float:
        return self.new.height / self.stored.height

    def box(self, box: Box2D) -> Box2D:
        """Its edges lie between pixels, so they only scale. A box that had a width and a height keeps some."""
        x, width = _scaled_side(box.x, box.width, self.across)
        y, height = _scaled_side(box.y, box.height, self.down)
        if box.area == box.width * box.height:
            area = width * height
        else:  # That of the object's mask, or 0 for none.
            area = box.area and max(1, round(box.area * self.across * self.down))
        return msgspec.structs.replace(box, x=x, y=y, width=width, height=height, area=area)

    def figure(self, figure: Figure) -> Figure:
        """Each vertex goes to the pixel that holds its old pixel's centre."""
        across, down = self.across, self.down
        vertices = (Vertex(floor((x + 0.5) * across), floor((y + 0.5) * down)) for x, y, _ in figure.vertices)
        return msgspec.structs.replace(figure, vertices=tuple(vertices))

    def mask(self, ids: np.ndarray) -> np.ndarray:
        """Each pixel takes the value under its centre. A mask of another size than its image stays in proportion."""
        height, width = self.shape(ids)
        rows = _rescaled(np.arange(height), height, ids.shape[0])
        columns = _rescaled(np.arange(width), width, ids.shape[1])
        # In this order, the array in between is no larger than the stored one or the new one.
        return ids[rows][:, columns] if height <= len(ids) else ids[:, columns][rows]

    def depth(self, depth: np.ndarray) -> np.ndarray:
        """No value is averaged. A sparse map keeps the nearest return in each pixel, and a dense one is like a mask."""
        has_return = np.isfinite(depth) & (depth > 0)
        if _is_dense(has_return):
            return self.mask(depth)
        height, width = self.shape(depth)
        rows, columns = np.nonzero(has_return)
        places = _rescaled(rows, depth.shape[0], height), _rescaled(columns, depth.shape[1], width)
        nearest = np.full((height, width), np.inf)
        np.minimum.at(nearest, places, depth[rows, columns])
        return np.where(np.isfinite(nearest), nearest, 0).astype(depth.dtype)

    def generated_depth(self, depth: SparseDepth) -> SparseDepth:
        """Resizes depth that was projected at the stored size. Each return goes where a stored map's would."""
        rows, columns = np.divmod(depth.pixels, depth.width)
        places = _rescaled(columns, depth.width, self.new.width), _rescaled(rows, depth.height, self.new.height)
        return SparseDepth.nearest(np.column_stack(places), depth.values, self.new.height, self.new.width)

    def shape(self, values: np.ndarray) -> tuple[int, int]:
        """The new height and width of a mask or a depth map."""
        return max(1, round(values.shape[0] * self.down)), max(1, round(values.shape[1] * self.across))


def _scaled_side(start: int, length: int, scale: float) -> tuple[int, int]:
    first, last = round(start * scale), round((start + length) * scale)
    if length > 0 and first == last:
        return floor((start + length / 2) * scale), 1
    return first, last - first


def _rescaled(pixels: np.ndarray, length: int, other_length: int) -> np.ndarray:
    """The pixels that hold these pixels' centres, when a side of an image has another length."""
    return (2 * pixels + 1) * other_length // (2 * length)


def _is_dense(has_return: np.ndarray) -> bool:
    """Whether most returns have one to their right and one below. How much of the image is sky makes no difference."""
    inner = has_return[:-1, :-1]
    return bool(2 * np.count_nonzero(inner & has_return[1:, :-1] & has_return[:-1, 1:]) > np.count_nonzero(inner))


def names_class(old: str, name: str) -> bool:
    """Whether an old name in a class map, which may be a glob, stands for a class. Letter case makes no difference."""
    return old.lower() == name.lower() or fnmatchcase(name.lower(), old.lower())


def _new_name(names: Mapping[str, str], name: str, spelt: set[str]) -> str | None:
    """A class's own entry wins over globs, and a longer glob over a shorter one.

    Another letter case is taken for the same name, unless the ontology has both. `spelt` are all its names.
    """
    if name in names:
        return names[name]
    matching = [old for old in names if old not in spelt and names_class(old, name)]
    ranks = {old: (old.lower() == name.lower(), len(old.replace("*", ""))) for old in matching}
    best = [old for old in matching if ranks[old] == max(ranks.values())]
    if len({names[old].lower() for old in best}) > 1:
        raise UsageError(f"--class-map gives {name} different names, by {' and '.join(best)}; add {name}=NEW to decide")
    return names[best[0]] if best else None


class ClassMap:
    """A map of names, applied to one ontology. All names change at once, so two classes can swap theirs.

    Classes that join one which stays take its raw id. Otherwise they take the lowest of their own. `ids` has the raw
    ids that change, with `None` for a class that is dropped.

    With `kept`, the new ontology has exactly those classes, whatever the stored one has, and their raw ids are their
    training ids.
    """

    def __init__(self, names: Mapping[str, str], stored: Ontology, kept: Sequence[str] = ()) -> None:
        spelt = {item.name for item in stored.classes.values()}
        targets = {raw: _new_name(names, item.name, spelt) for raw, item in stored.classes.items()}
        self.ids: dict[int, int | None] = {raw: None for raw, name in targets.items() if (name or "").lower() == IGNORE}
        self._drops_unlisted = bool(kept and (stored.classes or stored.url))
        self.changes_nothing = not (self._drops_unlisted or any(targets.values()))
        classes = self._keep(kept, targets, stored) if self._drops_unlisted else self._merge(targets, stored)
        self.ontology = stored if self.changes_nothing else Ontology(classes, stored.semantic, stored.url)

    def _keep(self, kept: Sequence[str], targets: Mapping[int, str | None], stored: Ontology) -> list[OntologyClass]:
        numbers = (n for n in range(len(kept) + 1) if n != VOID) if stored.semantic else range(1, len(kept) + 1)
        classes = [named_class(n, name, is_thing=not stored.semantic) for n, name in zip(numbers, kept, strict=False)]
        by_name = {item.name.lower(): item.id for item in classes}
        for raw, name in targets.items():
            self.ids.setdefault(raw, by_name.get((name or stored.classes[raw].name).lower()))
        return classes

    def _merge(self, targets: Mapping[int, str | None], stored: Ontology) -> list[OntologyClass]:
        classes: dict[int, OntologyClass] = {raw: stored.classes[raw] for raw, name in targets.items() if name is None}
        by_name = {item.name.lower(): raw for raw, item in reversed(classes.items())}
        for raw, name in targets.items():
            if name is not None and raw not in self.ids:
                item, new = stored.classes[raw], by_name.setdefault(name.lower(), raw)
                joined = classes.get(new, item._replace(name=name))
                classes[new] = joined._replace(is_thing=joined.is_thing or item.is_thing)
                if new != raw:
                    self.ids[raw] = new
        if self.ids and stored.semantic and stored.has_real_class_255 and VOID in classes:
            free = max(stored.classes) + 1  # What is dropped becomes 255, and must not turn into that class.
            classes[free] = classes.pop(VOID)._replace(id=free)
            self.ids = {raw: free if new == VOID else new for raw, new in self.ids.items()} | {VOID: free}
        return list(classes.values())

    def new_id(self, raw: int) -> int | None:
        """`None` if the class is dropped. An id that the ontology lacks stays, unless the classes are listed."""
        return self.ids.get(raw, None if self._drops_unlisted else raw)

    def keeps(self, objects: Iterable[Object]) -> list[bool]:
        return [item.class_id is None or self.new_id(item.class_id) is not None for item in objects]

    def objects(self, objects: Iterable[O]) -> list[O]:
        kept = []
        for item in objects:
            if item.class_id is None or (new := self.new_id(item.class_id)) == item.class_id:
                kept.append(item)
            elif new is not None:
                kept.append(msgspec.structs.replace(item, class_id=new))
        return kept

    def semantic(self, dense: Dense) -> Dense:
        """What is dropped becomes void."""
        new_ids = {raw: VOID if (new := self.new_id(raw)) is None else new for raw in dense.class_sizes}
        present = {raw: new for raw, new in new_ids.items() if new != raw}
        if not present:
            return dense
        values = dense.values.astype(np.promote_types(dense.values.dtype, np.min_scalar_type(max(present.values()))))
        for raw, new in present.items():
            values[dense.values == raw] = new
        return dataclasses.replace(dense, values=values)

    def instances(self, dense: Dense) -> Dense:
        """The pixels of what is dropped belong to no instance. Its points do not either, or are no longer listed."""
        changed = dataclasses.replace(dense, instances=self.objects(dense.instances), stuff=self.objects(dense.stuff))
        if dense.point_index is not None:
            kept = self.points_kept(dense)
            changed.values, changed.point_index = dense.values[kept], dense.point_index[kept]
            changed.points = self.objects(compress(dense.points, kept))
        elif dropped := self._dropped_instances(dense):
            changed.values = np.where(np.isin(dense.values, dropped), NO_INSTANCE, dense.values)
        return changed

    def points_kept(self, dense: Dense) -> np.ndarray:
        """Which of the points that a file of instances lists are still listed afterwards."""
        kept = ~np.isin(dense.values, self._dropped_instances(dense))
        return kept & self.keeps(dense.points) if dense.points else kept

    def _dropped_instances(self, dense: Dense) -> list[int]:
        segments = [*dense.instances, *dense.stuff]
        return [item.instance_id for item, kept in zip(segments, self.keeps(segments), strict=True) if not kept]


def renamed(changes: Changes, ontology: Ontology) -> dict[int, str]:
    """The name of each class after `--class-map`, by raw id. Those that it drops are left out."""
    classes = ClassMap(changes.class_map, ontology)
    return {raw: classes.ontology.label(new) for raw in ontology.classes if (new := classes.new_id(raw)) is not None}
