# Servers that the integration tests start. Installing them needs micromamba and Go.
TOOLS := $(CURDIR)/.tools
# These servers do little work, so a quick build matters more than inlining or debugging information.
# The compiler is faster when it collects its garbage less often.
GO_INSTALL := GOGC=600 GOBIN=$(TOOLS)/bin go install -gcflags='all=-l -dwarf=false' -ldflags='-s -w'

.tools/bin/minio:
	micromamba create --quiet --yes --prefix $(TOOLS)/minio --channel conda-forge minio-server
	mkdir -p $(@D)
	ln -sf ../minio/bin/minio $@

.tools/bin/fake-gcs-server:
	$(GO_INSTALL) github.com/fsouza/fake-gcs-server@v1.56.1

.tools/bin/prism:
	$(GO_INSTALL) github.com/apache/beam/sdks/v2/go/cmd/prism@v2.79.0
