"""One attempt at a job: where it writes, and the choices that do not change its result."""

import uuid
from typing import Literal

import msgspec

from ..errors import UsageError
from ..storage import urls


class Run(msgspec.Struct, kw_only=True):
    """`workers` is the size of a pool of local processes. With 0, the Beam runner spreads the work itself.

    `unit_size` overrides the job's own size of a work unit, in bytes. `restarts` says that the runner may start
    this same run again from the top, as Flink does after any failure. `awaited` says that a driver waits for the job
    and tells its verdict, so that the driver calls `OutputSpec.on_reported`.
    """

    out: str
    on_error: Literal["fail", "skip"] = "fail"
    full: bool = False
    replace: bool = False
    workers: int = 0
    unit_size: int | None = None
    restarts: bool = False
    awaited: bool = False
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        self.out = urls.given(self.out)
        if self.on_error not in ("fail", "skip"):
            raise UsageError(f"on_error is `fail` or `skip`, not {self.on_error!r}")

    def url(self, path: str) -> str:
        return urls.join(self.out, path)
