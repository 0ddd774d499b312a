"""One module per job, each wiring public transforms into a whole pipeline."""

from ..transforms import quiet_beam  # noqa: F401
