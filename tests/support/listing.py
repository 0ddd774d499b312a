"""Lists a source as planning does."""

from scenebeam.core.work.plan import checked, find_batches


def list_inputs(source):
    return checked((source.with_listings(batch, "") for batch in find_batches(source)), source)
