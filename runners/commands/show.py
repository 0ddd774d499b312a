"""`scenebeam show`."""

import argparse
import math
import re

from .. import arguments

_ABOUT = """\
Draws one sample: each camera with the lidar's points, boxes and masks through
its lens, and the view from above. A model's autolabels are drawn, dashed,
only if --autolabels names it. Its false positives and misses are then marked.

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
    group = parser.add_argument_group("how --autolabels are compared with the labels")
    group.add_argument(
        "--min-score", type=float, default=-math.inf, metavar="X", help="leave out a model's boxes that score less"
    )
    arguments.add_class_options(group)
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    arguments.add_dataset_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.drawing.sheet import show
    from ...core.errors import UsageError

    source, selection, changes = arguments.source_of(args), arguments.selection_of(args), arguments.changes_of(args)
    if not selection.autolabels and (args.min_score != -math.inf or args.class_map or args.classes):
        raise UsageError("--min-score, --class-map and --classes are for a model's boxes; name it with --autolabels")
    shown = show(source, selection, args.out, args.scene, args.sample, args.min_score, changes)
    print(f"Drew sample {shown.sample} of {shown.scene} in {args.out}", *shown.notes, sep="\n  ")
    return 0
