"""Datasets whose items are single datums."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, InitVar, dataclass

from .base_dataset import DatumRecord, StoredDataset
from .container import Location, Names


class FrameDataset(StoredDataset[str, DatumRecord]):
    """An item is the record of one datum. Items are in the order of scene, lower-case sensor name and sample."""

    def _default_names(self) -> list[str]:
        return sorted({name for scene in self.scenes for name in scene.datum_names})

    def _build_item_index(self) -> list[tuple[int, int, str]]:
        items = []
        for scene_idx, scene in enumerate(self.scenes):
            annotated = scene.annotated() if self.only_annotated_datums and self.requests.names else None
            for name in scene.columns:
                rows = scene.positions_with(name)  # No sample is dropped, so its position is its row.
                items += [(scene_idx, row, name) for row in rows if annotated is None or (row, name) in annotated]
        return items

    def __getitem__(self, index: int) -> DatumRecord:
        return self._plain_record(*self.dataset_item_index[index])


@dataclass(eq=False, repr=False)
class FrameSceneDataset(FrameDataset):
    """The datums of a split's scenes."""

    scene_dataset_json: InitVar[Location]
    split: str | None = "train"
    datum_names: Names = None
    requested_annotations: Names = None
    requested_autolabels: Names = None
    only_annotated_datums: bool = False
    use_diskcache: bool = True
    skip_missing_data: bool = False
    _: KW_ONLY
    dataset_root: InitVar[Location | None] = None
    autolabel_root: Location | None = None
    allow_roots: InitVar[Iterable[Location]] = ()


@dataclass(eq=False, repr=False)
class FrameScene(FrameDataset):
    """The datums of one scene JSON."""

    _is_one_scene = True

    scene_json: InitVar[Location]
    datum_names: Names = None
    requested_annotations: Names = None
    requested_autolabels: Names = None
    only_annotated_datums: bool = False
    use_diskcache: bool = True
    skip_missing_data: bool = False
    _: KW_ONLY
    autolabel_root: Location | None = None
    allow_roots: InitVar[Iterable[Location]] = ()

    def __post_init__(self, scene_json: Location, allow_roots: Iterable[Location]) -> None:
        super().__post_init__(scene_json, None, allow_roots)
