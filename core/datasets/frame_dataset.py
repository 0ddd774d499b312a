"""Datasets whose items are single datums."""

from collections.abc import Iterable

from .base_dataset import BaseDataset, DatasetMetadata, DatumRecord
from .requests import Location, Names, Requests


class FrameSceneDataset(BaseDataset[str, DatumRecord]):
    """An item is the record of one datum. Items are in the order of scene, lower-case sensor name and sample."""

    def __init__(
        self,
        scene_dataset_json: Location,
        split: str | None = "train",
        datum_names: Names = None,
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        only_annotated_datums: bool = False,
        use_diskcache: bool = True,
        skip_missing_data: bool = False,
        *,
        dataset_root: Location | None = None,
        autolabel_root: Location | None = None,
        allow_roots: Iterable[Location] = (),
    ) -> None:
        self.only_annotated_datums = only_annotated_datums
        requests = Requests.of(requested_annotations, requested_autolabels)
        options = {"use_diskcache": use_diskcache, "skip_missing_data": skip_missing_data}
        scenes = self._open(scene_dataset_json, split, dataset_root, allow_roots, **options)
        metadata = DatasetMetadata.from_scene_containers(scenes, *requests, autolabel_root)
        super().__init__(metadata, scenes, datum_names, *requests, split, autolabel_root)

    def _default_names(self) -> list[str]:
        return sorted({name for scene in self.scenes for name in scene.datum_names})

    def _build_item_index(self) -> list[tuple[int, int, str]]:
        items = []
        for scene_idx, scene in enumerate(self.scenes):
            samples, positions = scene.rows, scene.datum_positions
            annotated = scene.annotated() if self.only_annotated_datums and self.requests.names else None
            items += [
                (scene_idx, row, name)
                for column, name in enumerate(scene.columns)
                for row, sample in enumerate(samples)
                if positions[row, column] >= 0 and (annotated is None or (sample, name) in annotated)
            ]
        return items

    def __getitem__(self, index: int) -> DatumRecord:
        return self._plain_record(*self.dataset_item_index[index])


class FrameScene(FrameSceneDataset):
    """The datums of one scene JSON."""

    _is_one_scene = True

    def __init__(
        self,
        scene_json: Location,
        datum_names: Names = None,
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        only_annotated_datums: bool = False,
        use_diskcache: bool = True,
        skip_missing_data: bool = False,
        *,
        autolabel_root: Location | None = None,
        allow_roots: Iterable[Location] = (),
    ) -> None:
        chosen = datum_names, requested_annotations, requested_autolabels, only_annotated_datums
        options = use_diskcache, skip_missing_data
        super().__init__(scene_json, None, *chosen, *options, autolabel_root=autolabel_root, allow_roots=allow_roots)
