# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/replies.so

# With no sanitizer, since it is also loaded into programs that have none.
$(BUILD)/tests/replies.so: SANITIZER =
$(BUILD)/tests/replies.so: tests/failover/replies.c | $(READY)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -fPIC -shared $(ALL_LDFLAGS) $< -o $@
