"""What an audit gives its page. The first findings are written out whole, and all of them are in a packed index."""

import base64
import gzip
from collections import Counter
from typing import NamedTuple

import msgspec

from ..stats.document import Json


class IndexedFinding(msgspec.Struct, array_like=True):
    """Enough to count, find and list a finding. `report.js` reads the fields in this order.

    `scenes` is its scene or, for a finding of the whole dataset, those that it names.
    """

    id: str
    check: str
    severity: str
    status: str
    scenes: list[str]
    count: int
    message: str
    sample: int | None
    sensor: str | None
    object: str | None
    path: str | None

    @property
    def stands(self) -> bool:
        return self.status in ("new", "known")


class Picture(NamedTuple):
    """`jpeg` is in base64. Without a `sample` and a `sensor`, it shows the whole of the scene's middle sample."""

    jpeg: str
    scene: str
    sample: int | None
    sensor: str


class AuditPage(msgspec.Struct, kw_only=True):
    """`document` is `audit.json`. `advice` is by check, and `thumbnails` and `commands` are by finding.

    `checks` says how many passed, and `undrawn` counts the findings whose thumbnails are past the limit.
    """

    document: Json
    headline: str
    checks: str
    advice: dict[str, str]
    findings: list[IndexedFinding]
    scenes: list[str]
    thumbnails: dict[str, list[Picture]]
    undrawn: int
    commands: dict[str, str]
    samples: list[Picture]
    trend: list[Json]

    def counts(self, field: str) -> Counter[str]:
        """Findings by `check`, `status` or `severity`. As in the verdict, only those that stand have a severity."""
        return Counter(getattr(found, field) for found in self.findings if field != "severity" or found.stands)

    def packed_index(self) -> str:
        """Findings repeat their words, so thousands take little room."""
        index = msgspec.json.encode({"findings": self.findings, "scenes": self.scenes, "advice": self.advice})
        return base64.b64encode(gzip.compress(index, 6, mtime=0)).decode()
