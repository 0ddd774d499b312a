"""Carries an exit status and its message out of a pipeline. Runners keep the text of an exception and little else."""

import json

from ..errors import ScenebeamError

_MARK = "scenebeam failed: "
_LONGEST_MESSAGE = 4000  # `_status.json` has all of it.


class JobFailed(RuntimeError):
    @classmethod
    def of(cls, status: int, message: str) -> "JobFailed":
        return cls(_MARK + json.dumps({"status": status, "message": message[:_LONGEST_MESSAGE]}))

    @classmethod
    def because(cls, error: ScenebeamError) -> "JobFailed":
        return cls.of(error.status, str(error))


def find_failure(text: str) -> tuple[int, str] | None:
    """The status and message in a runner's account of a failed job, if it failed in a way of ours."""
    for candidate in text.split(_MARK)[1:]:
        try:
            failure, _ = json.JSONDecoder().raw_decode(candidate)
            return failure["status"], failure["message"]
        except (ValueError, KeyError, TypeError):
            continue
    return None
