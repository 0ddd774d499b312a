"""In the readers' environment: runs a page's snippets, loads more exports with them, and pickles what it saw."""

import pickle
import re
import sys
from pathlib import Path

import datasets
import polars as pl
import pyarrow as pa

snippets = {}
for code in re.findall(r"^```py\n(.*?)^```", Path(sys.argv[1]).read_text(), re.MULTILINE | re.DOTALL):
    if "import DataLoader" not in code:  # torch_probe.py runs that one.
        exec(code, snippets)
seen = {name: snippets[name].numpy() for name in ("image", "points", "boxes")}
seen |= {"picture": snippets["picture"].convert("RGB").tobytes(), "counts": snippets["counts"].rows()}

for folder in ("every_kind", "detection", "real"):
    seen[folder] = list(snippets["load"](folder, "val").as_numpy_iterator())
    for record in seen[folder]:
        for name in [name for name in record if name.endswith("image/encoded") and record[name]]:
            record[name.replace("encoded", "pixels")] = snippets["pixels"](record[name]).numpy()

for folder in (path.parent for path in Path().glob("parquet_*/[!_]*/val-*.parquet")):
    if str(folder) not in seen:
        pattern = f"{folder}/*.parquet"
        tables = datasets.load_dataset("parquet", data_files=pattern)["train"].data.table, pl.read_parquet(pattern)
        seen[str(folder)] = [pa.table(table).to_pylist() for table in tables]

seen["cards"] = {}
for folder in ("parquet_tables", "parquet_samples", "parquet_frames", "every_kind"):
    for table in (None, "scenes"):
        splits = datasets.load_dataset(folder, table).items()
        seen["cards"][folder, table] = {str(split): (rows.column_names, list(rows["scene"])) for split, rows in splits}

Path("seen.pickle").write_bytes(pickle.dumps(seen))
