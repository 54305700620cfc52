# SPDX-License-Identifier: Apache-2.0
#
# The snapshotter needs Go and downloads modules, so it is no part of `all` or `install`.

SNAPSHOTTER := $(BUILD)/bin/tenantfs-snapshotter

.PHONY: snapshotter install-snapshotter

snapshotter: $(SNAPSHOTTER)

$(SNAPSHOTTER): $(filter-out %_test.go,$(wildcard tools/kubernetes/snapshotter/*.go tools/kubernetes/snapshotter/go.*)) | $(READY)
	tools/dev/setup go
	tools/kubernetes/snapshotter/go build -o $(abspath $@) .
	@touch $@

install-snapshotter: $(SNAPSHOTTER)
	install -D -t '$(DESTDIR)$(BINDIR)' $<
	sed 's|@BINDIR@|$(BINDIR)|' tools/kubernetes/snapshotter/tenantfs-snapshotter.service.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/tenantfs-snapshotter.service'
