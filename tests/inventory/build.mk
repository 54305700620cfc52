# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/take-inventory

$(call objects_of,tests/inventory/take.c): INCLUDES = $(DAEMON_INCLUDES)

$(BUILD)/tests/take-inventory: $(call objects_of,tests/inventory/take.c) $(BUILD)/lib/libunit.a $(LIBBASE)
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) $^ -lcephfs -lxxhash -o $@
