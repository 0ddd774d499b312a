"""`scenebeam verify`."""

import argparse

from .. import arguments

_ABOUT = """\
Reads every file that OUT/manifest.json lists and compares its size and SHA-256.
Also reports unlisted files that a table's glob would match, and a commit that did not finish.
"""


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser("verify", help="check an output against its manifest", description=_ABOUT)
    parser.add_argument("out", metavar="OUT", help="the output of any job")
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> None:
    from ...core.work.verify import verify

    print(verify(args.out))
