"""Where a scene came from, which DGP has no fields for. It is kept in the scene's metadata."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from .sample import SceneInfo

SOURCE = "source"  # The key in `metadata`, of a scene, a sample or a datum.

_NOT_REAL = "not real"


class Provenance(NamedTuple):
    """Scenes with the same `location` share a world frame. It is empty where that is not known.

    Without `real_dates`, the intervals between timestamps are true and their origin is arbitrary.
    """

    location: str = ""
    real_dates: bool = True

    @classmethod
    def of(cls, info: SceneInfo) -> Self:
        attributes = info.metadata.get(SOURCE, {}).get("attributes")
        if not isinstance(attributes, Mapping):
            return cls()
        return cls(str(attributes.get("location", "")), attributes.get("dates") != _NOT_REAL)

    def attributes(self) -> dict[str, str]:
        """What `of` reads back from the text under `SOURCE`."""
        return {"location": self.location} | ({} if self.real_dates else {"dates": _NOT_REAL})
