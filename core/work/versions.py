"""The version of what each job's units store. A receipt serves any release that has the same one.

`result_versions.json` has each version beside a digest of the job's results on fixed data. A test fails when the
results change, until `make result-versions` has recorded them under the next version.
"""

from functools import cache
from importlib import metadata
from pathlib import Path

import msgspec

RECORD = Path(__file__).with_name("result_versions.json")


class ResultVersion(msgspec.Struct, frozen=True):
    version: int
    digest: str


@cache
def recorded_versions() -> dict[str, ResultVersion]:
    """By the name of the class of the job's `Work`."""
    return msgspec.json.decode(RECORD.read_bytes(), type=dict[str, ResultVersion])


def result_version(work: str) -> str:
    """No test watches the results of a job that is not recorded, so its receipts serve only one release."""
    recorded = recorded_versions().get(work)
    return str(recorded.version) if recorded else f"release {metadata.version('scenebeam')}"
