# The libraries that people load our shards with. They are large, so they have an environment of their own.
READERS := .tools/readers

# Only x86 Linux has a smaller build without GPU support.
TENSORFLOW := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),tensorflow-cpu,tensorflow)

.PHONY: test-readers

test-readers: .venv/.test $(READERS)/.installed  ## Have TensorFlow, Hugging Face datasets and Polars load our exports
	$(BIN)/pytest -q tests/integration/test_readers.py

$(READERS)/.installed: tests/integration/readers.mk | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(READERS)
	$(BIN)/uv pip install --quiet --python $(READERS)/bin/python $(TENSORFLOW) datasets pillow polars
	touch $@
