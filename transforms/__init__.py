"""Public Beam transforms, and the values that they take and give."""

from ..core.dgp.selection import Selection, Source
from ..core.dgp.source import SceneRef
from ..core.model.sample import Frame, LoadedSample
from ..core.work.run import Run
from .audit import ConcludeAudit
from .commit import CommitOutput
from .merging import MergeAll
from .scenes import ComputeStatistics, ListScenes, ReadSamples, ReadTable
from .waymo import WriteOccupancySubmission
from .work import ProcessUnits, Results

__all__ = [
    "CommitOutput",
    "ComputeStatistics",
    "ConcludeAudit",
    "Frame",
    "ListScenes",
    "LoadedSample",
    "MergeAll",
    "ProcessUnits",
    "ReadSamples",
    "ReadTable",
    "Results",
    "Run",
    "SceneRef",
    "Selection",
    "Source",
    "WriteOccupancySubmission",
]
