.PHONY: test-storage

test-storage: .venv/.all .tools/bin/minio .tools/bin/fake-gcs-server  ## Buckets, faults and kills
	$(BIN)/pytest -q -n 2 tests/integration/test_buckets.py tests/integration/test_bucket_reading.py tests/integration/test_kills.py
