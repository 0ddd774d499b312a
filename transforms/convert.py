"""The step of `convert` that only nuScenes' format needs."""

import apache_beam as beam
from apache_beam.pvalue import PBegin

from ..core.convert.job import ConvertWork
from ..core.convert.nuscenes.grouped import Grouping, Pass, by_scene, store_scene
from ..core.convert.nuscenes.source import NuScenesSource
from ..core.work.lease import require_lease, take_lease
from ..core.work.owned import check_out
from ..core.work.run import Run
from .steps import ForEach, PCollection, Step


class GroupTables(beam.PTransform):
    """A pipeline in, one element out once OUT has each scene's rows. A retry stores the same files again.

    Rows wait in OUT in compressed batches, and only their places are shuffled. Unchanged tables are not read again.
    """

    def __init__(self, source: NuScenesSource, run: Run) -> None:
        super().__init__()
        self._source, self._run = source, run

    def expand(self, input_or_inputs: PBegin) -> PCollection:
        source, run = self._source, self._run

        def begin(_: object) -> Grouping:
            scenes = source.find()
            origin, names = scenes[0].origin, [scene.name for scene in scenes]
            take_lease(run, check_out(ConvertWork(source=source).spec(), run, origin, names), origin)
            return source.grouping()

        def finish(grouping: Grouping, keys: dict[str, str]) -> None:
            if keys:
                require_lease(run)
                grouping.finish(keys, run)

        return (
            input_or_inputs
            | beam.Impulse()
            | "Lease" >> Step(begin, run)
            | "Stream" >> ForEach(lambda grouping: grouping.passes_to_make(run), Pass.make, run, run)
            | "Store" >> ForEach(lambda streamed: by_scene(streamed.result), store_scene, run, run)
            | "Index" >> Step(lambda stored: finish(stored.given.given, dict(stored.result)), run)
        )
