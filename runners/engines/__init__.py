"""One engine for each `--runner`: what it needs before a job is submitted, and how it runs one."""

import argparse
from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol


class Engine(Protocol):
    pool_size: int
    """Local processes for the work, or 0 if the runner spreads it."""

    def check(self, locations: list[str]) -> None:
        """Raises `UsageError` for what this runner cannot do, given everywhere that the job reads and writes."""
        ...

    def run(self, build: Callable[[Any], Any]) -> bool:
        """Builds a pipeline and runs it. Raises if it fails, and gives `False` if it was only submitted."""
        ...


def choose(args: argparse.Namespace) -> Engine:
    return import_module(f".{args.runner}", __name__).Engine(args)
