"""How a command is declared, the options that commands share, and the settings that those options stand for."""

import argparse
import inspect
import re
import textwrap
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from ..core.errors import UsageError

if TYPE_CHECKING:
    from ..core.dgp.selection import Selection, Source
    from ..core.model.changes import Changes
    from ..core.work.job import Job

AnyJob: TypeAlias = "Job[Any, Any, Any, Any]"
Action = Callable[[argparse.Namespace], "AnyJob | int | None"]
"""Gives a job to launch. Or it runs the command itself, and gives the exit status unless that is 0."""

_UNITS = {"": 0, "k": 10, "m": 20, "g": 30}


def whole_number(text: str, least: int = 0) -> int:
    if not text.isascii() or not text.isdigit() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number from {least}, not {text!r}")
    return int(text)


def _byte_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmg]?)(?:i?b)?", text.strip().lower())
    if not match or (size := int(float(match[1]) * 2 ** _UNITS[match[2]])) < 1:
        raise argparse.ArgumentTypeError(f"expected a size such as 256MB, not {text!r}")
    return size


def _names(text: str) -> list[str]:
    return [] if text.strip().lower() == "none" else text.split(",")


def _pairs(text: str, presets: tuple[str, ...] = ()) -> list[tuple[str, str]]:
    """Each name with its value. One of the `presets`, which stands for a whole map, comes with an empty name."""
    pairs = [(name.strip(), value.strip()) for name, _, value in (part.rpartition("=") for part in text.split(","))]
    pairs = [pair for pair in pairs if any(pair)]
    if not pairs or not all(value if name else value.lower() in presets for name, value in pairs):
        expected = " or ".join(["NAME=VALUE pairs with commas between them", *presets])
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")
    return pairs


def _runner(text: str) -> str:
    name = text.lower().removesuffix("runner")
    return "direct" if name == "fnapi" else name


# How an option is parsed, by the word for its value. Any other word stands for text.
_VALUES: dict[str, dict[str, Any]] = {
    "": {"action": "store_true"},
    "N": {"type": partial(whole_number, least=1)},
    "X": {"type": float},
    "SIZE": {"type": _byte_size},
    "LIST": {"type": _names, "action": "extend"},
    "PAIRS": {"type": _pairs, "action": "extend", "default": []},
}


class Arg:
    """An argument, spelt as the help shows it: `SOURCE`, `--full`, `-o --out FILE` or `--format {parquet,dgp}`.

    `settings` are those of `add_argument`, and overrule what follows from the spelling.
    """

    def __init__(self, spelling: str, about: str, **settings: Any) -> None:
        flags = [word for word in spelling.split() if word.startswith("-")]
        value = "".join(spelling.split()[len(flags) :])
        if not flags:
            self.usage, implied = value, {"dest": value.lower(), "metavar": value}
        else:
            self.usage = f"{flags[0]} {value}" if settings.get("required") else ""
            implied = _VALUES.get(value, {}) | ({"metavar": value} if value else {})
        if value.startswith("{"):
            implied = {"type": str.lower, "choices": value.strip("{}").split(",")}
        self.flags, self.settings = flags, {**implied, **settings, "help": about}


class Command(NamedTuple):
    """`about` is a line for the list of commands, and then the command's own help.

    Among the `parts`, a string is the heading of the options after it. A command without an `action` only holds others.
    """

    name: str
    about: str
    parts: "tuple[str | Arg | Command, ...]"
    action: Action | None = None

    def configure(self, parser: argparse.ArgumentParser) -> None:
        """Adds its options, or its commands, to its parser."""
        group = parser
        commands = None if self.action else parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
        for part in self.parts:
            if isinstance(part, str):
                group = parser.add_argument_group(part)
            elif isinstance(part, Arg):
                group.add_argument(*part.flags, **part.settings)
            elif commands:
                summary, _, description = inspect.cleandoc(part.about).partition("\n\n")
                part.configure(commands.add_parser(part.name, help=summary, description=description))
        if self.action:
            required = [part.usage for part in self.parts if isinstance(part, Arg) and part.usage]
            parser.usage = " ".join(["%(prog)s", *required, "[options]"])
            parser.set_defaults(command=self.action)


def command(name: str, *parts: str | Arg) -> Callable[[Action], Command]:
    """Makes a command of a function, whose docstring is its help."""
    return lambda action: Command(name, action.__doc__ or "", parts, action)


class _Formatter(argparse.HelpFormatter):
    """Never breaks a flag at a hyphen, and keeps the lines of indented paragraphs, which are examples and tables."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False, break_long_words=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        paragraphs = text.split("\n\n")
        return "\n\n".join(each if each[0] == " " else "\n".join(self._split_lines(each, width)) for each in paragraphs)


class Parser(argparse.ArgumentParser):
    """Takes no abbreviations, since the options that it does not know go to Beam."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_Formatter, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee `{self.prog} --help`.\n")


SOURCE = Arg(
    "SOURCE",
    "The DGP dataset to read: a dataset JSON, a scene JSON, a folder, or a glob in quotes. "
    "It may be on disk, or at an s3:// or gs:// address.",
)
OUT = Arg("-o --out OUT", "The folder to write, on disk or at an s3:// or gs:// address.", required=True)
VERBOSE = Arg("-v --verbose", "Show tracebacks, and Beam's log if the command runs a job.")
SHARD_SIZE = Arg("--shard-size SIZE", "Aim at output files of this size. The default is 256MB.", default="256MB")
TIME_SCALE = Arg(
    "--time-scale X",
    "Multiply the times between samples by X, for a dataset whose clock is wrong. "
    "DDAD's clock runs ten times too fast, so it needs 0.1.",
)
SELECTING = (
    "what to read (by default, everything)",
    Arg("--split LIST", "Read only these splits, such as train,val."),
    Arg("--limit N", "Read only the first N scenes of each split."),
    Arg("--sensors LIST", "Read only these sensors, such as lidar,camera_01. Letter case does not matter."),
)
ANNOTATIONS = Arg("--annotations LIST", "Read only these kinds of label, such as bounding_box_3d,depth, or `none`.")
AUTOLABELS = Arg(
    "--autolabels LIST",
    "Read only these autolabels, which are a model's predictions stored with the dataset. "
    "Name a model, or one kind of its labels as in detector/bounding_box_3d, or `none`.",
)
ALLOW_ROOT = Arg(
    "--allow-root DIR",
    "Also read the files under DIR that the dataset names or links to. Without this, a file outside the dataset's "
    "folder is bad data. It may be repeated.",
    action="append",
    default=[],
)
ROOTS = (
    "where the dataset's files are",
    Arg("--dataset-root DIR", "Where the dataset JSON's paths start. The default is the folder that it is in."),
    Arg("--autolabel-root DIR", "Also look for each scene's autolabels in DIR/<scene>/autolabels/."),
    ALLOW_ROOT,
)
ONLY = Arg(
    "--only FILE",
    "Read only what FILE lists. It is a text file with a scene on each line, or a CSV or Parquet file with the column "
    "`scene`. A column `sample` picks samples by their position from 0, and a column `split` gives them a new split.",
    action="append",
)
CHOOSING = (
    ONLY,
    Arg(
        "--exclude FILE",
        "Leave out the scenes or samples that FILE lists, in the form that --only takes. If FILE is the output folder "
        "of an audit, leave out everything that has an error there. It may be repeated.",
        action="append",
    ),
    Arg("--every N", "Take every Nth sample of each scene, starting with the first.", default=1),
)
CLASSES = (
    Arg(
        "--class-map PAIRS",
        "Rename, merge or drop classes, as in 'Truck=Car,vehicle.bus.*=Bus,Train=ignore'. "
        "The word `nuscenes` stands for nuScenes' official map to its ten detection classes, and drops all others.",
        type=partial(_pairs, presets=("nuscenes",)),
    ),
    Arg(
        "--classes LIST",
        "Keep exactly these classes, after --class-map has been applied, and give them training ids in this order.",
        type=lambda text: text.split(","),
    ),
)
ON_ERROR = Arg(
    "--on-error {fail,skip}",
    "What to do about bad data, such as a missing file. With `fail`, the default, the job names every bad item and "
    "saves no result. With `skip`, it leaves those items out and lists them in the table `rejected`.",
    default="fail",
)
RUNNING = (
    "running again into the same OUT (by default, only what has changed is redone)",
    Arg("--dry-run", "Show what would be read, reused and deleted, and change nothing."),
    Arg("--full", "Do all the work again, and reuse nothing from earlier runs."),
    Arg("--replace", "Overwrite a result in OUT that came from another command, source or selection."),
    "where to run (Beam's own options, such as --flink_master, are passed on to Beam)",
    Arg(
        "--runner {direct,prism,flink,dataflow}",
        "The Beam runner. The default, `direct`, runs on this machine and needs no setup.",
        type=_runner,
        default="direct",
    ),
    Arg("--workers N", "How many processes, Flink slots or Dataflow machines to use. The default is all cores."),
    Arg("--unit-size SIZE", "The size of a work unit, such as 64MB. A rerun reuses or redoes each unit as a whole."),
    Arg("--no-wait", "On a cluster, return once the job is submitted. It writes its outcome to OUT/_status.json."),
    VERBOSE,
)


def as_map(flag: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    """The pairs of an option such as `--class-map`, without any preset. Its names match in any letter case."""
    first: dict[str, str] = {}
    for old, new in pairs:
        if old and first.setdefault(old.lower(), new) != new:
            raise UsageError(f"{flag} gives {old} two names: {first[old.lower()]} and {new}")
    return {old: new for old, new in pairs if old}


def changes_of(args: argparse.Namespace) -> "Changes":
    from ..core.model.changes import NUSCENES_CLASS_MAP, NUSCENES_CLASSES, Changes

    names, classes = as_map("--class-map", args.class_map), tuple(args.classes or ())
    if any(not old for old, _ in args.class_map):
        names, classes = NUSCENES_CLASS_MAP | names, classes or NUSCENES_CLASSES
    return Changes(class_map=names, classes=classes, **given(args, "resize", "image_format"))


def source_of(args: argparse.Namespace) -> "Source":
    from ..core.dgp.selection import Source

    return Source(
        args.source, allow_roots=args.allow_root, **given(args, "dataset_root", "autolabel_root", "time_scale")
    )


def selection_of(args: argparse.Namespace) -> "Selection":
    from ..core.dgp.selection import Selection

    only, *others = vars(args).get("only") or [None]
    if others:
        raise UsageError("--only takes one list; join yours into one file")
    chosen = given(args, "sensors", "annotations", "autolabels", "limit", "exclude", "every")
    return Selection(splits=args.split, only=only, **chosen)


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The values of those of these options that the command has, and that are set."""
    return {name: value for name in names if (value := vars(args).get(name)) is not None}
