"""Forms work units of similar cost, with boundaries that do not move when an input elsewhere comes or goes."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from . import progress
from .boundaries import stable_groups
from .claim import check_out, claim
from .earlier import FoundPacks, with_earlier
from .job import Input, Inventory, Job, Unit
from .run import Run

_SURVEY_BATCH = 256


def survey_batches(job: Job) -> list[Inventory]:
    """The source's inputs, in batches that are each worth a worker's while."""
    source, refs = job.inventory()
    return [Inventory(source, refs[start : start + _SURVEY_BATCH]) for start in range(0, len(refs), _SURVEY_BATCH)]


def survey_batch(batch: Inventory, job: Job, run: Run) -> Inventory:
    """The batch with an `Input` in place of each reference."""
    return Inventory(batch.source, job.survey(batch.refs, run.out))


def preflight(job: Job, run: Run) -> None:
    """Raises what can be known about a source and an OUT before a pipeline is built. It only reads."""
    source, refs = job.inventory()
    check_out(job, run, source, [ref.name for ref in refs])


def form_units(inputs: Iterable[Input], target: int) -> Iterator[Unit]:
    """Cuts large inputs into pieces and packs small ones together."""

    def pieces_of(item: Input) -> int:
        return max(1, min(round(item.cost / target), item.most_pieces))

    ordered = sorted(inputs, key=lambda item: (item.splits, item.name))
    for (_, pieces), alike in groupby(ordered, lambda item: (item.splits, pieces_of(item))):
        if pieces > 1:
            yield from (Unit((item,), piece, pieces) for item in alike for piece in range(pieces))
        else:
            groups = stable_groups(alike, target, lambda item: item.cost, lambda item: item.name)
            yield from (Unit(tuple(group)) for group in groups)


def draw_up(
    surveyed: list[Inventory], job: Job, run: Run, packs: FoundPacks = None
) -> tuple[dict[str, Any], list[Unit]]:
    """The run's binding and its units, once the selection and OUT have been checked. It only reads."""
    inputs = [item for batch in surveyed for item in batch.refs]
    job.check_inputs(inputs)
    binding = check_out(job, run, surveyed[0].source, [item.name for item in inputs])
    units = list(form_units(job.align(inputs), run.unit_size or job.unit_size()))
    return binding, with_earlier(units, run, packs)


def plan_units(surveyed: list[Inventory], job: Job, run: Run, packs: FoundPacks = None) -> list[Unit]:
    """Claims OUT, which is the run's first write, and gives the units with the costliest first."""
    binding, units = draw_up(surveyed, job, run, packs)
    claim(run, binding)
    job.prepare(run)
    inputs = sum(len(batch.refs) for batch in surveyed)
    progress.announce(progress.Planned(job.noun, inputs, sum(unit.size for unit in units)))
    return sorted(units, key=lambda unit: -unit.cost)
