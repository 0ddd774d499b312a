"""The end of an audit that has no OUT, and so no history: of any set of scenes, in a pipeline of the user's own."""

import os

from ..stats.document import statistics
from .acceptance import Acceptances
from .findings import Finding, merge_findings
from .job import Audited
from .panel import Panel
from .settings import Settings
from .views import DatasetView

NO_ROOT = os.devnull
"""For checks across scenes, whose paths already start at their dataset's root."""


def all_findings(audited: Audited, config: Settings) -> list[Finding]:
    """Adds the checks across the scenes, and leaves out what `config` accepts.

    The scenes may be any part of a dataset, so they are not held against its JSON.
    """
    scenes, panel = sorted(audited.scenes, key=lambda scene: scene.name), Panel(config, NO_ROOT)
    view = DatasetView(
        scenes=scenes,
        indexes=[],
        statistics=statistics(audited.total),
        tally=audited.total["all"],
        ontologies=audited.ontologies,
        splits={scene.name: scene.splits for scene in scenes},
        newer=[],
    )
    panel.show("dataset", view)
    found = merge_findings([*audited.findings, *panel.take()])
    acceptances = Acceptances.pinned(config.accept, {}, {item.id: item for item in found})
    return [item for item in found if acceptances.coverage(item).reason() is None]
