"""`scenebeam convert`."""

import argparse

from .. import arguments

_ABOUT = """\
Converts nuScenes (or Lyft, T4 or TruckScenes), the Argoverse 2 Sensor dataset, KITTI or Waymo Perception into DGP,
which every other command reads. The format is told from the folder. Logs of any other format need a --reader. The
result is OUT/scene_dataset_v1.0.json.

  scenebeam convert data/nuscenes -o nuscenes-dgp --version v1.0-mini
  scenebeam convert data/av2/sensor -o av2-dgp --split val --limit 10
  scenebeam convert data/waymo/validation -o waymo-dgp
  scenebeam convert 'logs/*' -o fleet-dgp --reader my_reader.py --only splits.csv
"""


def register(commands: arguments.Commands) -> None:
    source = "the dataset's folder, or with --reader a quoted glob of logs; on disk, s3:// or gs://"
    parser = arguments.add_job(commands, "convert", "other datasets into DGP", _ABOUT, source)
    group = parser.add_argument_group("what to read (by default, every key frame; lists are comma-separated)")
    group.add_argument(
        "--from",
        dest="format",
        type=str.lower,
        choices=("nuscenes", "av2", "kitti", "waymo"),
        help="the format, if SOURCE holds several",
    )
    group.add_argument("--reader", metavar="FILE", help="a Python file with CLASSES and a function read(log)")
    group.add_argument(
        "--payloads",
        type=str.lower,
        choices=("copy", "reference"),
        default="copy",
        help="reference: point at the source's images and .bin sweeps, and do not copy them",
    )
    group.add_argument(
        "--only", metavar="FILE", help="only the scenes of this list; a column `split` gives their split"
    )
    group.add_argument("--version", metavar="NAME", help="which nuScenes tables, if there are several: v1.0-trainval")
    group.add_argument("--sweeps", action="store_true", help="add nuScenes' lidar sweeps, as unlabelled samples")
    group.add_argument(
        "--point-format",
        metavar="LIST",
        help="the columns of .bin sweeps, if not the usual ones: x,y,z,intensity. Add :float64 for that type",
    )
    for name, example in ("split", "such as train,val"), ("sensors", "such as lidar_top,cam_front, in any letter case"):
        group.add_argument(f"--{name}", type=arguments.names, action="extend", metavar="LIST", help=example)
    group.add_argument("--limit", type=arguments.positive, metavar="N", help="only the first N scenes of each split")
    group.add_argument(
        "--allow-root", action="append", default=[], metavar="DIR", help="let paths in the dataset lead under DIR too"
    )
    arguments.add_output_options(parser)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run, writes_dgp=True)


def run(args: argparse.Namespace) -> int:
    from ...core.convert.job import ConvertJob, open_source
    from ...core.dgp.selection import Selection
    from ..launch import launch

    selection = Selection(splits=args.split, sensors=args.sensors, limit=args.limit, only=args.only)
    source = open_source(
        args.source,
        selection,
        format=args.format,
        version=args.version,
        sweeps=args.sweeps,
        point_format=args.point_format,
        allow_roots=args.allow_root,
        reader=args.reader,
        payloads=args.payloads,
    )
    return launch("convert", ConvertJob(source), args)
