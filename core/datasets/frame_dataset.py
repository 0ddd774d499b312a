"""Datasets whose items are single datums."""

from collections.abc import Iterable, Sequence

from ..export.assembly import plain_view
from .base_dataset import BaseDataset, DatasetMetadata, DatumRecord
from .container import SceneContainer, open_dataset, open_scene
from .requests import Location, Names, Requests


class _Frames(BaseDataset[str, DatumRecord]):
    """An item is one record. They are in the order of scene, lower-case sensor name and sample."""

    def __init__(
        self,
        scenes: Sequence[SceneContainer],
        datum_names: Names,
        requests: Requests,
        only_annotated_datums: bool,
        autolabel_root: Location | None,
        split: str | None = None,
    ) -> None:
        self.only_annotated_datums = only_annotated_datums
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
        scene, frame = self._read_frame(*self.dataset_item_index[index])
        return self._record(scene, plain_view(scene, frame))


class FrameSceneDataset(_Frames):
    """The datums of one split of a dataset JSON."""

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
        requests = Requests.of(requested_annotations, requested_autolabels)
        options = False, use_diskcache, skip_missing_data
        scenes = open_dataset(scene_dataset_json, split, dataset_root, allow_roots, *options)
        super().__init__(scenes, datum_names, requests, only_annotated_datums, autolabel_root, split)


class FrameScene(_Frames):
    """The datums of one scene JSON."""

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
        requests = Requests.of(requested_annotations, requested_autolabels)
        scenes = open_scene(scene_json, allow_roots, False, use_diskcache, skip_missing_data)
        super().__init__(scenes, datum_names, requests, only_annotated_datums, autolabel_root)
