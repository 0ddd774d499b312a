"""The `scenebeam` command. Nothing heavy is imported until a command runs, so help and usage errors are instant."""

import argparse
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from .. import core
from ..core.errors import ScenebeamError, UsageError
from ..core.memory import collect_seldom
from .arguments import Parser

COMMANDS = (
    "demo",
    "convert",
    "show",
    "stats",
    "index",
    "export",
    "audit",
    "evaluate",
    "diff",
    "query",
    "verify",
    "waymo",
)
INTERRUPTED = 128 + signal.SIGINT

_ABOUT = "Statistics, indices, audits and exports of driving datasets in DGP format, on one machine or a cluster."
_CLOSING = """\
Start with `scenebeam demo`. `scenebeam COMMAND --help` gives a command's options.

exit status:
  0  done                 1  the data is at fault
  2  wrong usage          3  the run failed (storage, runner)
"""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("scenebeam", core.__version__)
        parser.exit()


def make_parser() -> Parser:
    parser = Parser(prog="scenebeam", description=_ABOUT, epilog=_CLOSING)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        import_module(f".commands.{name}", __package__).register(commands)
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
        args.beam_options = unknown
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
