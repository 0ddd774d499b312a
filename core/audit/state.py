"""What one run leaves for the next to compare itself with. Fields are only ever added, with defaults."""

import msgspec

from ..stats.document import Json
from ..work.manifest import FORMAT_VERSION
from .acceptance import Acceptances
from .findings import Finding
from .held import Held
from .views import Gap, Measures


class Point(msgspec.Struct):
    """A run in the trend. Accepted findings are not counted."""

    number: int
    time: str
    errors: int
    warnings: int
    scenes: int
    samples: int
    objects: int


class State(msgspec.Struct, kw_only=True):
    """All of a run's findings, however many. `scenes` gives a hash of each one's files and splits.

    `first_seen` and `pictures` are by a finding's id. A picture comes with a hash of what it shows. `measures` are the
    run's own figures, and `accepted_measures` those that drift is held against. `drift_stands` says that its drift
    findings were held against those, and so carry over to the next run. `stamps` are the survey's, by scene: they tell
    without reading a file whether the run still holds.
    """

    format_version: int = FORMAT_VERSION
    run: str
    number: int
    time: str
    binding: Json = {}
    scenes: dict[str, str] = {}
    stamps: dict[str, str] = {}
    findings: list[Finding] = []
    held: list[Held] = []
    gaps: list[Gap] = []
    acceptances: Acceptances = msgspec.field(default_factory=Acceptances)
    first_seen: dict[str, str] = {}
    pictures: dict[str, tuple[str, str]] = {}
    measures: Measures = msgspec.field(default_factory=Measures)
    accepted_measures: Measures = msgspec.field(default_factory=Measures)
    drift_stands: bool = False
    trend: list[Point] = []
