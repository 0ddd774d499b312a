.PHONY: test-audit benchmark-audit

test-audit: .venv/.test  ## Plant subtle defects in the real samples of ../shared
	$(BIN)/pytest -q tests/integration/test_real_defects.py

benchmark-audit: .tools/benchmark/.installed  ## Measure the audit's checks across 20,000 scenes
	.tools/benchmark/bin/python benchmarks/audit.py
