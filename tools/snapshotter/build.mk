# SPDX-License-Identifier: Apache-2.0
#
# The snapshotter needs Go and downloads modules, so it is no part of `all` or `install`.

SNAPSHOTTER := $(BUILD)/bin/tenantfs-snapshotter

.PHONY: snapshotter install-snapshotter

snapshotter: $(SNAPSHOTTER)

$(SNAPSHOTTER): $(filter-out %_test.go,$(wildcard tools/snapshotter/*.go tools/snapshotter/go.*)) | $(READY)
	tools/setup go
	tools/snapshotter/go build -o $(abspath $@) .
	@touch $@

install-snapshotter: $(SNAPSHOTTER)
	install -D -t $(DESTDIR)$(PREFIX)/bin $<
	sed 's|@BINDIR@|$(PREFIX)/bin|' tools/snapshotter/tenantfs-snapshotter.service.in | \
		install -D -m 644 /dev/stdin $(DESTDIR)$(PREFIX)/lib/systemd/system/tenantfs-snapshotter.service
