# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/snapshotter.test

$(BUILD)/tests/snapshotter.test: $(SNAPSHOTTER) $(wildcard $(SNAPSHOTTER_DIR)/*_test.go)
	$(call begin,GO)
	$(SNAPSHOTTER_DIR)/go test -c -vet=off -o $(abspath $@) .
	@touch $@
