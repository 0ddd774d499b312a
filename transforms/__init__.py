"""Public Beam transforms, and the values that they take and give."""

from ..core.dgp.autolabels import Prediction, write_autolabels
from ..core.dgp.selection import Selection, Source
from ..core.dgp.source import SceneRef
from ..core.model.objects import Box2D, Box3D
from ..core.model.pose import Pose
from ..core.model.sample import Frame, LoadedSample
from ..core.work.run import Run
from .audit import ConcludeAudit
from .autolabels import WriteAutolabels
from .commit import CommitOutput
from .merging import MergeAll
from .scenes import ComputeStatistics, ListScenes, ReadSamples, ReadTable
from .waymo import WriteOccupancySubmission
from .work import ProcessUnits, Results

__all__ = [
    "Box2D",
    "Box3D",
    "CommitOutput",
    "ComputeStatistics",
    "ConcludeAudit",
    "Frame",
    "ListScenes",
    "LoadedSample",
    "MergeAll",
    "Pose",
    "Prediction",
    "ProcessUnits",
    "ReadSamples",
    "ReadTable",
    "Results",
    "Run",
    "SceneRef",
    "Selection",
    "Source",
    "WriteAutolabels",
    "WriteOccupancySubmission",
    "write_autolabels",
]
