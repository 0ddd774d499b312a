"""SQL by DuckDB over the tables of an OUT. It reads them through our storage, so it needs none of its extensions."""

import contextlib
import io
import re
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

import duckdb

from .. import storage
from ..errors import DataError, RunError, ScenebeamError, UsageError
from ..spreadsheets import escaped, escaped_sql, sql_name, sql_text
from ..storage import urls
from ..storage.served import SCHEME, ServedFiles
from ..work.pending_commit import count
from .listed import open_output, parquet_tables, read_listed_range

T = TypeVar("T")

_ROWS_SHOWN = 100
_SUFFIXES = (".parquet", ".csv")
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # Or a wrong name could mean a variable of this module.
}
_NUMBER_TYPES = re.compile(r"u?(tiny|small|big|huge)int|u?integer|float|double|decimal")


def show(out: str, sql: str, width: int) -> str:
    """The result as a table to print. It says so if it leaves out rows or columns."""
    with contextlib.redirect_stdout(io.StringIO()) as text:
        _Tables(out).run(sql, lambda result: result.show(max_rows=_ROWS_SHOWN, max_width=width))
    return text.getvalue().rstrip("\n")


def save(out: str, sql: str, target: str) -> str:
    """Writes the result whole or not at all, as Parquet or CSV by the target's name. Gives a line that says so."""
    url = urls.given(target)
    if (suffix := urls.suffix(url).lower()) not in _SUFFIXES:
        raise UsageError(f"{url} must end in {' or '.join(_SUFFIXES)}, which says what to write")
    storage.require_writable(url)
    tables = _Tables(out)
    if tables.is_own(url):
        raise UsageError(f"{url} would become part of the output that is queried; write it elsewhere")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"result{suffix}")

        def write(result: duckdb.DuckDBPyRelation) -> int:
            tables.database.register("the result", _spreadsheet_safe(result) if suffix == ".csv" else result)
            return tables.database.execute(f'copy "the result" to {sql_text(str(path))}').fetchall()[0][0]

        written = tables.run(sql, write)
        with path.open("rb") as file, storage.Draft(urls.parent(url)) as draft:
            shutil.copyfileobj(file, draft)
            draft.publish(url)
    return f"{url} holds {count(written, 'row')}"


def _spreadsheet_safe(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Columns go by position, as two may have one name."""
    columns = []
    for position, (name, type_) in enumerate(zip(result.columns, result.types, strict=True), 1):
        value = f"#{position}" if _NUMBER_TYPES.fullmatch(type_.id) else escaped_sql(f"#{position}::varchar")
        columns.append(f"{value} as {sql_name(escaped(name))}")
    return result.project(", ".join(columns))


class _Tables:
    """An OUT's tables as the views of a database, which serves for one query."""

    database: duckdb.DuckDBPyConnection

    def __init__(self, out: str) -> None:
        self._out, self._manifest = open_output(out, "a scenebeam output")
        self._tables = parquet_tables(self._manifest.files)
        if not self._tables:
            raise UsageError(f"{self._out} is an output of `{self._manifest.job}` that has no tables")
        files = {file.path: file for shards in self._tables.values() for file in shards}
        sizes = {path: file.bytes for path, file in files.items()}
        self._files = ServedFiles(sizes, lambda path, start, end: read_listed_range(self._out, files[path], start, end))

    def is_own(self, url: str) -> bool:
        """Whether a file there would replace a listed one, or lie among a table's shards."""
        path = urls.relative(url, self._out)
        return path.rpartition("/")[0] in self._tables or any(file.path == path for file in self._manifest.files)

    def run(self, sql: str, use: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
        """`use` computes the rows. That has a thread of its own, as DuckDB ignores Ctrl-C until a task ends."""
        with (
            tempfile.TemporaryDirectory() as spill,
            duckdb.connect(config={**_SETTINGS, "temp_directory": spill}) as self.database,
            ThreadPoolExecutor(1) as thread,
        ):
            work = thread.submit(lambda: use(self._result(sql)))
            try:
                return work.result()
            except duckdb.Error as error:
                raise self._files.failure or self._explained(error) from error
            finally:
                while not work.done():
                    self.database.interrupt()
                    wait([work], timeout=0.1)

    def _result(self, sql: str) -> duckdb.DuckDBPyRelation:
        if re.search("[\ud800-\udfff]", sql):  # How Python holds a command line's bytes that are not UTF-8.
            raise UsageError("the query is not UTF-8 text")
        if any(statement.type == duckdb.StatementType.LOAD for statement in self.database.extract_statements(sql)):
            raise UsageError("a query does not install or load DuckDB's extensions")
        self.database.execute("set enable_progress_bar = false; set timezone = 'UTC'")
        self.database.register_filesystem(self._files)
        # Each view costs requests, so there are only those that the query names, or all for one such as `show tables`.
        words = set(re.findall(r"\w+", sql.lower()))
        for name in [name for name in self._tables if name in words] or self._tables:
            shards = ", ".join(sql_text(f"{SCHEME}://{file.path}") for file in self._tables[name])
            self.database.execute(f"create view {sql_name(name)} as from read_parquet([{shards}])")
        result = self.database.sql(sql)
        if result is None:
            raise UsageError(f"the query gives no rows; try `select * from {next(iter(self._tables))}`")
        return result

    def _explained(self, error: duckdb.Error) -> ScenebeamError:
        message = str(error).strip().replace(f"{SCHEME}://", f"{self._out}/")
        if unknown := re.search(r"Table with name (.*) does not exist", message):
            return UsageError(f"no table named {unknown[1]}; {self._out} has: {', '.join(self._tables)}")
        if isinstance(error, duckdb.BinderException):
            query = "select table_name, list(column_name order by column_index) from duckdb_columns()"
            found = self.database.execute(f"{query} where not internal group by all order by all").fetchall()
            return UsageError("\n".join([message, *(f"{name} has: {', '.join(columns)}" for name, columns in found)]))
        if f"{SCHEME}://" in str(error) or "TProtocolException" in message:
            return DataError(f"{message}\n`scenebeam verify` checks an output")
        is_resources = isinstance(error, duckdb.OutOfMemoryException | duckdb.InternalException)
        return RunError(message) if is_resources or "No space left" in message else UsageError(message)
