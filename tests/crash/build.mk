# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/faults.so

$(BUILD)/tests/faults.so: tests/crash/faults.c | $(READY)
	$(preload_library)
