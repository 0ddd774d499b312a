"""How every job runs: plan units, work on each and keep its receipt, then commit. Beam only wires these steps."""

from .job import InputSource, Work
from .manifest import Manifest, read_manifest
from .run import Run
from .spec import OutputSpec

__all__ = ["InputSource", "Manifest", "OutputSpec", "Run", "Work", "read_manifest"]
