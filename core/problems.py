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


class Guard:
    """A context in which a `DataError` is reported as a `Problem` at this place, and ends only the block."""

    __slots__ = ("_place", "_report")

    def __init__(
        self, report: Report, scene: str, role: str, sample: int | None = None, sensor: str | None = None
    ) -> None:
        self._report = report
        self._place = scene, sample, sensor, role

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: type | None, error: BaseException | None, __: TracebackType | None) -> bool:
        if not isinstance(error, DataError):
            return False
        root = error.root if isinstance(error, OutsideRootError) else ""
        self._report(Problem(*self._place, error.path, error.fault, error.reason, root))
        return True
