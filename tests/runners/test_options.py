"""What is refused before a job is submitted. Nothing here starts a job server or reaches a network."""

import pytest

from scenebeam.runners import engines
from scenebeam.runners.cli import make_parser
from support.jobs import scenebeam


def engine_for(*options):
    args, args.beam_options = make_parser().parse_known_args(["index", "in", "-o", "out", *options])
    return engines.choose(args)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("DirectRunner", "Direct"), ("FnApiRunner", "Direct"), ("PrismRunner", "Prism"), ("FLINK", "Flink")],
)
def test_beams_names_for_runners_work(typed, meant):
    assert type(engine_for("--runner", typed)).__name__ == meant


def test_the_users_options_win_over_our_defaults():
    engine = engine_for("--runner=flink", "--parallelism", "3", "--max_bundle_size=5")
    options = engine.options(parallelism=8, job_name="ours", max_bundle_size=10)
    chosen = options.get_all_options(retain_unknown_options=True)
    assert (chosen["parallelism"], chosen["job_name"], chosen["max_bundle_size"]) == (3, "ours", "5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--flink_mastr=hunter2"], "unknown option --flink_mastr; did you mean --flink_master?"),
        (["--flink-master", "hunter2"], "did you mean --flink_master?"),
        (["--dry_run=True"], "did you mean --dry-run?"),
        (["--parallelism=many"], "invalid int value"),
        (["--direct_num_workers=4"], "use --workers N"),
        (["--s3_secret_access_key=hunter2"], "environment variables"),
        (["--runner=flink", "--flink_master=http://me:hunter2@127.0.0.1:1"], "holds a password"),
        (["--runner=flink", "--flink_master=127.0.0.1:1"], "is a local path"),
        (["--runner=flink", "--job_endpoint=127.0.0.1:1"], "is a local path"),
        (["--runner=flink", "--job_server_java_launcher=/absent/java"], "needs Java"),
        (["--runner=flink", "--flink_job_server_jar=/absent/server.jar"], "no such file"),
        (["--no-wait"], "--no-wait needs a cluster"),
        (["--runner=prism", "--no-wait", "--prism_location=/absent/prism"], "--no-wait needs a cluster"),
        (["--flink_master=127.0.0.1:1"], "add --runner flink"),
        (["--temp_location=gs://bucket/temp", "--region=us-central1"], "add --runner dataflow"),
    ],
)
def test_wrong_options_are_refused_without_their_values(options, message, pristine, out):
    ran = scenebeam("index", pristine, "-o", out, *options, expect=2)
    assert message in ran.err
    assert "hunter2" not in ran.err
    assert not out.exists()
