"""Parses a scene file in little more room than its text takes, however long the scene is."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..errors import DataError
from ..schema.records import Record, fold, from_json, load_json, parse

_SCENE, _DATUM = "dgp.proto.Scene", "dgp.proto.Datum"
KEPT_PARSED = 1000


class Datums(Sequence[Record]):
    """`Scene.data`. All are checked at once, but those past `KEPT_PARSED` stay text, and are parsed again when used."""

    def __init__(self, texts: Sequence[msgspec.Raw], url: str, unknown: list[str]) -> None:
        self.keys: list[str] = []
        self._url = url
        self._items: list[Record | msgspec.Raw] = []
        for text in texts:
            record = self._parse(text, unknown)
            self.keys.append(record.key)
            self._items.append(record if len(self._items) < KEPT_PARSED else text)

    def _parse(self, text: msgspec.Raw, unknown: list[str] | None = None) -> Record:
        return from_json(_DATUM, msgspec.json.decode(text), self._url, unknown)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: Any) -> Any:
        item = self._items[position]
        return self._parse(item) if isinstance(item, msgspec.Raw) else item


def parse_scene(data: bytes, url: str, unknown: list[str]) -> Record:
    """The `Scene` record, whose `data`, if it has any, is `Datums`."""
    try:
        fields, texts = {}, None
        for name, text in load_json(data, url, dict[str, msgspec.Raw]).items():
            if fold(name) == "data" and (listed := msgspec.json.decode(text, type=list[msgspec.Raw] | None)):
                fields[name], texts = [], listed
            else:
                fields[name] = msgspec.json.decode(text)
        record = from_json(_SCENE, fields, url, unknown)
        if texts:
            vars(record)["data"] = Datums(texts, url, unknown)
        return record
    except (DataError, msgspec.DecodeError, RecursionError):
        parse(_SCENE, data, url)  # Only a parse of the whole can say where in the file the fault is.
        raise
