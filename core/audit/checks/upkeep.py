"""Notes on the audit itself."""

from collections.abc import Iterator

from ...storage import urls
from ..acceptance import Acceptance
from ..check import Hit, check
from ..views import DatasetView


@check("newer-dataset", "info", on="dataset")
def newer_dataset(dataset: DatasetView) -> Iterator[Hit]:
    """A dataset JSON with a higher version in its name, beside the one that is audited.

    Training may have moved on to data that nobody checks. Name the newer file: the history goes on in the same folder.
    """
    for url in dataset.newer:
        yield Hit(f"{urls.name(url)} is newer than the dataset JSON that was audited", path=url)


@check("unused-acceptance", "info", on="unused_acceptance")
def unused_acceptance(rule: Acceptance) -> Iterator[Hit]:
    """A rule of `[[accept]]` that matches nothing.

    It is misspelt, or its finding was mended and it would hide the next one. Correct it, or delete it.
    """
    given = {name: getattr(rule, name) for name in ("check", "id", "scene", "sample", "sensor", "path")}
    described = ", ".join(f"{name} = {value}" for name, value in given.items() if value is not None)
    yield Hit(f"No finding matches the acceptance with {described}", cause=described)
