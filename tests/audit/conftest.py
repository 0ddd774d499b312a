import pytest

from scenebeam.core.audit import page


@pytest.fixture(autouse=True, scope="module")
def no_whole_samples():
    """They would double the time of hundreds of tiny audits. tests/integration/test_report.py looks at them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "SAMPLES", 0)
        yield
