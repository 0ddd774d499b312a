"""report.html in Debian's Chromium, with no network."""

import base64
import io
import json
import re
import shlex
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from scenebeam.core.demo import DemoSpec
from support import datasets, defects, tiny, wide
from support.audits import audit_steps, document
from support.jobs import scenebeam

SPEC = DemoSpec(samples=12, every_kind=False)
HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{ 7*7 }}" + "W" * 120
PHONE, LAPTOP = 360, 1280


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_report(browser):
    """Anything that the page fetches, logs or throws fails the test."""
    complaints = []

    contexts = []

    def open_(out, width=LAPTOP, anchor="", scripts=True, **options):
        contexts.append(
            browser.new_context(viewport={"width": width, "height": 800}, java_script_enabled=scripts, **options)
        )
        page, url = contexts[-1].new_page(), (out / "report.html").as_uri()
        for event in "console", "pageerror", "dialog":
            page.on(event, complaints.append)
        page.on(
            "request", lambda request: request.url.startswith((url, "data:", "blob:")) or complaints.append(request)
        )
        page.goto(url + anchor)
        if scripts and page.locator(".filters").count():
            page.wait_for_selector(".filters")
        return page

    yield open_
    for context in contexts:
        context.close()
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


@pytest.fixture(scope="module")
def wide_data(tmp_path_factory):
    return wide.write(tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def wide_audit(wide_data, tmp_path_factory):
    audit_steps(wide_data, out := tmp_path_factory.mktemp("out"))
    return out


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Of 900 missing scenes, the last 400 have since come back."""
    root, out = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("out")
    paths = [f"drive_{n}/scene.json" for n in range(900)]
    tiny.put(root / "index.json", {"scene_splits": {"0": {"filenames": paths}}})
    audit_steps(root, out)
    for path in paths[500:]:
        tiny.put(root / path, {"name": path})
    audit_steps(root, out)
    return out


def shown(page):
    return page.locator(".finding:visible .tags code").all_inner_texts()


def scenes_shown(page):
    return page.locator(".finding:visible .place a").all_inner_texts()


def cells(page, selector):
    """The texts of each row's cells, but for those that have none."""
    script = "rows => rows.map(row => [...row.children].map(cell => cell.innerText.trim()).filter(Boolean))"
    return page.eval_on_selector_all(selector, script)


def pixels(image):
    assert image.evaluate("image => image.naturalWidth") >= 320
    return np.array(Image.open(io.BytesIO(base64.b64decode(image.get_attribute("src").partition(",")[2]))), int)


def thumbnail(page, check):
    return pixels(page.locator(f"[data-check={check}] img").first)


def test_the_verdict_comes_first_and_then_findings_and_figures(audited, open_report):
    page = open_report(audited)
    assert page.title() == "Audit: 1 error and 2 warnings"
    assert "3 new findings and 1 resolved since run 2" in page.inner_text(".lead")
    sections = page.eval_on_selector_all("section", "all => all.map(section => section.id)")
    assert sections == ["findings", "samples", "classes", "pixels", "coverage", "distributions", "above", "trends"]
    assert page.locator(".totals dd").all_inner_texts()[:4] == ["3", "36", "72", "36"]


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


def test_a_scene_is_told_from_those_whose_names_it_starts(crowded, open_report):
    page = open_report(crowded)
    page.fill("[name=text]", "drive_1")
    assert scenes_shown(page) == ["drive_1"]
    page.fill("[name=text]", "")
    page.click(".place a:text-is('drive_10')")
    expect(page.locator(".finding .place a")).to_have_text(["drive_10"])
    assert page.input_value("[name=scene]") == "drive_10"


def test_filters_are_in_the_url_and_survive_back_and_reload(audited, open_report):
    page = open_report(audited)
    page.check("[value=warning]")
    page.locator("[name=text]").press_sequentially("lidar")
    page.click("nav >> text=Classes")
    assert page.url.endswith("#severity=warning&text=lidar")
    assert shown(open_report(audited, anchor="#severity=warning&text=lidar")) == ["duplicate-object"]
    page.goto("about:blank")
    for return_to_it in page.go_back, page.reload:
        return_to_it()
        page.wait_for_selector(".filters")
        assert (shown(page), page.input_value("[name=text]")) == (["duplicate-object"], "lidar")
    page.go_back()
    expect(page.locator(".finding .tags code")).to_have_text(["blank-image", "duplicate-object"])
    assert (page.input_value("[name=text]"), page.is_checked("[value=warning]")) == ("", True)


def test_counts_are_true_and_every_scene_can_be_found(crowded, open_report):
    page = open_report(crowded)
    assert (page.inner_text("label.error b"), page.inner_text("label.resolved b")) == ("500", "400")
    page.check("[value=error]")
    assert page.locator("[name=scene] option").all_inner_texts()[1:] == [f"drive_{n} (1)" for n in range(500)]
    written = {found["scene"] for found in document(crowded)["findings"]}
    unwritten = max({f"drive_{n}" for n in range(500)} - written)
    page.select_option("[name=scene]", unwritten)
    assert (shown(page), scenes_shown(page), page.inner_text("label.error b")) == (["missing-file"], [unwritten], "1")
    assert page.inner_text(".finding .path") == f"{unwritten}/scene.json"


def test_every_resolved_finding_is_listed_and_show_all_keeps_the_keyboards_place(crowded, open_report):
    page = open_report(crowded, anchor="#status=resolved")
    assert len(shown(page)) == 20
    page.press("text=Show all 400", "Enter")
    assert sorted(scenes_shown(page)) == [f"drive_{n}" for n in range(500, 900)]
    expect(page.locator(".finding").nth(20)).to_be_focused()


def test_without_scripts_the_page_lists_what_it_can_and_says_so(crowded, open_report):
    page = open_report(crowded, scripts=False)
    assert re.fullmatch(
        rf"Showing {len(shown(page))} of [\d,]+ findings. The others need.*", page.inner_text("#showing")
    )
    assert len(shown(page)) == 500


def test_thumbnails_show_the_image_and_the_box(audited, open_report):
    page = open_report(audited)
    assert thumbnail(page, "blank-image")[20:-20].min() > 245

    def ink(check):
        return np.argwhere(np.abs(thumbnail(page, check) - (255, 64, 96)).max(axis=2) < 45)

    assert len(ink("split-leakage")) < 10 < 100 < len(ink("duplicate-object"))
    assert ink("duplicate-object").mean(axis=0) == pytest.approx((100, 160), abs=20)


def test_leakage_shows_both_images_and_the_fix(audited, open_report):
    card = open_report(audited).locator("[data-check=split-leakage]")
    assert [text.partition(",")[0] for text in card.locator("figcaption").all_inner_texts()] == [
        "scene_002",
        "scene_000",
    ]
    assert np.array_equal(*map(pixels, card.locator("img").all()))
    assert "Keep each drive in one split" in card.inner_text()


def test_a_findings_numbers_have_units_and_its_command_draws_it(audited, open_report, tmp_path, monkeypatch):
    card = open_report(audited).locator("[data-check=blank-image]")
    assert card.locator(".place span").all_inner_texts()[-2:] == ["seen 0 of 255", "limit 1 of 255"]
    monkeypatch.chdir(tmp_path)
    assert "sample 7 of scene_001" in scenebeam(*shlex.split(card.locator(".command").text_content())[1:]).out


def test_a_clean_report_has_whole_samples(plain, out, open_report):
    audit_steps(plain, out)
    page = open_report(out)
    assert page.title() == "Audit: No errors or warnings"
    images = page.locator("#samples img").all()
    assert [image.get_attribute("alt").split()[4] for image in images] == ["scene_000,", "scene_002,"]
    assert all(pixels(image).std() > 30 for image in images)


def test_trends_have_dates_and_a_scale(audited, open_report):
    page = open_report(audited)
    assert page.get_attribute(".trend.warnings polyline", "points") == "0.0,100.0 50.0,100.0 100.0,0.0"
    assert page.locator(".trend.warnings time").all_inner_texts() == ["2030-01-02"] * 2
    assert page.inner_text(".trend.warnings .axis") == "2"


def test_nothing_of_a_wide_dataset_is_left_out_without_a_word(wide_audit, open_report):
    page = open_report(wide_audit)
    assert sorted(page.locator(".sizes [scope=row]").all_inner_texts()) == wide.CLASSES
    assert page.inner_text("#above h3") == "From above 3,000 of 3,001; ahead is up"
    assert page.text_content(".heat text:last-of-type") == "300 m"
    assert page.inner_text("#beyond").startswith("Not drawn: 1 over 300 m away")
    assert page.locator(".sensor").count() == 12
    assert page.inner_text(f".sensor:has-text('{wide.CAMERAS[1]}') .cover b") == "0%"
    radar = page.locator(".sensor:has-text('RADAR')")
    assert (radar.locator(".channels i").all_inner_texts(), radar.locator("li").inner_text()) == (
        wide.RADAR,
        "No labels",
    )
    with_pictures = page.evaluate(
        "html => html.split('<figure><img').length - 1", (wide_audit / "report.html").read_text()
    )
    assert int(re.findall(r"\d+", page.inner_text("#undrawn"))[0]) >= wide.LABELLED - with_pictures > 0


def test_class_counts_are_written_for_each_split_and_shares_are_rounded(wide_audit, open_report):
    page = open_report(wide_audit)
    rows = cells(page, "#classes .card:first-of-type tr")
    assert rows[0] == ["Class", "train", "val", "All", "Share"]
    assert (len(rows), rows[-1]) == (61, [wide.CLASSES[-1], "40", "10", "50", "1.7%"])
    assert page.inner_text(f".sensor:has-text('{wide.CAMERAS[0]}') .cover b") == "10.5%"


def test_an_even_spread_looks_even_and_axes_are_labelled(wide_audit, open_report):
    chart = open_report(wide_audit).locator("#distributions figure").first
    bars = [bar.bounding_box() for bar in chart.locator(".histogram span").all()][:-1]
    assert [bar["height"] for bar in bars] == pytest.approx([bars[0]["height"]] * 15, abs=0.1)
    assert (bars[-1]["width"] + 1) / (bars[0]["width"] + 1) == pytest.approx(5, abs=0.1)
    assert chart.locator("p.axis").all_inner_texts() == ["10 boxes per metre", "metres from the sensor"]


@pytest.mark.parametrize("width", [PHONE, 800, LAPTOP])
def test_long_names_push_no_number_off_the_screen(width, wide_audit, open_report):
    page = open_report(wide_audit, width)
    script = "all => Math.max(...all.map(element => element.getBoundingClientRect().right))"
    assert page.eval_on_selector_all("td, th, .channels span, .cover b, select", script) < width
    assert page.eval_on_selector_all(".card", "all => all.every(card => card.scrollWidth <= card.clientWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("width", [PHONE, LAPTOP])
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


def test_a_scenes_name_stays_text_in_the_cards_that_the_script_makes(tmp_path, out, open_report):
    names = [f"<img src=x onerror=alert(1)>&check=#{n}" for n in range(401)]
    tiny.put(tmp_path / "d/index.json", {"scene_splits": {"0": {"filenames": [f"{n}/scene.json" for n in names]}}})
    audit_steps(tmp_path / "d", out)
    page = open_report(out)
    page.click("#show-all")
    assert (scenes_shown(page), page.locator("[onerror]").count()) == (sorted(names), 0)
    page.locator(".place a").last.click()
    expect(page.locator(".place a")).to_have_text([max(names)])


def test_the_stats_page_names_its_dataset_and_date_and_has_the_figures_of_train(plain, out, open_report):
    days = {datetime.now(UTC).date().isoformat()}
    scenebeam("stats", plain, "-o", out, "--split", "train,val")
    days.add(datetime.now(UTC).date().isoformat())
    page = open_report(out, PHONE, color_scheme="dark")
    assert (page.inner_text("h1"), page.locator("#findings, #trends, script").count()) == ("Dataset statistics", 0)
    assert (page.inner_text(".source"), page.inner_text(".lead code")) == (
        str(plain / datasets.INDEX),
        "--split train,val",
    )
    assert page.inner_text("header time") in days
    cars = sum(box["class_id"] == 0 for box in defects.every_box(plain, "*/bounding_box_3d/LIDAR/*"))
    name, *_, in_all, _ = cells(page, ".bars tr")[1]
    assert (name, in_all) == ("Car", str(cars))
    header, train, *_ = cells(page, ".pixels tr")
    assert header[-4:] == ["Mean, 0 to 255", "Stddev, 0 to 255", "Mean, 0 to 1", "Stddev, 0 to 1"]
    values = np.concatenate([np.reshape(Image.open(path), (-1, 3)) for path in plain.glob("scene_00[01]/rgb/*/*")])
    moments = np.array([values.mean(axis=0), values.std(axis=0)])
    written = np.array([json.loads(f"[{text}]") for text in train[1:]])
    assert train[0].startswith("train")
    assert written[:2] == pytest.approx(moments, abs=0.05)
    assert written[2:] == pytest.approx(moments / 255, abs=0.0003)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE
