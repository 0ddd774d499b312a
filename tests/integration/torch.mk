# PyTorch is no dependency of ours, so it has an environment of its own. conda-forge's build has no GPU libraries.
TORCH := .tools/torch

.PHONY: test-torch

test-torch: .venv/.test $(TORCH)/.installed  ## Train with PyTorch from our exports, and have pycocotools load an index
	$(BIN)/pytest -q tests/integration/test_torch.py

$(TORCH)/.created: tests/integration/torch.mk
	rm -rf $(TORCH)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(TORCH) --channel conda-forge python=3.11 pytorch-cpu nomkl
	touch $@

$(TORCH)/.installed: $(TORCH)/.created pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(TORCH)/bin/python -r pyproject.toml torchdata pycocotools
	touch $@
