"""Ontologies for formats that give their classes only names."""

import zlib

from ..model.ontology import OntologyClass


def named_class(class_id: int, name: str, supercategory: str = "", is_thing: bool = True) -> OntologyClass:
    """Its colour follows from its name, so it is the same in every dataset."""
    red, green, blue, _ = zlib.crc32(name.encode()).to_bytes(4)
    return OntologyClass(class_id, name, is_thing, supercategory, (red, green, blue))
