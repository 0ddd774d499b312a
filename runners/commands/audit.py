"""`scenebeam audit`."""

import argparse

from .. import arguments

_ABOUT = """\
Finds what would break or bias training, and says where. Writes OUT/report.html,
audit.json, summary.md and junit.xml. Run it again into the same OUT: it rereads
only what changed, and tells new findings from known and resolved ones.

  scenebeam audit ddad/ddad.json -o audit --config audit.toml --fail-on new
"""
_LEVELS = ("error", "warning", "info", "new", "new-error", "new-warning", "new-info", "never")


def register(commands: arguments.Commands) -> None:
    parser = arguments.add_job(commands, "audit", "find defects and drift, and write a report", _ABOUT)
    group = parser.add_argument_group("how to judge")
    group.add_argument("--config", metavar="FILE", help="TOML: limits, accepted findings and your own checks")
    group.add_argument("--baseline", metavar="DIR", help="compare with the audit there, and not with OUT's last run")
    group.add_argument(
        "--accept-drift", action="store_true", help="take this run's figures and splits as those to hold drift against"
    )
    group.add_argument(
        "--fail-on",
        type=str.lower,
        choices=_LEVELS,
        default="error",
        metavar="LEVEL",
        help="what gives status 1: error (the default), warning or info, each with those above it; the same for new "
        "findings only, as new-error, new-warning (or just new) or new-info; or never",
    )
    arguments.add_dataset_options(parser)
    arguments.add_choosing_options(parser, can_leave_out=False)
    arguments.add_output_options(parser, on_error=False)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.audit.history import read_baseline
    from ...core.audit.job import AuditJob
    from ...core.audit.settings import Settings, read_settings
    from ..launch import launch

    job = AuditJob(
        source=arguments.source_of(args),
        selection=arguments.selection_of(args),
        config=Settings() if args.config is None else read_settings(args.config),
        baseline=args.baseline,
        fail_on=args.fail_on,
        accept_drift=args.accept_drift,
        config_path=args.config,
    )
    if job.baseline:
        read_baseline(job.baseline)
    return launch("audit", job, args)
