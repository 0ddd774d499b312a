"""What a dataset's scenes have in common: their ontologies, and the image statistics that they store."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .. import storage
from ..dgp.selection import Source
from ..dgp.source import SPLITS, find_scenes, require_own_autolabels
from ..errors import DataError
from ..model import ontology as stored
from ..model.labels import Kind, label_name
from ..storage import urls
from .container import SceneContainer
from .messages import Message, message, to_message
from .ontologies import Ontology, ontology_for
from .opening import attach_autolabels
from .requests import Location, Names, Requests


class ImageStatistics(NamedTuple):
    """Of R, G and B, from 0 to 255."""

    images: int
    mean: np.ndarray
    stddev: np.ndarray


class DatasetMetadata:
    """`ontology_table` maps each annotation key, and each `<model>/<key>`, to its ontology."""

    def __init__(
        self, scenes: Sequence[SceneContainer], directory: Location, ontology_table: dict[str, Ontology] | None = None
    ) -> None:
        self.scenes = list(scenes)
        self.directory = directory
        self.ontology_table = ontology_table or {}

    @classmethod
    def from_scene_containers(
        cls,
        scene_containers: Sequence[SceneContainer],
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        autolabel_root: Location | None = None,
    ) -> Self:
        """Scenes must agree on the ontology of whatever is requested. Any other that they differ on is left out."""
        requests = Requests.of(requested_annotations, requested_autolabels)
        found: dict[str, tuple[Ontology, str]] = {}
        disputed = set()
        folder = _common_folder(scene_containers)
        if autolabel_root and requests.autolabels:
            require_own_autolabels(urls.normalize(autolabel_root), (scene.directory for scene in scene_containers))

        def read(container: SceneContainer) -> list[tuple[str, Kind, stored.Ontology]]:
            attach_autolabels(container, requests.autolabels, autolabel_root)
            return _ontologies(container, requests)

        for listed in storage.concurrently(read, scene_containers if requests.names else (), folder):
            for name, kind, classes in listed:
                ontology = ontology_for(kind, classes)
                first, first_url = found.setdefault(name, (ontology, classes.url))
                if first != ontology:
                    if name in requests.names:
                        raise DataError(f"gives {name} other classes than {first_url} does", classes.url, "structure")
                    disputed.add(name)
        table = {name: ontology for name, (ontology, _) in found.items() if name not in disputed}
        return cls(scene_containers, folder, table)

    @staticmethod
    def get_dataset_splits(dataset_json: Location) -> list[str]:
        """The splits that have scenes."""
        present = {split for ref in find_scenes(Source(str(dataset_json))).scenes for split in ref.splits}
        return [split for split in SPLITS.values() if split in present] + sorted(present - {*SPLITS.values()})

    @cached_property
    def image_statistics(self) -> ImageStatistics | None:
        """The count, mean and stddev that the scenes store, pooled; `None` if none of them stores any."""
        found = [to_message(scene.open().record.statistics).image_statistics for scene in self.scenes]
        found = [item for item in found if item.count > 0 and len(item.mean) == len(item.stddev) == 3]
        if not found:
            return None
        counts = [int(item.count) for item in found]
        means, stddevs = np.array([item.mean for item in found]), np.array([item.stddev for item in found])
        mean = np.average(means, axis=0, weights=counts)
        variance = np.average(stddevs**2 + (means - mean) ** 2, axis=0, weights=counts)
        return ImageStatistics(sum(counts), mean, np.sqrt(variance))

    @property
    def metadata(self) -> Message:
        """A `DatasetMetadata` message that holds the pooled statistics."""
        if self.image_statistics is None:
            return message("DatasetMetadata")
        pooled = dict(zip(("count", "mean", "stddev"), self.image_statistics, strict=True))
        return message("DatasetMetadata", statistics={"image_statistics": pooled})


def _ontologies(container: SceneContainer, requests: Requests) -> list[tuple[str, Kind, stored.Ontology]]:
    """A bad ontology file is an error only if its labels are requested."""
    scene, found = container.open(), []
    for model, owner in [("", scene), *scene.autolabels.items()]:
        for kind in owner.ontology_kinds():
            name = label_name(model, kind.key)
            try:
                if name in requests.names or not model:
                    found.append((name, kind, owner.ontology(kind)))
            except DataError:
                if name in requests.names:
                    raise
    return found


def _common_folder(scenes: Sequence[SceneContainer]) -> str:
    folder = urls.parent(scenes[0].directory) if scenes else ""
    for scene in scenes:
        while not urls.is_within(scene.directory, folder) and urls.parent(folder) != folder:
            folder = urls.parent(folder)
    return folder
