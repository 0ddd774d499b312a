"""The base of every job that reads DGP scenes: how they are listed, stamped, costed and opened."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import msgspec

from .. import storage
from ..errors import DataError
from ..problems import Guard, Report
from ..storage import Entry
from ..work.job import Input, Inventory, Job, Unit
from ..work.workspace import Workspace
from .kinds import KINDS
from .scene import Scene
from .scene_file import SENSOR_FOLDERS
from .selection import Selection, Source, require_known
from .source import SceneRef, find_scenes
from .survey import Surveyed, Surveyor, named_files

_COST_OF_A_FILE = 4096
_FILES_IN_A_PIECE = 4

_last_named: dict[tuple[str, str], Collection[str]] = {}


class SceneInputs(msgspec.Struct, kw_only=True):
    """The DGP scenes that a job reads: how they are listed, stamped and costed."""

    source: Source
    selection: Selection = msgspec.field(default_factory=Selection)

    def reads_payloads(self) -> bool:
        """Whether images and clouds count towards a scene's cost."""
        return True

    def inventory(self) -> Inventory:
        return Inventory(*find_scenes(self.source, self.selection))

    def locations(self) -> list[str]:
        return self.source.locations()

    def binding(self) -> dict[str, Any]:
        chosen = self.selection
        return {
            "--dataset-root": self.source.dataset_root,
            "--autolabel-root": self.source.autolabel_root,
            "--split": chosen.splits,
            "--sensors": chosen.sensors,
            "--annotations": chosen.annotations,
            "--autolabels": chosen.autolabels,
            "--limit": chosen.limit,
        }

    def survey(self, refs: Sequence[SceneRef], out: str) -> list[Input]:
        by_folder: dict[str, list[SceneRef]] = {}
        for ref in refs:
            by_folder.setdefault(ref.folder, []).append(ref)
        surveyor = Surveyor(self.source.autolabel_root, out)
        surveyed = storage.concurrently(
            lambda group: list(map(self._as_input, surveyor.survey(group))), by_folder.values(), refs[0].folder
        )
        return [item for items in surveyed for item in items]

    def _as_input(self, scene: Surveyed) -> Input:
        ref = scene.ref
        sizes = [entry.size for entry in scene.files if self._will_read(entry)]
        autolabels = tuple(item for item in ref.autolabels if self.selection.takes_model(item[0]))
        return Input(
            name=ref.name,
            ref=msgspec.structs.replace(ref, autolabels=autolabels),
            splits=ref.splits,
            root=ref.root,
            stamp=ref.stamp,
            covered=scene.covered,
            settled=scene.settled,
            size=sum(sizes),
            cost=sum(sizes) + len(sizes) * _COST_OF_A_FILE + 1,
            most_pieces=max(1, len(sizes) // _FILES_IN_A_PIECE),
            names=self._names_in(ref),
        )

    def _will_read(self, entry: Entry) -> bool:
        """A guess from the usual `<kind>/<sensor>/<file>`. A wrong one changes only how the work is cut."""
        parts = entry.path.split("/")
        if len(parts) == 3 and parts[0] != "autolabels" and not self.selection.takes_sensor(parts[1]):
            return False
        if parts[0] in KINDS:
            return self.selection.takes_labels(parts[0])
        return self.reads_payloads() or parts[0] not in SENSOR_FOLDERS.values()

    def _names_in(self, ref: SceneRef) -> dict[str, tuple[str, ...]]:
        """Opens a scene only if there are names to check, so that a misspelling is told before the work starts."""
        chosen = self.selection
        if not (chosen.sensors or chosen.annotations or chosen.autolabels):
            return {}
        try:
            scene = Scene(ref, report=lambda _: None)
        except DataError:
            return {}
        datums = [datum for position in range(len(scene)) for datum in scene.sample(position).datums]
        guessed = {(model, kind.key) for datum in datums for model, kind, _ in scene.autolabels_of(datum.key)}
        names = {
            "sensor": {datum.sensor for datum in datums},
            "annotation": {kind.key for datum in datums for kind, _ in datum.annotations} | {key for _, key in guessed},
            "autolabel": {*dict(ref.autolabels), *(f"{model}/{key}" for model, key in guessed)},
        }
        return {what: tuple(sorted(found)) for what, found in names.items()}

    def check_inputs(self, inputs: Sequence[Input]) -> None:
        chosen = self.selection
        if any(item.names for item in inputs):
            for what, wanted in (
                ("sensor", chosen.sensors),
                ("annotation", chosen.annotations),
                ("autolabel", chosen.autolabels),
            ):
                require_known(what, wanted, {name for item in inputs for name in item.names.get(what, ())})


class SceneJob(SceneInputs, Job, kw_only=True):
    """A job that reads DGP scenes."""


def open_scenes(
    unit: Unit,
    space: Workspace,
    report: Report | None = None,
    watch: Callable[[str, str, bytes, list[str]], None] | None = None,
) -> Iterator[tuple[Scene, range]]:
    """Each readable scene of a unit, with the positions of the samples that are the unit's to do."""
    report = report or space.report
    coverage = space.files.coverage
    coverage.settled = max(item.settled for item in unit.inputs)
    for position, item in enumerate(unit.inputs):
        # A few at a time: the scenes' own files are announced later but read sooner, and need room in the budget.
        if unit.pieces == 1:
            space.files.expect(later.ref.url for later in unit.inputs[position : position + 16] if later.ref.url)
        scene = None
        with Guard(report, item.name, "scene"):
            scene = Scene(item.ref, space.files, report, watch)
        if scene is not None:
            coverage.named = _named_files(scene) if item.ref.is_scattered else ()
            positions = unit.share(len(scene))
            space.samples += len(positions)
            yield scene, positions


def _named_files(scene: Scene) -> Collection[str]:
    """Kept for the scene's next piece."""
    key = scene.ref.stamp, scene.ref.url
    if (named := _last_named.get(key)) is None:
        _last_named.clear()
        named = _last_named[key] = frozenset(named_files(scene.ref, scene.record))
    return named
