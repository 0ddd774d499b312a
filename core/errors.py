"""The three ways a job can fail, each with its exit status."""

from typing import ClassVar, Literal

Fault = Literal["missing", "empty", "malformed", "too-large", "outside", "structure"]


class ScenebeamError(Exception):
    """A failure whose message is written for the user."""

    status: ClassVar[int] = 3


class DataError(ScenebeamError):
    """The data is at fault. `path` names the file, where one is known."""

    status = 1

    def __init__(self, reason: str, path: str = "", fault: Fault = "malformed") -> None:
        super().__init__(reason, path, fault)
        self.reason = reason
        self.path = path
        self.fault: Fault = fault

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}" if self.path else self.reason


class MissingFileError(DataError):
    """Storage answered, and says that the file is not there."""

    def __init__(self, reason: str = "no such file", path: str = "", fault: Fault = "missing") -> None:
        super().__init__(reason, path, fault)


class UsageError(ScenebeamError, ValueError):
    """The command or its settings are at fault."""

    status = 2


class RunError(ScenebeamError):
    """The run failed for a reason that says nothing about the data: the runner, a worker, a newer run."""


class StorageError(RunError):
    """Storage did not answer, refused, or is full. Never taken for missing or bad data."""
