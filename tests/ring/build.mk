# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/refusal.so

$(BUILD)/tests/refusal.so: tests/ring/refusal.c | $(READY)
	$(preload_library)
