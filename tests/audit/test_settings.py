import pytest

from scenebeam.core.audit.settings import Settings, read_settings
from scenebeam.core.errors import UsageError
from support import defects
from support.audits import NAMES_ASIDE, audit, audit_steps, listed
from support.jobs import scenebeam

TOML = """\
[checks.blank-image]
severity = "error"
min_stddev = 2

[[accept]]
check = "missing-file"
reason = "Lost in the café"
path = "scene_000/rgb"
"""
SCRIPT = '''\
from scenebeam.core.audit import Hit, check

@check("sparse-sweep", "warning", on="point_cloud")
def sparse_sweep(frame, *, least=1):
    """A sweep with few points.

    Clean the lidar.
    """
    if frame.datum.sample == 2 and frame.payload.points < least:
        yield Hit("Too few points", frame.payload.points, least)
'''


@pytest.fixture
def settings(tmp_path):
    def write(text, script=SCRIPT):
        (tmp_path / "mine.py").write_text(script)
        (tmp_path / "audit.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_settings(str(tmp_path / "audit.toml"))

    return write


@pytest.mark.parametrize(
    "saved",
    [
        TOML.encode("utf-8-sig"),
        TOML.encode("utf-16"),
        TOML.replace("\n", "\r\n"),
        TOML.replace("min_stddev", "minStddev").replace("blank-image", "Blank_Image").replace('"error"', '"ERROR"'),
        TOML.replace('"scene_000/rgb"', r"'.\scene_000\rgb\'"),
    ],
    ids=["bom", "utf-16", "crlf", "case", "windows path"],
)
def test_a_file_as_people_save_it(saved, settings):
    assert settings(saved) == settings(TOML)
    assert settings(saved).accept[0].reason == "Lost in the café"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML.replace("min_stddev", "min_stdev"), "did you mean min_stddev?"),
        (TOML.replace("blank-image", "blank-images"), "did you mean blank-image?"),
        (TOML.replace("missing-file", "mising-file"), "did you mean missing-file?"),
        (TOML.replace("checks.", "check."), "did you mean checks?"),
        (TOML.replace("path", "paths"), "did you mean path?"),
        (TOML.replace("= 2", '= "2"'), "min_stddev: Expected `float`, got `str`"),
        (TOML.replace("= 2", "= nan"), "min_stddev is not a number"),
        (TOML.replace('"error"', '"fatal"'), "'fatal'"),
        (TOML.replace("Lost in the café", " "), "reason"),
        (TOML.replace("[[accept]]", "[accept]"), "double brackets"),
        (TOML.replace("= 2", "="), "line 3"),
        (TOML.encode("cp1252"), "is not UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ('python = "absent.py"', "absent.py"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_mistake_is_named(text, message, settings):
    with pytest.raises(UsageError) as refusal:
        settings(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("x = 1", "declares no check"),
        ("\n1 / 0", "ZeroDivisionError: division by zero (mine.py, line 2)"),
        (SCRIPT.replace("sparse-sweep", "blank-image"), "already a check named blank-image"),
        (SCRIPT.replace('"point_cloud"', '"lidar"'), "choose from"),
    ],
    ids=["none", "raises", "taken", "scope"],
)
def test_a_bad_script_is_named(script, message, settings):
    with pytest.raises(UsageError) as refusal:
        settings('python = "mine.py"', script)
    assert message in str(refusal.value)


def test_tuning_rereads_the_scenes_and_accepting_does_not(plain, out, settings):
    defects.blank_image(plain)

    def run(text):
        found = audit_steps(plain, out, settings(text))
        return listed(found, "severity", "status", "reason"), found["scenes"]["reread"], found["status"]

    grave = '[checks.blank-image]\nseverity = "error"\n'
    assert run("") == ([("warning", "new", None)], 3, 0)
    assert run(grave) == ([("error", "new", None)], 3, 1)
    assert run(grave + '[[accept]]\ncheck = "blank-image"\nreason = "Fog"') == ([("error", "accepted", "Fog")], 0, 0)
    assert run("[checks.blank-image]\nenabled = false") == ([], 3, 0)
    assert run("[checks.blank-image]\nmin_stddev = 0") == ([], 3, 0)


@pytest.mark.parametrize(
    ("narrowed", "status"),
    [
        ('scene = "scene_00*"', "accepted"),
        ('scene = "scene_001"', "new"),
        ('sensor = "camera_front"', "accepted"),
        ('path = "scene_000/rgb"', "accepted"),
        ('path = "scene_000/rg"', "new"),
        ("sample = 2", "new"),
    ],
)
def test_a_finding_is_accepted_only_if_all_its_occurrences_are(narrowed, status, fresh, settings):
    for position in 3, 2:
        defects.image(fresh.root, position).unlink()
    rule = f'[[accept]]\ncheck = "missing-file"\nreason = "Lost"\n{narrowed}'
    found = fresh.audit(Settings(NAMES_ASIDE.checks, settings(rule).accept))
    note = [("new", None)] if status == "new" and narrowed != "sample = 2" else []  # The rule matches nothing.
    assert listed(found, "status", "sample") == [(status, 3 if narrowed == "sample = 2" else 2), *note]


def test_a_check_of_ones_own_runs_on_workers_and_an_edit_to_it_rereads(plain, out, settings, tmp_path):
    text = 'python = ["mine.py"]\n[checks.sparse-sweep]\nleast = 1000'
    settings(text)
    found = audit(plain, out, "--config", tmp_path / "audit.toml", "--workers", "2")
    assert listed(found, "check", "sample", "sensor", "limit") == [("sparse-sweep", 2, "LIDAR", 1000)] * 3
    assert found["findings"][0]["value"] == len(defects.points(plain))
    assert "Clean the lidar." in (out / "report.html").read_text()

    assert audit_steps(plain, out, settings(text))["scenes"]["reread"] == 0
    assert listed(audit_steps(plain, out, settings(text, SCRIPT.replace("== 2", "== 3"))), "sample") == [(3,)] * 3

    settings(text, SCRIPT.replace("frame.datum.sample", "frame.oops"))
    ran = scenebeam("audit", plain, "-o", out, "--config", tmp_path / "audit.toml", expect=3)
    assert "the check sparse-sweep failed on" in ran.err and "(mine.py, line 9)" in ran.err
