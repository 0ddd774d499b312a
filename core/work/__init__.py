"""How every job runs: plan units, work on each and keep its receipt, then commit. Beam only wires these steps."""
