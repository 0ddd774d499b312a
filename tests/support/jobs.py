"""Runs commands in this process, and reads what they wrote with DuckDB."""

import contextlib
import io
import json
import re
from pathlib import Path
from typing import NamedTuple

import duckdb

from scenebeam.runners.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


def scenebeam(*argv, expect=0):
    """Jobs get one worker unless they ask for more, since starting processes costs more than a test's work."""
    argv = [str(word) for word in argv]
    if (
        {"-o", "--out"} & set(argv)
        and argv[0] not in ("demo", "query", "show")
        and not {"--workers", "--runner"} & set(argv)
    ):
        argv += ["--workers", "1"]
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        ran = Ran(main(argv), out.getvalue(), err.getvalue())
    assert expect is None or ran.status == expect, ran
    assert "unexpected " not in ran.err.partition(":")[2][:20], ran.err
    return ran


def query(sql, *parameters):
    with duckdb.connect(config={"threads": 1}) as database:
        cursor = database.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def rows(out, table, select="*", where="true"):
    """A table's rows as dicts, in a fixed order, read by glob."""
    folder = "".join(f"[{c}]" if c in "[*?" else c for c in str(out))
    return query(f"select {select} from read_parquet(?) where {where} order by all", f"{folder}/{table}/*.parquet")


def manifest(out):
    return json.loads((Path(out) / "manifest.json").read_text())


def contents(out):
    """All of a result that must not depend on how it was made: every table's rows, and every document."""
    import pyarrow.parquet as pq

    found = {}
    for file in manifest(out)["files"]:
        path = Path(out) / file["path"]
        if path.suffix == ".parquet":
            found.setdefault(path.parent.name, []).extend(map(repr, pq.ParquetFile(path).read().to_pylist()))
        else:
            data = path.read_bytes()  # The page of `stats` has the day of its run.
            found[file["path"]] = [re.sub(rb"<time>[0-9-]+</time>", b"", data) if path.suffix == ".html" else data]
    return {name: sorted(items) for name, items in found.items()}


def snapshot(folder):
    """Every file under a folder, with its bytes."""
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}
