"""Class lists, in either of DGP's two ontology formats."""

from collections.abc import Iterable
from typing import NamedTuple

from ..errors import DataError
from ..schema.records import fold, from_json, load_json

VOID = 255


class OntologyClass(NamedTuple):
    id: int
    name: str
    is_thing: bool
    supercategory: str
    color: tuple[int, int, int]


class Ontology:
    """Classes by raw id, and the contiguous ids that training uses.

    Objects number the thing classes from 1, leaving 0 for the background. Semantic masks number every class from 0,
    and void stays 255.
    """

    def __init__(self, classes: Iterable[OntologyClass] = (), semantic: bool = False, url: str = "") -> None:
        self.url = url
        self.classes = {item.id: item for item in sorted(classes)}
        if semantic:
            self.contiguous = {raw: VOID if raw == VOID else position for position, raw in enumerate(self.classes)}
        else:
            things = (raw for raw, item in self.classes.items() if item.is_thing)
            self.contiguous = {raw: position for position, raw in enumerate(things, 1)}
        self._described = {raw: (raw, self.contiguous.get(raw), item.name) for raw, item in self.classes.items()}

    def describe(self, class_id: int | None) -> tuple[int | None, int | None, str | None]:
        """The raw id, the contiguous id and the name, with `None` for what the ontology does not give."""
        return (class_id is not None and self._described.get(class_id)) or (class_id, None, None)

    def label(self, class_id: int | None) -> str:
        """A name for every id, listed or not."""
        return self.describe(class_id)[2] or ("unknown" if class_id is None else f"unknown_{class_id}")


def parse_classes(data: bytes, url: str, unknown: list[str] | None = None) -> list[OntologyClass]:
    value = load_json(data, url)
    if isinstance(value, dict) and {"nametoid", "idtoname"} & set(map(fold, value)):
        old = from_json("dgp.proto.Ontology", value, url, unknown)
        names = {number: name for name, number in old.name_to_id.items()} | dict(old.id_to_name)
        colors = {number: (color.r, color.g, color.b) for number, color in old.colormap.items()}
        classes = [
            OntologyClass(
                raw, name, old.isthing.get(raw, False), old.supercategory.get(raw, ""), colors.get(raw, (0, 0, 0))
            )
            for raw, name in names.items()
        ]
    else:
        classes = [
            OntologyClass(
                item.id, item.name, item.isthing, item.supercategory, (item.color.r, item.color.g, item.color.b)
            )
            for item in from_json("dgp.proto.v2.Ontology", value, url, unknown).items
        ]
    named: dict[int, str] = {}
    for item in classes:
        if named.setdefault(item.id, item.name) != item.name:
            raise DataError(f"gives the id {item.id} to both {named[item.id]} and {item.name}", url, "structure")
    return classes
