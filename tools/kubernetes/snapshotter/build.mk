# SPDX-License-Identifier: Apache-2.0
#
# The snapshotter needs Go and downloads modules, so it is no part of `all` or `install`.

SNAPSHOTTER := $(BUILD)/bin/tenantfs-snapshotter
SNAPSHOTTER_DIR := tools/kubernetes/snapshotter

.PHONY: snapshotter install-snapshotter

snapshotter: $(SNAPSHOTTER)

$(SNAPSHOTTER): $(filter-out %_test.go,$(wildcard $(SNAPSHOTTER_DIR)/*.go $(SNAPSHOTTER_DIR)/go.*)) \
		$(VERSION_FILE) | $(READY)
	$(call begin,GO)
	$(SNAPSHOTTER_DIR)/go build -ldflags '-X main.version=$(VERSION)' -o $(abspath $@) .
	@touch $@

install-snapshotter: $(SNAPSHOTTER)
	@$(call announce,INSTALL,tenantfs-snapshotter)
	install -D -t '$(DESTDIR)$(BINDIR)' $(SNAPSHOTTER)
	sed 's|@BINDIR@|$(BINDIR)|' $(SNAPSHOTTER_DIR)/tenantfs-snapshotter.service.in | \
		install -D -m 644 /dev/stdin '$(DESTDIR)$(UNITDIR)/tenantfs-snapshotter.service'
