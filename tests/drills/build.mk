# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/store-call

$(call objects_of,tests/drills/store_call.c): INCLUDES = $(DAEMON_INCLUDES)

$(BUILD)/tests/store-call: $(call objects_of,tests/drills/store_call.c) $(BUILD)/lib/libunit.a $(LIBBASE)
	$(call begin,LD)
	$(CC) $(ALL_LDFLAGS) $^ -lcephfs -lrados -ljansson -lxxhash -o $@
