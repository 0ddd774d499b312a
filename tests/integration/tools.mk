# Servers that the integration tests start. Installing them needs micromamba and Go.
TOOLS := $(CURDIR)/.tools

.tools/bin/minio:
	micromamba create --quiet --yes --prefix $(TOOLS)/minio --channel conda-forge minio-server
	mkdir -p $(@D)
	ln -sf ../minio/bin/minio $@

.tools/bin/fake-gcs-server:
	GOBIN=$(TOOLS)/bin go install github.com/fsouza/fake-gcs-server@v1.56.1

.tools/bin/prism:
	GOBIN=$(TOOLS)/bin go install github.com/apache/beam/sdks/v2/go/cmd/prism@v2.79.0
