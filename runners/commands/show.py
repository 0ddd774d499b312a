"""`scenebeam show`."""

import argparse
import re

from .. import arguments

_ABOUT = """\
Draws one sample: each camera with the lidar's points, boxes and masks through
its lens, and the view from above. A model's autolabels are drawn, dashed,
only if --autolabels names it.

  scenebeam show ddad/ddad.json -o sample.png --scene 000150 --sample 12
"""


def _sample(text: str) -> int | str:
    """A longer number is a token, as Argoverse 2's timestamps are."""
    return int(text) if re.fullmatch(r"\s*[-+]?[0-9]{1,9}\s*", text) else text.strip()


def register(commands: arguments.Commands) -> None:
    usage = "%(prog)s SOURCE -o FILE [options]"
    parser = commands.add_parser("show", help="draw one sample, to check it by eye", description=_ABOUT, usage=usage)
    parser.add_argument("source", metavar="SOURCE", help="a dataset JSON, a scene JSON, a folder or a quoted glob")
    parser.add_argument("-o", "--out", required=True, metavar="FILE", help="a .png or .jpg, on disk, s3:// or gs://")
    parser.add_argument("--scene", metavar="NAME", help="default: the first")
    parser.add_argument(
        "--sample",
        type=_sample,
        metavar="N",
        help="its position from 0, or its token; default: one with cameras and labels",
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    arguments.add_dataset_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.drawing.sheet import show

    shown = show(arguments.source_of(args), arguments.selection_of(args), args.out, args.scene, args.sample)
    print(f"Drew sample {shown.sample} of {shown.scene} in {args.out}", *shown.notes, sep="\n  ")
    return 0
