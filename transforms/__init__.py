"""Public Beam transforms, and the values that they take and give."""

from importlib import import_module
from typing import TYPE_CHECKING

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
from . import quiet_beam  # noqa: F401
from .scenes import ListScenes, ReadSamples, ReadTable, WriteAutolabels, WriteDgp, WriteRecords, WriteTables

if TYPE_CHECKING:
    from .audit import AuditScenes
    from .evaluate import WriteEvaluation
    from .stats import ComputeStatistics, WriteStatistics
    from .waymo import WriteOccupancySubmission

_IMPORTED_ON_USE = {
    "AuditScenes": "audit",
    "ComputeStatistics": "stats",
    "WriteEvaluation": "evaluate",
    "WriteOccupancySubmission": "waymo",
    "WriteStatistics": "stats",
}

__all__ = ["AuditScenes", "ComputeStatistics", "ListScenes", "ReadSamples", "ReadTable"]
__all__ += ["WriteDgp", "WriteEvaluation", "WriteRecords", "WriteStatistics", "WriteTables"]
# Their settings, and their results.
__all__ += ["Changes", "Recipe", "Run", "Selection", "Source", "read_settings"]
__all__ += ["Box2D", "Box3D", "Finding", "Frame", "LoadedSample", "Pose", "SceneRef", "Status"]
# For a model's output.
__all__ += ["Prediction", "WriteAutolabels", "WriteOccupancySubmission", "write_autolabels"]


def __getattr__(name: str) -> object:
    """The modules of these transforms are slow to import, and other jobs do not need them."""
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_IMPORTED_ON_USE[name]}", __name__), name)
