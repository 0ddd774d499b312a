"""Dataset statistics, gathered as whole numbers so that they merge exactly, in any order."""

from .document import statistics
from .job import Measurer, StatsWork, Summary

__all__ = ["Measurer", "StatsWork", "Summary", "statistics"]
