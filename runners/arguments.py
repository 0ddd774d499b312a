"""The options that commands share, and the settings that they stand for."""

import argparse
import re
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from ..core.dgp.selection import Selection, Source
    from ..core.model.changes import Changes

Commands = Any  # argparse does not export the type of `add_subparsers()`.

RUNNERS = ("direct", "prism", "flink", "dataflow")
_UNITS = {"": 0, "k": 10, "m": 20, "g": 30}


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, since what it does not know goes to Beam, and keeps the layout of descriptions."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


def positive(text: str) -> int:
    if not text.isascii() or not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmg]?)(?:i?b)?", text.strip().lower())
    if not match or (size := int(float(match[1]) * 2 ** _UNITS[match[2]])) < 1:
        raise argparse.ArgumentTypeError(f"expected a size such as 256MB, not {text!r}")
    return size


def names(text: str) -> list[str]:
    return [] if text.strip().lower() == "none" else text.split(",")


def _runner(text: str) -> str:
    name = text.lower().removesuffix("runner")
    return "direct" if name == "fnapi" else name


def add_job(commands: Commands, name: str, summary: str, description: str, source: str = "") -> Parser:
    """A command that reads SOURCE and writes OUT. By default SOURCE is a DGP dataset."""
    usage = "%(prog)s SOURCE -o OUT [options]"
    parser = commands.add_parser(name, help=summary, description=description, usage=usage)
    source = source or "a dataset JSON, a scene JSON, a folder or a quoted glob; on disk, s3:// or gs://"
    parser.add_argument("source", metavar="SOURCE", help=source)
    parser.add_argument("-o", "--out", required=True, help="the folder to write, on disk, s3:// or gs://")
    return parser


def add_dataset_options(parser: Parser, selectors: tuple[str, ...] = ("sensors", "annotations", "autolabels")) -> None:
    group = parser.add_argument_group("what to read (by default, everything; lists are comma-separated)")
    helps = {
        "split": "such as train,val",
        "sensors": "such as lidar,camera_01, in any letter case",
        "annotations": "such as bounding_box_3d,depth; or none",
        "autolabels": "each MODEL or MODEL/KEY; or none",
    }
    for name in ("split", *selectors):
        group.add_argument(f"--{name}", type=names, action="extend", metavar="LIST", help=helps[name])
    group.add_argument("--limit", type=positive, metavar="N", help="only the first N scenes of each split")
    group.add_argument("--dataset-root", metavar="DIR", help="where scene paths start, if not beside the dataset JSON")
    group.add_argument("--autolabel-root", metavar="DIR", help="where <scene>/autolabels/ is, if not in the scene")
    group.add_argument(
        "--allow-root", action="append", default=[], metavar="DIR", help="let paths in the dataset lead under DIR too"
    )


class _Once(argparse.Action):
    """By default a second list would silently replace the first."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option_string} takes one list; join yours into one file")
        setattr(namespace, self.dest, values)


def add_choosing_options(parser: Parser, can_leave_out: bool = True) -> None:
    group = parser.add_argument_group(
        "which samples (FILE has a column `scene` and perhaps `sample`, or a scene a line)"
    )
    group.add_argument(
        "--only", action=_Once, metavar="FILE", help="only these; a column `split` puts them in that split"
    )
    if not can_leave_out:
        return
    group.add_argument(
        "--exclude",
        action="append",
        metavar="FILE",
        help="all but these; or an audit's OUT, for all but its errors; may be repeated",
    )
    group.add_argument("--every", type=positive, default=1, metavar="N", help="samples 0, N, 2N... of each scene")


def _image_size(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX\u00d7]\s*([0-9]{1,9})\s*)?", text)):
        raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 640x384, or the longer side, not {text!r}")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _renamings(text: str) -> list[tuple[str, str]]:
    """The name of a whole map comes with an empty old name."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    presets = [("", part) for part in parts if part.lower() == "nuscenes"]
    pairs = [[name.strip() for name in part.split("=")] for part in parts if part.lower() != "nuscenes"]
    if not parts or not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise argparse.ArgumentTypeError(
            f"expected OLD=NEW pairs, such as Car=Vehicle,Train=ignore, or nuscenes; not {text!r}"
        )
    return presets + [(old, new) for old, new in pairs]


def add_class_options(group: "argparse._ActionsContainer") -> None:  # pyright: ignore[reportPrivateUsage]
    group.add_argument(
        "--class-map",
        type=_renamings,
        action="extend",
        default=[],
        metavar="OLD=NEW",
        help="rename, merge and drop classes, such as 'vehicle.bus.*=Bus,Train=ignore'; or nuscenes, for its ten",
    )
    group.add_argument(
        "--classes",
        type=lambda text: text.split(","),
        action="extend",
        default=[],
        metavar="LIST",
        help="after the class map, keep exactly these, with training ids in this order",
    )


def add_changing_options(parser: Parser) -> None:
    group = parser.add_argument_group("what to change (by default, nothing), in samples, frames and --format dgp")
    group.add_argument(
        "--resize",
        type=_image_size,
        metavar="WxH",
        help="every image, with its labels and intrinsics: such as 640x384, or 640 for the longer side",
    )
    add_class_options(group)
    group.add_argument(
        "--image-format",
        type=lambda text: text.lower().replace("jpg", "jpeg"),
        choices=("jpeg",),
        help="by default each image keeps its format",
    )


def changes_of(args: argparse.Namespace) -> "Changes":
    from ..core.errors import UsageError
    from ..core.model.changes import NUSCENES_CLASS_MAP, NUSCENES_CLASSES, Changes

    names: dict[str, str] = {}
    for old, new in args.class_map:
        if old and names.setdefault(old, new) != new:
            raise UsageError(f"--class-map gives {old} two names: {names[old]} and {new}")
    classes = tuple(args.classes)
    if any(not old for old, _ in args.class_map):
        names, classes = NUSCENES_CLASS_MAP | names, classes or NUSCENES_CLASSES
    resize, image_format = getattr(args, "resize", None), getattr(args, "image_format", None)
    return Changes(resize=resize, class_map=names, classes=classes, image_format=image_format)


def add_shard_size(parser: Parser) -> None:
    parser.add_argument(
        "--shard-size", type=byte_size, default="256MB", metavar="SIZE", help="what shards aim at; default: 256MB"
    )


def add_output_options(parser: Parser, on_error: bool = True) -> None:
    group = parser.add_argument_group("what to do with OUT (by default, redo only what changed)")
    if on_error:
        group.add_argument(
            "--on-error",
            type=str.lower,
            choices=("fail", "skip"),
            default="fail",
            help="on bad data, commit nothing (the default), or leave it out and list it in the table `rejected`",
        )
    group.add_argument("--dry-run", action="store_true", help="only show what would be read, reused and deleted")
    group.add_argument("--full", action="store_true", help="ignore earlier work")
    group.add_argument("--replace", action="store_true", help="overwrite the result of another job or selection")


def add_runner_options(parser: Parser) -> None:
    group = parser.add_argument_group("where to run (Beam's own options, such as --flink_master, pass through)")
    group.add_argument(
        "--runner", type=_runner, choices=RUNNERS, default="direct", help="default: direct, this machine"
    )
    group.add_argument("--workers", type=positive, metavar="N", help="default: every core")
    group.add_argument("--unit-size", type=byte_size, metavar="SIZE", help="input for one unit of work, such as 64MB")
    group.add_argument("--no-wait", action="store_true", help="on a cluster, return once the job is submitted")
    group.add_argument("-v", "--verbose", action="store_true", help="show Beam's log, and tracebacks")


def add_time_scale(parser: Parser) -> None:
    about = "for speeds and velocities where the clock is wrong, multiply times by this: 0.1 for DDAD"
    parser.add_argument("--time-scale", type=float, metavar="X", help=about)


def source_of(args: argparse.Namespace) -> "Source":
    from ..core.dgp.selection import Source

    roots = args.dataset_root, args.autolabel_root, tuple(args.allow_root)
    return Source(args.source, *roots, time_scale=getattr(args, "time_scale", None))


def selection_of(args: argparse.Namespace) -> "Selection":
    from ..core.dgp.selection import Selection

    sensors, annotations, autolabels = (getattr(args, name, None) for name in ("sensors", "annotations", "autolabels"))
    choosing = {name: getattr(args, name) for name in ("only", "exclude", "every") if name in args}
    return Selection(args.split, sensors, annotations, autolabels, args.limit, **choosing)
