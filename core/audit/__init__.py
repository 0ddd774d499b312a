"""Audits. A check of your own needs only `check` and `Hit`; `views` has what it is shown."""

from .check import Hit, NotJudged, check

__all__ = ["Hit", "NotJudged", "check"]
