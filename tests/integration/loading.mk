# LitData and Lance, as peers of one benchmark. LitData needs PyTorch, so they have an environment that CI does not build.
LOADERS := .tools/loaders

.PHONY: benchmark-loading

benchmark-loading: $(LOADERS)/.installed  ## Time shuffled reads beside their limit, LitData and Lance
	LITDATA_DISABLE_VERSION_CHECK=1 $(LOADERS)/bin/python benchmarks/loading.py

$(LOADERS)/.installed: tests/integration/loading.mk pyproject.toml | $(BIN)/uv
	rm -rf $(LOADERS)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(LOADERS) --channel conda-forge python=3.11 pytorch-cpu torchvision nomkl
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(LOADERS)/bin/python -e . litdata pylance psutil
	touch $@
