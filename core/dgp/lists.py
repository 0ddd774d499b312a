"""The lists of `--only` and `--exclude`: Parquet, CSV, or text with a scene on each line.

A list is read, its names are matched with a dataset's scenes, and its rows give each sample its splits.
"""

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from unicodedata import normalize

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import rstrip

from .. import limits, storage
from ..errors import DataError, UsageError
from ..merging import grouped
from ..model.choice import Positions, SampleSplits, Splits
from ..spreadsheets import sql_name, unescaped_sql
from ..storage import urls
from ..work.manifest import MANIFEST
from ..work.pending_commit import count, examples
from .selection import UNSPLIT
from .source import SPLITS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

LIST_BYTES = 1000 * limits.MB
FORMS = "a list is Parquet (a file or a folder) or UTF-8 CSV with a column `scene`, or text with one scene on each line"

_QUOTES = "a name with a comma, semicolon, tab or bar needs quotes"
_COLUMNS = ("scene", "sample", "split")
_SPLIT_ORDER = [*SPLITS.values(), UNSPLIT]
_HEADER_WITHIN_ROWS = 20
# After a quote that is not closed, DuckDB drops every row without a word: this one too, which we add.
_LAST_ROW = "//end//"
_READ_CSV = (
    "read_csv(?, header = false, all_varchar = true, null_padding = true, strict_mode = true, parallel = false,"
    " comment = '', quote = '\"', escape = '\"')"
)
# pandas writes 3.0 in a column that has gaps. 1.000 may be a thousand.
_SAMPLE = r"\s*([0-9]{1,9}(\.00?)?)?\s*"


class Listed(NamedTuple):
    """What a list says of a scene under one split, which is empty where it gives none.

    `is_whole` says that there is a row without a sample.
    """

    scene: str
    split: str
    is_whole: bool
    samples: Positions


class SceneList(NamedTuple):
    """A list's `rows` by the dataset's own name for their scene, and the `unknown` names that are no scene's.

    `notes` are lines for the summary.
    """

    rows: dict[str, list[Listed]]
    unknown: list[str]
    notes: list[str]


def read_only(url: str, scenes: Collection[str]) -> SceneList:
    listed = _match("--only", url, scenes)
    # Our own tables may also say `unsplit`, or `split_7` for a number that DGP has no name for.
    for split in sorted({row.split for rows in listed.rows.values() for row in rows} - {"", *_SPLIT_ORDER}):
        if not re.fullmatch(r"split_(minus_)?[0-9]{1,10}", split):
            raise UsageError(f"{url} has the split {split!r}; DGP's are {', '.join(SPLITS.values())}")
    return listed


def read_excluded(url: str, scenes: Collection[str]) -> SceneList:
    return _match("--exclude", url, scenes)


def in_order(splits: Iterable[str]) -> Splits:
    given = set(splits)
    return *(split for split in _SPLIT_ORDER if split in given), *sorted(given.difference(_SPLIT_ORDER))


def sample_splits(rows: list[Listed], stored: Splits) -> SampleSplits:
    """A sample's own rows overrule its scene's. Rows without a split keep the `stored` ones."""
    usual = in_order({row.split for row in rows if row.is_whole and row.split} or stored)
    groups: dict[Splits, Positions] = {(): Positions.union(row.samples for row in rows)}
    for row in (row for row in rows if row.split):
        inside = ((in_order([*splits, row.split]), samples & row.samples) for splits, samples in groups.items())
        groups = joined_by_splits([*inside, *((splits, samples - row.samples) for splits, samples in groups.items())])
    named = joined_by_splits((splits or usual, samples) for splits, samples in groups.items())
    return SampleSplits(usual if any(row.is_whole for row in rows) else (), tuple(named.items()))


def joined_by_splits(groups: Iterable[tuple[Splits, Positions]]) -> dict[Splits, Positions]:
    """Joins the groups of samples that have the same splits, and drops the empty ones."""
    found = grouped((splits, samples) for splits, samples in groups if samples)
    return {splits: Positions.union(found[splits]) for splits in sorted(found)}


def _match(option: str, url: str, scenes: Collection[str]) -> SceneList:
    exact, alike = set(scenes), grouped((_folded(scene), scene) for scene in scenes)
    shortened = {scene.lstrip("0") or "0": scene for scene in scenes if scene.isdigit()}
    rows, unknown = defaultdict[str, list[Listed]](list), set[str]()
    listed, header = read_list(url, lambda name: _folded(name) in alike)
    for row in listed:
        found = [row.scene] if row.scene in exact else alike.get(_folded(row.scene), [])
        if len(found) > 1:
            raise UsageError(f"{url} lists {row.scene}, which could be any of {', '.join(found)}")
        if found:
            rows[found[0]].append(row)
        elif meant := shortened.get(row.scene.removesuffix(".0")):
            advice = "a spreadsheet drops leading zeros unless the column is text"
            raise UsageError(f"{url} lists {row.scene}, but the scene is named {meant}; {advice}")
        else:
            unknown.add(row.scene)
    # An excluded scene may have been removed, so it passes, unless all are unknown or its name holds a separator.
    may_be_removed = {name for name in unknown if option == "--exclude" and rows and set(name).isdisjoint(",;|\t")}
    if refused := unknown - may_be_removed:
        shown = examples([repr(name[:80]) for name in refused])
        raise UsageError(
            f"{option} {url} has {count(len(refused), 'name')} that the dataset lacks: {shown}. Its scenes are"
            f" {examples(scenes)}. If that is a title, a comment or a row with another separator, take it out: {FORMS}"
        )
    return SceneList(dict(rows), sorted(unknown), _ignored_columns(option, url, header))


def _ignored_columns(option: str, url: str, header: list[str]) -> list[str]:
    """Any other column may have been meant to choose, as `sensor` or `keep` would, so all are named.

    The exception is a table of samples that a job wrote, such as `suspects/`, whose columns the user did not pick.
    """
    used = _COLUMNS if option == "--only" else ("scene", "sample")
    names = [name.strip()[:80] or f"(unnamed column {place})" for place, name in enumerate(header, 1)]
    folded = {name.lower(): name for name in names}
    ignored = [name for key, name in folded.items() if key not in used]
    manifest = urls.join(urls.parent(url), MANIFEST)
    if not ignored or ("sample" in folded and not storage.stat(url) and storage.stat(manifest)):
        return []
    effect = "" if "sample" in folded else ". It has no column `sample`, so each row stands for a whole scene"
    return [f"{option} ignores {count(len(ignored), 'column')} of its list: {', '.join(ignored)}{effect}"]


def _folded(name: str) -> str:
    """A shell's completion, Windows or macOS may have spelt a folder's name."""
    return normalize("NFC", name).strip().lower().replace("\\", "/").removeprefix("./").rstrip("/")


def read_list(url: str, is_scene: Callable[[str], bool] = lambda _: False) -> tuple[list[Listed], list[str]]:
    """The rows and the header. Rows are grouped in DuckDB, so that a long list never becomes as many Python objects.

    `is_scene` tells a row that was sorted above the header from a title.
    """
    import duckdb

    try:
        data = b"" if storage.stat(url) else _joined_shards(url)
        is_parquet = bool(data) or urls.suffix(url) in (".parquet", ".pq")
        data = data or storage.read(url, LIST_BYTES)
    except DataError as error:
        raise UsageError(f"the list {error}") from error
    with tempfile.TemporaryDirectory() as folder:
        settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": folder}
        copy = Path(folder, "list")  # DuckDB reads no bucket of ours, and takes some names for patterns.
        if not is_parquet:  # Appending to a list may mix its line ends, which DuckDB refuses.
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + f"\n{_LAST_ROW}\n".encode()
        copy.write_bytes(data)
        del data
        with duckdb.connect(config={**settings, "threads": 1}) as database:
            try:
                if is_parquet:
                    header = _load_parquet(database, str(copy), url)
                else:
                    header = _load_text(database, str(copy), url, is_scene)
                _require_valid_samples(database, url)
                return list(_listed(database, url, is_escaped=not is_parquet)), header
            except duckdb.Error as error:
                raise UsageError(f"{url} cannot be read ({_cause(error, str(copy))}); {FORMS}") from error


def _joined_shards(folder: str) -> bytes:
    """One Parquet file with the rows of a table, such as the `suspects/` of `evaluate`. It is empty for no table."""
    files = [entry for entry in storage.children(folder).files if urls.suffix(entry.path) == ".parquet"]
    limits.require_within(sum(entry.size for entry in files), LIST_BYTES, "bytes", folder)
    if not (shards := sorted(urls.join(folder, entry.path) for entry in files)):
        return b""
    try:
        tables = [pq.ParquetFile(pa.BufferReader(storage.read(url))).read() for url in shards]
        pq.write_table(pa.concat_tables(tables), joined := pa.BufferOutputStream())
    except pa.ArrowException as error:
        raise DataError(f"is not one table of Parquet files ({error})", folder) from error
    return joined.getvalue().to_pybytes()


def _cause(error: Exception, copy: str) -> str:
    """DuckDB goes on with advice about options that our users cannot set."""
    told = re.split(r"Possible |The search space|\nLINE ", str(error))[0].replace(copy, "it")
    return " ".join(line for line in told.splitlines() if line and not line.startswith("Original Line"))


def _load_parquet(database: "DuckDBPyConnection", path: str, url: str) -> list[str]:
    database.from_parquet(path).create_view("stored")
    names = database.table("stored").columns
    found = _columns(names, url)
    if "scene" not in found:
        raise UsageError(f"{url} has no column `scene`; it has: {', '.join(names)}")
    _define_rows(database, {column: names[place] for column, place in found.items()}, "true")
    return names


def _load_text(database: "DuckDBPyConnection", path: str, url: str, is_scene: Callable[[str], bool]) -> list[str]:
    database.execute(f"create table stored as from {_READ_CSV}", [path])
    names = database.table("stored").columns
    if database.execute(f"delete from stored where {sql_name(names[0])} = ?", [_LAST_ROW]).fetchall() == [(0,)]:
        raise UsageError(f"{url} has a quote that is not closed")
    top = database.execute(f"select rowid, * from stored order by rowid limit {_HEADER_WITHIN_ROWS}").fetchall()
    headers = ((row, _columns([cell or "" for cell in cells], url)) for row, *cells in top)
    header, found = next((item for item in headers if "scene" in item[1]), (-1, {"scene": 0}))
    if header < 0 and len(names) > 1:
        shown = ", ".join(repr(cell or "") for cell in top[0][1:])[:200]
        raise UsageError(f"{url} has several columns, such as {shown}, and no header `scene`; {FORMS}, and {_QUOTES}")
    for row, *cells in top:
        if row < header and is_scene(name := cells[found["scene"]] or ""):
            raise UsageError(f"{url} has the scene {name} above its header; put the header first")
    titles = [cell or "" for cell in rstrip(top[header][1:], lambda cell: not cell)] if header >= 0 else []
    if titles:
        _require_empty(database, names[len(titles) :], header, url)
    _define_rows(database, {column: names[place] for column, place in found.items()}, f"rowid > {header}")
    return titles


def _require_empty(database: "DuckDBPyConnection", unnamed: list[str], header: int, url: str) -> None:
    """A cell past the header's last may be part of a name that holds a separator, and whose start is another scene."""
    surplus = " or ".join(f"trim({sql_name(name)}) != ''" for name in unnamed) or "false"
    for row in database.execute(f"from stored where rowid > {header} and ({surplus}) limit 1").fetchall():
        cells = ", ".join(repr(cell or "") for cell in row)[:200]
        raise UsageError(f"{url} has a row with more cells than its header: {cells}; {_QUOTES}")


def _columns(header: list[str], url: str) -> dict[str, int]:
    """The place of each of our columns that a header has."""
    folded = [name.strip().lower() for name in header]
    if repeated := [column for column in _COLUMNS if folded.count(column) > 1]:
        raise UsageError(f"{url} has more than one column `{repeated[0]}`")
    return {column: folded.index(column) for column in _COLUMNS if column in folded}


def _define_rows(database: "DuckDBPyConnection", names: dict[str, str], condition: str) -> None:
    """The view `listed` has our three columns as text, which is empty where there is none."""
    cells = {column: sql_name(names[column]) if column in names else "null" for column in _COLUMNS}
    text = ", ".join(f"coalesce({cell}::varchar, '') as {sql_name(column)}" for column, cell in cells.items())
    database.execute(f"create view listed as select {text} from stored where {condition}")


def _require_valid_samples(database: "DuckDBPyConnection", url: str) -> None:
    bad = database.execute(
        f"""
        select "sample", min(scene) from listed group by all
        having not regexp_full_match("sample", '{_SAMPLE}') or try_cast("sample" as double) >= {limits.JSON_OBJECTS}
        order by all limit 1
        """
    )
    for sample, scene in bad.fetchall():
        wanted = f"a position in the scene, from 0 and below {limits.JSON_OBJECTS:,}, in plain digits"
        raise UsageError(f"{url} has the sample {sample!r} for {scene!r}; a sample is {wanted}, or empty for all")


def _listed(database: "DuckDBPyConnection", url: str, is_escaped: bool) -> Iterator[Listed]:
    scene_name = unescaped_sql("scene") if is_escaped else "scene"
    groups = database.execute(
        f"""
        select {scene_name}, split, bool_or(number is null), list(number) filter (number is not null)
        from (select scene, split, try_cast("sample" as double)::integer as number from listed)
        group by scene, split
        """
    )
    while batch := groups.fetchmany(256):
        for scene, split, is_whole, samples in batch:
            if scene.strip():
                yield Listed(scene.strip(), split.strip().lower(), is_whole, Positions.of(samples or []))
            elif samples:
                raise UsageError(f"{url} has a row with the sample {min(samples)} and no scene")
