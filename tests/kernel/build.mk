# SPDX-License-Identifier: Apache-2.0
#
# The programs that test the kernel series. They share no code with the product.

HOOK_DIR := $(BUILD)/tests/kernel
TEST_PROGRAMS += $(HOOK_DIR)/server $(HOOK_DIR)/loader

$(HOOK_DIR)/programs.bpf.o: tests/kernel/programs.bpf.c | $(READY)
	$(call begin,BPF)
	$(CLANG) $(BPF_CFLAGS) -c $< -o $@

$(HOOK_DIR)/programs.skel.h: $(HOOK_DIR)/programs.bpf.o
	$(call begin,SKEL)
	bpftool gen skeleton $< name programs >$@

$(HOOK_DIR)/programs.bpf.o $(HOOK_DIR)/loader: tests/kernel/script.h

$(HOOK_DIR)/loader: tests/kernel/loader.c $(HOOK_DIR)/programs.skel.h
	$(call begin,CC)
	$(CC) $(ALL_CFLAGS) -isystem $(HOOK_DIR) $(call lib_cflags,libbpf) $< -o $@ \
		$(ALL_LDFLAGS) $(call lib_libs,libbpf)

$(HOOK_DIR)/server: tests/kernel/server.c | $(READY)
	$(call begin,CC)
	$(CC) $(ALL_CFLAGS) $< -o $@ $(ALL_LDFLAGS)
