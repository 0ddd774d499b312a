"""Bad data as a value, so that a job can name all of it and not just the first."""

from collections.abc import Callable
from types import TracebackType

import msgspec

from .errors import DataError, Fault
from .storage.links import OutsideRootError


class Problem(msgspec.Struct, frozen=True):
    """An item that could not be read. `role` says what it was: `scene`, `image`, an annotation key and so on.

    For a file outside the dataset, `root` is the folder to allow.
    """

    scene: str
    sample: int | None
    sensor: str | None
    role: str
    path: str
    fault: Fault
    reason: str
    root: str = ""

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


Report = Callable[[Problem], None]


def raise_problem(problem: Problem) -> None:
    """The `Report` of a reader that stops at the first bad item."""
    if problem.root:
        raise OutsideRootError(problem.reason, problem.path, problem.root)
    raise DataError(problem.reason, problem.path, problem.fault)


class Guard(msgspec.Struct, frozen=True):
    """A context in which a `DataError` is reported as a `Problem` at this place, and ends only the block."""

    report: Report
    scene: str
    role: str
    sample: int | None = None
    sensor: str | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: type | None, error: BaseException | None, __: TracebackType | None) -> bool:
        if not isinstance(error, DataError):
            return False
        root = error.root if isinstance(error, OutsideRootError) else ""
        place = self.scene, self.sample, self.sensor, self.role
        self.report(Problem(*place, error.path, error.fault, error.reason, root))
        return True
