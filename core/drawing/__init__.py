"""Pictures of samples, for `show` and for the audit's report."""

from .sheet import draw_sample
from .subject import Subject

__all__ = ["Subject", "draw_sample"]
