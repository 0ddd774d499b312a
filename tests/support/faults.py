"""Makes the Nth call to storage fail, and checks the guarantees that must hold whenever a run stops."""

import hashlib
import itertools
import json
import threading
from contextlib import contextmanager

from scenebeam.core import storage
from scenebeam.core.errors import StorageError
from scenebeam.core.storage.backend import Backend
from scenebeam.core.work.commit import begin_commit, finish_commit, publish, sweep, switch

CALLS = [name for name in vars(Backend) if not name.startswith("_") and name != "discard"]
CALLS += ["fetch_unless_link"]  # Only a disk has it.


@contextmanager
def at_call(number, action, backends, after=False):
    """Runs `action` before, or after, the Nth call to these backend classes. Gives a list that says whether it has.

    The calls that a backend makes to itself are not counted.
    """
    counter, fired, originals, inside = itertools.count(), [], [], threading.local()

    def wrap(original):
        def call(*args, **kwargs):
            if vars(inside):
                return original(*args, **kwargs)
            if next(counter) != number:
                inside.call = original
                try:
                    return original(*args, **kwargs)
                finally:
                    del inside.call
            fired.append(original.__name__)
            result = original(*args, **kwargs) if after else None
            action()
            return result if after else original(*args, **kwargs)

        return call

    for backend, name in itertools.product(backends, CALLS):
        if hasattr(backend, name):
            originals.append((backend, name, getattr(backend, name)))
            setattr(backend, name, wrap(getattr(backend, name)))
    try:
        yield fired
    finally:
        for backend, name, original in originals:
            setattr(backend, name, original)


def fail():
    raise StorageError("the storage is down")


def steps_of_commit(pending, spec, run):
    """Each step takes what the one before it gave. The last gives the status."""

    def in_batches(call, batches):
        def step(commit):
            for batch in getattr(commit, batches):
                call(batch, run)
            return commit

        return step

    return [
        lambda _: begin_commit(pending, spec, run),
        in_batches(publish, "to_publish"),
        lambda commit: switch(commit, run),
        in_batches(sweep, "to_sweep"),
        lambda commit: finish_commit(commit, run),
    ]


def take_steps(steps, value=None):
    for step in steps:
        value = step(value)
    return value


def commit_steps(pending, spec, run):
    return take_steps(steps_of_commit(pending, spec, run))


def visible(out):
    """The hash of every file outside our bookkeeping, read from wherever OUT is."""
    paths = [entry.path for entry in storage.walk(str(out)) if not entry.path.startswith(("_work/", "_status"))]
    return {path: hashlib.sha256(storage.read(f"{out}/{path}")).hexdigest() for path in paths}


def assert_never_a_mixture(out, old, new):
    """`old` and `new` are `visible` of whole results. Only a commit that says it is unfinished may be between them."""
    found = visible(out)
    if found.pop("_INCOMPLETE", None) is None:
        assert found in (old, new)
    elif "manifest.json" in found:
        whole = old if found["manifest.json"] == old.get("manifest.json") else new
        assert found["manifest.json"] == whole["manifest.json"]
        for file in json.loads(storage.read(f"{out}/manifest.json"))["files"]:
            assert whole[file["path"]] == file["sha256"]
            # A document has one name in both results. Its hash tells a reader that it has been replaced.
            assert found[file["path"]] == file["sha256"] or (
                "/" not in file["path"] and found[file["path"]] == new[file["path"]]
            )


def assert_settled(out, new):
    assert visible(out) == new
    kept = {entry.path.split("/")[0] for entry in storage.walk(f"{out}/_work")}
    assert kept <= {"run.json", "receipts", "packs", "changing", "trial"}
