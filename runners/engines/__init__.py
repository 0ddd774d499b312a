"""One engine for each `--runner`: what it needs before a job is submitted, and how it runs one."""

import argparse
from importlib import import_module

from .base import Engine


def choose(args: argparse.Namespace) -> Engine:
    """Raises `UsageError` for options that Beam does not know, or that the runner cannot honour."""
    return getattr(import_module(f".{args.runner}", __name__), args.runner.title())(args)
