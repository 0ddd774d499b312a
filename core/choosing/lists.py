"""Reads a list of scenes and samples: Parquet, CSV, or text with a scene on each line."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .. import limits, storage
from ..errors import DataError, UsageError
from ..model.choice import Positions
from ..spreadsheets import sql_name, unescaped_sql
from ..storage import urls

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

LIST_BYTES = 1000 * limits.MB
FORMS = "a list is Parquet or UTF-8 CSV with a column `scene`, or text with one scene on each line"

_COLUMNS = ("scene", "sample", "split")
_HEADER_WITHIN_ROWS = 20
_SPACES = " \t\r\xa0"
_READ_CSV = (
    "read_csv(?, header = false, all_varchar = true, null_padding = true, strict_mode = false, parallel = false,"
    " skip = 0, comment = '', quote = '\"', escape = '\"')"
)
# pandas writes 3.0 in a column that has gaps. 1.000 may be a thousand.
_WHOLE_NUMBER = r"[0-9]{1,9}(\.00?)?"


class Listed(NamedTuple):
    """What a list says of a scene under one split, which is empty where it gives none.

    `is_whole` says that there is a row without a sample.
    """

    scene: str
    split: str
    is_whole: bool
    samples: Positions


def read_list(url: str) -> list[Listed]:
    """The rows are grouped in DuckDB, so that a long list never becomes as many Python objects."""
    import duckdb

    try:
        data = storage.read(url, LIST_BYTES)
    except DataError as error:
        raise UsageError(f"the list {error}") from error
    with tempfile.TemporaryDirectory() as folder:
        settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": folder}
        copy = Path(folder, "list")  # DuckDB reads no bucket of ours, and takes some names for patterns.
        copy.write_bytes(data)
        del data
        with duckdb.connect(config={**settings, "threads": 1}) as database:
            try:
                load = _load_parquet if urls.suffix(url) in (".parquet", ".pq") else _load_text
                load(database, str(copy), url)
                _require_sound_rows(database, url)
                return list(_grouped(database))
            except duckdb.Error as error:
                raise UsageError(f"{url} cannot be read ({_cause(error, str(copy))}); {FORMS}") from error


def _cause(error: Exception, copy: str) -> str:
    """DuckDB goes on with advice about options that our users cannot set."""
    told = re.split(r"Possible |The search space|\nLINE ", str(error))[0].replace(copy, "it")
    return " ".join(line for line in told.splitlines() if line and not line.startswith("Original Line"))


def _load_parquet(database: "DuckDBPyConnection", path: str, url: str) -> None:
    database.from_parquet(path).create_view("stored")
    names = database.table("stored").columns
    found = _columns(names, url)
    if "scene" not in found:
        raise UsageError(f"{url} has no column `scene`; it has: {', '.join(names)}")
    _define_rows(database, {column: f"{sql_name(names[place])}::varchar" for column, place in found.items()}, "true")


def _load_text(database: "DuckDBPyConnection", path: str, url: str) -> None:
    database.execute(f"create table stored as from {_READ_CSV}", [path])
    names = database.table("stored").columns
    top = database.execute(f"select rowid, * from stored order by rowid limit {_HEADER_WITHIN_ROWS}").fetchall()
    headers = ((row, _columns([cell or "" for cell in cells], url)) for row, *cells in top)
    header, found = next((item for item in headers if "scene" in item[1]), (-1, {"scene": 0}))
    if header < 0 and (wide := [cells for _, *cells in top if any(cells[1:])]):
        shown = ", ".join(repr(cell) for cell in wide[0] if cell)[:200]
        raise UsageError(f"{url} has several columns, such as {shown}, and no header `scene`; {FORMS}")
    cells = {column: unescaped_sql(sql_name(names[place])) for column, place in found.items()}
    _define_rows(database, cells, f"rowid > {header}")


def _columns(header: list[str], url: str) -> dict[str, int]:
    """The place of each of our columns that a header has."""
    folded = [name.strip().lower() for name in header]
    if repeated := [column for column in _COLUMNS if folded.count(column) > 1]:
        raise UsageError(f"{url} has more than one column `{repeated[0]}`")
    return {column: folded.index(column) for column in _COLUMNS if column in folded}


def _define_rows(database: "DuckDBPyConnection", cells: dict[str, str], condition: str) -> None:
    """The view `listed` has our three columns as trimmed text, which is empty where there is none."""
    text = ", ".join(
        f"coalesce(trim({cells.get(name, 'null')}, ' \t\r\xa0'), '') as {sql_name(name)}" for name in _COLUMNS
    )
    database.execute(f"create view listed as select {text} from stored where {condition}")


def _require_sound_rows(database: "DuckDBPyConnection", url: str) -> None:
    is_number = f"regexp_full_match(\"sample\", '{_WHOLE_NUMBER}')"
    is_sound = f"scene != '' and {is_number} and try_cast(\"sample\" as double) < {limits.JSON_OBJECTS}"
    bad = database.execute(f'select scene, "sample" from listed where "sample" != \'\' and not ({is_sound}) limit 1')
    for scene, sample in bad.fetchall():
        if not scene:
            raise UsageError(f"{url} has a row with the sample {sample!r} and no scene")
        wanted = f"a position in the scene, from 0 and below {limits.JSON_OBJECTS:,}, in plain digits"
        raise UsageError(f"{url} gives {scene} the sample {sample!r}; a sample is {wanted}, or empty for all")


def _grouped(database: "DuckDBPyConnection") -> Iterator[Listed]:
    groups = database.execute(
        """
        select scene, lower(split), bool_or(number is null), list(number) filter (number is not null)
        from (select scene, split, nullif("sample", '')::double::integer as number from listed where scene != '')
        group by all order by 1, 2
        """
    )
    while batch := groups.fetchmany(256):
        for scene, split, is_whole, samples in batch:
            yield Listed(scene, split, is_whole, Positions.of(samples or []))
