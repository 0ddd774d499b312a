"""Where a datum's files go in their scene's folder."""

import posixpath
import re
from typing import NamedTuple
from urllib.parse import quote

from ..hashing import sha1

_HASH = re.compile("[0-9a-f]{40}", re.IGNORECASE)
# What lies in these is found by its place alone.
_RESERVED = ("autolabels", "calibration", "ontology", "feature_ontology", "agent")


def autolabel_folder(model: str) -> str:
    """With its slash. It is empty for a scene's own labels."""
    return f"autolabels/{model}/" if model else ""


class FileNamer(NamedTuple):
    """`source` is the folder that files come from, and `usual` the one that DGP's usual layout has for them."""

    source: str
    usual: str
    sensor: str

    def path(self, url: str, data: bytes | None, suffix: str = "") -> str:
        """A file keeps its path from `source` if that is a valid one, and is otherwise named by its contents.

        `data` is `None` for a file that is absent. `suffix` is for one that may no longer be what its name says.
        """
        path = url.removeprefix(f"{self.source}/") if self.source else url
        stem, stored_suffix = posixpath.splitext(path)
        suffix = suffix or stored_suffix
        parts = stem.split("/")
        if len(parts) < 2 or parts[0].lower() in _RESERVED or not {"", ".", ".."}.isdisjoint(parts):
            sensor = quote(self.sensor, safe=" ").replace(".", "%2E") or "_"
            return f"{self.usual}/{sensor}/{sha1(url.encode() if data is None else data)}{suffix}"
        if data is not None and suffix.lower() == ".json" and _HASH.fullmatch(parts[-1]):
            return "/".join([*parts[:-1], sha1(data) + suffix])
        return stem + suffix
