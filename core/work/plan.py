"""Plans a run: lists the inputs, checks OUT, and forms the units. A job's graph and `--dry-run` call the same steps.

In order, they are `find_batches`, the source's `survey`, `checked`, `take_inventory`, `examine` and `make_plan`, which
all only read. The graph then goes on with `start_work`.
"""

from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ..errors import UsageError
from . import progress
from .claim import take_lease
from .job import InputSource, Job, Part, R, Result, Work
from .owned import check_out
from .run import Run
from .spec import Options, Origin
from .units import In, Unit, form_units

T = TypeVar("T")

_BATCH = 256


class Inventory(NamedTuple, Generic[In]):
    """A batch of a run's inputs."""

    origin: Origin
    inputs: list[In]


def _batches(items: Sequence[T]) -> list[list[T]]:
    """Each is worth a worker's while."""
    return [list(items[start : start + _BATCH]) for start in range(0, len(items), _BATCH)]


def find_batches(source: InputSource[R]) -> list[list[R]]:
    return _batches(source.find())


def checked(surveyed: Iterable[Sequence[R]], source: InputSource[R]) -> list[R]:
    """The references of all the surveyed batches, if they have what the selection names."""
    refs = [ref for batch in surveyed for ref in batch]
    source.check(refs)
    return refs


def list_inputs(source: InputSource[R], out: str = "") -> list[R]:
    """Finds, surveys and checks them in this process."""
    return checked((source.survey(batch, out) for batch in find_batches(source)), source)


def preflight(job: Job[R, In, Part, Result], run: Run) -> None:
    """Raises what can be known about a source and an OUT before a pipeline is built. It only reads."""
    refs = job.inputs.find()
    check_out(job.work.spec(), run, refs[0].origin, [ref.name for ref in refs])


def take_inventory(refs: Sequence[R], work: Work[R, In, Part, Result]) -> list[Inventory[In]]:
    """A reference that comes twice counts once."""
    origin = refs[0].origin
    if other := next((ref for ref in refs if ref.origin != origin), None):
        pair = f"{refs[0].name} of {origin.source} and {other.name} of {other.origin.source}"
        raise UsageError(f"an output has one source and one selection, but {pair} were listed with different ones")
    inputs = {item.key: item for item in map(work.as_input, refs)}
    return [Inventory(origin, batch) for batch in _batches(list(inputs.values()))]


def examine(batch: Inventory[In], work: Work[R, In, Part, Result]) -> Inventory[In]:
    return Inventory(batch.origin, work.examine(batch.inputs))


class Plan(NamedTuple, Generic[In]):
    """`configuration` is what a later run into the same OUT must match. The costliest `units` come first."""

    origin: Origin
    configuration: Options
    units: list[Unit[In]]


def make_plan(batches: list[Inventory[In]], work: Work[R, In, Part, Result], run: Run) -> Plan[In]:
    """Raises `UsageError` if the run must not write to OUT."""
    spec, origin = work.spec(), batches[0].origin
    inputs = work.align(sorted((item for batch in batches for item in batch.inputs), key=lambda item: item.name))
    configuration = check_out(spec, run, origin, [item.name for item in inputs])
    units = form_units(inputs, run.unit_size or spec.unit_size)
    return Plan(origin, configuration, sorted(units, key=lambda unit: -unit.cost))


def plan_here(job: Job[R, In, Part, Result], run: Run) -> Plan[In]:
    """All the steps of planning, one after another in this process."""
    work = job.work
    batches = take_inventory(list_inputs(job.inputs, run.out), work)
    return make_plan([examine(batch, work) for batch in batches], work, run)


def start_work(plan: Plan[In], work: Work[R, In, Part, Result], run: Run) -> list[Unit[In]]:
    """Takes the lease on OUT, which is the run's first write, and gives the units to do."""
    take_lease(run, plan.configuration, plan.origin)
    work.prepare(run)
    inputs = sum(len(unit.inputs) for unit in plan.units if unit.piece == 0)
    progress.announce(progress.Planned(work.spec().noun, inputs, sum(unit.size for unit in plan.units)))
    return plan.units
