"""Writes a DGP dataset with `export`, and reads it as JSON."""

import json

from .datasets import INDEX
from .jobs import scenebeam


def export(source, out, *options, expect=0):
    return scenebeam("export", source, "-o", out, "--format", "dgp", *options, expect=expect)


def scenes_of(out):
    """Each scene's JSON, by its split's number and its folder, in the dataset's order."""
    splits = json.loads((out / INDEX).read_text())["scene_splits"]
    paths = ((split, path) for split, listed in splits.items() for path in listed["filenames"])
    return {(split, path.rpartition("/")[0]): json.loads((out / path).read_text()) for split, path in paths}
