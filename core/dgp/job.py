"""The base of every job that reads DGP scenes: how they are listed, stamped, costed and opened."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from .. import storage
from ..errors import DataError
from ..problems import Guard, Report
from ..storage import Entry, urls
from ..work.job import Input, Inventory, Job, Unit
from ..work.workspace import Workspace
from .scene import Scene
from .selection import Selection, Source, require_known
from .source import SceneRef, find_scenes

_COST_OF_A_FILE = 4096
_FILES_IN_A_PIECE = 4
_SENSOR_FOLDERS = ("rgb", "point_cloud", "radar_point_cloud")
AGENT_GROUP = re.compile(r"agents?_[0-9a-f]+\.json", re.IGNORECASE)
_MAP = re.compile(r"map(_[^/]*)?\.json", re.IGNORECASE)
_AUTOLABEL = re.compile(r"autolabels/([^/]+)/scene\.json")


class SceneJob(Job, kw_only=True):
    source: Source
    selection: Selection = msgspec.field(default_factory=Selection)

    def reads_payloads(self) -> bool:
        """Whether images and clouds count towards a scene's cost."""
        return True

    def inventory(self) -> Inventory:
        return Inventory(*find_scenes(self.source, self.selection))

    def locations(self) -> list[str]:
        source = self.source
        return [
            url for url in (source.location, source.dataset_root, source.autolabel_root, *source.allow_roots) if url
        ]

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
        surveyed = storage.concurrently(
            lambda group: self._survey_folder(group, out), by_folder.values(), refs[0].folder
        )
        return [item for items in surveyed for item in items]

    def _survey_folder(self, refs: list[SceneRef], out: str) -> list[Input]:
        """One listing gives the stamp, the cost, and the files that no scene file points to."""
        home = refs[0].folder
        covered = [home]
        if self.source.autolabel_root:
            covered.append(urls.join(self.source.autolabel_root, urls.name(home)))
        own_output = f"{urls.relative(out, home)}/"
        stamp, size, files = hashlib.sha256(), 0, 0
        groups, maps, models = [], [], {}
        for folder in covered:
            for entry in storage.walk(folder):
                if entry.path.startswith(own_output):
                    continue
                stamp.update(repr(entry).encode())
                if self._will_read(entry):
                    size, files = size + entry.size, files + 1
                if match := _AUTOLABEL.fullmatch(entry.path):
                    models[match[1]] = urls.parent(urls.join(folder, entry.path))
                elif folder == home and AGENT_GROUP.fullmatch(entry.path):
                    groups.append(urls.join(home, entry.path))
                elif folder == home and _MAP.fullmatch(entry.path):
                    maps.append(urls.join(home, entry.path))
        autolabels = tuple(item for item in sorted(models.items()) if self.selection.takes_model(item[0]))
        inputs = []
        for listed in refs:
            agent_groups = tuple(groups) if listed.agent_groups is None else listed.agent_groups
            ref = msgspec.structs.replace(listed, agent_groups=agent_groups, maps=tuple(maps), autolabels=autolabels)
            inputs.append(
                Input(
                    name=ref.name,
                    ref=ref,
                    splits=ref.splits,
                    root=ref.root,
                    stamp=stamp.hexdigest()[:32],
                    covered=tuple(covered),
                    size=size // ref.sharing,
                    cost=(size + files * _COST_OF_A_FILE) // ref.sharing + 1,
                    most_pieces=max(1, files // ref.sharing // _FILES_IN_A_PIECE),
                    names=self._names_in(ref, models),
                )
            )
        return inputs

    def _will_read(self, entry: Entry) -> bool:
        """A guess from the usual `<kind>/<sensor>/<file>`. A wrong one changes only how the work is cut."""
        parts = entry.path.split("/")
        if len(parts) == 3 and parts[0] != "autolabels" and not self.selection.takes_sensor(parts[1]):
            return False
        return self.reads_payloads() or parts[0] not in _SENSOR_FOLDERS

    def _names_in(self, ref: SceneRef, models: dict[str, str]) -> dict[str, tuple[str, ...]]:
        """Opens a scene only if there are names to check, so that a misspelling is told before the work starts."""
        chosen = self.selection
        if not (chosen.sensors or chosen.annotations or chosen.autolabels):
            return {}
        try:
            scene = Scene(msgspec.structs.replace(ref, autolabels=tuple(models.items())), report=lambda _: None)
        except DataError:
            return {}
        datums = [datum for position in range(len(scene)) for datum in scene.sample(position).datums]
        guessed = {(model, kind.key) for datum in datums for model, kind, _ in scene.autolabels_of(datum.record.key)}
        names = {
            "sensor": {datum.sensor for datum in datums},
            "annotation": {kind.key for datum in datums for kind, _ in datum.annotations} | {key for _, key in guessed},
            "autolabel": {*models, *(f"{model}/{key}" for model, key in guessed)},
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


def open_scenes(
    unit: Unit,
    space: Workspace,
    report: Report | None = None,
    watch: Callable[[str, str, bytes, list[str]], None] | None = None,
) -> Iterator[tuple[Scene, range]]:
    """Each readable scene of a unit, with the positions of the samples that are the unit's to do."""
    report = report or space.report
    for position, item in enumerate(unit.inputs):
        # A few at a time: the scenes' own files are announced later but read sooner, and need room in the budget.
        space.files.expect(later.ref.url for later in unit.inputs[position : position + 16] if later.ref.url)
        scene = None
        with Guard(report, item.name, "scene"):
            scene = Scene(item.ref, space.files, report, watch)
        if scene is not None:
            positions = unit.share(len(scene))
            space.samples += len(positions)
            yield scene, positions
