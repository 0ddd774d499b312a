# Waymo's official package, as a peer. It needs Python 3.11 and an old TensorFlow, so it has an environment of its own.
WAYMO := .tools/waymo
WAYMO_INSTALL := $(BIN)/uv pip install --quiet --python $(WAYMO)/bin/python

.PHONY: test-waymo benchmark-waymo benchmark-perception

test-waymo: .venv/.test $(WAYMO)/.installed  ## Have Waymo's own package parse and score what we write
	$(BIN)/pytest -q tests/integration/test_waymo_official.py tests/integration/test_perception_official.py

benchmark-waymo: .tools/benchmark/.installed $(WAYMO)/.installed  ## Time the Waymo jobs beside Waymo's package, and measure their memory
	PYTHONPATH=tests .tools/benchmark/bin/python benchmarks/waymo.py

benchmark-perception: .tools/benchmark/.installed $(WAYMO)/.installed  ## Time Waymo Perception's conversion beside Waymo's package
	PYTHONPATH=tests .tools/benchmark/bin/python benchmarks/perception.py

$(WAYMO)/.installed: tests/integration/waymo.mk | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python 3.11 $(WAYMO)
	$(WAYMO_INSTALL) tensorflow-cpu==2.12.1 tensorflow-addons==0.21.0 jax==0.4.13 jaxlib==0.4.13 immutabledict==2.2.0 scipy==1.15.3 \
		numpy==1.24.3 pyarrow==16.1.0 pandas==2.0.3 "dask[dataframe]==2023.3.1" dacite==1.8.1 scikit-learn==1.3.2
	$(WAYMO_INSTALL) --no-deps waymo-open-dataset-tf-2-12-0==1.6.4 tensorflow-graphics==2021.12.3
	touch $@
