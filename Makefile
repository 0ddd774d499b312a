PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

unexport PYTHONDONTWRITEBYTECODE  # Tests and benchmarks start hundreds of interpreters.

.PHONY: demo test test-exhaustive lint proto docs result-versions benchmark

demo: .venv/.base  ## Generate a small dataset and run every job on it
	$(BIN)/scenebeam demo

test: .venv/.test  ## Run the quick tests that need no server
	$(BIN)/pytest -q -n auto -m "not exhaustive"

test-exhaustive: .venv/.test  ## Fail every storage call in turn, and mutate every kind of file
	$(BIN)/pytest -q -n auto -m exhaustive

lint: .venv/.all  ## Check style everywhere and types in the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

proto: .venv/.test  ## Rebuild the shipped descriptor set from proto/
	$(BIN)/python tests/support/protos.py

docs: .venv/.test  ## Rewrite the reference pages that derive from the code
	PYTHONPATH=tests $(BIN)/python -m support.generated_docs

result-versions: .venv/.test  ## Give each job whose results have changed its next version
	PYTHONPATH=tests $(BIN)/python -m support.result_versions

benchmark: .tools/benchmark/.installed .tools/bin/minio  ## Measure the jobs beside their baselines
	.tools/benchmark/bin/python benchmarks/jobs.py; jobs=$$?; \
		PYTHONPATH=tests .tools/benchmark/bin/python benchmarks/latency.py && exit $$jobs

# Such as `make benchmark-loading`, for benchmarks/loading.py.
benchmark-%: .tools/benchmark/.installed
	PYTHONPATH=tests .tools/benchmark/bin/python benchmarks/$*.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.base: pyproject.toml setup.py | $(BIN)/uv
	$(INSTALL) -e .
	touch $@

.venv/.test: pyproject.toml setup.py | $(BIN)/uv
	$(INSTALL) -e . --group test
	touch $@

.venv/.all: pyproject.toml setup.py | $(BIN)/uv
	$(INSTALL) -e '.[s3,gcp]' --group test --group lint --group integration
	touch $@

# Apart from .venv, where pyarrow and Beam would import pandas and the cloud libraries just because they are there.
.tools/benchmark/.installed: pyproject.toml setup.py | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) -e '.[s3]' orjson psutil pytest
	touch $@

include $(wildcard tests/integration/*.mk)
