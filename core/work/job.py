"""A job is a source of inputs, and the work to do on them. This package plans, resumes and commits any such pair."""

import ast
import builtins
import hashlib
import json
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, cast

import msgspec

from .. import limits, storage
from ..errors import DataError, UsageError
from ..storage import urls
from .manifest import FORMAT_VERSION
from .pending_commit import PendingCommit
from .receipts import Done, Receipt, do_once, joined_unit, result_version, valid_receipt
from .run import In, Origin, OutputSpec, Run, Unit, digest
from .workspace import Workspace


class Ref(Protocol):
    """Says where a scene is, or whatever else a job takes one at a time. Its `name` is stable between runs."""

    @property
    def name(self) -> str: ...

    @property
    def origin(self) -> Origin: ...


R = TypeVar("R", bound=Ref)
Part = TypeVar("Part")
Result = TypeVar("Result")


class InputSource(msgspec.Struct, Generic[R], kw_only=True):
    """Lists what a job reads. It must be importable from `core`, where workers unpickle it."""

    def locations(self) -> list[str]:
        """Everywhere that workers read, so that a remote runner can refuse local paths."""
        raise NotImplementedError

    def find(self) -> Sequence[R]:
        """The references, without reading what they refer to. Raises `UsageError` if there are none."""
        raise NotImplementedError

    def with_listings(self, refs: Sequence[R], out: str) -> Sequence[R]:
        """Adds sizes and fingerprints to a batch of them, on a worker. The folder `out` is no part of any."""
        return refs

    def check(self, refs: Sequence[R]) -> None:
        """Raises `UsageError` if the selection asks for what none of all the listed references has."""


class Work(msgspec.Struct, Generic[R, In, Part, Result], kw_only=True):
    """What is done to a unit, with its settings as fields. It must be importable from `core`.

    `do` gives a `Part` for each unit, and `join` makes a `Result` of the parts of whole inputs: at once for a unit
    that was not cut, and when all its pieces are done for one that was. Both are stored in receipts as JSON, and are
    read back as the types that those two methods are annotated to return.
    """

    merges_results: ClassVar[bool] = False

    @property
    def work(self) -> Self:
        """So that a work which has `inputs` is a `Job` by itself."""
        return self

    @property
    def part_type(self) -> Any:
        return self.do.__annotations__["return"]

    @property
    def result_type(self) -> Any:
        return self.part_type if type(self).join is Work.join else self.join.__annotations__["return"]

    def spec(self) -> OutputSpec:
        raise NotImplementedError

    def as_input(self, ref: R) -> In:
        """Costs a listed reference, without reading anything. By default the reference is an input already."""
        return cast(In, ref)

    def do(self, unit: Unit[In], space: Workspace) -> Part:
        raise NotImplementedError

    def join(self, unit: Unit[In], parts: list[Part], space: Workspace) -> Result:
        """By default the parts are results already, which must be `Mergeable` if there can be several."""
        first, *others = cast(list[Any], parts)
        return first.merge(others) if others else first

    def finalize(self, done: Any, run: Run, /) -> PendingCommit:
        """Stages the documents, given a list of every `Done`, or if it `merges_results` their far smaller sum."""
        raise NotImplementedError

    def results_of(self, done: Iterable[Done[In]]) -> Iterator[Result]:
        """One for each unit that is not a piece."""
        return (msgspec.json.decode(each.receipt.result, type=self.result_type) for each in done if not each.is_piece)

    def infer_schema(self, inputs: list[In]) -> list[In]:
        """Reads a batch of inputs on a worker, and adds what `unify_schemas` needs."""
        return inputs

    def unify_schemas(self, inputs: list[In]) -> list[In]:
        """Gives each input what it must know of all the others, or raises if they cannot make one result."""
        return inputs

    def can_end_early(self, run: Run) -> bool:
        """Whether planning is quick, and the result follows from the receipts alone. See `finish_if_unchanged`."""
        return False

    def prepare(self, run: Run) -> None:
        """Stages what all units read. It runs once the run has the lease, before any unit, and again on a retry."""


class Job(Protocol[R, In, Part, Result]):
    """The settings of a command."""

    @property
    def inputs(self) -> InputSource[R]: ...

    @property
    def work(self) -> Work[R, In, Part, Result]: ...


def fingerprint_of(unit: Unit[In], work: Work[R, In, Part, Result]) -> str:
    spec, version = work.spec(), result_version(type(work).__name__)
    inputs = [item.identity() for item in unit.inputs]
    return digest([FORMAT_VERSION, spec.job, version, spec.settings, inputs, unit.piece, unit.pieces])


def reusable_on_disk(unit: Unit[In], work: Work[R, In, Part, Result], run: Run) -> Receipt | None:
    """The unit's valid receipt, if OUT is on disk. In a bucket, looking for it is slow enough to leave to a worker."""
    return valid_receipt(unit, fingerprint_of(unit, work), run) if urls.is_local(run.out) else None


def process_unit(unit: Unit[In], work: Work[R, In, Part, Result], run: Run) -> Receipt:
    """Safe to repeat, and to run twice at once: the same work gives the same files under the same names."""

    def step(space: Workspace) -> Part | Result:
        part = work.do(unit, space)
        return part if unit.pieces > 1 else work.join(unit, [part], space)

    return do_once(unit, fingerprint_of(unit, work), work.spec(), run, step)


def join_pieces(group: Iterable[Done[In]], work: Work[R, In, Part, Result], run: Run) -> Iterator[Done[In]]:
    """Takes a whole unit, which passes as it is, or all the pieces of one input.

    Gives the unit that joins the pieces, and then the pieces without their parts, which are no longer needed.
    """
    pieces = sorted(group, key=lambda done: done.unit.piece)
    if not pieces[0].is_piece:
        yield from pieces
        return
    unit, fingerprint = joined_unit(pieces)

    def step(space: Workspace) -> Result:
        parts = [msgspec.json.decode(done.receipt.result, type=work.part_type) for done in pieces]
        return work.join(unit, parts, space)

    yield Done.of(unit, do_once(unit, fingerprint, work.spec(), run, step), run)
    for done in pieces:
        yield Done(done.unit, msgspec.structs.replace(done.receipt, result=msgspec.Raw(b"null")), done.reused)


class _Import(NamedTuple):
    """A Python file beside a script, which the script imports."""

    name: str
    url: str
    text: str


class Script(msgspec.Struct, frozen=True):
    """A user's Python file. It travels with the job, as do its `imports`, so workers run what the driver read."""

    name: str
    text: str
    imports: tuple[_Import, ...] = ()

    @classmethod
    def read(cls, name: str, url: str) -> Self:
        files = [_Import(urls.name(url).removesuffix(".py"), url, read_text(url).replace("\r\n", "\n"))]
        for file in files:  # The list grows, since these files may import others.
            for module in sorted(_imported_by(file.text) - {other.name for other in files}):
                if storage.stat(beside := urls.join(urls.parent(url), f"{module}.py")):
                    files.append(_Import(module, beside, read_text(beside).replace("\r\n", "\n")))
        return cls(name, files[0].text, tuple(files[1:]))

    @property
    def sha256(self) -> str:
        return hashlib.sha256("\0".join([self.text, *(file.text for file in self.imports)]).encode()).hexdigest()

    def module(self) -> ModuleType:
        """Runs the file and those that it imports, with globals that no earlier run of them shares."""
        files, loaded = {file.name: file for file in self.imports}, dict[str, ModuleType]()

        def run(name: str, url: str, text: str) -> ModuleType:
            module = loaded[name] = sys.modules[name] = ModuleType(name)
            vars(module).update(__builtins__=vars(builtins) | {"__import__": import_})
            vars(module).update({"__file__": url} if name in files else {})
            exec(compile(text, url, "exec"), vars(module))
            return module

        def import_(name: str, *args: Any, **options: Any) -> ModuleType:
            return (loaded.get(name) or run(*files[name])) if name in files else __import__(name, *args, **options)

        try:
            return run(f"_scenebeam_script_{self.sha256[:16]}", self.name, self.text)
        except (Exception, SystemExit) as error:
            raise UsageError(f"{self.name} cannot be loaded: {blame(error, self.name)}") from error


def _imported_by(text: str) -> set[str]:
    """The modules outside the standard library that some code names. A syntax error is told when the code is run."""
    names = set()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module:
                names.add(node.module)
    return names - sys.stdlib_module_names


def blame(error: BaseException, filename: str) -> str:
    """An exception in one line, with the line of this file that it came through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
    told = f"{type(error).__name__}: {error}" + (f" ({urls.name(filename)}, line {lines[-1]})" if lines else "")
    if isinstance(error, ModuleNotFoundError):
        return f"{told}. Only the .py files beside it travel with the job; install any package on every worker"
    return told


def read_text(url: str) -> str:
    """A file of settings or code that the user named."""
    try:
        data = storage.read(url, 16 * limits.MB)
        return data.decode(json.detect_encoding(data))
    except DataError as error:
        raise UsageError(str(error)) from error
    except UnicodeError as error:
        raise UsageError(f"{url} is not UTF-8 or UTF-16 text") from error
