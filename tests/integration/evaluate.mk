# `evaluate` beside its peers: the nuScenes devkit, and pycocotools.
PEERS := .tools/devkits/.installed .tools/torch/.installed

.PHONY: test-evaluate benchmark-evaluate

test-evaluate: .venv/.test $(PEERS)  ## Compare our scores with those of the nuScenes devkit and pycocotools
	$(BIN)/pytest -q tests/integration/test_evaluate.py

benchmark-evaluate: .tools/benchmark/.installed $(PEERS)  ## Score a set of nuScenes val's size, beside those two
	PYTHONPATH=tests .tools/benchmark/bin/python benchmarks/evaluate.py
