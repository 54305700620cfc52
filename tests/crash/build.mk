# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/faults.so

# With no sanitizer, since it is also loaded into programs that have none.
$(BUILD)/tests/faults.so: SANITIZER =
$(BUILD)/tests/faults.so: tests/crash/faults.c | $(READY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -fPIC -shared $(ALL_LDFLAGS) $< -o $@
