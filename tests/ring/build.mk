# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/refusal.so

# With no sanitizer, since it is also loaded into programs that have none.
$(BUILD)/tests/refusal.so: SANITIZER =
$(BUILD)/tests/refusal.so: tests/ring/refusal.c | $(READY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -fPIC -shared $(ALL_LDFLAGS) $< -o $@
