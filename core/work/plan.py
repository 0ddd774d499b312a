"""Forms work units of similar cost, with boundaries that do not move when an input elsewhere comes or goes."""

from collections.abc import Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from ..errors import UsageError
from . import progress
from .claim import check_out, claim
from .job import InputSource, Job, Part, R, Result, Work
from .pool import map_in_processes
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


def list_inputs(source: InputSource[R], out: str = "", workers: int = 1) -> list[R]:
    """Finds, surveys and checks them on this machine."""
    return checked(map_in_processes(source.survey, find_batches(source), workers, out), source)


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


def draw_up(batches: list[Inventory[In]], work: Work[R, In, Part, Result], run: Run) -> tuple[Options, list[Unit[In]]]:
    """The run's binding and its units, once OUT has been checked. It only reads."""
    spec = work.spec()
    inputs = work.align(sorted((item for batch in batches for item in batch.inputs), key=lambda item: item.name))
    binding = check_out(spec, run, batches[0].origin, [item.name for item in inputs])
    return binding, list(form_units(inputs, run.unit_size or spec.unit_size))


def plan_units(batches: list[Inventory[In]], work: Work[R, In, Part, Result], run: Run) -> list[Unit[In]]:
    """Claims OUT, which is the run's first write, and gives the units with the costliest first."""
    binding, units = draw_up(batches, work, run)
    claim(run, binding, batches[0].origin)
    work.prepare(run)
    inputs = sum(len(batch.inputs) for batch in batches)
    progress.announce(progress.Planned(work.spec().noun, inputs, sum(unit.size for unit in units)))
    return sorted(units, key=lambda unit: -unit.cost)
