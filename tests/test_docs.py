import importlib
import re
import sys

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


def classes_named(name):
    modules = [module for key, module in sys.modules.items() if key.startswith("scenebeam.core.")]
    return {found for module in modules if isinstance(found := vars(module).get(name), type)}


def members_of(cls):
    declared = {name for base in cls.__mro__ for name in getattr(base, "__annotations__", ())}
    assigned = getattr(getattr(cls.__init__, "__code__", None), "co_names", ())
    return {*dir(cls), *declared, *assigned}


@pytest.mark.parametrize("page", ["classes.md", "custom-checks.md"])
def test_documented_classes_have_their_attributes(page):
    for package in ("scenebeam.transforms", "scenebeam.core.convert"):
        importlib.import_module(package)
    tables = re.findall(
        r"^\| Class \| Attributes \|\n.*\n((?:\|.*\n)+)", (ROOT / "docs" / page).read_text(), re.MULTILINE
    )
    rows = [row.split("|")[1:3] for table in tables for row in table.splitlines()]
    assert len(rows) > 10
    for names, description in rows:
        attributes = set(re.findall(r"`(\w+)[^`]*`", description))
        for name in re.findall(r"`(\w+)`", names):
            assert any(attributes <= members_of(cls) for cls in classes_named(name)), name
