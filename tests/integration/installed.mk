.PHONY: test-installed

test-installed: .venv/.test  ## Install from a wheel and from git, and run the demo and the manual's examples
	$(BIN)/pytest -q -n 2 --dist loadgroup tests/integration/test_installed.py
