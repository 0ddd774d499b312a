.PHONY: test-storage

test-storage: .venv/.all .tools/bin/minio .tools/bin/fake-gcs-server  ## Buckets, faults and kills
	$(BIN)/pytest -q -n 3 --dist worksteal $(addprefix tests/integration/,test_kills.py test_buckets.py test_bucket_reading.py)
