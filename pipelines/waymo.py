"""`scenebeam waymo occupancy`, `keypoints` and `score`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.waymo.jobs.score import KeypointScoreJob, OccupancyScoreJob, ScoreJob
from ..core.waymo.jobs.submit import KeypointsJob, OccupancyJob, SubmissionJob
from ..core.work.run import Run
from ..transforms.commit import CommitOutput
from ..transforms.steps import Step
from ..transforms.work import ProcessUnits

__all__ = ["KeypointScoreJob", "KeypointsJob", "OccupancyJob", "OccupancyScoreJob", "build"]


def build(pipeline: beam.Pipeline, job: SubmissionJob | ScoreJob, run: Run) -> PValue:
    done = pipeline | "Work" >> ProcessUnits(job, run)
    documents = done | "Gather" >> beam.combiners.ToList() | "Conclude" >> Step(job.finish, run, run)
    return (done, documents) | "Commit" >> CommitOutput(job, run)
