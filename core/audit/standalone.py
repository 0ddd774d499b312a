"""The end of an audit that has no OUT, and so no history: of any set of scenes, in a pipeline of the user's own."""

import os

from ..stats.document import statistics
from .acceptance import Acceptances
from .findings import Finding, merge_findings
from .job import Audited
from .runner import CheckRunner
from .settings import Settings
from .views import DatasetView

NO_ROOT = os.devnull
"""For checks across scenes, whose paths already start at their dataset's root."""


def all_findings(audited: Audited, config: Settings) -> list[Finding]:
    """Adds the checks across the scenes, and leaves out what `config` accepts.

    The scenes may be any part of a dataset, so they are not compared with its JSON.
    """
    scenes, runner = sorted(audited.scenes, key=lambda scene: scene.name), CheckRunner(config, NO_ROOT)
    view = DatasetView(
        scenes=scenes,
        indexes=[],
        statistics=statistics(audited.total),
        tally=audited.total["all"],
        ontologies=audited.ontologies,
        splits={scene.name: scene.splits for scene in scenes},
        newer=[],
    )
    runner.run("dataset", view)
    found = merge_findings([*audited.findings, *runner.take()])
    acceptances = Acceptances.pinned(config.accept, {}, {item.id: item for item in found})
    return [item for item in found if acceptances.coverage(item).reason() is None]
