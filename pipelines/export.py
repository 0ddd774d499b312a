"""`scenebeam export`."""

from ..core.jobs import DgpExportJob, RecordsExportJob, TablesExportJob
from ..transforms import Changes, Recipe
from ..transforms.work import build

__all__ = ["Changes", "DgpExportJob", "Recipe", "RecordsExportJob", "TablesExportJob", "build"]
