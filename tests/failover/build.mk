# SPDX-License-Identifier: Apache-2.0

TEST_PROGRAMS += $(BUILD)/tests/replies.so $(BUILD)/tests/bpf_calls.so

$(BUILD)/tests/replies.so: tests/failover/replies.c | $(READY)
	$(preload_library)

$(BUILD)/tests/bpf_calls.so: tests/failover/bpf_calls.c | $(READY)
	$(preload_library)
