"""Datasets whose items are single datums."""

from dataclasses import KW_ONLY, InitVar, dataclass

from .base_dataset import DatumRecord, SceneArguments, SplitArguments, StoredDataset
from .container import Location


@dataclass(eq=False, repr=False)
class FrameDataset(StoredDataset[str, DatumRecord]):
    """An item is the record of one datum. Items are in the order of scene, lower-case sensor name and sample."""

    only_annotated_datums: bool = False
    use_diskcache: bool = True
    skip_missing_data: bool = False
    _: KW_ONLY
    autolabel_root: Location | None = None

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
class FrameSceneDataset(FrameDataset, SplitArguments):
    """The datums of a split's scenes."""

    _: KW_ONLY
    dataset_root: InitVar[Location | None] = None


@dataclass(eq=False, repr=False)
class FrameScene(FrameDataset, SceneArguments):
    """The datums of one scene JSON."""
