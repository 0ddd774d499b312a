"""Datasets whose items are whole samples, with the samples around them."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from ..dgp.reader import read_samples
from ..dgp.scene import Datum, Scene
from ..dgp.selection import Selection
from ..errors import UsageError
from ..layouts.assembly import CLOUD_TYPES, Frames, View, assemble, by_sensor, reading
from ..layouts.recipe import Recipe
from .base import BaseDataset, Record
from .container import Location, SceneContainer
from .metadata import DatasetMetadata
from .opening import open_dataset, open_scene
from .requests import Requests, listed

Names = Sequence[str] | None
Accumulation = Mapping[str, tuple[int, int]] | None


class Synchronized(BaseDataset):
    """An item is a list over time, oldest first, of lists of records in the order of their lower-case names.

    Samples that lack a sensor are dropped. A window jumps over them, unless `strict_windows` leaves that item out.
    """

    def __init__(
        self,
        scenes: Sequence[SceneContainer],
        *,
        datum_names: Names,
        requested_annotations: Names,
        requested_autolabels: Names,
        backward_context: int,
        forward_context: int,
        accumulation_context: Accumulation,
        generate_depth_from_datum: str | Names,
        only_annotated_datums: bool,
        transform_accumulated_box_points: bool,
        autolabel_root: Location | None,
        strict_windows: bool,
        ignore_raw_datum: Names = None,
        split: str | None = None,
    ) -> None:
        requests = Requests.of(requested_annotations, requested_autolabels)
        self.backward_context, self.forward_context = backward_context, forward_context
        self.accumulation_context = accumulation_context and dict(accumulation_context)
        self.generate_depth_from_datum = generate_depth_from_datum
        self.only_annotated_datums = only_annotated_datums
        self.transform_accumulated_box_points = transform_accumulated_box_points
        self.strict_windows = strict_windows
        self.recipe = Recipe(
            backward=backward_context,
            forward=forward_context,
            accumulate=dict(accumulation_context or {}),
            follow_boxes=transform_accumulated_box_points,
            depth_from=tuple(listed(generate_depth_from_datum or None)),
            only_annotated=only_annotated_datums and bool(requests.names),
        )
        metadata = DatasetMetadata.from_scene_containers(scenes, *requests, autolabel_root)
        super().__init__(metadata, scenes, datum_names, *requests, split, autolabel_root, ignore_raw_datum)

    def _build_item_index(self) -> list[tuple[Any, ...]]:
        sweeping = [*self.recipe.accumulate, *self.recipe.depth_from]
        self._require_sensors(sweeping)
        names, items = sorted(self.datum_names), []

        def annotated_samples(scene: SceneContainer) -> set[int]:
            return {sample for sample, _ in scene.annotated()} if self.recipe.only_annotated else set()

        labelled = self._for_each_scene(annotated_samples)
        for scene_idx, scene in enumerate(self.scenes):
            for name in sweeping:
                if (type_ := scene.get_datum_type(name)) not in (None, *CLOUD_TYPES):
                    raise UsageError(f"{name} is of the type {type_}; only lidar and radar accumulate or give depth")
            samples, annotated = scene.index[0], labelled[scene_idx]
            items += [
                (scene_idx, row, names)
                for row in range(len(samples))
                if not self.recipe.objection(samples, row, annotated.__contains__, self.strict_windows)
            ]
        return items

    def __getitem__(self, index: int) -> list[list[Record]]:
        scene_idx, row, names = self.dataset_item_index[index]
        with self._reading(scene_idx) as scene:
            rows = self._read_window(scene, self.scenes[scene_idx], self.recipe, row, names)
            return [
                self._step(scene, {name: assemble(scene, self.recipe, rows, step, name) for name in names})
                for step in self.recipe.steps(row)
            ]

    def get_datum_data(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str) -> Record:
        """One sensor's record, with generated depth but without accumulation."""
        container, name, recipe = self.scenes[scene_idx], datum_name.lower(), Recipe(depth_from=self.recipe.depth_from)
        container.find_datum(sample_idx_in_scene, name)
        with self._reading(scene_idx) as scene:
            rows = self._read_window(scene, container, recipe, sample_idx_in_scene, [name])
            return self._record(scene, assemble(scene, recipe, rows, sample_idx_in_scene, name))

    def _read_window(
        self, scene: Scene, container: SceneContainer, recipe: Recipe, row: int, names: Sequence[str]
    ) -> dict[int, Frames]:
        """All of the item's time steps, and of the rows beyond them only what accumulation takes."""

        def wants_payload(datum: Datum) -> bool:
            return self._wants_payload(datum) or datum.sensor.lower() in recipe.depth_from

        def read(rows: Iterable[int], selection: Selection) -> dict[int, Frames]:
            positions = {container.position_of(row): row for row in rows}
            loaded = read_samples(scene, positions, selection, wants_payload)
            return {positions[sample.position]: by_sensor(frames) for sample, frames in loaded}

        selection, steps = container.selection(names), recipe.steps(row)
        found = read(steps, reading(selection, recipe))
        if swept := tuple(name for name in names if name in recipe.accumulate):
            boxes = ("bounding_box_3d",) if recipe.follow_boxes and selection.takes_labels("bounding_box_3d") else ()
            beyond = (other for other in recipe.window(row) if other not in steps)
            found |= read(beyond, msgspec.structs.replace(selection, sensors=swept, annotations=boxes, autolabels=()))
        return found

    def _step(self, scene: Scene, views: dict[str, View]) -> list[Record]:
        return [self._record(scene, view) for view in views.values()]

    def _record(self, scene: Scene, view: View) -> Record:
        record, type_ = super()._record(scene, view), view.frame.datum.type
        if type_ == "image" and self.recipe.depth_from:
            record["depth"] = view.depth and view.depth.dense()
        return record | {"datum_type": type_}


def options_in(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a public constructor's arguments that `Synchronized` takes by name."""
    taken = inspect.getfullargspec(Synchronized.__init__).kwonlyargs
    return {name: value for name, value in arguments.items() if name in taken}


class SynchronizedSceneDataset(Synchronized):
    """The synchronized samples of one split of a dataset JSON."""

    def __init__(
        self,
        scene_dataset_json: Location,
        split: str | None = "train",
        datum_names: Names = None,
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        backward_context: int = 0,
        forward_context: int = 0,
        accumulation_context: Accumulation = None,
        generate_depth_from_datum: str | None = None,
        only_annotated_datums: bool = False,
        skip_missing_data: bool = False,
        dataset_root: Location | None = None,
        transform_accumulated_box_points: bool = False,
        use_diskcache: bool = True,
        autolabel_root: Location | None = None,
        ignore_raw_datum: Names = None,
        *,
        strict_windows: bool = False,
        allow_roots: Iterable[Location] = (),
    ) -> None:
        scenes = open_dataset(
            scene_dataset_json, split, dataset_root, allow_roots, True, use_diskcache, skip_missing_data
        )
        super().__init__(scenes, **options_in(locals()))


class SynchronizedScene(Synchronized):
    """The synchronized samples of one scene JSON."""

    def __init__(
        self,
        scene_json: Location,
        datum_names: Names = None,
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        backward_context: int = 0,
        forward_context: int = 0,
        accumulation_context: Accumulation = None,
        generate_depth_from_datum: str | None = None,
        only_annotated_datums: bool = False,
        transform_accumulated_box_points: bool = False,
        use_diskcache: bool = True,
        autolabel_root: Location | None = None,
        ignore_raw_datum: Names = None,
        *,
        skip_missing_data: bool = False,
        strict_windows: bool = False,
        allow_roots: Iterable[Location] = (),
    ) -> None:
        scenes = open_scene(scene_json, allow_roots, True, use_diskcache, skip_missing_data)
        super().__init__(scenes, **options_in(locals()))
