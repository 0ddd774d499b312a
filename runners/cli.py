"""The `scenebeam` command. Nothing heavy is imported until a command runs, so help and usage errors are instant."""

import argparse
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

from .. import core
from ..core.errors import ScenebeamError, UsageError
from ..core.memory import collect_seldom
from .arguments import Command, Parser
from .commands.datasets import audit, convert, diff, evaluate, export, index, query, show, stats, verify
from .commands.demo import demo
from .commands.waymo import waymo

COMMANDS = (demo, convert, show, stats, index, export, audit, evaluate, diff, query, verify, waymo)
INTERRUPTED = 128 + signal.SIGINT

_ABOUT = """\
Converts, checks and exports driving datasets, and scores models on them, on one machine or a cluster. The commands
read DGP, the format of Toyota Research Institute's Dataset Governance Policy, and `convert` makes DGP of other formats.
"""
_CLOSING = """\
Start with `scenebeam demo`. `scenebeam COMMAND --help` explains a command and its options. The exit status is:

  0  The command succeeded.
  1  The data is bad, or an audit or a check has found something.
  2  The command or its options are wrong.
  3  The run failed for another reason, such as storage or the runner.
"""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("scenebeam", core.__version__)
        parser.exit()


def make_parser() -> Parser:
    parser = Parser(prog="scenebeam", description=_ABOUT, epilog=_CLOSING)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    Command("scenebeam", _ABOUT, COMMANDS).configure(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and gives its exit status."""
    verbose = False
    collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.getpid() == 1:  # As in a container. Linux drops the signals that process 1 has no handler for.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        args, unknown = make_parser().parse_known_args(argv)
        verbose = getattr(args, "verbose", False)
        if unknown and not hasattr(args, "runner"):
            raise UsageError(f"unknown arguments: {' '.join(unknown)}")
        args.beam_options, args.main = unknown, main  # `demo` runs other commands through `main`.
        return args.command(args) or 0
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else UsageError.status
    except KeyboardInterrupt:
        print("\nscenebeam: interrupted; run the same command to go on from here", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if verbose:
            traceback.print_exc()
        ours = isinstance(error, ScenebeamError)
        message = error if ours else f"unexpected {type(error).__name__}: {error} (--verbose shows where)"
        print(f"scenebeam: {message}", file=sys.stderr)
        return error.status if ours else ScenebeamError.status
