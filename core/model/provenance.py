"""Where a scene came from, which DGP has no fields for. It is kept in the scene's metadata."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from .sample import SceneInfo

SOURCE = "source"  # The key in `metadata`, of a scene, a sample or a datum.

# A driving dataset that is dated outside these years has a clock that counts in another unit.
EARLIEST_YEAR, LATEST_YEAR = 2000, 2100

_NOT_REAL = "not real"
_MICROSECONDS_A_YEAR = 31_556_952_000_000


def year_of(timestamp: int) -> int:
    """By years of average length, since `datetime` cannot hold every timestamp."""
    return 1970 + timestamp // _MICROSECONDS_A_YEAR


class Provenance(NamedTuple):
    """Scenes with the same `location` share a world frame. It is empty where that is not known.

    Without `real_dates`, the intervals between timestamps are true and their origin is arbitrary. `format` is
    the one that the scene was converted from, such as `nuscenes`.
    """

    location: str = ""
    real_dates: bool = True
    format: str = ""

    @classmethod
    def of(cls, info: SceneInfo) -> Self:
        attributes = info.metadata.get(SOURCE, {}).get("attributes")
        if not isinstance(attributes, Mapping):
            return cls()
        location, format_ = (str(attributes.get(name, "")) for name in ("location", "format"))
        return cls(location, attributes.get("dates") != _NOT_REAL, format_)

    def attributes(self) -> dict[str, str]:
        """What `of` reads back from the text under `SOURCE`."""
        optional = {"dates": "" if self.real_dates else _NOT_REAL, "format": self.format}
        return {"location": self.location} | {name: text for name, text in optional.items() if text}
