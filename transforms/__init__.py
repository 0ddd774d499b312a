"""Public Beam transforms, and the values that they take and give."""

from ..core.audit.findings import Finding
from ..core.audit.settings import read_settings
from ..core.dgp.autolabels import Prediction, write_autolabels
from ..core.dgp.pose import Pose
from ..core.dgp.selection import SceneRef, Selection, Source
from ..core.export.assembly import Recipe
from ..core.model.changes import Changes
from ..core.model.objects import Box2D, Box3D
from ..core.model.sample import Frame, LoadedSample
from ..core.work.lease import Status
from ..core.work.run import Run
from .audit import AuditScenes
from .datasets import WriteAutolabels, WriteDgp, WriteRecords, WriteTables
from .evaluate import WriteEvaluation
from .scenes import ListScenes, ReadSamples, ReadTable
from .stats import ComputeStatistics, WriteStatistics
from .waymo import WriteOccupancySubmission

__all__ = [
    "AuditScenes",
    "Box2D",
    "Box3D",
    "Changes",
    "ComputeStatistics",
    "Finding",
    "Frame",
    "ListScenes",
    "LoadedSample",
    "Pose",
    "Prediction",
    "ReadSamples",
    "ReadTable",
    "Recipe",
    "Run",
    "SceneRef",
    "Selection",
    "Source",
    "Status",
    "WriteAutolabels",
    "WriteDgp",
    "WriteEvaluation",
    "WriteOccupancySubmission",
    "WriteRecords",
    "WriteStatistics",
    "WriteTables",
    "read_settings",
    "write_autolabels",
]
