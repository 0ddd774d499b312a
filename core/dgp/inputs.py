"""DGP scenes as the inputs of a job: how they are listed, surveyed, and held against the selection."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from .. import storage
from ..errors import DataError
from ..model.choice import EVERY_SAMPLE, Choice
from ..model.labels import label_name
from ..model.sample import SENSOR_TYPES, SensorType
from ..storage import Entry
from .kinds import KINDS
from .ref import Amount, ListedFrom, Offered, SceneRef, Survey
from .scene import Scene
from .scene_file import SENSOR_FOLDERS
from .selection import Selection, Source, require_known
from .source import Dataset, find_scenes, require_own_autolabels
from .survey import Surveyed, Surveyor

_PAYLOAD_IN: dict[str, SensorType] = {SENSOR_FOLDERS[type_]: type_ for type_ in SENSOR_TYPES if type_ in SENSOR_FOLDERS}


class SceneSource(msgspec.Struct, kw_only=True):
    """An `InputSource` of `SceneRef`."""

    source: Source
    selection: Selection = msgspec.field(default_factory=Selection)

    def locations(self) -> list[str]:
        return [*self.source.locations(), *filter(None, [self.selection.only, self.selection.exclude])]

    def find(self) -> list[SceneRef]:
        return self.refs_of(find_scenes(self.source, self.selection))

    def refs_of(self, dataset: Dataset, notes: Iterable[str] = ()) -> list[SceneRef]:
        """Its scenes, each carrying this source and selection."""
        require_own_autolabels(self.source.autolabel_root, (ref.folder for ref in dataset.scenes))
        listed = ListedFrom(self.source, dataset.location, tuple(notes))
        return [ref.replace(selection=self.selection, listed_from=listed) for ref in dataset.scenes]

    def survey(self, refs: Sequence[SceneRef], out: str) -> list[SceneRef]:
        by_folder: dict[str, list[SceneRef]] = {}
        for ref in refs:
            by_folder.setdefault(ref.folder, []).append(ref)
        surveyor = Surveyor(self.source.autolabel_root, out)
        surveyed = storage.concurrently(
            lambda group: list(map(_with_survey, surveyor.survey(group))), by_folder.values(), refs[0].folder
        )
        return [ref for group in surveyed for ref in group]

    def check(self, refs: Sequence[SceneRef]) -> None:
        require_offered((ref.survey and ref.survey.offered for ref in refs), self.selection)


def _with_survey(scene: Surveyed) -> SceneRef:
    ref = scene.ref
    amounts = _amounts(scene.files, ref.selection, ref.choice)
    survey = Survey(amounts, offered_by(ref), ref.autolabels)
    return ref.selecting(ref.selection, survey)


def _amounts(files: Iterable[Entry], selection: Selection, choice: Choice) -> tuple[Amount, ...]:
    """A guess from the usual `<kind>/<sensor>/<file>`. A wrong one changes only how the work is cut."""
    sizes: defaultdict[SensorType | None, list[int]] = defaultdict(list)
    in_folder: defaultdict[tuple[str, str], int] = defaultdict(int)
    for entry in files:
        parts = entry.path.split("/")
        if len(parts) == 3 and parts[0] != "autolabels":
            in_folder[parts[0], parts[1]] += 1
            if not selection.takes_sensor(parts[1]):
                continue
        if parts[0] not in KINDS or selection.takes_labels(parts[0]):
            sizes[_PAYLOAD_IN.get(parts[0])].append(entry.size)
    samples = max(in_folder.values(), default=0)
    share = len(choice.taken(range(samples))) / samples if samples and choice != EVERY_SAMPLE else 1
    payloads = sorted(sizes, key=str)
    return tuple(Amount(each, round(share * len(sizes[each])), round(share * sum(sizes[each]))) for each in payloads)


def offered_by(ref: SceneRef) -> Offered | None:
    """Opens a scene only if its selection has names to check, so that a misspelling is told before the work starts."""
    if not (ref.selection.sensors or ref.selection.annotations or ref.selection.autolabels):
        return None
    try:
        scene = Scene(ref.selecting(Selection()), report=lambda _: None)
    except DataError:
        return None
    datums = [datum for position in range(len(scene)) for datum in scene.sample(position).datums]
    guessed = {(model, kind.key) for datum in datums for model, kind, _ in scene.autolabels_of(datum.key)}
    keys = {kind.key for datum in datums for kind, _ in datum.annotations} | {key for _, key in guessed}
    return Offered(
        sensors=tuple(sorted({datum.sensor for datum in datums})),
        annotations=tuple(sorted(keys)),
        autolabels=tuple(sorted({*dict(scene.ref.autolabels), *(label_name(model, key) for model, key in guessed)})),
    )


def require_offered(offers: Iterable[Offered | None], selection: Selection) -> None:
    """Where no scene could be opened, the work will say why."""
    if distinct := set(filter(None, offers)):
        require_known("sensor", selection.sensors, {name for item in distinct for name in item.sensors})
        require_known("annotation", selection.annotations, {name for item in distinct for name in item.annotations})
        require_known("autolabel", selection.autolabels, {name for item in distinct for name in item.autolabels})
