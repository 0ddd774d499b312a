"""From hits to findings, and the rules that accept them.

Every occurrence goes into a table, and a finding keeps their count and the first few.
"""

import math
import numbers
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, NamedTuple, Self

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import FLOAT64, INT32, SCENE, TEXT, Row, Table, column
from ..errors import DataError
from ..merging import grouped
from ..model.objects import NO_INSTANCE
from ..storage import urls
from ..tables.catalog import SampleNumber, Sensor
from .check import Check, Hit, Severity, Shape, Twin
from .marks import NO_SAMPLE, Mark, count_marks, hashed, join_marks

EXAMPLES = 8
WHOLE_DATASET = "all"  # The split of the occurrences that the last step finds.
_LONGEST_TEXT = 400
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_TWINS = pa.list_(pa.struct([("scene", TEXT), ("sample", INT32), ("sensor", TEXT)]))

_ViewPlace = tuple[str | None, int | None, str | None, str | None]  # A view's scene, sample, sensor and URL.
NonBlank = Annotated[str, msgspec.Meta(pattern=r"\S")]


class OccurrenceRow(Row):
    """One occurrence of an audit's finding. `split` is `all` for those found by looking at the whole dataset."""

    finding: Annotated[str, column(TEXT, "The finding's `id` in `audit.json`.")]
    check_id: Annotated[str, column(TEXT, "The check that found it.")]
    severity: Annotated[str, column(TEXT, "`error`, `warning` or `info`.")]
    scene: Annotated[str | None, SCENE]
    sample: SampleNumber
    sensor: Sensor
    path: Annotated[str | None, column(TEXT, "The file, from the dataset's root.")]
    object: Annotated[str | None, column(TEXT, "An instance id, a class, a key or a field.")]
    message: Annotated[str, column(TEXT, "What is wrong, with the values in words.")]
    value: Annotated[float | None, column(FLOAT64, "The value seen, where it is a number.")]
    limit_value: Annotated[float | None, column(FLOAT64, "The limit that it broke, where that is a number.")]
    twins: Annotated[
        list[Twin],
        column(
            _TWINS,
            "For a copy, its original. For a leak, also the other copies in earlier splits, once for each scene.",
        ),
    ]


OCCURRENCES = Table.of("occurrences", OccurrenceRow)


class Place(NamedTuple):
    """Where an occurrence is, in a form that sorts."""

    sample: int
    sensor: str
    path: str
    name: str


class Occurrence(msgspec.Struct, frozen=True, omit_defaults=True):
    message: str
    sample: int | None = None
    sensor: str | None = None
    path: str | None = None
    object: str | None = None
    value: int | float | str | None = None
    limit: int | float | str | None = None
    boxes: tuple[Shape, ...] = ()
    twins: tuple[Twin, ...] = ()
    unit: str = ""

    @property
    def place(self) -> Place:
        name = "" if self.object in (None, str(NO_INSTANCE)) else self.object
        return Place(NO_SAMPLE if self.sample is None else self.sample, self.sensor or "", self.path or "", name)

    @property
    def mark(self) -> Mark:
        """A member of a leak is told by its own path, whichever of its twins it is reported at."""
        return Mark.of(*(self.place._replace(path="") if self.twins and self.object else self.place))

    def is_among(self, marks: Counter[Mark]) -> bool:
        return self.mark in marks or self.mark.frame in marks


def _in_order(occurrence: Occurrence) -> tuple[Place, str]:
    return occurrence.place, occurrence.message


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """The occurrences of one cause. `under` is the path that they all share.

    `marks` has one for each occurrence, so that a new one shows even when old ones were fixed. `twin_scenes` are the
    scenes of all their twins.
    """

    id: str
    check: str
    severity: Severity
    scene: str | None
    examples: list[Occurrence]
    count: int
    under: str
    sensors: list[str]
    marks: bytes = b""
    twin_scenes: tuple[str, ...] = ()

    @property
    def is_listed(self) -> bool:
        """Whether the examples are all there is."""
        return len(self.examples) == self.count

    def added_since(self, earlier: bytes) -> Counter[Mark]:
        """The marks of the places that it has spread to since it had the `earlier` ones."""
        return count_marks(self.marks) - count_marks(earlier) if earlier != self.marks else Counter()

    def without(self, marks: Counter[Mark]) -> "Finding | None":
        """The part of it that these marks do not stand for, if there is one."""
        own = count_marks(self.marks)
        if not (left := own - marks):
            return None
        if left == own:
            return self
        examples = [item for item in self.examples if item.is_among(left)][: left.total()]
        examples = examples or [Occurrence("Occurrences past the finding's first examples")]
        part = join_marks(left.elements())
        return msgspec.structs.replace(self, examples=examples, count=left.total(), marks=part)


def short_hash(value: object) -> str:
    return hashed(value, 6).hex()


def printable(text: str) -> str:
    """Text from a dataset, short and fit for JSON, XML and a terminal."""
    text = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
    return _UNPRINTABLE.sub("\ufffd", text)


def code_span(text: str) -> str:
    """Names from the dataset stay text: nothing in a code span becomes a link, a mention or markup."""
    return "`" + printable(text).replace("`", "'").replace("|", "\N{BROKEN BAR}") + "`" if text else ""


def _value(value: object) -> int | float | str | None:
    if value is None or (isinstance(value, numbers.Integral) and abs(int(value)) < 2**53):
        return value if value is None else int(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return float(f"{float(value):.6g}")
    return printable(str(value))


def finding_of(check: Check, severity: Severity, hit: Hit, root: str, place: _ViewPlace) -> Finding:
    """A finding with this one occurrence."""
    scene, sample, sensor, url = place
    scene, sensor, url = hit.scene or scene, hit.sensor or sensor, hit.path or url
    sample = sample if hit.sample is None else hit.sample
    occurrence = Occurrence(
        printable(hit.message),
        None if sample is None else int(sample),
        printable(sensor) if sensor else None,
        printable(urls.relative(url, root)) if url else None,
        None if hit.object is None else printable(str(hit.object)),
        _value(hit.value),
        _value(hit.limit),
        tuple(tuple(map(float, box)) for box in hit.boxes if all(abs(number) < 1e9 for number in box)),
        tuple(Twin(twin.scene, int(twin.sample), printable(twin.sensor)) for twin in hit.twins),
        printable(hit.unit or check.unit),
    )
    identity = short_hash((check.id, scene, sensor.lower() if sensor and check.per_sensor else None, hit.cause))
    marks = join_marks([occurrence.mark])
    sensors = [occurrence.sensor] if occurrence.sensor else []
    under = occurrence.path or ""
    twin_scenes = tuple(twin.scene for twin in occurrence.twins)
    return Finding(identity, check.id, severity, scene or None, [occurrence], 1, under, sensors, marks, twin_scenes)


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Joins those with the same id. The result is the same in whatever order and groups they come.

    An example keeps its first twin, and the table has them all.
    """
    merged = []
    for _, parts in sorted(grouped((found.id, found) for found in findings).items()):
        examples = sorted((item for part in parts for item in part.examples), key=_in_order)[:EXAMPLES]
        merged.append(
            msgspec.structs.replace(
                parts[0],
                examples=[msgspec.structs.replace(item, twins=item.twins[:1]) for item in examples],
                count=sum(part.count for part in parts),
                under="/".join(posixpath.commonprefix([part.under.split("/") for part in parts])),
                sensors=sorted({sensor for part in parts for sensor in part.sensors}),
                marks=join_marks(count_marks(b"".join(part.marks for part in parts)).elements()),
                twin_scenes=tuple(sorted({scene for part in parts for scene in part.twin_scenes})),
            )
        )
    return merged


def occurrence_rows(singles: Iterable[Finding]) -> list[OccurrenceRow]:
    """Rows of `OCCURRENCES`, in order, for findings that have not been merged."""
    rows = []
    for found in sorted(singles, key=lambda found: (found.scene or "", found.check, _in_order(found.examples[0]))):
        item = found.examples[0]
        value, limit = (None if isinstance(number, str) else number for number in (item.value, item.limit))
        place = found.scene, item.sample, item.sensor, item.path, item.object
        rows.append(
            OccurrenceRow(found.id, found.check, found.severity, *place, item.message, value, limit, [*item.twins])
        )
    return rows


def read_occurrences(shards: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, Occurrence]]:
    """Gives each occurrence in these files of the table once, after its finding's id. A file is a URL and its bytes.

    The table repeats an occurrence in each split of its scene, unless a check of the whole dataset found it.
    """
    columns = ["finding", "split", "message", "sample", "sensor", "path", "object", "value", "limit_value"]
    split_of: dict[str, str] = {}
    for url, data in shards:
        try:
            for batch in pq.ParquetFile(pa.BufferReader(data)).iter_batches(columns=[*columns, "twins"]):
                listed = batch["twins"].to_pylist() if "twins" in batch.schema.names else [[]] * len(batch)  # From 0.2.
                values = (batch[name].to_pylist() for name in columns)
                for finding, split, *fields, twins in zip(*values, listed, strict=True):
                    if split == WHOLE_DATASET or split_of.setdefault(finding, split) == split:
                        yield finding, Occurrence(*fields, twins=tuple(Twin(**twin) for twin in twins))
        except (pa.ArrowException, OSError, KeyError) as error:
            raise DataError(f"is not a table of occurrences: {error}", url) from error


def _is_within(path: str | None, folder: str | None) -> bool:
    return not folder or f"{path or ''}/".startswith(f"{folder}/")


class Acceptance(msgspec.Struct, frozen=True):
    """A rule of `[[accept]]`. `scene` may be a glob, and `path` is a file or a folder.

    A rule that names a scene, sensor or path also accepts later findings there. A rule that names a finding's `id` is
    pinned: it accepts only the occurrences that the finding had on the first run with that rule.
    """

    check: str
    reason: NonBlank
    id: NonBlank | None = None
    scene: NonBlank | None = None
    sample: int | None = None
    sensor: NonBlank | None = None
    path: NonBlank | None = None

    @property
    def key(self) -> str:
        """A rule stays the same rule when its reason is reworded."""
        return short_hash((self.check, self.id, self.scene, self.sample, self.sensor, self.path))

    def names(self, found: Finding) -> bool:
        if self.check != found.check or self.id not in (None, found.id):
            return False
        return self.scene in (None, found.scene) or fnmatchcase(found.scene or "", self.scene or "")

    def covers(self, sample: int | None, sensor: str | None, path: str | None) -> bool:
        is_its_sensor = self.sensor is None or self.sensor.lower() == (sensor or "").lower()
        return self.sample in (None, sample) and is_its_sensor and _is_within(path, self.path)

    def may_cover_some(self, found: Finding) -> bool:
        """Past its examples, only a finding's sensors and the path that its occurrences share are known."""
        if found.is_listed:
            return any(self.covers(item.sample, item.sensor, item.path) for item in found.examples)
        path = self.path if _is_within(self.path, found.under) else found.under
        return any(self.covers(self.sample, sensor, path) for sensor in found.sensors or [None])


class RuleCoverage(msgspec.Struct):
    """The rules that name one finding, each with the marks that have come since it was pinned."""

    found: Finding
    rules: list[tuple[Acceptance, Counter[Mark]]]

    def reason_for(self, item: Occurrence) -> str | None:
        """Why one occurrence is accepted, if it is."""
        for rule, later in self.rules:
            if rule.covers(item.sample, item.sensor, item.path) and not item.is_among(later):
                return rule.reason
        return None

    def reason(self) -> str | None:
        """Why the whole finding is accepted, if it is."""
        found = self.found
        for rule, later in self.rules:
            if not later and all(rule.covers(None, sensor, found.under) for sensor in found.sensors or [None]):
                return rule.reason
        reasons = [self.reason_for(item) for item in found.examples]
        return reasons[0] if found.is_listed and all(reasons) else None


class Acceptances(msgspec.Struct):
    """A run's rules. For each rule by `id`, `pins` has its finding's marks on the first run that had the rule."""

    rules: list[Acceptance] = []
    pins: dict[str, bytes] = {}

    @classmethod
    def pinned(cls, rules: list[Acceptance], earlier_pins: Mapping[str, bytes], findings: list[Finding]) -> Self:
        now = {found.id: found.marks for found in findings}
        return cls(rules, {rule.key: earlier_pins.get(rule.key, now.get(rule.id, b"")) for rule in rules if rule.id})

    def coverage(self, found: Finding) -> RuleCoverage:
        def later(rule: Acceptance) -> Counter[Mark]:
            return found.added_since(self.pins[rule.key]) if rule.id else Counter()

        return RuleCoverage(found, [(rule, later(rule)) for rule in self.rules if rule.names(found)])

    def unused(self, findings: list[Finding]) -> list[Acceptance]:
        """The rules that cover no occurrence."""
        used = set()
        for found in findings:
            rules = self.coverage(found).rules
            used.update(rule for rule, later in rules if rule.may_cover_some(found) and later.total() < found.count)
        return [rule for rule in self.rules if rule not in used]
