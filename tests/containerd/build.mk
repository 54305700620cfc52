# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/snapshotter.test

$(BUILD)/tests/snapshotter.test: $(BUILD)/bin/tenantfs-snapshotter $(wildcard tools/kubernetes/snapshotter/*_test.go)
	tools/kubernetes/snapshotter/go test -c -vet=off -o $(abspath $@) .
	@touch $@
