# The report in a browser, and each scheduler's file before that scheduler's own tool. Needs Debian.
.PHONY: test-report test-gcloud report-packages

test-report: .venv/.all  ## Open the report in Chromium, and validate the schedules
	$(MAKE) --jobs=2 report-packages .tools/linters
	$(LOOPBACK_ONLY) $(BIN)/pytest -q tests/integration/test_report.py tests/integration/test_figures.py tests/integration/test_schedules.py

test-gcloud: .venv/.all .tools/gcloud  ## Create the Cloud Scheduler job with gcloud, which takes 1 GB and micromamba
	$(LOOPBACK_ONLY) $(BIN)/pytest -q tests/integration/test_gcloud.py

report-packages:
	command -v chromium && command -v crontab && command -v systemd-analyze || \
		{ apt-get update -qq && apt-get install -qq --no-install-recommends chromium cron systemd; } >/dev/null

.tools/gcloud:
	micromamba create --quiet --yes --no-pyc --prefix $(TOOLS)/gcloud --channel conda-forge google-cloud-sdk
