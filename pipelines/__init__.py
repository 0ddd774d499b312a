"""One module per job, each wiring public transforms into a whole pipeline."""
