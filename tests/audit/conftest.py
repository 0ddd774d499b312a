import pytest

from scenebeam.core.audit import documents
from support.audits import SharedAudit


@pytest.fixture(autouse=True, scope="module")
def no_whole_samples():
    """They would double the time of hundreds of tiny audits. tests/integration/test_report.py looks at them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "SAMPLES", 0)
        yield


@pytest.fixture(scope="session")
def shared_audit(tmp_path_factory):
    return SharedAudit(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def fresh(shared_audit):
    """The plain dataset in `root`. Its next `audit` into `out` has no history, but reuses the unedited scenes' work."""
    return shared_audit.reset()
