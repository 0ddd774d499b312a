# The devkits of nuScenes and Argoverse 2, as peers. They pin old libraries, so they have an environment of their own.
DEVKITS := .tools/devkits
DEVKITS_INSTALL := $(BIN)/uv pip install --quiet --python $(DEVKITS)/bin/python

.PHONY: test-devkits benchmark-convert

test-devkits: .venv/.test $(DEVKITS)/.installed  ## Have the nuScenes and Argoverse 2 devkits read what we convert
	$(BIN)/pytest -q tests/integration/test_devkits.py tests/integration/test_real_sources.py

benchmark-convert: .tools/benchmark/.installed $(DEVKITS)/.installed  ## Convert tables of trainval's size, beside a plain loop and the devkit
	PYTHONPATH=tests .tools/benchmark/bin/python benchmarks/convert.py

# Only what their readers import: av2 asks for PyTorch and much else. nuscenes-devkit needs NumPy 1.
$(DEVKITS)/.installed: tests/integration/devkits.mk | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(DEVKITS)
	$(DEVKITS_INSTALL) 'numpy<2' 'pyarrow<22' cachetools matplotlib numba opencv-python-headless pandas pyquaternion \
		scikit-learn tqdm universal-pathlib
	$(DEVKITS_INSTALL) --no-deps av2==0.3.6 nuscenes-devkit==1.2.0
	touch $@
