"""What the functions that fill tables have in common."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, Self

from ..columns import Row, Table
from ..dgp.scene import Scene
from ..schema.values import as_text
from .catalog import URL, FilePath

Payloads = Literal["embed", "reference", "none"]


class Rows(NamedTuple):
    """Some rows for a table. `size` is about the bytes that they hold, beyond a few values each."""

    table: Table
    rows: Sequence[Row]
    size: int = 0


class Location(Row):
    file: FilePath
    url: Annotated[str | None, URL]

    @classmethod
    def of(cls, scene: Scene, url: str, payloads: Payloads) -> Self:
        return cls(scene.path_from_root(url), url if payloads == "reference" else None)


def as_json(metadata: Mapping[str, object] | None) -> str | None:
    return as_text(dict(metadata)) if metadata else None
