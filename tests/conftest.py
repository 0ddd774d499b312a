import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from support import datasets, memory

os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="1")
memory.register()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Jobs sync every file that they write, which on a disk is slow, as is deleting such files.
if os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 8 << 30:
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")


@pytest.fixture
def dataset(tmp_path):
    """Three scenes of five samples with every kind of datum and label, for the test to edit."""
    return datasets.write(tmp_path / "dataset")


@pytest.fixture
def plain(tmp_path):
    """The same with only cameras, lidar and boxes, which is quicker."""
    return datasets.write(tmp_path / "plain", datasets.PLAIN)


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    """Like `dataset`, but shared: do not edit it."""
    return datasets.write(tmp_path_factory.mktemp("pristine"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skipped test fails the run in CI: {report.longrepr}"
    return report


def pytest_make_parametrize_id(val, argname):
    """Archives hold the time when they were made, so their bytes would name a test differently in each worker."""
    return argname if isinstance(val, bytes) else None
