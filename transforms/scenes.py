"""DGP scenes in a pipeline of your own. These only read, so retries are harmless, and bad data raises `DataError`."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from ..core.dgp.job import SceneJob
from ..core.dgp.reader import read_samples
from ..core.dgp.scene import Scene
from ..core.dgp.selection import Selection, Source
from ..core.dgp.source import SceneRef
from ..core.model.sample import LoadedSample
from ..core.stats.document import statistics
from ..core.stats.job import Summary, measure_scene
from ..core.storage.files import Files
from ..core.tables.job import table_named
from ..core.tables.single import scene_table
from ..core.work.plan import survey_batches
from .merging import MergeAll


class ListScenes(beam.PTransform):
    """A pipeline in, a `SceneRef` for each scene out, spread over the workers. `source` is as on the command line."""

    def __init__(self, source: str | Source, selection: Selection | None = None) -> None:
        super().__init__()
        self._job = SceneJob(
            source=source if isinstance(source, Source) else Source(source), selection=selection or Selection()
        )

    def expand(self, input_or_inputs: PBegin) -> Any:
        job = self._job
        return (
            input_or_inputs
            | "Start" >> beam.Impulse()
            | "List" >> beam.FlatMap(lambda _: survey_batches(job))
            | "Spread batches" >> beam.Reshuffle()
            | "Survey"
            >> beam.FlatMap(lambda batch: [item.ref for item in job.survey(batch.refs, "")]).with_output_types(SceneRef)
            | "Spread scenes" >> beam.Reshuffle()
        )


class _OverScenes(beam.PTransform):
    def __init__(self, selection: Selection | None = None) -> None:
        super().__init__()
        self._selection = selection or Selection()


class ReadSamples(_OverScenes):
    """`SceneRef` in, `(SceneRef, LoadedSample)` out. Samples hold sensor data: reduce them before a shuffle."""

    def expand(self, input_or_inputs: PCollection) -> Any:
        return input_or_inputs | "Read" >> beam.FlatMap(_read_samples, self._selection)


def _read_samples(ref: SceneRef, selection: Selection) -> Iterator[tuple[SceneRef, LoadedSample]]:
    with Files() as files:
        scene = Scene(ref, files)
        for loaded in read_samples(scene, range(len(scene)), selection):
            yield ref, loaded


class ReadTable(_OverScenes):
    """`SceneRef` in, the rows of one table of `export` out, as dicts. Only the files that it needs are read."""

    def __init__(self, table: str, selection: Selection | None = None) -> None:
        super().__init__(selection)
        self._table = table_named(table).name

    def expand(self, input_or_inputs: PCollection) -> Any:
        return input_or_inputs | "Read" >> beam.FlatMap(_read_table, self._table, self._selection)


def _read_table(ref: SceneRef, table: str, selection: Selection) -> Iterator[dict[str, Any]]:
    with Files() as files:
        yield from scene_table(Scene(ref, files), table_named(table), selection)


class ComputeStatistics(_OverScenes):
    """`SceneRef` in, one dict like `statistics.json` out."""

    def expand(self, input_or_inputs: PCollection) -> Any:
        return (
            input_or_inputs
            | "Measure" >> beam.Map(_summarize, self._selection)
            | "Merge" >> MergeAll(Summary)
            | "Report" >> beam.Map(lambda summary: statistics(summary.total))
        )


def _summarize(ref: SceneRef, selection: Selection) -> Summary:
    with Files() as files:
        scene = Scene(ref, files)
        return Summary.of([measure_scene(scene, range(len(scene)), selection)], ref.splits)
