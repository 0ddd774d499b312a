.PHONY: test-publishing

test-publishing: .venv/.test  ## Copy the real data as DGP, and clean a dataset of every error that an audit finds
	$(BIN)/pytest -q tests/integration/test_publishing.py
