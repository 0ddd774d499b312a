import re

import pytest

from scenebeam.core import limits
from support.generated_docs import PAGES
from support.protos import ROOT

MANUAL = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_generated_pages_are_current(path):
    assert path.read_text() == PAGES[path](), "run `make docs`"


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_stated_limits_are_the_real_ones():
    page = (ROOT / "docs/guarantees.md").read_text()
    sizes = [f"{size // limits.MB:,} MB" for name, size in vars(limits).items() if name.endswith("_BYTES")]
    counts = [
        f"{n:,}" for name, n in vars(limits).items() if name.startswith("CLOUD_") or name.endswith(("OBJECTS", "IDS"))
    ]
    pixels = [f"{n // 10**6} million pixels" for n in (limits.IMAGE_PIXELS, limits.DEPTH_PIXELS)]
    for stated in (*sizes, *counts, *pixels, f"{limits.JSON_DEPTH} levels"):
        assert f"| {stated} |" in page
