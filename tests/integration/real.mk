.PHONY: test-real

test-real: .venv/.test  ## Plant defects in the real samples of ../shared, and choose, change and copy them
	$(BIN)/pytest -q -n 2 $(addprefix tests/integration/,test_real_defects.py test_choosing.py test_publishing.py)
