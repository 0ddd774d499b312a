"""report.html in Debian's Chromium, with no network."""

import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from scenebeam.core.demo import DemoSpec
from support import datasets, defects, tiny
from support.audits import audit_steps
from support.jobs import scenebeam

SPEC = DemoSpec(samples=12, every_kind=False)
HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{ 7*7 }}" + "W" * 120


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser):
    """Anything that the page fetches, logs or throws fails the test."""
    complaints = []

    def open_(out, width=1280, **options):
        page, url = (
            browser.new_page(viewport={"width": width, "height": 800}, **options),
            (out / "report.html").as_uri(),
        )
        for event in "console", "pageerror", "dialog":
            page.on(event, complaints.append)
        page.on("request", lambda request: request.url.startswith((url, "data:")) or complaints.append(request))
        page.goto(url)
        return page

    yield open_
    assert not complaints


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """A third run, in which one finding is known, one resolved and three new."""
    root, out = datasets.write(tmp_path_factory.mktemp("data"), SPEC), tmp_path_factory.mktemp("out")
    audit_steps(root, out)
    whole = defects.cloud(root).read_bytes()
    defects.empty_file(root)
    defects.empty_scene_name(root)
    audit_steps(root, out)
    defects.cloud(root).write_bytes(whole)
    defects.split_leakage__by_content(root)
    defects.duplicate_object(root)
    defects.paint(defects.image(root, 7, 1), 255)
    audit_steps(root, out)
    return out


def shown(page):
    return page.locator(".finding:visible .tags code").all_inner_texts()


def thumbnail(page, check):
    image = page.locator(f"[data-check={check}] img")
    assert image.evaluate("image => image.naturalWidth") == 320
    return np.array(Image.open(io.BytesIO(base64.b64decode(image.get_attribute("src").partition(",")[2]))), int)


def test_the_verdict_comes_first_and_then_findings_and_figures(audited, open_report):
    page = open_report(audited)
    assert page.title() == "Audit: 1 error and 2 warnings"
    assert "3 new findings and 1 resolved since run 2" in page.inner_text(".lead")
    sections = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
    assert sections == ["findings", "classes", "coverage", "distributions", "above", "trends"]
    assert page.locator(".totals dd").all_inner_texts()[:4] == ["3", "36", "72", "36"]
    assert page.get_attribute(".trend.warnings polyline", "points") == "0.0,100.0 50.0,100.0 100.0,0.0"


def test_findings_can_be_filtered(audited, open_report):
    page = open_report(audited)
    assert shown(page) == ["split-leakage", "blank-image", "duplicate-object", "empty-scene-name", "empty-file"]
    page.check("[value=error]")
    assert shown(page) == ["split-leakage"]
    page.check("[value=info]")
    page.check("[value=known]")
    assert shown(page) == ["empty-scene-name"]
    page = open_report(audited)
    page.fill("[name=text]", "Lidar SCENE_000")
    assert shown(page) == ["duplicate-object", "empty-file"]
    page.select_option("[name=check]", "empty-file")
    assert shown(page) == ["empty-file"]
    page.fill("[name=text]", "nothing like this")
    assert page.is_visible("#no-match")


def test_a_long_list_is_folded_unless_scripts_are_off(tmp_path, out, open_report):
    tiny.put(tmp_path / "d/index.json", {"scene_splits": {"0": {"filenames": [f"{n}/scene.json" for n in range(50)]}}})
    audit_steps(tmp_path / "d", out)
    page = open_report(out)
    assert len(shown(page)) == 20
    page.click("text=Show all 50")
    assert len(shown(page)) == len(shown(open_report(out, java_script_enabled=False))) == 50


def test_thumbnails_show_the_image_and_the_box(audited, open_report):
    page = open_report(audited)
    assert thumbnail(page, "blank-image")[20:-20].min() > 245

    def ink(check):
        return np.argwhere(np.abs(thumbnail(page, check) - (255, 64, 96)).max(axis=2) < 45)

    assert len(ink("split-leakage")) < 10 < 100 < len(ink("duplicate-object"))
    assert ink("duplicate-object").mean(axis=0) == pytest.approx((100, 160), abs=20)


@pytest.mark.parametrize("width", [360, 1280])
def test_names_stay_text_and_the_page_fits_its_window(width, plain, out, open_report):
    for path in plain.glob("*/ontology/*.json"):
        with datasets.editing(path) as ontology:
            ontology["items"][0]["name"] = HOSTILE
    with defects.scene(plain) as message:
        for datum in message["data"]:
            datum["id"]["name"] = datum["id"]["name"].replace("CAMERA_LEFT", HOSTILE)
    defects.duplicate_object(plain)
    audit_steps(plain, out)
    page = open_report(out, width)
    for section in "findings", "classes", "coverage", "above":
        assert HOSTILE in page.text_content(f"#{section}")
    assert (page.locator("script").count(), page.locator("[onerror]").count()) == (1, 0)
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_stats_writes_the_same_page_without_findings(plain, out, open_report):
    scenebeam("stats", plain, "-o", out)
    page = open_report(out, 360, color_scheme="dark")
    assert (page.inner_text("h1"), page.locator("#findings, #trends, script").count()) == ("Dataset statistics", 0)
    cars = sum(box["class_id"] == 0 for box in defects.every_box(plain, "*/bounding_box_3d/LIDAR/*"))
    assert page.locator(".bars tr").first.inner_text().split()[:2] == ["Car", str(cars)]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
