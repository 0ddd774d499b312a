"""What a Flex Template runs. Dataflow passes the parameters of flex_template.json, and Beam's options, as flags."""

import argparse
import os
import shlex
import sys

if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("--command", "--source", "--out"):
        parser.add_argument(name, required=True)
    parser.add_argument("--arguments", type=shlex.split, default=[])
    job, beam_options = parser.parse_known_args()
    command = [*job.command.split(), job.source, "-o", job.out, "--no-wait", *job.arguments, *beam_options]
    os.execv(sys.executable, [sys.executable, "-m", "scenebeam.runners", *command])
