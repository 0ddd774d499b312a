"""A Waymo submission from a model that runs in Beam."""

import os
from collections.abc import Iterable, Mapping

import apache_beam as beam
from apache_beam.pvalue import AsList

from ..core.waymo.jobs import StreamedJob
from ..core.waymo.messages import Location, read_metadata, read_scenario_ids
from ..core.work.run import Run
from .steps import FlatStep, Gather, PCollection, Step
from .work import CommitOutput


class WriteOccupancySubmission(beam.PTransform):
    """`(scenario_id, output)` in, one `Status` out. Writes, checks and commits `OUT/submission.tar.gz`.

    An output is a mapping of `observed_occupancy`, `occluded_occupancy` and `flow`, or one array in the tutorial's
    layout. It is packed where it arrives and never shuffled. A retry writes the same bytes under the same name.

    Args:
        out: A folder that is new, empty, or this transform's own.
        metadata: The submission's fields, or a TOML or JSON file of them. It is validated here, before any work.
        logits: Whether the occupancies are logits.
        scenario_ids: The ids to submit, or a file of them. Others are left out, and a missing one fails the job.
        replace: Whether to overwrite another job's result, or one of more than twice the scenarios.
    """

    def __init__(
        self,
        out: Location,
        metadata: Mapping[str, object] | Location,
        *,
        logits: bool = False,
        scenario_ids: Iterable[str] | Location | None = None,
        replace: bool = False,
    ) -> None:
        super().__init__()
        message, ids = read_metadata(metadata, "occupancy"), read_scenario_ids(scenario_ids)
        self._job = StreamedJob(metadata=message.SerializeToString(), logits=logits, scenario_ids=ids)
        self._run = Run(out=os.fspath(out), replace=replace)

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        job, run = self._job, self._run
        claimed = input_or_inputs.pipeline | beam.Impulse() | "Lease" >> Step(lambda _: job.begin(run), run)
        entries = input_or_inputs | "Pack" >> FlatStep(lambda pair, _: job.stage(pair, run), run, AsList(claimed))
        return (
            (claimed, entries)
            | Gather()
            | "Assemble" >> Step(lambda found: job.finish(list(filter(None, found)), run), run)
            | CommitOutput(job.spec(), run)
        )
