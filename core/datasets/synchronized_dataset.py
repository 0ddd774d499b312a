"""Datasets whose items are whole samples, with the samples around them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass

from more_itertools import always_iterable, flatten

from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..errors import UsageError
from ..export.accumulation import POINT_LABELS
from ..export.assembly import Assembler, Recipe, View, around, by_sensor, has_gap, reading
from ..model.labels import Kind
from ..model.sample import CLOUD_TYPES, Datum, Sample
from .base_dataset import DatumRecord, SceneArguments, SplitArguments, StoredDataset
from .container import Location, Names, SceneContainer

Accumulation = Mapping[str, tuple[int, int]] | None
_Swept = dict[tuple[int, str], Sequence[int]]


def _windows(scene: SceneContainer, recipe: Recipe, rows: Iterable[int]) -> Iterator[tuple[Sequence[int], _Swept]]:
    """For the item at each row, the positions of its time steps, and of the sweeps that sensors accumulate at each."""
    spans = recipe.accumulate.items()
    # A sensor that is not selected gives no record, but as in dgp its context still leaves out a scene's ends.
    sweeps = {name: scene.positions_with(name) if name in scene.columns else scene.rows for name, _ in spans}
    for row in rows:
        steps = around(scene.rows, scene.rows[row], recipe.backward, recipe.forward)
        yield steps, {(step, name): around(sweeps[name], step, *span) for step in steps for name, span in spans}


def _is_per_point(sample: Sample, datum: Datum, kind: Kind, model: str) -> bool:
    """A sweep that is only accumulated gives no other labels."""
    return kind.key in POINT_LABELS


class SynchronizedDataset(StoredDataset[list[str], list[list[DatumRecord]]]):
    """An item is a list over time, oldest first, of lists of records in the order of their lower-case names.

    Samples that lack a sensor are dropped. Time steps jump over them, unless `strict_windows` leaves that item out.
    A sensor accumulates its own nearest sweeps, those of dropped samples too.
    """

    _is_synchronized = True

    accumulation_context: Accumulation
    generate_depth_from_datum: str | None
    transform_accumulated_box_points: bool
    strict_windows: bool

    def _sensors_meant_by(self, name: str) -> list[str]:
        return [name]

    @property
    def recipe(self) -> Recipe:
        """Made from the public attributes each time, since programs assign to them."""
        spans, source = self.accumulation_context or {}, self.generate_depth_from_datum
        return Recipe(
            backward=self.backward_context,
            forward=self.forward_context,
            accumulate={sensor: span for name, span in spans.items() for sensor in self._sensors_meant_by(name)},
            follow_boxes=self.transform_accumulated_box_points,
            depth_from=tuple(flatten(map(self._sensors_meant_by, always_iterable(source or None)))),
            only_annotated=self.only_annotated_datums and bool(self.requests.names),
            ignore_raw=(*always_iterable(self.ignore_raw_datum), "file_datum"),
        )

    def set_context(self, backward: int = 1, forward: int = 1, accumulation_context: Accumulation = None) -> None:
        """Changes the window and numbers the items anew, so that each still has all of its steps."""
        before = self.backward_context, self.forward_context, self.accumulation_context
        self.backward_context, self.forward_context, self.accumulation_context = backward, forward, accumulation_context
        try:
            self.dataset_item_index = self._build_item_index()
        except UsageError:
            self.backward_context, self.forward_context, self.accumulation_context = before
            raise

    def get_context_indices(self, sample_idx: int) -> list[int]:
        """The rows of the time steps around a row, and its own."""
        return list(self.recipe.steps(sample_idx))

    def _build_item_index(self) -> list[tuple[int, int, list[str]]]:
        self.accumulation_context = self.accumulation_context and dict(self.accumulation_context)  # Not the caller's.
        recipe = self.recipe
        sweeping = [*recipe.accumulate, *recipe.depth_from]
        self._require_sensors(sweeping)
        names, items = sorted(self.datum_names), []

        def unlabelled_rows(scene: SceneContainer) -> set[int]:
            return set(scene.rows) - {sample for sample, _ in scene.annotated()} if recipe.only_annotated else set()

        unlabelled = self._for_each_scene(unlabelled_rows)
        for scene_idx, scene in enumerate(self.scenes):
            for name in sweeping:
                if (type_ := scene.get_datum_type(name)) not in (None, *CLOUD_TYPES):
                    raise UsageError(f"{name} is of the type {type_}; only lidar and radar accumulate or give depth")
            for row, (steps, swept) in enumerate(_windows(scene, recipe, range(len(scene.rows)))):
                runs = [steps, *swept.values()]
                is_whole = all(runs) and not (self.strict_windows and any(map(has_gap, runs)))
                if is_whole and all(map(unlabelled[scene_idx].isdisjoint, runs)):
                    items.append((scene_idx, row, names))
        return items

    def __getitem__(self, index: int) -> list[list[DatumRecord]]:
        scene_idx, row, names = self.dataset_item_index[index]
        container, recipe = self.scenes[scene_idx], self.recipe
        steps, swept = next(_windows(container, recipe, [row]))
        if not (steps and all(swept.values())):
            raise UsageError(f"the window of item {index} leaves its scene; change the context with set_context")
        selection = container.selection(names)
        needed = {position for (_, name), positions in swept.items() if name in names for position in positions}
        with self._reading(scene_idx) as scene:
            loaded = list(read_samples(scene, steps, reading(selection, recipe), recipe.reads))
            if beyond := sorted(needed.difference(steps)):
                sweeps = container.selection([name for name in names if name in recipe.accumulate])
                loaded += read_samples(scene, beyond, sweeps, recipe.reads, wants_labels=_is_per_point)
            found = {sample.position: by_sensor(frames) for sample, frames in loaded}
            assembler = Assembler(scene, recipe, selection)

            def view(step: int, name: str) -> View:
                return assembler.view(found[step], name, [found[at][name] for at in swept.get((step, name), ())])

            return [self._step(scene, {name: view(step, name) for name in names}) for step in steps]

    def get_datum_data(self, scene_idx: int, sample_idx_in_scene: int, datum_name: str) -> DatumRecord:
        """One sensor's record, with generated depth but without accumulation."""
        name, recipe = datum_name.lower(), self.recipe
        scene, frames = self._read_frames(scene_idx, sample_idx_in_scene, [name, *recipe.depth_from], recipe.reads)
        return self._record(scene, Assembler(scene, recipe, scene.ref.selection).view(by_sensor(frames), name))

    def _step(self, scene: Scene, views: dict[str, View]) -> list[DatumRecord]:
        return [self._record(scene, view) for view in views.values()]

    def _record(self, scene: Scene, view: View) -> DatumRecord:
        record, type_ = super()._record(scene, view), view.frame.datum.type
        if type_ == "image" and self.generate_depth_from_datum:
            record["depth"] = view.depth and view.depth.dense()
        record["datum_type"] = type_
        return record


@dataclass(eq=False, repr=False)
class _WindowArguments:
    backward_context: int = 0
    forward_context: int = 0
    accumulation_context: Accumulation = None
    generate_depth_from_datum: str | None = None
    only_annotated_datums: bool = False
    _: KW_ONLY
    strict_windows: bool = False


@dataclass(eq=False, repr=False)
class SynchronizedSceneDataset(SynchronizedDataset, _WindowArguments, SplitArguments):
    """The synchronized samples of a split's scenes."""

    skip_missing_data: bool = False
    dataset_root: InitVar[Location | None] = None
    transform_accumulated_box_points: bool = False
    use_diskcache: bool = True
    autolabel_root: Location | None = None
    ignore_raw_datum: Names = None


@dataclass(eq=False, repr=False)
class SynchronizedScene(SynchronizedDataset, _WindowArguments, SceneArguments):
    """The synchronized samples of one scene JSON."""

    transform_accumulated_box_points: bool = False
    use_diskcache: bool = True
    autolabel_root: Location | None = None
    ignore_raw_datum: Names = None
    _: KW_ONLY
    skip_missing_data: bool = False
