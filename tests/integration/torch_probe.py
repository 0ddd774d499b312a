"""In PyTorch's environment: runs the examples and the manual's loader, and pickles what it saw.

Importing torch takes longer than all the training, so ranks are forked from this process.
"""

import json
import multiprocessing
import os
import pickle
import re
import runpy
import sys
from pathlib import Path

import torch
import torch._dynamo  # An optimizer imports it.
from pycocotools.coco import COCO

from scenebeam.core.datasets import collate, open_export

ROOT = Path(sys.argv[1])
RANKS, EPOCHS, STEPS_BEFORE_THE_FAULT = 2, 3, 4
train = runpy.run_path(str(ROOT / "examples/train.py"))["train"]
torch.set_num_threads(1)


def run_rank(rank, out, name, attempt, steps):
    """After that many steps it fails, with batches that its workers have read ahead still waiting."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS))
    taken = []

    def log(line, **_):
        with open(f"{name}.{rank}.log", "a") as file:
            print(line, file=file)
        taken.append(line)
        if len(taken) == steps:
            sys.exit(9)

    train.__globals__["print"] = log
    train(out, Path(f"{name}.pt"), EPOCHS, Path(f"{name}.{attempt}.ranks").absolute().as_uri())


def steps_of(out, name, *attempts):
    for attempt, steps in enumerate(attempts):
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run_rank, args=(rank, out, name, attempt, steps)) for rank in range(RANKS)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join()
        assert [rank.exitcode for rank in ranks] == [9 if steps else 0] * RANKS
    return [json.loads(line) for rank in range(RANKS) for line in Path(f"{name}.{rank}.log").read_text().splitlines()]


def plain(value):
    """A batch without torch's types, and with each tensor marked."""
    if isinstance(value, torch.Tensor):
        return {"tensor": value.numpy().copy()}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


seen = {"unbroken": steps_of("parquet", "unbroken", None)}
for out in ("parquet", "tfrecord"):
    seen[out] = steps_of(out, f"{out}-resumed", STEPS_BEFORE_THE_FAULT, None)

loader = torch.utils.data.DataLoader(open_export("every_kind"), batch_size=5, num_workers=1, collate_fn=collate)
seen["every_kind"] = plain(next(iter(loader)))

page = {}
blocks = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/training.md").read_text(), re.MULTILINE | re.DOTALL)
exec(next(code for code in blocks if "import DataLoader" in code), page)
seen["page"] = {name: plain(page[name]) for name in ("images", "points", "classes")}

runpy.run_path(str(ROOT / "examples/coco.py"))["main"]("index", "val", "coco.json")
coco = COCO("coco.json")
seen["coco"] = {
    image["file_name"]: (
        (image["width"], image["height"]),
        [
            (coco.cats[box["category_id"]]["name"], box["bbox"], box["area"])
            for box in coco.loadAnns(coco.getAnnIds(key))
        ],
    )
    for key, image in coco.imgs.items()
}
Path("seen.pickle").write_bytes(pickle.dumps(seen))
