"""How every job runs. Beam only wires these steps together, and CONTRIBUTING.md has a diagram of them.

A job is an `InputSource` and a `Work` (`job`), and a `Run` is one attempt at it. In the order of a run:

1. `plan` lists the inputs, cuts and packs them into `units`, and takes the lease on OUT.
2. `receipts` does each unit, or finds that it is done. The job reads and writes through a `workspace`, which uses
   `parquet` for tables and stages its files under `OUT/_work/`. On one machine, `pool` spreads the units.
3. `pending_commit` gathers the receipts, and merges the small files of each table into shards.
4. `commit` moves the staged files into place, and writes the `manifest` last.

A rerun of `convert` that has nothing to do ends in `finish_if_unchanged`, once it has planned.
"""
