"""Dataset statistics, gathered as whole numbers so that they merge exactly, in any order."""

from .job import Measurer, StatsWork, Summary, statistics

__all__ = ["Measurer", "StatsWork", "Summary", "statistics"]
