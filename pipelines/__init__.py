"""One module per job, each with the job's settings and a function `build` that adds it to a pipeline."""

from ..transforms import quiet_beam  # noqa: F401
