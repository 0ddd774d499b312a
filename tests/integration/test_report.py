"""report.html in Debian's Chromium, with no network."""

import base64
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from scenebeam.core.audit.settings import Acceptance, Settings, Tuning
from scenebeam.core.demo import DemoSpec
from scenebeam.core.demo.world import PEDESTRIAN
from scenebeam.core.dgp.selection import Selection
from support import datasets, defects, tiny, wide
from support.audits import audit_steps, document, lacking, listed
from support.browser import LAPTOP, PHONE, cells
from support.encode import picture
from support.jobs import rows, scenebeam

SPEC = DemoSpec(samples=12, every_kind=False)
HOSTILE = "</script><img src=x onerror=alert(1)>\"'&amp;{{ 7*7 }}" + "W" * 120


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
    return page.locator(".finding:visible .place span:first-child a").all_inner_texts()


def opened(card):
    card.locator("summary").click()
    return card


def copied(card, name):
    """What the clipboard holds after a click on the button of a block or command."""
    card.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    (button := card.locator(f".copyable.{name} button")).click()
    expect(button).to_have_text("Copied")
    return card.page.evaluate("navigator.clipboard.readText()")


def in_shell(command, folder, status=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    ran = subprocess.run(
        ["sh", "-c", command], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert ran.returncode == status, ran
    return ran.stdout


def in_process(command, expect=0):
    return scenebeam(*shlex.split(command)[1:], expect=expect).out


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
    assert sections == [
        "findings",
        "samples",
        "splits",
        "classes",
        "pixels",
        "coverage",
        "distributions",
        "above",
        "trends",
    ]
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


def test_an_owner_accepts_one_finding_and_drops_anothers_samples_from_the_page_alone(tmp_path, open_report):
    """The commands go through a real shell, and their paths are full of what a shell would act on."""
    folder = tmp_path / 'it\'s "$(touch run)" `touch run`; <b>&'
    root, out, work = datasets.write(folder / "data", SPEC), folder / "out", tmp_path / "work"
    work.mkdir()
    for position in 3, 4:
        defects.paint(defects.image(root, position), position - 3)
    defects.paint(defects.image(root, 2, 1), 255)
    defects.image(root, 0, 2).unlink()
    scenebeam("audit", root, "-o", out, expect=1)
    before = document(out)
    assert sorted(listed(before, "check", "count")) == [("black-image", 2), ("blank-image", 1), ("missing-file", 1)]

    card = opened(open_report(out).locator("[data-check=blank-image]"))
    with (work / card.locator("[data-for=accept] code").inner_text()).open("a") as settings:
        settings.write(copied(card, "block"))
    in_shell(copied(card, "audit"), work, status=1)
    page = open_report(out)
    assert page.inner_text("[data-check=blank-image] .reason") == "Accepted: Reviewed in the report of run 1"
    assert page.inner_text("#fitness").endswith("This verdict does not count 1 accepted finding.")
    card = opened(page.locator("[data-check=black-image]"))
    assert shlex.split(card.locator(".audit pre").text_content())[-1] == f"--config={work / 'audit.toml'}"
    in_shell(copied(card, "drop-id"), work)

    scenebeam("audit", work / "clean", "-o", work / "next", "--config", work / "audit.toml")
    assert listed(document(work / "next"), "check", "status") == [("blank-image", "accepted")]
    page = open_report(work / "next")
    assert page.inner_text("#fitness").startswith("The data is fit to train on")
    assert page.locator(".totals dd").nth(1).inner_text() == str(3 * SPEC.samples - 3)
    assert not list(tmp_path.rglob("run"))


def test_the_verdict_is_a_sentence_that_leads_to_the_worst_problem(audited, open_report):
    page = open_report(audited)
    assert page.inner_text("#fitness").startswith("The data is not fit to train on until its errors are")
    assert page.inner_text("#fitness").endswith("1 check switched off in the settings (hash-name).")
    assert page.inner_text("#worst").startswith("Start with split-leakage, which has 1 finding: This ")
    page.click("#worst a")
    assert shown(page) == ["split-leakage"]


def test_held_and_spreading_findings_are_explained_and_commands_keep_the_selection(tmp_path, out, open_report):
    options = {"selection": Selection(sensors=("f",)), "fail_on": "new"}
    [(id_,)] = listed(audit_steps(root := lacking(tmp_path / "scene", [1]), out, **options), "id")[:1]
    config = Settings({"hash-name": Tuning(enabled=False)}, [Acceptance("missing-file", "Known", id_)])
    audit_steps(root, out, config, **options)
    audit_steps(lacking(root, [1, 2]), out, config, **options)
    card = opened(open_report(out).locator(f"#new-{id_}"))
    assert card.locator("h4").all_inner_texts()[:2] == ["Accept it again", "Leave it out"]
    assert copied(card, "audit") == f"scenebeam audit {root} --sensors=f -o {out} --fail-on=new"
    assert re.findall(r"\d\.bin", in_process(copied(card, "list"))) == ["1.bin", "2.bin"]
    (root / "scene.json").write_text("{")
    audit_steps(root, out, config, **options)
    page = open_report(out)
    assert re.match(
        r"The audited part .* findings? that unreadable files kept from being rechecked or 1 check",
        page.inner_text("#fitness"),
    )
    assert "It was not rechecked" in opened(page.locator(f"#held-{id_}")).inner_text()


def test_a_relabelling_is_named_first_and_the_pages_command_accepts_it(tmp_path, out, open_report):
    audit_steps(root := datasets.write(tmp_path / "data", SPEC), out, Settings())
    for box in defects.every_box(root, "*/bounding_box_*/*/*.json"):
        box["class_id"] = 0 if box["class_id"] == PEDESTRIAN.id else box["class_id"]
    audit_steps(root, out)
    page = open_report(out)
    assert shown(page)[0] == "class-drift"
    for check in "class-drift", "box-size-drift":
        card = page.locator(f"[data-check={check}]").first
        assert re.search(
            r"probably relabelled: Pedestrian has lost (\d+), and Car has gained \1$", card.locator("h3").inner_text()
        )
        assert card.locator(".words > .place i").all_inner_texts()[-2:] == ["now", "before"]
    assert not opened(card).locator(".block").count()
    in_process(copied(card, "audit"))
    assert {status for check, status in listed(document(out), "check", "status") if "drift" in check} == {"accepted"}


def test_a_stopped_cars_leak_has_its_true_cause(tmp_path, out, open_report):
    scene = datasets.write(tmp_path / "data", SPEC) / "scene_000"
    still = Image.open(defects.image(scene.parent, 5))
    still.load()
    still.save(defects.image(scene.parent, 6), "JPEG", quality=80)
    (only := tmp_path / "split.csv").write_text(
        "scene,sample,split\nscene_000,,train\n" + "".join(f"scene_000,{n},val\n" for n in range(6, 12))
    )
    audit_steps(scene.parent, out, selection=Selection(only=str(only)))
    card = open_report(out).locator("[data-check=near-duplicate-leakage]")
    assert card.locator("h3").inner_text().endswith("so the vehicle probably stood still where the drive was split")


def test_a_leak_is_found_under_every_scene_that_it_involves(tmp_path, out, open_report):
    """The leak has more originals than a finding has examples."""

    def write(name, numbers):
        files = [
            (f"{n}.png", picture(np.random.default_rng(n).integers(0, 255, (8, 8, 3), np.uint8), "PNG"))
            for n in numbers
        ]
        tiny.scene(tmp_path / "data" / name, *([tiny.datum("cam", file=file, width=8, height=8)] for file in files))
        return f"{name}/scene.json"

    splits = {"0": [write(f"train_{n}", [n]) for n in range(10)], "1": [write("val", range(10))]}
    tiny.put(tmp_path / "data/index.json", {"scene_splits": {n: {"filenames": paths} for n, paths in splits.items()}})
    audit_steps(tmp_path / "data/index.json", out)
    page = open_report(out, anchor="#check=split-leakage")
    assert page.locator("[name=scene] option").all_inner_texts()[1:] == [
        *(f"train_{n} (1)" for n in range(10)),
        "val (1)",
    ]
    page.select_option("[name=scene]", "train_9")
    assert scenes_shown(page) == ["val"]
    page.fill("[name=text]", "sample 9")
    assert scenes_shown(page) == ["val"]


@pytest.mark.parametrize(
    ("text", "checks"),
    [("sample 7", ["blank-image"]), ("Sample  2, lidar", ["duplicate-object", "empty-file"]), ("sample 0", [])],
)
def test_a_search_for_a_sample_means_that_sample(text, checks, audited, open_report):
    page = open_report(audited)
    page.fill("[name=text]", text)
    assert shown(page) == checks


def test_error_and_resolved_give_the_errors_that_were_resolved(audited, open_report):
    page = open_report(audited)
    page.check("[value=error]")
    assert page.inner_text("label.resolved b") == "1"
    page.check("[value=resolved]")
    assert (shown(page), page.inner_text("label.error b"), page.inner_text("label.warning b")) == (
        ["empty-file"],
        "1",
        "0",
    )


@pytest.mark.parametrize("width", [PHONE, LAPTOP])
def test_back_returns_to_the_same_place_and_a_scenes_link_keeps_the_filters(width, crowded, open_report):
    page = open_report(crowded, width, "#severity=error")
    page.click("#show-all")
    key = opened(page.locator(".finding").nth(450)).get_attribute("id")
    link = page.locator(f"#{key} .place a")
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    top, scene = link.bounding_box()["y"], link.inner_text()
    link.click()
    assert (scenes_shown(page), page.is_checked("[value=error]")) == ([scene], True)

    def to_a_section_and_back():
        section = page.locator("nav a").first.bounding_box()  # A locator's own click would scroll first.
        page.mouse.click(section["x"] + 5, section["y"] + 5)
        page.go_back()

    for come_back in page.go_back, page.reload, to_a_section_and_back:
        come_back()
        expect(page.locator(".finding")).to_have_count(500)
        expect(page.locator(f"#{key} .block")).to_be_visible()
        page.wait_for_function(
            "([link, top]) => Math.abs(link.getBoundingClientRect().y - top) < 2", arg=[link.element_handle(), top]
        )


def test_a_finding_past_those_of_audit_json_opens_with_its_id(crowded, open_report):
    scene = max({f"drive_{n}" for n in range(500)} - {found["scene"] for found in document(crowded)["findings"]})
    [row] = rows(crowded, "occurrences", "finding", f"scene = '{scene}'")
    card = open_report(crowded, anchor=f"#text={row['finding']}").locator(".finding")
    assert card.locator("summary").inner_text() == f"What to do {row['finding']}"
    [rule] = tomllib.loads(copied(opened(card), "block"))["accept"]
    assert (rule["check"], rule["id"]) == ("missing-file", row["finding"])
    assert copied(card, "export").endswith(f"-o clean --format dgp --exclude={crowded}")


def test_the_pages_words_are_plain(audited, wide_audit, open_report):
    for out in audited, wide_audit:
        assert not re.findall(
            r"`|(?<![\d.,])1 (?:boxes|findings|samples|scenes)\b(?! per| in \d)", open_report(out).text_content("main")
        )


@pytest.mark.parametrize("width", [PHONE, LAPTOP])
def test_numbers_stay_whole_and_column_headings_stay_in_view(width, wide_audit, open_report):
    page = open_report(wide_audit, width)
    table = page.locator("#classes table").first
    table.locator("tr").nth(45).evaluate("row => row.scrollIntoView()")
    nav, heading = page.locator("nav").bounding_box(), table.locator("th:text-is('All')").bounding_box()
    assert heading["y"] == pytest.approx(nav["y"] + nav["height"], abs=6)
    lines = """all => all.map(cell => {
        cell.textContent = "1,234,567,890";
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })"""
    assert set(page.eval_on_selector_all(".totals dd, .bars tr:nth-child(2) td:not(.chart)", lines)) == {1}
    assert page.evaluate("document.documentElement.scrollWidth") == width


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
    assert "sample 7 of scene_001" in in_process(copied(opened(card), "show"))


def test_a_clean_report_has_whole_samples(plain, out, open_report):
    audit_steps(plain, out)
    page = open_report(out)
    assert page.title() == "Audit: No errors or warnings"
    images = page.locator(".sample img").all()
    assert [image.get_attribute("alt").split()[4] for image in images] == ["scene_000,", "scene_002,"]
    assert all(pixels(image).std() > 30 for image in images)


@pytest.mark.parametrize("width", [PHONE, LAPTOP])
def test_buttons_and_arrow_keys_move_between_enlarged_cameras(width, wide_audit, open_report):
    page = open_report(wide_audit, width)
    names, enlarged = page.locator(".camera h3 span").all_inner_texts(), page.locator(":popover-open h3 span")
    assert len(names) > 2
    page.keyboard.press("ArrowRight")
    expect(enlarged).to_have_count(0)
    page.get_by_label(f"Enlarge {names[0]}", exact=True).click()
    button = page.get_by_role("button", name="Next camera").bounding_box()
    for name in *names[1:], names[0]:
        page.mouse.click(button["x"] + button["width"] / 2, button["y"] + button["height"] / 2)
        expect(enlarged).to_have_text([name])
    page.get_by_role("button", name="Previous camera").click()
    expect(enlarged).to_have_text([names[-1]])
    for key, position in ("Enter", -2), ("ArrowLeft", -3), ("ArrowRight", -2), ("Shift+ArrowRight", -2):
        page.keyboard.press(key)
        expect(enlarged).to_have_text([names[position]])
    page.keyboard.press("Escape")
    expect(enlarged).to_have_count(0)
    expect(page.get_by_label(f"Enlarge {names[-2]}", exact=True)).to_be_focused()


def test_without_scripts_an_enlarged_camera_has_only_the_button_that_works(audited, open_report):
    page = open_report(audited, scripts=False)
    page.locator(".camera > button").first.click()
    assert page.locator(":popover-open button:visible").all_inner_texts() == ["Close"]
    page.click(":popover-open >> text=Close")
    assert page.locator(":popover-open").count() == 0


def test_the_checks_that_did_not_run_are_folded_except_on_paper(audited, open_report):
    page, selection = open_report(audited), document(audited)["selection"]
    checks = {*selection["not_run"], *selection["partly_run"], *selection["not_judged"]}
    assert page.inner_text("#limited") == f"{len(checks)} checks did not run, or not on everything"
    page.emulate_media(media="print")
    assert "Not run: hash-name (it is switched off in the settings)." in page.inner_text("#limited")
    page.emulate_media(media="screen")
    page.click("#limited summary")
    assert checks <= set(page.locator("#limited code:visible").all_inner_texts())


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
    assert rows[0] == ["Class", "train", "val", "All"]
    assert (len(rows), rows[-1]) == (61, [wide.CLASSES[-1], "40 1.7%", "10 1.7%", "50 1.7%"])
    assert page.inner_text(f".sensor:has-text('{wide.CAMERAS[0]}') .cover b") == "10.5%"


def test_an_even_spread_looks_even_and_axes_are_labelled(wide_audit, open_report):
    chart = open_report(wide_audit).locator("#distributions figure").first
    bars = [bar.bounding_box() for bar in chart.locator(".histogram.split0 span").all()][:-2]
    assert [bar["height"] for bar in bars] == pytest.approx([bars[0]["height"]] * 13, abs=0.1)
    assert (bars[-1]["width"] + 1) / (bars[0]["width"] + 1) == pytest.approx(5, abs=0.1)
    assert chart.locator("p.axis").all_inner_texts() == [
        "train peak at 0 to under 10: 100 boxes, 4.2%",
        "val peak at 250 to under 300: 500 boxes, 83.3%",
        "metres from the sensor",
    ]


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
    name, *_, in_all = cells(page, ".bars tr")[1]
    assert (name, in_all.split()[0]) == ("Car", str(cars))
    header, train, *_ = cells(page, ".pixels tr")
    assert header[-4:] == ["Mean, 0 to 255", "Stddev, 0 to 255", "Mean, 0 to 1", "Stddev, 0 to 1"]
    values = np.concatenate([np.reshape(Image.open(path), (-1, 3)) for path in plain.glob("scene_00[01]/rgb/*/*")])
    moments = np.array([values.mean(axis=0), values.std(axis=0)])
    written = np.array([json.loads(f"[{text}]") for text in train[1:]])
    assert train[0].startswith("train")
    assert written[:2] == pytest.approx(moments, abs=0.05)
    assert written[2:] == pytest.approx(moments / 255, abs=0.0003)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE


def test_a_check_that_judges_scenes_lists_them_whole(wide_audit, open_report, tmp_path, monkeypatch):
    scenes = [
        row["scene"] for row in rows(wide_audit, "occurrences", "distinct scene", "check_id = 'swapped-channels'")
    ]
    card = opened(open_report(wide_audit, anchor="#check=swapped-channels").locator(".finding").first)
    monkeypatch.chdir(tmp_path)
    in_process(copied(card, "drop-check").partition(" &&")[0])
    header, *names = (tmp_path / "drop-swapped-channels.csv").read_text().split()
    assert (header, sorted(names), len(scenes)) == ("scene", scenes, 2)
