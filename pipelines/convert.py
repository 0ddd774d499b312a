"""`scenebeam convert`."""

import apache_beam as beam

from ..core.convert.job import ConvertJob, open_source
from ..core.convert.nuscenes.grouped import Grouping, Pass, by_scene, store_scene
from ..core.convert.nuscenes.source import NuScenesSource
from ..core.work.lease import require_lease, take_lease
from ..core.work.owned import check_out
from ..core.work.run import Run
from ..transforms.steps import ForEach, PCollection, Step
from ..transforms.work import ListInputs, Writer

__all__ = ["ConvertJob", "build", "open_source"]


def build(pipeline: beam.Pipeline, job: ConvertJob, run: Run) -> PCollection:
    source = job.inputs
    start = _group_tables(pipeline, source, run) if isinstance(source, NuScenesSource) else pipeline
    return start | ListInputs(source, run) | Writer(job, run)


def _group_tables(pipeline: beam.Pipeline, source: NuScenesSource, run: Run) -> PCollection:
    """Gives one element once OUT has each scene's rows. A retry stores the same files again.

    Rows wait in OUT in compressed batches, and only their places are shuffled. Unchanged tables are not read again.
    """

    def begin(_: object) -> Grouping:
        scenes = source.find()
        origin, names = scenes[0].origin, [scene.name for scene in scenes]
        take_lease(run, check_out(ConvertJob(source).spec(), run, origin, names), origin)
        return source.grouping()

    def finish(grouping: Grouping, keys: dict[str, str]) -> None:
        if keys:
            require_lease(run)
            grouping.finish(keys, run)

    return (
        pipeline
        | "StartGrouping" >> beam.Impulse()
        | "LeaseForGrouping" >> Step(begin, run)
        | "StreamTables" >> ForEach(lambda grouping: grouping.passes_to_make(run), Pass.make, run, run)
        | "StoreScenes" >> ForEach(lambda streamed: by_scene(streamed.result), store_scene, run, run)
        | "IndexScenes" >> Step(lambda stored: finish(stored.given.given, dict(stored.result)), run)
    )
