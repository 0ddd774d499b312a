"""The dataset card, `README.md`. Its header tells Hugging Face's `load_dataset` which shards make which split."""

from collections import Counter, defaultdict

from ..work.manifest import File
from ..work.staging import ShardName
from .listed import parquet_tables

CARD = "README.md"
_MAIN_TABLES = {"tables": "datums", "samples": "samples", "frames": "frames"}
_PLACES = "records"


def dataset_card(layout: str, files: list[File]) -> bytes:
    """Each Parquet table is a configuration, and the one with the layout's records is the default.

    `datasets` refuses a split without rows, so those are left out. Every name here is one of our own: the card holds
    no text from a dataset or a command line, which could be taken for markup.
    """
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for table, shards in parquet_tables(files).items():
        for shard in shards:
            if shard.rows:
                rows[table][ShardName.of(shard).split] += shard.rows
    main = _MAIN_TABLES[layout]
    is_tfrecord = main not in rows and _PLACES in rows
    default = _PLACES if is_tfrecord else main
    tables = sorted(rows, key=lambda table: (table != default, table))

    lines = ["---", "tags:", "- scenebeam", "configs:" if tables else "configs: []"]
    for table in tables:
        lines += [f"- config_name: {table}", *(["  default: true"] if table == default else []), "  data_files:"]
        for split in sorted(rows[table]):
            lines += [f"  - split: {split}", f"    path: {table}/{split}-*.parquet"]
    lines += ["---", "", f"# Driving data in scenebeam's `{layout}` layout", ""]
    if is_tfrecord:
        lines += [f"The records are TFRecord files in `{main}/`. `datasets` cannot read them; `{_PLACES}` lists them."]
    lines += [
        f'`datasets.load_dataset(FOLDER)` gives `{default}` by split, and `load_dataset(FOLDER, "scenes")` that table.',
        "`scenebeam.core.datasets.open_export(FOLDER)` gives decoded records.",
        "scenebeam writes this file anew in each run.",
        "",
        "| Table | Rows |",
        "|---|---|",
    ]
    for table in tables:
        counts = ", ".join(f"{count:,} in `{split}`" for split, count in sorted(rows[table].items()))
        lines.append(f"| `{table}` | {counts} |")
    return "\n".join([*lines, ""]).encode()
